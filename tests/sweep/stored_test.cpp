// Files of the first release. run_test.cpp resumes its sweep and its job.
#include "support.hpp"
#include "sweep/predict/model.hpp"
#include "sweep/report/tables.hpp"

namespace haloconv::sweep {
namespace {

TEST(Stored, ResultsOpenWholeAndGiveTheSameTables) {
  const Results results = read_results({kStored + "results.jsonl"});
  EXPECT_EQ(to_json_lines(results).size(), read_file(kStored + "results.jsonl").size());
  EXPECT_EQ(results_as_csv(results), read_file(kStored + "times.csv"));
  EXPECT_EQ(results_as_dataset(results), read_file(kStored + "dataset.csv"));
}

// The file has the first three trees of that release's own model.
TEST(Stored, AModelFindsEachOfItsFeatures) {
  const Value kernels =
      predict_blocks({kStored + "kernels.cu"}, kWorkers, Model(read_file(kStored + "model.json")), 960);
  EXPECT_EQ(entry_named(kernels, "saxpy")["predicted"], true);
  EXPECT_EQ(entry_named(kernels, "saxpy")["block"], "192");
}

}  // namespace
}  // namespace haloconv::sweep
