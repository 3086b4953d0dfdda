#include "plan/reuse.hpp"

#include <malloc.h>

#include <numeric>
#include <set>

#include "core/text.hpp"
#include "cuda/compiler.hpp"
#include "cuda/standin/machine.hpp"
#include "plan/log.hpp"
#include "plan/plan.hpp"
#include "plan/recall.hpp"
#include "tuning/shortlist.hpp"
#include "tuning/sizes.hpp"

namespace haloconv::plan {
namespace {

using testing::common_layers;
using testing::SizedLayer;
using testing::under_a_new_name;

const SizedLayer kRagged{"n=2 c=128 k=128 filter=3 pad=1 dtype=f16 layout=first passes=f", 2, 8, 200};

std::set<std::string> sources_of(std::span<const Choice> choices) {
  std::set<std::string> sources;
  for (const cuda::Kernel& kernel : tuning::kernels_of(choices)) sources.insert(kernel.source());
  return sources;
}

// Equal for choices that give the same bits. Parameters are left out, since their padding is not set.
std::string identity_of(const Choice& choice) {
  std::string text = to_text(choice.config);
  for (const cuda::Launch& launch : choice.recipe.launches) text += launch.kernel.spec + std::to_string(launch.grid[0]);
  return text;
}

// Against the problem's own first candidate.
double slowdown_of(const Choice& choice, core::Problem problem, const core::Gpu& gpu) {
  if (choice.align == 0) return 1;
  problem.align = choice.align;
  const core::Candidates like = candidates_like(choice.config, problem, gpu);
  return like.estimates.at(std::ranges::find(like.configs, choice.config) - like.configs.begin()).cycles /
         choice.verdicts.back().candidates.estimates.at(0).cycles;
}

class ManySizes : public standin::Machine {
 protected:
  ManySizes() { set("HALOCONV_REPRODUCIBLE", nullptr); }

  std::vector<Choice> planned(const std::vector<core::Problem>& problems, const Constraints& constraints = {}) const {
    std::vector<Choice> choices;
    choices.reserve(problems.size());
    for (const core::Problem& problem : problems) {
      choices.push_back(recall_or_choose(problem, gpu, constraints, Verdicts::needed));
    }
    return choices;
  }

  // The places of the problems that do not get what they would get alone.
  std::vector<std::size_t> shared(const std::vector<core::Problem>& problems, const Constraints& constraints = {}) {
    const std::vector<Choice> choices = planned(problems, constraints);
    std::vector<std::size_t> places;
    for (std::size_t i = 0; i < problems.size(); ++i) {
      const Choice alone = choose(problems[i], gpu, constraints, Verdicts::needed);
      if (identity_of(choices[i]) != identity_of(alone)) places.push_back(i);
    }
    return places;
  }

  core::Gpu gpu = under_a_new_name(core::typical_gpu("sm_90"));
};

TEST_F(ManySizes, TwoHundredOfThemTakeAtMostSixKernelsAPassAndLoseLittleByTheEstimates) {
  for (const char* arch : {"sm_90", "sm_80"}) {
    gpu = under_a_new_name(core::typical_gpu(arch));
    std::vector<double> slowdowns;
    for (const SizedLayer& layer : common_layers()) {
      const std::vector<core::Problem> problems = layer.sizes();
      const std::vector<Choice> choices = planned(problems);
      EXPECT_LE(sources_of(choices).size(), 6) << layer.text << " on " << arch;
      for (std::size_t i = 0; i < problems.size(); ++i) slowdowns.push_back(slowdown_of(choices[i], problems[i], gpu));
    }
    const double mean = std::reduce(slowdowns.begin(), slowdowns.end()) / static_cast<double>(slowdowns.size());
    fmt::print("{}: by the estimates, sharing takes {:.3f} times as long on average, and {:.2f} at worst.\n", arch,
               mean, std::ranges::max(slowdowns));
    EXPECT_LT(mean, 1.1);
  }
}

TEST_F(ManySizes, TheFirstThreeGetWhatTheyWouldAlone) {
  std::vector<core::Problem> problems = kRagged.sizes(20);
  for (std::size_t turn = 0; turn < problems.size(); ++turn) {
    gpu = under_a_new_name(gpu);
    std::rotate(problems.begin(), problems.begin() + 1, problems.end());
    EXPECT_GE(shared(problems).at(0), 3);
  }
}

TEST_F(ManySizes, AProblemKeepsItsKernelWhateverComesAfterIt) {
  for (const SizedLayer& layer : common_layers()) {
    std::vector<core::Problem> problems = layer.sizes(40);
    const std::vector<Choice> first = planned(problems);
    std::ranges::reverse(problems);
    const std::vector<Choice> again = planned(problems);
    for (std::size_t i = 0; i < first.size(); ++i) {
      ASSERT_EQ(identity_of(first[i]), identity_of(again[first.size() - 1 - i])) << layer.text;
    }
  }
}

TEST_F(ManySizes, NoneDependsOnAnotherIfThatIsAskedForOrAFamilyIsForced) {
  const std::vector<core::Problem> problems = kRagged.sizes(40);
  ASSERT_FALSE(shared(problems).empty());
  EXPECT_TRUE(shared(problems, {.reproducible = true}).empty());
  EXPECT_TRUE(shared(problems, {.config = "halo"}).empty());
  set("HALOCONV_REPRODUCIBLE", "1");
  EXPECT_TRUE(shared(problems).empty());
}

TEST_F(ManySizes, ASharedKernelKeepsToTheWorkspaceLimit) {
  const auto problems = SizedLayer{"n=1 c=512 k=512 filter=3 pad=1 dtype=f16 layout=last passes=f", 2, 6, 30}.sizes();
  const std::vector<Choice> unlimited = planned(problems);
  const core::Index limit = std::ranges::min(unlimited, {}, &Choice::workspace_bytes).workspace_bytes;
  ASSERT_GT(std::ranges::max(unlimited, {}, &Choice::workspace_bytes).workspace_bytes, limit);
  for (const Choice& choice : planned(problems, {.workspace_limit = static_cast<std::uint64_t>(limit)})) {
    EXPECT_LE(choice.workspace_bytes, limit);
  }
}

TEST_F(ManySizes, ALoggedCommandReplaysTheSharedKernel) {
  for (const char* arch : {"sm_90", "sm_80"}) {
    gpu = under_a_new_name(core::typical_gpu(arch));
    for (const SizedLayer& layer : common_layers()) {
      const std::vector<core::Problem> problems = layer.sizes(20);
      const std::vector<Choice> choices = planned(problems);
      for (std::size_t i = 0; i < problems.size(); ++i) {
        const std::string command = replay_command(problems[i], 0, choices[i]);
        const std::vector<std::string_view> words = core::split(command, '\'');
        const Choice replayed =
            choose(core::parse_problem(words.at(1)), gpu, {.config = std::string(words.at(3))}, Verdicts::needed);
        ASSERT_EQ(identity_of(replayed), identity_of(choices[i])) << command;
      }
    }
  }
}

TEST_F(ManySizes, WhatIsPrecompiledServesAListInAnyOrder) {
  std::minstd_rand random(1);
  for (const SizedLayer& layer : common_layers()) {
    std::vector<core::Problem> problems = layer.sizes(12);
    std::set<std::string> compiled = sources_of(planned(problems, {.reproducible = true}));
    compiled.merge(sources_of(choices_in_reserve(problems, gpu)));
    for (int order = 0; order < 4; ++order) {
      gpu = under_a_new_name(gpu);
      std::ranges::shuffle(problems, random);
      EXPECT_TRUE(std::ranges::includes(compiled, sources_of(planned(problems)))) << layer.text;
    }
  }
}

TEST_F(ManySizes, PlansOfEverMoreSizesCompileLoadAndRememberNothingMore) {
  use_nvrtc();
  set("CUDA_VISIBLE_DEVICES", nullptr);
  set("STANDIN_GPUS", "90");
  standin::in_child([&] {
    const standin::DriverState& driver = load_driver();
    const std::vector<core::Problem> problems = kRagged.sizes(1200);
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

}  // namespace
}  // namespace haloconv::plan
