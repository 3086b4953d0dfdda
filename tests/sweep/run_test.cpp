#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <set>
#include <thread>

#include "support.hpp"
#include "sweep/base/journal.hpp"
#include "sweep/run/results.hpp"
#include "sweep/run/sweep.hpp"
#include "sweep/source/spec.hpp"
#include "sweep/tune/tune.hpp"

namespace haloconv::sweep {
namespace {

class Running : public InScratchFolder {
 protected:
  Running() { setenv("STANDIN_LOG", write("log", "").c_str(), 1); }

  Results run(std::vector<std::string> kernels, const std::vector<std::int64_t>& blocks) {
    options_.only = std::move(kernels);
    options_.blocks.clear();
    for (const std::int64_t block : blocks) options_.blocks.push_back({block, 1, 1});
    sweep_tree(tree_, workers_, options_);
    return read_results({options_.output});
  }

  // "256=ok 128=fault ...", or why the kernel was left out.
  static std::string rows_of(const Results& results, const std::string& name) {
    std::string text;
    for (const auto& [key, measured] : results.cases) {
      if (measured.name != name) continue;
      text += measured.left_out;
      for (const Row& row : measured.rows)
        text += (text.empty() ? "" : " ") + text_of(row.block) + '=' + row.outcome.status;
    }
    return text;
  }

  std::vector<std::string> events(const std::string& prefix) const {
    std::vector<std::string> found;
    std::ifstream log(path("log"));
    for (std::string line; std::getline(log, line);) {
      if (line.starts_with(prefix)) found.push_back(line.substr(prefix.size()));
    }
    return found;
  }

  template <class Condition>
  static bool soon(const Condition& condition) {
    for (int tries = 0; tries < 3000 && !condition(); ++tries)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    return condition();
  }

  TreeOptions tree_{kSamples};
  WorkerOptions workers_{.command = {STANDIN_WORKER}, .jobs = 2, .repeats = 3, .time_limit = 30};
  SweepOptions options_{.sides = {48}, .output = path("results.jsonl")};
};

TEST_F(Running, CountsABlockOnlyIfItsOutputIsRight) {
  const Results results = run(
      {"saxpy", "unchecked", "first_of_each_block", "tells_the_time", "writes_nothing", "misspelt"}, {192, 320, 1000});
  EXPECT_EQ(rows_of(results, "saxpy"), "64=ok 192=ok 320=ok 1000=rejected");
  EXPECT_EQ(rows_of(results, "unchecked"), "256=ok 192=ok 320=out_of_bounds 1000=rejected");
  EXPECT_EQ(rows_of(results, "first_of_each_block"), "256=ok 192=mismatch 320=mismatch 1000=rejected");
  EXPECT_EQ(rows_of(results, "tells_the_time"), "256=unstable");
  EXPECT_EQ(rows_of(results, "writes_nothing"), "256=no_output");
  EXPECT_EQ(rows_of(results, "misspelt"), "does not compile: no_such_name is undefined");
  EXPECT_EQ(events("open").size(), 1U) << "one worker serves every kernel";
}

TEST_F(Running, LeavesOutWhatIsNotTunableOnlyWhileAsked) {
  options_.only_tunable = true;
  const Results results = run({"saxpy", "first_of_each_block"}, {192});
  EXPECT_EQ(rows_of(results, "saxpy"), "64=ok 192=ok");
  EXPECT_THAT(rows_of(results, "first_of_each_block"), HasSubstr("not tunable"));
  options_.only_tunable = false;
  EXPECT_EQ(rows_of(run({"first_of_each_block"}, {192}), "first_of_each_block"), "256=ok 192=mismatch");
}

TEST_F(Running, AFaultOrACrashCostsOneRow) {
  const Results results = run({"faults_at_128", "saxpy"}, {128, 64, 96, 192});
  EXPECT_EQ(rows_of(results, "saxpy"), "64=ok 128=ok 96=ok 192=ok");
  EXPECT_EQ(rows_of(results, "faults_at_128"), "256=ok 128=fault 64=ok 96=fault 192=ok");
}

TEST_F(Running, AHangCostsOneRow) {
  workers_.time_limit = 2;
  EXPECT_EQ(rows_of(run({"hangs_at_128"}, {128, 64}), "hangs_at_128"), "256=ok 128=timeout 64=ok");
  tree_.spec = parse_json(R"({"kernels": {"hangs_at_128": {"block": 128}}})");
  options_.sides = {48, 64};
  EXPECT_EQ(rows_of(run({"hangs_at_128"}, {64}), "hangs_at_128"), "128=timeout 128=skipped");
}

TEST_F(Running, OutlivesItsCompilerAndALackOfMemory) {
  tree_.root =
      write("a.cu",
            "__global__ void crashes_compiler(int* a) { *a = 1; } __global__ void stalls_compiler(int* a) { *a = 2; }"
            "__global__ void greedy(int* a) { a[1 << 29] = 1; }");
  workers_.compile_limit = 2;
  const Results results = run({}, {64});
  EXPECT_EQ(rows_of(results, "crashes_compiler"), "does not compile: the compiler crashed");
  EXPECT_THAT(rows_of(results, "stalls_compiler"), HasSubstr("more than 2 s"));
  EXPECT_EQ(rows_of(results, "greedy"), "1=rejected");
}

TEST_F(Running, ResumesAfterAKillWhichTakesTheWorkerWithIt) {
  const pid_t child = fork();
  if (child == 0) {
    run({"saxpy", "hangs_at_128"}, {64, 128});
    _exit(0);
  }
  const bool hung = soon([&] { return !events("hang ").empty(); });
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  ASSERT_TRUE(hung);
  EXPECT_TRUE(soon([&] {
    std::error_code gone;
    return std::filesystem::read_symlink("/proc/" + events("hang ")[0] + "/exe", gone).empty();
  }));
  std::ofstream(options_.output, std::ios::app) << R"({"kernel":"cut sho)";
  EXPECT_EQ(rows_of(read_results({options_.output}), "hangs_at_128"), "256=ok 64=ok");

  write("log", "");
  EXPECT_EQ(rows_of(run({"hangs_at_128"}, {64, 192}), "hangs_at_128"), "256=ok 64=ok 192=ok");
  EXPECT_THAT(events("launch hangs_at_128 64"), testing::IsEmpty());
  EXPECT_EQ(rows_of(run({"saxpy"}, {64, 128}), "saxpy"), "64=ok 128=ok");
  EXPECT_THAT(events("launch saxpy"), testing::IsEmpty());
}

TEST_F(Running, MeasuresAnEditedKernelAnew) {
  const std::string before =
      "__global__ void unchecked(float* a, float* b) { int i = blockIdx.x * blockDim.x + threadIdx.x; b[i] = a[i]";
  tree_.root = write("a.cu", before + " * no_such_name; }");
  run({}, {64});
  write("a.cu", before + "; }");
  const Results results = run({}, {64});
  EXPECT_EQ(results.cases.size(), 1U);
  EXPECT_EQ(rows_of(results, "unchecked"), "256=ok 64=ok");
}

TEST_F(Running, ShardsShareOutTheKernelsAndMergeToTheWhole) {
  const Results whole = run({}, {64});
  std::vector<std::string> files;
  std::size_t cases = 0;
  options_.shards = 3;
  for (options_.shard = 1; options_.shard <= 3; ++options_.shard) {
    options_.output = files.emplace_back(path(std::to_string(options_.shard)));
    const std::size_t own = run({}, {64}).cases.size();
    EXPECT_LT(own, whole.cases.size());
    cases += own;
  }
  EXPECT_EQ(cases, whole.cases.size());
  files.push_back(files[0]);
  EXPECT_EQ(to_json_lines(read_results(files)), to_json_lines(whole));
}

TEST_F(Running, LeavesAloneAFileThatIsNotItsOwn) {
  for (const std::string& text : {std::string("my notes"), to_json(heading_record("Another GPU")) + '\n'}) {
    write("results.jsonl", text);
    EXPECT_THAT(refusal_of([&] { run({"saxpy"}, {64}); }), HasSubstr("holds something else"));
    EXPECT_EQ(read_file(options_.output), text);
  }
  options_.output = path("busy.jsonl");
  const Journal other_run(options_.output, heading_record("Stand-in"));
  EXPECT_THAT(refusal_of([&] { run({"saxpy"}, {64}); }), HasSubstr("in use"));
  EXPECT_THAT(refusal_of([&] {
                read_results({path("results.jsonl"), options_.output});
              }),
              HasSubstr("measured on Stand-in"));
}

TEST_F(Running, ResumesASweepOfTheFirstRelease) {
  const std::string stored = read_file(kStored + "results.jsonl");
  write("results.jsonl", stored);
  tree_ = {.root = kStored + "kernels.cu", .spec = read_spec(kStored + "spec.json")};
  const Results results = run({}, {128, 192, 64});
  EXPECT_THAT(read_file(options_.output), testing::StartsWith(stored));
  EXPECT_EQ(results.cases.size(), 4U);
  EXPECT_EQ(rows_of(results, "saxpy"), "64=ok 128=ok 192=ok");
  EXPECT_EQ(rows_of(results, "unchecked"), "256=ok 128=ok 192=ok 64=ok");
  EXPECT_EQ(rows_of(results, "first_of_each_block"), "512=ok 128=mismatch 192=mismatch 64=mismatch");
  EXPECT_THAT(events("launch "), testing::Each(testing::MatchesRegex("[uf].* (256|512|64)")));
}

TEST_F(Running, ResumesAJobOfTheFirstRelease) {
  write("t4.json.journal", read_file(kStored + "t4.json.journal"));
  EXPECT_EQ(tune({.job = "tests/sweep/job/scale.json", .budget = 4, .output = path("t4.json")}, workers_)["tried"], 4);
  EXPECT_EQ(events("compile").size(), 1U) << "only the reference is made again";
}

TEST_F(Running, TunesAJobAndReplaysItsResults) {
  const TuneOptions job{.job = "tests/sweep/job/scale.json", .output = path("t4.json"), .csv = path("times.csv")};
  const Value summary = tune(job, workers_);
  EXPECT_EQ(summary["tried"], 9);
  std::multiset<std::string> invalidities;
  for (const Trial& trial : read_t4(job.output)) invalidities.insert(trial.invalidity);
  EXPECT_EQ(invalidities.count("correct"), 6U);
  EXPECT_EQ(invalidities.count("correctness"), 1U);
  EXPECT_EQ(invalidities.count("constraints"), 2U);
  EXPECT_EQ(summary["best"], parse_json(R"({"block_size_x": 128, "tile": 1, "flaw": 0})"));
  EXPECT_THAT(read_file(job.csv), testing::StartsWith("path,function,time,blocks,matrix,block_size_x,tile,flaw\n"
                                                      "scale.cu,scale,12.000,\"(128, 1)\",\"(10000, 1)\",128,1,0\n"));
  EXPECT_EQ(tune({.replay = job.output}, {})["best"], summary["best"]);
}

TEST_F(Running, ResumesAJobThatStoppedBeforeItsResultsWereWritten) {
  TuneOptions job{
      .job = "tests/sweep/job/scale.json", .budget = 4, .output = path("t4.json"), .csv = path("none/times.csv")};
  EXPECT_THAT(refusal_of([&] { tune(job, workers_); }), HasSubstr("cannot write"));
  write("log", "");
  job.csv.clear();
  EXPECT_EQ(tune(job, workers_)["tried"], 4);
  EXPECT_EQ(events("compile").size(), 1U) << "only the reference is made again";
  EXPECT_FALSE(std::filesystem::exists(job.output + ".journal"));
}

}  // namespace
}  // namespace haloconv::sweep
