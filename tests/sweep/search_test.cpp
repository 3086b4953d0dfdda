#include "sweep/tune/search.hpp"

#include <cmath>
#include <set>

#include "support.hpp"
#include "sweep/tune/job.hpp"
#include "sweep/tune/tune.hpp"

namespace haloconv::sweep {
namespace {

Space cube() {
  return space_from_t1(parse_json(R"json({"ConfigurationSpace": {
      "TuningParameters": [{"Name": "a", "Values": "range(12)"}, {"Name": "b", "Values": "range(12)"},
                           {"Name": "c", "Values": "range(12)"}],
      "Conditions": [{"Expression": "a != 3"}]}})json"));
}

TEST(Search, TriesEachPointAtMostOnceAndStopsWhenTold) {
  const Space space = cube();
  ASSERT_EQ(space.points.size(), 11U * 12 * 12);
  for (const Strategy strategy : {Strategy::exhaustive, Strategy::random, Strategy::bayes}) {
    for (const std::size_t stop_at : {7, 33, 1000}) {
      std::vector<std::size_t> tried;
      search(space, strategy, 50, 1, {900}, [&](const std::vector<std::size_t>& points) {
        std::vector<double> speeds;
        for (std::size_t at = 0; at < points.size() && tried.size() < stop_at; ++at) {
          speeds.push_back(static_cast<double>(tried.emplace_back(points[at]) % 3));
        }
        return speeds;
      });
      EXPECT_EQ(tried[0], 900U);
      EXPECT_EQ(tried.size(), std::min<std::size_t>(stop_at, 50));
      EXPECT_EQ(std::set(tried.begin(), tried.end()).size(), tried.size());
    }
  }
}

TEST(Search, FindsASmoothPeakInAFewTries) {
  const Space space = cube();
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    double best = 0;
    search(space, Strategy::bayes, 80, seed, {}, [&](const std::vector<std::size_t>& points) {
      std::vector<double> speeds;
      for (const std::size_t point : points) {
        const Value at = space.configuration(point);
        const double distance = std::hypot(at["a"].real() - 8, at["b"].real() - 2, at["c"].real() - 5);
        best = std::max(best, speeds.emplace_back(1 / (1 + distance / 8)));
      }
      return speeds;
    });
    EXPECT_EQ(best, 1) << "seed " << seed;
  }
}

using T4 = InScratchFolder;

TEST_F(T4, ReadsTheFormsThatRealFilesHave) {
  const auto trials = read_t4(write("t4.json.gz", R"({"metadata": {"timeunit": "microseconds"}, "results": [
      {"configuration": {"a": 1}, "times": {"compilation": 9000, "runtimes": [1000, 3000, 2000]}, "invalidity": "correct"},
      {"configuration": {"a": 2}, "times": {}, "invalidity": "runtime", "measurements": [{"name": "time", "value": "Failed"}]}]})"));
  ASSERT_EQ(trials.size(), 2U);
  EXPECT_DOUBLE_EQ(trials[0].time, 2);
  EXPECT_DOUBLE_EQ(trials[0].compile_time, 9);
  EXPECT_FALSE(trials[1].is_correct());
  EXPECT_THAT(refusal_of([&] { read_t4(write("bad.json", R"({"results": [{}]})")); }),
              HasSubstr("result 1: the key \"configuration\""));
}

TEST(RecordedSpaces, MatchTheirJobAndAreSearchedWell) {
  const char* data = std::getenv("HALOCONV_TEST_DATA");
  const std::string folder = std::string(data != nullptr ? data : "../shared/data") + "/search_spaces/";
  if (!std::filesystem::exists(folder)) GTEST_SKIP() << folder << " is missing";
  const Job job(folder + "T1_input.json");
  EXPECT_EQ(job.space().points.size(), 4362U);
  const Value configuration = job.space().configuration(job.default_points().at(0));
  EXPECT_EQ(text_of(job.launch(configuration).grid), "256x256");
  for (const auto& [file, least] : {std::pair("A100_T4.json.gz", 0.95), {"A4000_T4.json.gz", 0.92}}) {
    const Value summary =
        tune({.job = folder + "T1_input.json", .replay = folder + file, .budget = 200, .seeds = 20}, {});
    EXPECT_GE(summary["mean_share_of_best_speed"].real(), least) << file;
  }
}

}  // namespace
}  // namespace haloconv::sweep
