#include <random>
#include <set>

#include "core/problem_text.hpp"
#include "cuda/standin/machine.hpp"
#include "plan/recall.hpp"
#include "tuning/shortlist.hpp"

namespace haloconv::plan {
namespace {

class ManySizes : public standin::Machine {
 protected:
  static std::vector<core::Problem> sizes_of(const std::string& layer, int rank, int least, int most) {
    std::minstd_rand random(1);
    std::vector<core::Problem> problems;
    while (problems.size() < 200) {
      std::string input;
      for (int axis = 0; axis < rank; ++axis) input += fmt::format("x{}", least + random() % (most - least));
      problems.push_back(core::parse_problem(layer + " dtype=f16 layout=last input=" + input.substr(1)));
    }
    return problems;
  }

  Choice planned(const core::Problem& problem) const { return recall_or_choose(problem, gpu, {}, Verdicts::needed); }

  std::size_t kernels_for(const std::vector<core::Problem>& problems) const {
    std::set<std::string> sources;
    for (const core::Problem& problem : problems) {
      for (const cuda::Kernel& kernel : tuning::kernels_of(std::array{planned(problem)}))
        sources.insert(kernel.source());
    }
    return sources.size();
  }

  const core::Gpu gpu = core::typical_gpu("sm_90");
};

TEST_F(ManySizes, TwoHundredOfThemTakeAtMostSixKernelsAPassWhenFewAreAskedFor) {
  set("HALOCONV_FEW_KERNELS", "1");
  for (const std::string pass : {"f", "d", "w"}) {
    EXPECT_LE(kernels_for(sizes_of("n=2 c=32 k=32 filter=3 pad=1 passes=" + pass, 3, 32, 160)), 6) << pass;
    EXPECT_LE(kernels_for(sizes_of("n=1 c=64 k=64 filter=3 pad=1 passes=" + pass, 2, 200, 1400)), 6) << pass;
  }
}

TEST_F(ManySizes, AProblemKeepsItsKernelWhateverComesAfterIt) {
  set("HALOCONV_FEW_KERNELS", "1");
  const std::vector<core::Problem> problems = sizes_of("n=2 c=256 k=256 filter=3 pad=1 passes=w", 2, 8, 200);
  std::vector<core::Config> first;
  first.reserve(problems.size());
  for (const core::Problem& problem : problems) first.push_back(planned(problem).config);
  for (std::size_t i = problems.size(); i-- > 0;) EXPECT_EQ(planned(problems[i]).config, first[i]);
}

TEST_F(ManySizes, ByDefaultAChoiceDoesNotDependOnEarlierOnes) {
  set("HALOCONV_FEW_KERNELS", nullptr);
  for (const core::Problem& problem : sizes_of("n=2 c=48 k=48 filter=3 pad=1", 2, 8, 200)) {
    EXPECT_EQ(planned(problem).config, choose(problem, gpu, {}, Verdicts::needed).config);
  }
}

}  // namespace
}  // namespace haloconv::plan
