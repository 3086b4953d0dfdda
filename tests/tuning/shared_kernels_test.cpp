// A size that runs on another's kernel gets a config that its own search would not offer, or less alignment.
#include "plan/recall.hpp"
#include "support/exact.hpp"
#include "tuning/sizes.hpp"

namespace haloconv::testing {
namespace {

bool is_offered_anyway(const plan::Choice& choice) {
  return std::ranges::count(choice.verdicts.back().candidates.configs, choice.config) > 0;
}

// Checks the first few such sizes that run on one kernel, so that the emulator compiles little.
void expect_right(const SizedLayer& layer, int arch, std::string_view family) {
  Target target = on_emulator({}, arch);
  target.emulated = under_a_new_name(target.emulated);
  std::vector<Job> jobs;
  cuda::Kernel kernel;
  for (core::Problem problem : layer.sizes(60)) {
    const plan::Choice choice = plan::recall_or_choose(problem, target.emulated, {}, plan::Verdicts::needed);
    if (choice.align == 0 || (choice.align == problem.align && is_offered_anyway(choice))) continue;
    if (jobs.empty()) kernel = choice.recipe.launches[0].kernel;
    if (jobs.size() == 4 || choice.recipe.launches[0].kernel != kernel) continue;
    ASSERT_EQ(choice.config.family, family);
    problem.align = choice.align;
    target.config = to_text(choice.config);
    jobs.push_back({problem, target});
  }
  ASSERT_FALSE(jobs.empty()) << layer.text;
  compile_ahead(jobs);
  for (const Job& job : jobs) EXPECT_TRUE(is_exact(job.problem, job.target));
}

TEST(SharedKernels, Halo) {
  expect_right({"n=1 c=32 k=32 filter=3 pad=1 dtype=f16 layout=first passes=f", 2, 8, 70}, 90, "halo");
  expect_right({"n=1 c=32 k=32 filter=3 pad=1 dtype=f16 layout=first passes=w", 2, 8, 70}, 90, "halo_wgrad");
}

TEST(SharedKernels, Grouped) {
  expect_right({"n=1 c=16 k=16 groups=16 filter=3 pad=1 dtype=f16 layout=first passes=f", 2, 8, 70}, 90, "grouped");
}

TEST(SharedKernels, Mma) {
  expect_right({"n=1 c=64 k=96 filter=3 pad=1 dtype=f16 layout=first passes=f", 2, 4, 40}, 80, "mma");
}

}  // namespace
}  // namespace haloconv::testing
