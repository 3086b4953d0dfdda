#include "support.hpp"
#include "sweep/tune/job.hpp"
#include "sweep/tune/tune.hpp"

namespace haloconv::sweep {
namespace {

using KernelTuner = InScratchFolder;

TEST_F(KernelTuner, AJobGetsItsMacrosAndDefaults) {
  write("k.cu", R"(__global__ void k(int* a) {
#pragma unroll loop_unroll_factor_0
    for (int i = 0; i < 9; ++i) a[i] = block_size_x + block_size_y + grid_size_x + grid_size_y + grid_size_z; })");
  const Job job(write("jobs/job.json", R"({
      "ConfigurationSpace": {"TuningParameters": [{"Name": "block_size_x", "Values": "[64]"},
                                                  {"Name": "loop_unroll_factor_0", "Values": "[0, 3]"}]},
      "KernelSpecification": {"Language": "CUDA", "KernelName": "k", "KernelFile": "k.cu", "ProblemSize": [1000, 7],
          "GridDivX": [], "GridDivY": ["block_size_y"],
          "Arguments": [{"Type": "int32", "MemoryType": "Vector", "Size": "9 + loop_unroll_factor_0"}]}})"));
  EXPECT_EQ(job.buffers().at(0).bytes, 4 * 12);
  EXPECT_EQ(text_of(job.launch(job.space().configuration(0)).grid), "16x7");
  const auto source = [&](int point) {
    return job.compilation(job.space().configuration(point), {"", 90}, read_source).source;
  };
  for (const char* macro : {"block_size_x 64", "block_size_y 1", "grid_size_x 16", "grid_size_y 7", "grid_size_z 1"}) {
    EXPECT_THAT(source(0), HasSubstr(fmt::format("#define {}\n", macro)));
  }
  EXPECT_THAT(source(0), Not(HasSubstr("#pragma unroll")));
  EXPECT_THAT(source(1), HasSubstr("#pragma unroll loop_unroll_factor_0"));
  EXPECT_THAT(source(1), HasSubstr("#define loop_unroll_factor_0 3\n"));
}

TEST_F(KernelTuner, ACacheReplaysWhetherOrNotItWasClosed) {
  const std::string entries = R"({"tune_params_keys": ["block_size_x", "kind"], "cache": {
      "32,a": {"block_size_x": 32, "kind": "a", "time": 2.5, "times": [2, 3], "compile_time": 400},
      "64,a": {"block_size_x": 64, "kind": "a", "time": 1.5},
      "96,a": {"block_size_x": 96, "kind": "a", "time": "CompilationFailedConfig"},
      "128,a": {"block_size_x": 128, "kind": "a", "__error__": "InvalidConfig"})";
  for (const char* ending : {"}\n}", ",", ",\r\n"}) {
    const std::string cache = write("cache.json", entries + ending);
    const Value summary = tune({.replay = cache}, {});
    EXPECT_EQ(summary["best"], parse_json(R"({"block_size_x": 64, "kind": "a"})"));
    EXPECT_EQ(summary["correct"], 2);
    EXPECT_EQ(read_t4(cache).at(2).invalidity, "compile");
    EXPECT_EQ(read_t4(cache).at(3).invalidity, "constraints");
  }
}

}  // namespace
}  // namespace haloconv::sweep
