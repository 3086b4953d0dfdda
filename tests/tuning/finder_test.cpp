#include "tuning/finder.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <set>

#include "core/problem_text.hpp"
#include "cpu/reference.hpp"
#include "cuda/compiler.hpp"
#include "cuda/gpu.hpp"
#include "cuda/graph.hpp"
#include "cuda/standin/machine.hpp"
#include "plan/store.hpp"

namespace haloconv::tuning {
namespace {

using core::Failure;
using standin::fails;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::SizeIs;

auto excludes(const char* words) { return Contains(Field(&Exclusion::reason, HasSubstr(words))); }

std::vector<std::size_t> places_of(const Findings& findings) {
  std::vector<std::size_t> places;
  places.reserve(findings.ranking.size());
  for (const Timed& timed : findings.ranking) places.push_back(timed.expected_place);
  return places;
}

class Finder : public standin::Machine {
 protected:
  // The stand-in runs no kernel. Each launch writes the reference's result, and each candidate has a time of our
  // choice.
  void with_gpu(const std::function<void(standin::DriverState&)>& body) {
    use_nvrtc();
    set("CUDA_VISIBLE_DEVICES", nullptr);
    set("STANDIN_GPUS", "90");
    standin::in_child([&] {
      standin::DriverState& state = load_driver();
      state.on_launch = [&](const standin::Launch& launch, const std::string&, const void*) {
        state.replay_milliseconds = {milliseconds.at(place)};
        if (launch.operands.output != nullptr) write_output(launch.operands);
      };
      body(state);
    });
  }

  void write_output(const kernels::Operands& operands) {
    const core::Convolution convolution = lower(problem);
    const core::View& y = convolution.y;
    std::vector<std::uint16_t> result(y.span());
    for (core::Index i = 0; i < y.elements(); ++i) {
      const core::Index k = i % y.sizes[1], column = i / y.sizes[1];
      result[k * y.strides[1] + column * y.strides[4]] =
          core::to_f16(cpu::reference_element(convolution, {operands.image, operands.other}, {0, k, 0, 0, column}));
    }
    if (tamper(result)) std::memcpy(operands.output, result.data(), 2 * result.size());
  }

  Findings search(Search wanted = {.most_candidates = 3}, const plan::Constraints& constraints = {}) {
    wanted.on_progress = [&](std::size_t done, std::size_t) { place = done; };
    return find(problem, {.device = 0, .constraints = constraints}, wanted);
  }

  core::Config planned() const { return plan::Plan(problem, {.device = 0}).choice().config; }

  const core::Problem problem = core::parse_problem("c=8 k=8 input=10 filter=3 pad=1 dtype=f16 layout=last");
  std::vector<float> milliseconds{3, 1, 2, 4};
  std::size_t place = 0;
  std::function<bool(std::vector<std::uint16_t>&)> tamper = [](auto&) { return true; };  // False writes nothing.
};

TEST_F(Finder, RanksByTimeSaysWhyOthersCannotServeAndLaterPlansFollow) {
  with_gpu([&](standin::DriverState& state) {
    const std::size_t free_bytes = state.free_bytes;
    const core::Config usual = planned();
    const Findings findings = search();
    ASSERT_THAT(places_of(findings), ElementsAre(1, 2, 0));
    EXPECT_EQ(findings.ranking[0].microseconds, 1000);
    EXPECT_EQ(findings.ranking[2].config, usual);
    EXPECT_THAT(findings.exclusions, excludes("bias gradient"));
    EXPECT_FALSE(findings.any_wrong);
    EXPECT_EQ(planned(), findings.ranking[0].config);
    EXPECT_EQ(state.free_bytes, free_bytes);
  });
}

TEST_F(Finder, LaterPlansFollowItThroughAnyTie) {
  with_gpu([&](standin::DriverState&) {
    for (std::size_t first = 0; first < 4; ++first) {
      for (std::size_t second = first + 1; second < 4; ++second) {
        milliseconds = {2, 2, 2, 2};
        milliseconds[first] = milliseconds[second] = 1;
        const Findings findings = search({.most_candidates = 4, .again = true});
        EXPECT_EQ(to_text(planned()), to_text(findings.ranking[0].config)) << first << " and " << second;
        EXPECT_EQ(places_of(search({.most_candidates = 4})), places_of(findings));
      }
    }
  });
}

TEST_F(Finder, AWrongCandidateIsNeverChosenHoweverFast) {
  with_gpu([&](standin::DriverState&) {
    // The second has one wrong element, and the last would pass on what an earlier one left behind.
    tamper = [&](std::vector<std::uint16_t>& result) {
      if (place == 1) result[43] = core::to_f16(core::f16_to_float(result[43]) + 0.05);
      return place != 3;
    };
    milliseconds = {3, 1, 2, 1};
    const Findings findings = search({.most_candidates = 4});
    ASSERT_THAT(places_of(findings), ElementsAre(2, 0));
    EXPECT_THAT(findings.exclusions, excludes("wrong: 1 of 80 compared elements differ: [0, 3, 5]"));
    EXPECT_THAT(findings.exclusions, excludes("wrong: 80 of 80"));
    EXPECT_TRUE(findings.any_wrong);
    EXPECT_EQ(planned(), findings.ranking[0].config);
    EXPECT_THAT(search().exclusions, excludes("wrong in an earlier search"));
  });
}

TEST_F(Finder, ARepeatRunsNothingUnlessItIsAskedTo) {
  with_gpu([&](standin::DriverState& state) {
    search();
    const int allocations = state.allocations;
    milliseconds = {1, 2, 3};
    const Findings repeat = search();
    EXPECT_THAT(places_of(repeat), ElementsAre(1, 2, 0));
    EXPECT_THAT(repeat.ranking, Each(Field(&Timed::from_store, true)));
    EXPECT_EQ(state.allocations, allocations);
    EXPECT_THAT(places_of(search({.most_candidates = 3, .again = true})), ElementsAre(0, 1, 2));
  });
}

TEST_F(Finder, AKillLosesNothingThatWasFinished) {
  const plan::Options on_cpu{.device = plan::kCpuDevice};
  const auto die_at_third = [](std::size_t done, std::size_t) {
    if (done == 2) raise(SIGKILL);
  };
  if (fork() == 0) {
    find(problem, on_cpu, {.on_progress = die_at_third});
    _exit(0);
  }
  int status = 0;
  wait(&status);
  ASSERT_TRUE(WIFSIGNALED(status));
  for (const Timed& timed : find(problem, on_cpu).ranking) EXPECT_EQ(timed.from_store, timed.expected_place < 2);
}

TEST_F(Finder, KeepsToItsBudgetsOfTimeAndWorkspace) {
  with_gpu([&](standin::DriverState&) {
    const Findings hurried = search({.seconds = 1e-9});
    EXPECT_THAT(places_of(hurried), ElementsAre(0));
    EXPECT_THAT(hurried.exclusions, excludes("time budget"));
    const Findings frugal = search({.most_candidates = 2}, {.workspace_limit = 0});
    EXPECT_THAT(frugal.ranking, SizeIs(2));
    EXPECT_THAT(frugal.ranking, Each(Field(&Timed::workspace_bytes, 0)));
    EXPECT_THAT(frugal.exclusions, excludes("the limit is 0"));
  });
}

TEST_F(Finder, IsRefusedDuringCapture) {
  with_gpu([&](standin::DriverState& state) {
    const cuda::DeviceScope scope(0);
    const cuda::Owned stream = cuda::make_stream();
    cuda::capture(stream.get(), [&](void* captured) {
      EXPECT_THAT([&] { search({.stream = captured}); }, fails(Failure::invalid_argument, "being captured"));
    });
    EXPECT_EQ(state.allocations, 0);
  });
}

TEST_F(Finder, AnUnwritableStoreCostsOnlyAWarning) {
  std::ofstream(cache()) << "a file in the folder's place";
  ::testing::internal::CaptureStderr();
  EXPECT_THAT(find(problem, {.device = plan::kCpuDevice}, {.most_candidates = 2}).ranking, SizeIs(2));
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("timings cannot be stored"));
}

TEST_F(Finder, AReadOnlyCopyOfTheCacheServesTheWinnerWithNoNvrtc) {
  namespace fs = std::filesystem;
  with_gpu([&](standin::DriverState&) { search(); });
  fs::permissions(folder(), fs::perms::all, fs::perm_options::add);
  const auto change_writing = [&](fs::perm_options change) {
    for (const auto& each : fs::recursive_directory_iterator(cache()))
      fs::permissions(each, fs::perms::owner_write, change);
    fs::permissions(cache(), fs::perms::owner_write, change);
  };
  change_writing(fs::perm_options::remove);
  with_gpu([&](standin::DriverState& state) {
    constexpr uid_t kNobody = 65534;
    set("HALOCONV_NVRTC", (folder() / "absent.so").c_str());
    cuda::gpus();
    if (geteuid() == 0 && seteuid(kNobody) != 0) GTEST_SKIP() << "permissions do not bind root";
    ASSERT_NE(cuda::KernelCache().why_unwritable(), "");
    const plan::Plan plan(problem, {.device = 0});
    EXPECT_TRUE(plan.choice().measured);
    EXPECT_GT(state.module_loads, 0);
    EXPECT_EQ(cuda::compile_count(), 0);
    EXPECT_THAT(search({.most_candidates = 4}).exclusions, excludes("not in the cache"));
  });
  change_writing(fs::perm_options::add);
}

TEST(Shortlist, StartsWithTheUsualChoiceAndAShorterOneIsItsStart) {
  const core::Gpu gpu = core::typical_gpu("sm_90");
  for (const core::Problem& problem : core::parse_layer("n=2 c=64 k=96 input=40x40 filter=3 dtype=f16").passes) {
    const plan::Choice usual = plan::choose(problem, gpu);
    const std::vector<plan::Choice> all = shortlist(problem, gpu, {}, 0).choices;
    std::set<std::string> offered, listed;
    for (const plan::Verdict& verdict : usual.verdicts) {
      for (const core::Config& config : verdict.candidates.configs) offered.insert(to_text(config));
    }
    for (const plan::Choice& choice : all) EXPECT_TRUE(listed.insert(to_text(choice.config)).second);
    EXPECT_EQ(listed, offered);
    EXPECT_EQ(all[0].config, usual.config);
    EXPECT_EQ(plan::choose(problem, gpu, {}, plan::Verdicts::needed).config, usual.config);
    for (int most = 1; most <= 9; ++most) {
      const std::vector<plan::Choice> few = shortlist(problem, gpu, {}, most).choices;
      ASSERT_THAT(few, SizeIs(most));
      EXPECT_EQ(few.back().config, all[most - 1].config);
    }
  }
}

TEST(Shortlist, HasAnotherFamilyAmongTheFirstFourWhereItIsClose) {
  const auto problem = core::parse_problem("n=8 c=256 k=256 input=32x32 filter=1 dtype=tf32 passes=f");
  std::set<std::string> families;
  for (const plan::Choice& choice : shortlist(problem, core::typical_gpu("sm_90"), {}, 4).choices)
    families.insert(choice.config.family);
  EXPECT_THAT(families, ::testing::IsSupersetOf({"halo", "gemm_wgmma"}));
}

}  // namespace
}  // namespace haloconv::tuning
