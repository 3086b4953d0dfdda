// The program itself, with the real compiler and, where there is one, the real GPU.
#include <sys/wait.h>

#include <map>

#include "cuda/gpu.hpp"
#include "cuda/nvrtc.hpp"
#include "support.hpp"
#include "sweep/run/device.hpp"
#include "sweep/run/results.hpp"

namespace haloconv::sweep {
namespace {

class TheProgram : public InScratchFolder {
 protected:
  int run(const std::string& arguments) {
    const char* program = std::getenv("HALOCONV_PROGRAM");
    const int status = std::system(fmt::format("'{}' sweep {} >'{}' 2>'{}'", program != nullptr ? program : PROGRAM,
                                               arguments, path("out"), path("err"))
                                       .c_str());
    out_ = read_file(path("out"));
    err_ = read_file(path("err"));
    return WEXITSTATUS(status);
  }

  static bool has_nvrtc() {
    return refusal_of([] { cuda::nvrtc({90}); }) == "no refusal";
  }

  std::string out_, err_;
};

TEST_F(TheProgram, ScansWithTheRealCompiler) {
  if (!has_nvrtc()) GTEST_SKIP() << "NVRTC is missing";
  ASSERT_EQ(run("scan --json " + kSamples), 0) << err_;
  const Value kernels = parse_json(out_);
  EXPECT_EQ(kernels.items().size(), 17U);
  for (const Value& kernel : kernels.items()) {
    if (kernel["name"] == "misspelt") continue;
    EXPECT_EQ(kernel["status"], "ok") << kernel["name"].text();
  }
  EXPECT_THAT(entry_named(kernels, "misspelt")["status"].text(),
              HasSubstr("trouble.cu(35): error: identifier \"no_such_name\""));
  EXPECT_EQ(entry_named(kernels, "multiply")["instance"], "multiply<float, 3>");
  EXPECT_FALSE(cuda::compile(kUtilityKernels, {}, {}, {90}).cubin.empty());
}

TEST_F(TheProgram, WritesASpecThatGivesTheSameLaunches) {
  ASSERT_EQ(run(fmt::format("scan --json {} --write-spec {}", kSamples, path("spec.json"))), 0) << err_;
  const Value guessed = parse_json(out_);
  ASSERT_EQ(run(fmt::format("scan --json {} --spec {}", kSamples, path("spec.json"))), 0) << err_;
  const Value given = parse_json(out_);
  for (const Value& kernel : guessed.items()) {
    const Value other = entry_named(given, kernel["name"].text().c_str());
    for (const char* key : {"block", "grid", "inputs", "instance"}) EXPECT_EQ(other[key], kernel[key]) << key;
  }
}

TEST_F(TheProgram, ReadsCompileCommands) {
  write("k.cu", "__global__ void k(float* a) { a[threadIdx.x] = 1; } void f() { k<<<1, THREADS>>>(0); }");
  const std::string commands =
      write("compile_commands.json",
            fmt::format(R"([{{"directory": "{}", "file": "k.cu", "command": "nvcc -DTHREADS=96 -c k.cu"}}])", folder_));
  ASSERT_EQ(run("scan " + commands), 0) << err_;
  EXPECT_THAT(out_, HasSubstr("block 96"));
}

TEST_F(TheProgram, SaysHowToInstallLibclang) {
  setenv("HALOCONV_LIBCLANG", path("absent.so").c_str(), 1);
  const int status = run("scan " + kSamples);
  unsetenv("HALOCONV_LIBCLANG");
  EXPECT_EQ(status, 3);
  EXPECT_THAT(err_, HasSubstr("pip install libclang"));
}

TEST_F(TheProgram, RefusesBadFlagsByName) {
  const std::pair<std::string, const char*> cases[] = {
      {"scan no/such/folder", "no/such/folder"},
      {"run --shard 3/2 " + kSamples, "--shard is \"3/2\""},
      {"run --blocks 64,2000 " + kSamples, "\"2000\""},
      {"run --device cpu " + kSamples, "--device is \"cpu\""},
      {"tune --strategy best tests/sweep/job/scale.json", "\"best\""},
      {"tune tests/sweep/job/scale.json -o tests/sweep/job/scale.json", "is an input"},
      {"report tests/sweep/job/scale.cu", "scale.cu:1"},
      {"predict " + kStored + "kernels.cu --spec " +
           write("spec.json", R"({"version": 1, "kernels": {"saxpy": {"arguments": {"n": "sides * 2"}}}})"),
       "the spec of saxpy: in the expression \"sides * 2\""},
  };
  for (const auto& [arguments, message] : cases) {
    EXPECT_EQ(run(arguments), 2) << arguments;
    EXPECT_THAT(err_, HasSubstr(message));
  }
}

TEST_F(TheProgram, PredictsByItsOwnModel) {
  EXPECT_EQ(run("predict " + kSamples), 0);
  EXPECT_THAT(out_, HasSubstr("saxpy: block"));
}

TEST_F(TheProgram, SaysThatRunningNeedsAGpu) {
  if (cuda::why_unusable(0).empty()) GTEST_SKIP() << "there is a GPU";
  EXPECT_EQ(run("run -o " + path("results") + ' ' + kSamples), 3);
  EXPECT_FALSE(std::filesystem::exists(path("results")));
}

TEST_F(TheProgram, SweepsAndTunesOnTheGpu) {
  if (!cuda::why_unusable(0).empty()) GTEST_SKIP() << "there is no GPU";
  ASSERT_EQ(
      run(fmt::format("run {} -o {} --sizes 240 --blocks 128,448,16x16 --time-limit 2", kSamples, path("results"))), 0)
      << err_;
  const std::map<std::string, std::string> troubles = {{"sum_each_row", "ok skipped "},
                                                       {"unchecked", "ok ok out_of_bounds "},
                                                       {"first_of_each_block", "ok mismatch mismatch "},
                                                       {"faults_at_128", "ok fault ok "},
                                                       {"hangs_at_128", "ok timeout ok "},
                                                       {"tells_the_time", "unstable "},
                                                       {"writes_nothing", "no_output "},
                                                       {"misspelt", ""}};
  const Results results = read_results({path("results")});
  EXPECT_EQ(results.cases.size(), 17U);
  for (const auto& [key, measured] : results.cases) {
    std::string statuses;
    for (const Row& row : measured.rows) statuses += row.outcome.status + ' ';
    if (troubles.contains(measured.name)) {
      EXPECT_EQ(statuses, troubles.at(measured.name)) << measured.name;
    } else {
      EXPECT_THAT(statuses, testing::MatchesRegex("ok ok (ok )+")) << measured.name;
    }
  }
  ASSERT_EQ(run("tune --json tests/sweep/job/scale.json -o " + path("t4.json")), 0) << err_;
  EXPECT_EQ(parse_json(out_)["correct"], 6);
}

}  // namespace
}  // namespace haloconv::sweep
