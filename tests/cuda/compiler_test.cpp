#include "cuda/compiler.hpp"

#include <dlfcn.h>

#include <fstream>
#include <semaphore>
#include <thread>

#include "core/device.hpp"
#include "cuda/probe.hpp"
#include "cuda/standin/machine.hpp"
#include "cuda/unavailable.hpp"

namespace haloconv::cuda {
namespace {

using core::Failure;
using standin::fails;
using standin::in_child;
using ::testing::HasSubstr;
using ::testing::Not;

class Compiler : public standin::Machine {
 protected:
  Compiler() { use_nvrtc(); }
  static std::string cubin(const Kernel& kernel, int arch = 90) { return binaries_for({kernel}, arch).at(0)->cubin; }

  // Holds each compile of probe(7) inside NVRTC until `resume` is released.
  static void stall_probe_7() {
    nvrtc_state().during_compile = [](const char* source) {
      if (std::string_view(source).find("kFactor = 7") == std::string_view::npos) return;
      stalled.release();
      resume.acquire();
    };
  }
  static inline std::counting_semaphore<> stalled{0}, resume{0};
};

TEST_F(Compiler, PassesTheOptionsThatEachVersionAndCardNeed) {
  in_child([] {
    for (const char* word : {"=sm_90a ", "--std=c++20", "-default-device", "--no-cache", "ptx/threads.cuh"}) {
      EXPECT_THAT(cubin(probe()), HasSubstr(word));
    }
    EXPECT_THAT(cubin(probe()), Not(HasSubstr("wgmma.cuh")));
    EXPECT_THAT(cubin(probe(), 86), HasSubstr("=sm_86 "));
    EXPECT_THAT(cubin(probe(), 103), HasSubstr("=sm_100 "));
    EXPECT_THAT(compile("", {}, {"-std=c++17"}, {90}).cubin, Not(HasSubstr("c++20")));
  });
  use_nvrtc(12);
  in_child([] {
    EXPECT_THAT(cubin(probe(), 103), HasSubstr("=sm_100 ")) << "sm_101 is a Tegra chip";
    EXPECT_THAT(cubin(probe(), 101), HasSubstr("=sm_101 "));
  });
  in_child([] { EXPECT_THAT(cubin(probe()), ::testing::AllOf(HasSubstr("nvrtc12"), Not(HasSubstr("--no-cache")))); });
}

TEST_F(Compiler, ALaterProcessCompilesOnlyWhatIsNew) {
  in_child([] {
    const auto binaries = binaries_for({probe(1), probe(2), probe(1)}, 90);
    EXPECT_EQ(binaries[0], binaries[2]);
    EXPECT_THAT(binaries[1]->cubin, HasSubstr("kFactor = 2"));
    EXPECT_EQ(compile_count(), 2);
  });
  in_child([] {
    binaries_for({probe(1), probe(2), probe(3)}, 90);
    EXPECT_EQ(nvrtc_state().compiles, 1);
    compile_afresh(probe(1), 90);
    EXPECT_EQ(nvrtc_state().compiles, 2);
  });
}

TEST_F(Compiler, AFilledCacheNeedsNoNvrtc) {
  in_child([] { cubin(probe(1)); });
  set("HALOCONV_NVRTC", (folder() / "absent").c_str());
  in_child([] {
    EXPECT_THAT(cubin(probe(1)), HasSubstr("kFactor = 1"));
    EXPECT_THAT([] { cubin(probe(2)); }, fails(Failure::unavailable, "not in the cache, and HALOCONV_NVRTC is"));
  });
}

TEST_F(Compiler, FindsPackagedKernelsOfAnyNvrtcThatTheDriverLoads) {
  const auto package = folder() / "lib/python3.12/site-packages/haloconv_kernels/sm_90";
  set("HALOCONV_CACHE_DIR", package.c_str());
  in_child([] { cubin(probe(1)); });
  set("HALOCONV_CACHE_DIR", cache().c_str());
  set("VIRTUAL_ENV", folder().c_str());
  use_nvrtc(12);
  in_child([] {
    EXPECT_THAT(cubin(probe(1)), HasSubstr("kFactor = 1"));
    EXPECT_EQ(compile_count(), 0);
    EXPECT_FALSE(is_cached(probe(1), {90}));  // A cache that is filled for another machine must not count on them.
    cubin(probe(2));
    cubin(probe(1), 80);
    binaries_for({probe(1)}, {.arch = 90, .driver_version = 12040});
    EXPECT_EQ(compile_count(), 3);
  });
}

TEST_F(Compiler, AnUnwritableFolderMeansMemoryOnly) {
  std::ofstream(cache()) << "a file where the folder should be";
  in_child([] {
    EXPECT_EQ(binaries_for({probe()}, 90), binaries_for({probe()}, 90));
    EXPECT_EQ(nvrtc_state().compiles, 1);
  });
}

TEST_F(Compiler, AKernelThatDoesNotCompileReportsTheLogEachTime) {
  in_child([] {
    Kernel broken = probe();
    broken.spec += "#error\n";
    for (int attempt = 0; attempt < 2; ++attempt) {
      EXPECT_THAT(([&] {
                    binaries_for({probe(2), broken, probe(3)}, 90);
                  }),
                  fails(Failure::internal, "#error directive"));
    }
    EXPECT_THAT([] { compile("#error", {}, {}, {90}); }, fails(Failure::invalid_argument, "#error directive"));
  });
}

TEST_F(Compiler, AMiscompiledKernelIsRefusedAndNotCached) {
  for (int process = 0; process < 2; ++process) {
    in_child([] {
      Kernel unlucky = probe();
      unlucky.spec += "#miscompile\n";
      EXPECT_THAT([&] { cubin(unlucky); }, fails(Failure::internal, "miscompiled"));
      EXPECT_THAT(cubin(unlucky, 80), HasSubstr("#miscompile"));
    });
  }
}

TEST_F(Compiler, OneKernelCompilesOnceAndOthersDoNotWaitForIt) {
  in_child([] {
    stall_probe_7();
    std::jthread first([] { cubin(probe(7)); }), second([] { cubin(probe(7)); });
    stalled.acquire();
    EXPECT_THAT(cubin(probe(8)), HasSubstr("kFactor = 8"));
    EXPECT_FALSE(stalled.try_acquire_for(std::chrono::milliseconds(100)));
    resume.release(2);
    first.join();
    second.join();
    EXPECT_EQ(nvrtc_state().compiles, 2);
  });
}

TEST_F(Compiler, TheKernelsOfOneCallCompileAtOnce) {
  if (core::this_cpu().threads < 2) GTEST_SKIP() << "there is one core";
  in_child([] {
    stall_probe_7();
    const std::jthread caller([] { binaries_for({probe(7), probe(70)}, 90); });
    stalled.acquire();
    EXPECT_TRUE(stalled.try_acquire_for(std::chrono::seconds(20)));
    resume.release(2);
  });
}

TEST_F(Compiler, AForkNeverLeavesTheChildWaitingForItsParentsCompile) {
  in_child([] {
    cubin(probe(1));
    in_child([] { EXPECT_THAT(cubin(probe(2)), HasSubstr("kFactor = 2")); });
    stall_probe_7();
    const std::jthread compiling([] { cubin(probe(7)); });
    stalled.acquire();
    in_child([] {
      EXPECT_THAT(cubin(probe(1)), HasSubstr("kFactor = 1"));
      EXPECT_THAT([] { cubin(probe(7)); }, fails(Failure::unavailable, "forked while its parent was compiling"));
    });
    resume.release();
  });
}

TEST_F(Compiler, ALongWaitIsReported) {
  in_child([] {
    nvrtc_state().during_compile = [](const char*) { std::this_thread::sleep_for(std::chrono::milliseconds(1200)); };
    ::testing::internal::CaptureStderr();
    for (const int factor : {1, 2}) cubin(probe(factor));
    EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("compiling kernels: 1 done, 1 to go"));
  });
}

using Search = standin::Machine;

TEST_F(Search, TakesTheProcessThenPythonThenTheToolkit) {
  for (const char* variable : {"HALOCONV_NVRTC", "VIRTUAL_ENV", "CONDA_PREFIX", "HOME"}) set(variable, nullptr);
  const std::string python = install_nvrtc("env [1]/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12");
  install_nvrtc("toolkit/lib64/libnvrtc.so.13");
  const std::string renamed = install_nvrtc("wheel/libnvrtc-672ee683.so.13");
  set("CUDA_HOME", (folder() / "toolkit").c_str());
  set("VIRTUAL_ENV", (folder() / "env [1]").c_str());
  in_child([&] {
    EXPECT_EQ(nvrtc().path, python);
    EXPECT_EQ(nvrtc({120}).version, 13000) << "only 13 knows that card";
  });
  in_child([&] {
    ASSERT_NE(dlopen(renamed.c_str(), RTLD_LAZY), nullptr);
    EXPECT_EQ(nvrtc({90, 13000}).path, renamed);
    EXPECT_EQ(nvrtc({90, 12040}).path, python) << "the driver is too old for 13";
    EXPECT_EQ(nvrtc({61, 13000}).path, python) << "the card is too old for 13";
  });
}

using RealNvrtc = standin::Machine;

TEST_F(RealNvrtc, MakesACubinAndAReportWithoutStartingTheDriver) {
  in_child([] {
    const standin::DriverState& driver = load_driver();
    try {
      nvrtc({90});
    } catch (const Unavailable& lack) {
      GTEST_SKIP() << lack.what();
    }
    const Binary binary = compile_afresh(probe(), 90);
    EXPECT_TRUE(binary.cubin.starts_with("\177ELF"));
    EXPECT_THAT(binary.log, HasSubstr("0 bytes spill stores"));
    const Header header{"one.h", "constexpr int one = 1;"};
    const std::string source = "#include \"one.h\"\ntemplate <int N> __global__ void add(int* x) { *x += N * one; }";
    EXPECT_THAT(compile(source, {&header, 1}, {}, {80}, {"add<4>"}).symbols, ::testing::ElementsAre("_Z3addILi4EEvPi"));
    EXPECT_EQ(driver.starts, 0);
  });
}

}  // namespace
}  // namespace haloconv::cuda
