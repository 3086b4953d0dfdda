#include "plan/shared_kernels.hpp"

#include <malloc.h>

#include <numeric>
#include <set>

#include "core/text.hpp"
#include "cuda/compiler.hpp"
#include "cuda/standin/machine.hpp"
#include "plan/log.hpp"
#include "plan/plan.hpp"
#include "plan/recall.hpp"
#include "support/exact.hpp"
#include "tuning/shortlist.hpp"
#include "tuning/sizes.hpp"

namespace haloconv::plan {
namespace {

using testing::common_layers;
using testing::SizedLayer;

const SizedLayer kRagged{"n=2 c=128 k=128 filter=3 pad=1 dtype=f16 layout=first passes=f", 2, 8, 200};

// Equal for choices that give the same bits. Parameters are left out, since their padding is not set.
std::string identity_of(const Choice& choice) {
  std::string text = to_text(choice.config);
  for (const cuda::Launch& launch : choice.recipe.launches) text += launch.kernel.spec + std::to_string(launch.grid[0]);
  return text;
}

class ManySizes : public standin::Machine {
 protected:
  Choice planned(const core::Problem& problem, const Constraints& constraints = {}) const {
    return recall_or_choose(problem, gpu, constraints, Verdicts::needed);
  }
  Choice own(const core::Problem& problem) const { return choose(problem, gpu, {}, Verdicts::needed); }

  core::Gpu gpu = core::typical_gpu("sm_90");
};

TEST_F(ManySizes, TwoHundredOfThemTakeAtMostSixKernelsAPassAndLoseLittleByTheEstimates) {
  for (const char* arch : {"sm_90", "sm_80"}) {
    gpu = core::typical_gpu(arch);
    std::vector<double> slowdowns;
    for (const SizedLayer& layer : common_layers()) {
      std::vector<Choice> choices;
      for (const core::Problem& problem : layer.sizes()) {
        if (has_standard_size(problem)) continue;
        choices.push_back(planned(problem));
        slowdowns.push_back(choices.back().microseconds / own(problem).microseconds);
      }
      ASSERT_GE(choices.size(), 198);
      std::set<std::string> sources;
      for (const cuda::Kernel& kernel : tuning::kernels_of(choices)) sources.insert(kernel.source());
      EXPECT_LE(sources.size(), 6) << layer.text << " on " << arch;
    }
    const double mean = std::reduce(slowdowns.begin(), slowdowns.end()) / static_cast<double>(slowdowns.size());
    fmt::print("{}: by the estimates, sharing takes {:.3f} times as long on average, and {:.2f} at worst.\n", arch,
               mean, std::ranges::max(slowdowns));
    EXPECT_LT(mean, 1.05);
  }
}

TEST_F(ManySizes, AChoiceDoesNotDependOnWhatWasPlannedBefore) {
  std::vector<core::Problem> problems;
  for (const SizedLayer& layer : common_layers()) {
    for (core::Problem problem : layer.sizes(6)) {
      problem.n += static_cast<core::Index>(problems.size() % 3);
      if (problem.rank == 3 && problems.size() % 2 == 1) problem.input[0] = 6;
      problems.push_back(problem);
    }
  }
  std::vector<std::string> forward;
  forward.reserve(problems.size());
  for (const core::Problem& problem : problems) forward.push_back(identity_of(planned(problem)));
  // A child starts with nothing remembered.
  standin::in_child([&] {
    for (std::size_t i = problems.size(); i-- > 0;) {
      EXPECT_EQ(identity_of(planned(problems[i])), forward[i]) << to_text(problems[i]);
    }
  });
}

TEST_F(ManySizes, AStandardSizeOrAForcedFamilyKeepsItsOwnKernel) {
  for (const char* input : {"7x7", "56x56", "96x96", "512x512"}) {
    const core::Problem problem = core::parse_problem(kRagged.text + " input=" + input);
    EXPECT_EQ(identity_of(planned(problem)), identity_of(own(problem))) << input;
  }
  EXPECT_TRUE(has_standard_size(core::parse_problem("n=1 c=8 k=8 input=98x98 filter=3")));
  EXPECT_FALSE(has_standard_size(core::parse_problem("n=1 c=8 k=8 input=98x98 filter=5 pad=1")));
  int shared = 0;
  for (const core::Problem& problem : kRagged.sizes(40)) {
    const Choice alone = own(problem);
    shared += identity_of(planned(problem)) != identity_of(alone) ? 1 : 0;
    EXPECT_EQ(identity_of(planned(problem, {.config = alone.config.family})), identity_of(alone));
  }
  EXPECT_GT(shared, 0);
}

TEST_F(ManySizes, ASharedKernelKeepsToTheWorkspaceLimit) {
  const auto problems = SizedLayer{"n=1 c=512 k=512 filter=3 pad=1 dtype=f16 layout=last passes=f", 2, 6, 30}.sizes();
  int limited = 0;
  for (const core::Problem& problem : problems) {
    const core::Index usual = planned(problem).workspace_bytes;
    if (usual == 0) continue;
    ++limited;
    EXPECT_LT(planned(problem, {.workspace_limit = static_cast<std::uint64_t>(usual - 1)}).workspace_bytes, usual);
  }
  EXPECT_GT(limited, 0);
}

TEST_F(ManySizes, ALoggedCommandReplaysTheSharedKernel) {
  for (const char* arch : {"sm_90", "sm_80"}) {
    gpu = core::typical_gpu(arch);
    for (const SizedLayer& layer : common_layers()) {
      for (const core::Problem& problem : layer.sizes(20)) {
        const Choice choice = planned(problem);
        const std::string command = replay_command(problem, 0, choice);
        const std::vector<std::string_view> words = core::split(command, '\'');
        const Choice replayed = planned(core::parse_problem(words.at(1)), {.config = std::string(words.at(3))});
        ASSERT_EQ(identity_of(replayed), identity_of(choice)) << command;
      }
    }
  }
}

TEST_F(ManySizes, PlansOfEverMoreSizesCompileLoadAndRememberNothingMore) {
  use_nvrtc();
  set("CUDA_VISIBLE_DEVICES", nullptr);
  set("STANDIN_GPUS", "90");
  standin::in_child([&] {
    const standin::DriverState& driver = load_driver();
    std::vector<core::Problem> problems = kRagged.sizes(1200);
    std::erase_if(problems, has_standard_size);
    const std::uint64_t compiled_before = cuda::compile_count();
    std::size_t heap_bytes = 0;
    for (std::size_t i = 0; i < problems.size(); ++i) {
      if (i == 200) heap_bytes = mallinfo2().uordblks;
      const Plan plan(problems[i], {.device = 0});
    }
    EXPECT_LE(cuda::compile_count() - compiled_before, 6);
    EXPECT_LE(driver.module_loads, 6);
    // The allocator's own caches vary by some kilobytes. To keep a problem would take hundreds of bytes.
    EXPECT_LT(mallinfo2().uordblks, heap_bytes + 100 * problems.size());
  });
}

// A size that runs on a shared kernel may get a config that its own search would not offer, or less alignment.
// Checks the first few such sizes that run on one kernel, so that the emulator compiles little.
void expect_right(const SizedLayer& layer, int arch) {
  testing::Target target = testing::on_emulator({}, arch);
  std::vector<testing::Job> jobs;
  cuda::Kernel kernel;
  for (core::Problem problem : layer.sizes(60)) {
    const Choice choice = recall_or_choose(problem, target.emulated);
    const Verdict& verdict = *std::ranges::find(choice.verdicts, choice.config.family, &Verdict::family);
    const bool is_offered_anyway = std::ranges::count(verdict.candidates.configs, choice.config) > 0;
    // The search of mma offers them all.
    if (choice.align == 0 || (arch == 90 && choice.align == problem.align && is_offered_anyway)) continue;
    if (jobs.empty()) kernel = choice.recipe.launches[0].kernel;
    if (jobs.size() == 4 || choice.recipe.launches[0].kernel != kernel) continue;
    problem.align = choice.align;
    target.config = to_text(choice.config);
    jobs.push_back({problem, target});
  }
  ASSERT_FALSE(jobs.empty()) << layer.text;
  compile_ahead(jobs);
  for (const testing::Job& job : jobs) EXPECT_TRUE(is_exact(job.problem, job.target));
}

TEST(SharedKernels, DenseOnHopper) {
  expect_right({"n=1 c=32 k=32 filter=3 pad=1 dtype=f16 layout=first passes=f", 2, 8, 70}, 90);
  expect_right({"n=1 c=32 k=32 filter=3 pad=1 dtype=f16 layout=first passes=w", 2, 8, 70}, 90);
}

TEST(SharedKernels, Depthwise) {
  expect_right({"n=1 c=16 k=16 groups=16 filter=3 pad=1 dtype=f16 layout=first passes=f", 2, 8, 70}, 90);
}

TEST(SharedKernels, DenseOnAmpere) {
  expect_right({"n=1 c=32 k=32 filter=3 pad=1 dtype=f16 layout=first passes=f", 2, 8, 70}, 80);
}

}  // namespace
}  // namespace haloconv::plan
