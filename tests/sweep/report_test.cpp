#include "support.hpp"
#include "sweep/report/summary.hpp"
#include "sweep/report/tables.hpp"

namespace haloconv::sweep {
namespace {

Row timed(std::int64_t threads, double microseconds) { return {{threads, 1, 1}, {"ok", "", {microseconds}}}; }

Results example() {
  Results results{"GPU"};
  Case kernel{"a", 100, "<script>", "=cmd,\"x\"/a.cu", 3, "", Dim{64, 1, 1}, {}, Value().set("loads", 2)};
  kernel.rows = {timed(64, 40), timed(256, 10), timed(512, 5), timed(1024, 5.5)};
  results.cases[{"a", 100}] = kernel;
  kernel.side = 200;
  kernel.rows = {timed(64, 20), timed(256, 20), {{512, 1, 1}, {"mismatch", "out differs"}}, timed(1024, 50)};
  results.cases[{"a", 200}] = kernel;
  results.cases[{"b", 0}] = {"b", 0, "broken", "b.cu", 1, "does not compile"};
  return results;
}

TEST(Report, RecommendsOnlyABlockThatIsRightAtEverySize) {
  const Results results = example();
  const Value json = summary_as_json(summarise(results));
  const Value kernel = entry_named(json["kernels"], "<script>");
  EXPECT_EQ(kernel["best_block"], "256");
  EXPECT_DOUBLE_EQ(kernel["gain_over_users"].real(), 1);
  EXPECT_EQ(kernel["sizes"].items()[0]["best_block"], "512");
  EXPECT_EQ(kernel["findings"].items()[0], "mismatch in 1 of its launches, such as block 512 at size 200: out differs");
  EXPECT_EQ(entry_named(json["kernels"], "broken")["status"], "does not compile");
  EXPECT_DOUBLE_EQ(json["mean_gain"].real(), (0.1 + 1.5) / 2);
  EXPECT_DOUBLE_EQ(json["share_above_20_percent"].real(), 0.5);
}

TEST(Report, KeepsNamesAsTextAndLoadsNothing) {
  const Results results = example();
  const std::string html = summary_as_html(summarise(results));
  EXPECT_THAT(html, HasSubstr("&#60;script&#62;"));
  EXPECT_THAT(html, HasSubstr("<circle"));
  for (const char* unwanted : {"<script", "src=", "http", "nan"}) EXPECT_THAT(html, Not(HasSubstr(unwanted)));
  EXPECT_THAT(results_as_csv(results),
              testing::StartsWith("path,function,time,blocks,matrix\n"
                                  R"x("'=cmd,""x""/a.cu",<script>,40.000,"(64, 1)","(100, 100)")x"));
}

TEST(Report, WritesADatasetWithNoTimeForAWrongBlock) {
  const std::string csv = results_as_dataset(example());
  EXPECT_THAT(csv, testing::StartsWith("version,gpu,origin,kernel,side,loads,us_256,us_512,us_1024\n"));
  EXPECT_THAT(csv, testing::EndsWith(",a,200,2,20.00,,50.00\n"));
}

}  // namespace
}  // namespace haloconv::sweep
