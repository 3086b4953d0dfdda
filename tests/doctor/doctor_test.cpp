#include <sys/wait.h>

#include <cstdio>
#include <fstream>
#include <nlohmann/json.hpp>

#include "cuda/standin/machine.hpp"
#include "platform/libraries.hpp"

namespace haloconv::doctor {
namespace {

using nlohmann::json;
using ::testing::HasSubstr;
using ::testing::Not;

// Runs the program itself, on the stand-in driver and NVRTC.
class Doctor : public standin::Machine {
 protected:
  struct Result {
    int status = -1;
    std::string text;
  };

  Doctor() {
    use_nvrtc();
    set("LD_LIBRARY_PATH", driver_folder().c_str());
    set("CUDA_VISIBLE_DEVICES", nullptr);
    set("PROGRAM", HALOCONV_PROGRAM);
  }

  static Result run(const std::string& arguments) {
    std::FILE* output = popen(("\"$PROGRAM\" " + arguments + " 2>&1").c_str(), "r");
    Result result;
    for (int letter = 0; (letter = std::fgetc(output)) != EOF;) result.text += static_cast<char>(letter);
    result.status = WEXITSTATUS(pclose(output));
    return result;
  }
  static json report(const std::string& device) { return json::parse(run("doctor --json --device " + device).text); }

  // Both forms of the report give the cause and the remedy, and asking for a GPU fails.
  static void expect_trouble(const std::string& part, const std::string& cause, const std::string& remedy) {
    const Result result = run("doctor --device cuda");
    EXPECT_EQ(result.status, 3);
    const json trouble = report("cuda").at(json::json_pointer(part + "/trouble"));
    ASSERT_TRUE(trouble.is_object()) << result.text;
    EXPECT_THAT(trouble["cause"].get<std::string>(), HasSubstr(cause));
    EXPECT_THAT(trouble["remedy"].get<std::string>(), HasSubstr(remedy));
    EXPECT_THAT(result.text, HasSubstr("cause:  " + trouble["cause"].get<std::string>()));
    EXPECT_THAT(result.text, HasSubstr("remedy: " + trouble["remedy"].get<std::string>()));
    EXPECT_THAT(result.text, HasSubstr("convolutions run on the CPU"));
  }
};

TEST_F(Doctor, AReportHasChecksAndTimesButNoNames) {
  const std::string home = folder() / "Ann Q Example", in_folder = "cd \"$FOLDER\" && ";
  std::ofstream(home) << "a file, so that no cache can be made in it";
  set("FOLDER", folder().c_str());
  set("HALOCONV_CACHE_DIR", (home + "/cache").c_str());
  set("HALOCONV_NVRTC", "Ann's nvrtc");
  set("CUDA_VISIBLE_DEVICES", "GPU-5eed");
  ASSERT_EQ(
      std::system((in_folder + "\"$PROGRAM\" doctor --device cpu --seconds 0.1 --report >/dev/null 2>&1").c_str()), 0);
  const json report = json::parse(std::ifstream(folder() / "haloconv-report.json"));
  for (const char* secret : {"Ann", "Example", "5eed", "/"}) EXPECT_THAT(report.dump(), Not(HasSubstr(secret)));
  EXPECT_THAT(report["cache"]["trouble"]["cause"].get<std::string>(), HasSubstr("cannot be written"));
  EXPECT_TRUE(report["nvrtc"]["trouble"].is_object());
  EXPECT_EQ(report["cpu"]["self_test"].at(0)["outcome"], "passed");
  const json& first = report["benchmark"]["passes"].at(0);
  EXPECT_EQ(first["outcome"], "passed");
  EXPECT_GT(first["us"].get<double>(), 0);
  EXPECT_EQ(run("doctor --report /nowhere/report.json").status, 2);
}

TEST_F(Doctor, WithNoDriverTheCpuIsTestedAndServes) {
  if (platform::SharedLibrary("libcuda.so.1").is_open()) GTEST_SKIP() << "this machine has a driver";
  set("LD_LIBRARY_PATH", nullptr);
  expect_trouble("/driver", "there is no NVIDIA driver", "install NVIDIA's driver");
  const Result result = run("doctor");
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.text, HasSubstr("All 20 self-tests passed"));
}

TEST_F(Doctor, ExplainsEachWayInWhichTheDriverFailsToStart) {
  const std::array<const char*, 3> cases[] = {
      {"100", "finds no GPU", "nvidia-smi"},           {"34", "stub", "LD_LIBRARY_PATH"},
      {"802", "not ready", "nvidia-fabricmanager"},    {"803", "different driver releases", "reboot"},
      {"804", "forward-compatibility", "cuda-compat"}, {"999", "CUDA_ERROR_STANDIN", "nvidia_uvm"}};
  for (const auto& [code, cause, remedy] : cases) {
    set("STANDIN_INIT_RESULT", code);
    expect_trouble("/driver", cause, remedy);
  }
}

TEST_F(Doctor, ADriverFromBeforeCuda12) {
  set("STANDIN_DRIVER_VERSION", "11080");
  expect_trouble("/driver", "CUDA 11.8 at most", "525");
}

TEST_F(Doctor, ADriverOlderThanNvrtc) {
  set("STANDIN_DRIVER_VERSION", "12040");
  expect_trouble("/gpus/0", "CUDA 12.4 at most, so it cannot load what NVRTC 13.0", "release 580");
  use_nvrtc(12);
  EXPECT_EQ(report("cpu")["default_device"], "cuda:0") << "12.8 on a 12.4 driver is fine";
}

TEST_F(Doctor, ACardThatNvrtcDoesNotServe) {
  set("STANDIN_GPUS", "61");
  expect_trouble("/gpus/0", "sm_61 is too old for NVRTC 13.0", "nvidia-cuda-nvrtc-cu12");
  use_nvrtc(12);
  set("STANDIN_GPUS", "35");
  expect_trouble("/gpus/0", "sm_35 is too old", "use the CPU");
  set("STANDIN_GPUS", "120");
  expect_trouble("/gpus/0", "does not know sm_120", "newer NVRTC");
}

TEST_F(Doctor, OtherCommandsTakeTheCpuInPlaceOfAnUnusableCardAndSaySo) {
  set("STANDIN_GPUS", "61");
  const Result result = run("check 'c=3 k=4 input=8x8 filter=3 dtype=f16'");
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.text, HasSubstr("using the CPU: sm_61 is too old"));
}

TEST_F(Doctor, NoNvrtc) {
  set("HALOCONV_NVRTC", (folder() / "absent").c_str());
  expect_trouble("/nvrtc", "not an NVRTC library", "full path");
}

TEST_F(Doctor, NoNvrtcButAFilledCache) {
  ASSERT_EQ(run("precompile 'c=3 k=4 input=8x8 filter=3 passes=f' --arch sm_90").status, 0);
  set("HALOCONV_NVRTC", (folder() / "absent").c_str());
  const std::string text = run("doctor --device cuda").text;
  EXPECT_THAT(text, HasSubstr("runs only the kernels in the cache"));
  EXPECT_THAT(text, HasSubstr("is not in the cache, and HALOCONV_NVRTC"));
}

TEST_F(Doctor, AProhibitedCard) {
  set("STANDIN_COMPUTE_MODE", "2");
  expect_trouble("/gpus/0", "prohibited", "--compute-mode=DEFAULT");
}

TEST_F(Doctor, ACardThatAnotherProcessHolds) {
  set("STANDIN_CONTEXT_RESULT", "46");
  const Result result = run("doctor");
  EXPECT_EQ(result.status, 3);
  EXPECT_THAT(result.text, HasSubstr("remedy: the GPU may be in exclusive use"));
  EXPECT_THAT(result.text, HasSubstr("cuda:0, cannot be opened"));
}

TEST_F(Doctor, ObeysCudaVisibleDevices) {
  set("STANDIN_GPUS", "90,61,80");
  set("CUDA_VISIBLE_DEVICES", "1,2");
  const json both = report("cpu");
  ASSERT_EQ(both["gpus"].size(), 2);
  EXPECT_EQ(both["gpus"][0]["arch"], "sm_61");
  EXPECT_EQ(both["gpus"][0]["usable"], false);
  EXPECT_EQ(both["default_device"], "cuda:1");
  const Result beyond = run("doctor --device cuda:2");
  EXPECT_EQ(beyond.status, 3);
  EXPECT_THAT(beyond.text, HasSubstr("cuda:2 does not exist"));
  set("CUDA_VISIBLE_DEVICES", "");
  expect_trouble("/driver", "CUDA_VISIBLE_DEVICES is ''", "unset it");
}

TEST_F(Doctor, SaysWhichTypesRunOnTensorCores) {
  use_nvrtc(12);
  set("STANDIN_GPUS", "61,90");
  const json gpus = report("cpu")["gpus"];
  EXPECT_TRUE(gpus[0]["tensor_core_types"].empty());
  EXPECT_THAT(gpus[1]["tensor_core_types"].get<std::vector<std::string>>(),
              ::testing::ElementsAre("f16", "bf16", "tf32", "f32"));
  EXPECT_THAT(run("doctor --device cpu").text, HasSubstr("with f32 arithmetic on ordinary cores: f16, bf16, tf32"));
  set("STANDIN_GPUS", "80");
  EXPECT_THAT(report("cpu")["gpus"][0]["tensor_core_types"].get<std::vector<std::string>>(),
              ::testing::ElementsAre("f16", "bf16", "tf32"));
  set("STANDIN_GPUS", "75");
  set("STANDIN_NAME", "NVIDIA GeForce GTX 1650");
  EXPECT_TRUE(report("cpu")["gpus"][0]["tensor_core_types"].empty());
}

TEST_F(Doctor, AnUnwritableCacheIsExplainedAndIsNoFailure) {
  EXPECT_TRUE(report("cpu")["cache"]["trouble"].is_null());
  set("HALOCONV_CACHE_DIR", (folder() / "file\xff").c_str());
  std::ofstream(folder() / "file\xff") << "not a folder";
  EXPECT_THAT(report("cpu")["cache"]["trouble"]["cause"].get<std::string>(), HasSubstr("Not a directory"));
  const Result result = run("doctor --device cpu");
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.text, HasSubstr("remedy: set HALOCONV_CACHE_DIR"));
}

// The stand-in runs no kernel, so its outputs stay NaN.
TEST_F(Doctor, ACardThatComputesNothingFailsEverySelfTest) {
  const Result result = run("doctor");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.text, HasSubstr("20 of 40 self-tests FAILED"));
  EXPECT_THAT(result.text, HasSubstr("unwritten or not finite"));
}

TEST_F(Doctor, RefusesADeviceThatIsNone) {
  for (const char* device : {"gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999"}) {
    const Result result = run(std::string("doctor --device ") + device);
    EXPECT_EQ(result.status, 2) << device;
    EXPECT_THAT(result.text, HasSubstr(device));
  }
}

}  // namespace
}  // namespace haloconv::doctor
