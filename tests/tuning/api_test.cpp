#include <cmath>

#include "api/host_call.hpp"
#include "cuda/standin/machine.hpp"

namespace haloconv::testing {
namespace {

using ::testing::HasSubstr;
using FindApi = standin::Machine;

TEST_F(FindApi, ListsTheFastestFirstAndLaterPlansTakeIt) {
  for (const char* pass : {"f", "d", "w", "b"}) {
    const Problem problem(std::string("n=2 c=6 k=10 groups=2 input=9x11 filter=3 stride=2 bias=1 passes=") + pass);
    const std::vector<Candidate> candidates = find(problem, cpu_options());
    ASSERT_FALSE(candidates.empty());
    EXPECT_GT(candidates[0].microseconds, 0);
    for (std::size_t i = 1; i < candidates.size(); ++i) {
      if (candidates[i].reason.empty()) {
        EXPECT_GE(candidates[i].microseconds, candidates[i - 1].microseconds);
      }
      EXPECT_THAT(candidates[i].reason, ::testing::Not(HasSubstr("wrong")));
    }
    const Plan plan(problem, cpu_options());
    EXPECT_EQ(plan.workspace_bytes(), candidates[0].workspace_bytes);
    EXPECT_THAT(plan.describe(), HasSubstr("\"config\": \"" + candidates[0].config + "\""));
  }
}

TEST_F(FindApi, AnEmptyOutputHasNoCandidates) {
  EXPECT_TRUE(find(Problem("n=0 c=1 k=1 input=4 filter=1"), cpu_options()).empty());
}

TEST_F(FindApi, RefusesBadArguments) {
  const Problem problem("c=1 k=1 input=4 filter=1");
  const Options options = cpu_options();
  const auto refusal = [&](const haloconv_problem* given, const std::function<void(Search&)>& change) {
    Search search;
    change(search);
    return haloconv_find(given, &options, &search, nullptr) == HALOCONV_INVALID_ARGUMENT ? haloconv_last_error() : "";
  };
  EXPECT_THAT(refusal(nullptr, [](Search&) {}), HasSubstr("problem is null"));
  EXPECT_THAT(refusal(&problem, [](Search& s) { s.most_candidates = -1; }), HasSubstr("most_candidates is -1"));
  EXPECT_THAT(refusal(&problem, [](Search& s) { s.seconds = NAN; }), HasSubstr("seconds is nan"));
  EXPECT_THAT(refusal(&problem, [](Search& s) { s.again = 2; }), HasSubstr("again is 2"));
  EXPECT_THAT(refusal(&problem, [](Search& s) { s.struct_size = 8; }), HasSubstr("search->struct_size is 8"));
  EXPECT_EQ(haloconv_find(&problem, &options, nullptr, nullptr), HALOCONV_OK);
}

}  // namespace
}  // namespace haloconv::testing
