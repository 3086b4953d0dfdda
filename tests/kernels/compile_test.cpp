// The kernels that the planner picks must compile with NVRTC into code that is fit to run.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "core/problem_text.hpp"
#include "cpu/thread_pool.hpp"
#include "cuda/compiler.hpp"
#include "cuda/miscompiles.hpp"
#include "cuda/unavailable.hpp"
#include "plan/choice.hpp"

namespace haloconv {
namespace {

// A layer of each kind, at its real size.
const std::vector<const char*> kHopperLayers{
    "n=2 c=16 k=16 input=128x128x128 filter=3 pad=1 dtype=f16 layout=last passes=fw",
    "n=2 c=32 k=32 input=128x128x128 filter=3 pad=1 bias=1 dtype=f16 layout=last passes=fdwb",
    "n=2 c=32 k=32 input=128x128x128 filter=3 pad=1 dtype=f16 layout=first passes=fw",
    "n=1 c=64 k=64 input=128x128x128 filter=3 pad=1 dtype=bf16 layout=last passes=fw",
    "n=1 c=256 k=256 input=16x120x208 filter=3 pad=1 dtype=bf16 layout=last passes=fw",
    "n=1 c=256 k=256 input=16x120x208 filter=3 pad=1 dtype=bf16 layout=last math=fast passes=f",
    "n=1 c=96 k=96 input=4x480x832 filter=3 pad=1 dtype=f16 layout=last math=fast passes=f",
    "n=2 c=64 k=32 input=128x128x128 filter=3 pad=1 bias=1 dtype=f16 layout=last join_channels=32 moments=1 passes=fw",
    "c=192 k=192 input=6x240x416 filter=3 pad=0x1x1 dtype=bf16 layout=last join_depth=2 residual=1 math=fast passes=f",
    "n=1 c=128 k=128 input=8x120x208 filter=3 pad=1 dtype=bf16 upsample=2 pad_mode=replicate activation=silu passes=fd",
    "n=2 c=32 k=64 input=128x128x128 filter=3 stride=2 pad=1 dtype=f16 layout=last",
    "n=64 c=3 k=64 input=224x224 filter=7 stride=2 pad=3 dtype=f16 layout=first passes=fw",
    "n=32 c=128 k=128 input=28x28 filter=3 pad=1 dtype=tf32 layout=last passes=fw",
    "n=2 c=32 k=32 groups=32 input=96x96x96 filter=5 pad=2 dtype=f16 layout=last passes=fw",
    "n=1 c=512 k=512 input=128x128 filter=3 pad=1 dtype=bf16 layout=last fp8=channel passes=f",
    "n=8 c=64 k=64 input=4096 filter=7 pad=3 dtype=f32",
};

// With the configs that force what is offered but seldom the first choice.
const std::vector<std::pair<const char*, const char*>> kHopperVariants{
    {"n=2 c=64 k=64 input=64x64x64 filter=3 pad=1 dtype=f16 layout=last scaling=sample input_activation=silu passes=f",
     "halo:unfused=0"},
    {"n=2 c=384 k=384 input=8x8x8 filter=3 pad=1 dtype=f16 layout=last passes=fd", "halo:in_place=1"},
    {"n=2 c=384 k=384 input=8x8x8 filter=3 pad=1 dtype=f16 layout=last passes=w", "halo_wgrad:in_place=1"},
    {"n=96 c=256 k=256 input=14x14 filter=3 pad=1 dtype=bf16 layout=last passes=f", "halo:sideways=1"},
    {"n=128 c=160 k=160 input=17x17 filter=1x7 pad=0x3 dtype=f16 layout=first passes=f", "halo:flat=1"},
    {"c=192 k=192 input=4x240x416 filter=3 pad=0x1x1 bias=1 dtype=bf16 layout=last math=fast join_depth=2 norm=l2 "
     "activation=silu passes=f",
     "halo:unfused=0,winograd=1"},
    {"c=128 k=128 input=19x258x258 filter=3 dtype=f16 layout=first math=fast passes=f", "halo:unfused=0,winograd=1"},
    {"n=32 c=64 k=384 input=37x57 filter=1 bias=1 dtype=tf32 passes=f", "halo"},
    {"n=64 c=128 k=256 input=27x34 filter=3 stride=2 pad=1 transposed=1 dtype=bf16 passes=f",
     "halo:columns=16,rows=16"},
    {"n=8 c=768 k=768 groups=768 input=4096 filter=1024 dtype=bf16 passes=w", "direct"},
    {"c=512 k=512 input=7x66x66 filter=3 dtype=bf16 layout=first math=fast residual=1 passes=f", "halo:terms=6"},
    {"n=2 c=256 k=256 input=32x64x64 filter=3 pad=1 dtype=tf32 layout=last math=fast passes=f",
     "halo:terms=1,winograd=1"},
    {"n=4 c=512 k=768 input=64x64 filter=1 bias=1 dtype=f16 passes=fdw",
     "gemm_tma:alternates=1,columns=192,rows=128,unfused=0"},
    {"n=8 c=320 k=320 input=9x22x17 filter=3 pad=1 dtype=bf16 passes=dw", "gemm_tma:alternates=0,columns=128,rows=256"},
    {"n=8 c=320 k=320 input=24x24 filter=3 pad=1 bias=1 dtype=f16 passes=f",
     "gemm_tma:alternates=0,columns=192,rows=256,sideways=1"},
    {"n=8 c=320 k=320 input=24x24 filter=3 pad=1 bias=1 dtype=f16 layout=last", "gemm_tma:columns=192,rows=192"},
    {"n=2 c=16 k=32 input=32x32x32 filter=5 pad=2 dtype=f32", "gemm_wgmma"},
    {"n=8 c=320 k=320 input=9x22x17 filter=3 pad=1 dtype=tf32 layout=last passes=fd", "gemm_tma:columns=192,rows=192"},
    {"n=8 c=512 k=512 input=64x64 filter=3 pad=1 bias=1 residual=1 activation=gelu dtype=bf16 passes=f",
     "gemm_tma:columns=256,rows=128,unfused=1"},
};

// For other cards: tensor cores where there are any, depthwise, and the family of last resort.
const std::vector<const char*> kPortableLayers{
    "n=2 c=32 k=32 input=64x64x64 filter=3 pad=1 dtype=f16 layout=last passes=fwb",
    "n=2 c=256 k=256 input=32x32x32 filter=3 pad=1 dtype=f16 layout=first passes=dw",
    "n=64 c=3 k=64 input=224x224 filter=7 stride=2 pad=3 dtype=f16 layout=first passes=fw",
    "c=128 k=128 input=256x256 filter=3 pad=1 dtype=f16 layout=last math=fast residual=1 moments=1 passes=f",
    "n=8 c=64 k=64 input=56x56 filter=3 pad=1 dtype=tf32 layout=first passes=fw",
    "n=8 c=64 k=64 groups=64 input=56x56 filter=3 pad=1 dtype=bf16 passes=f",
    "n=2 c=5 k=7 input=50x50 filter=3 stride=2 dtype=f64 passes=d",
};

// The lines of ptxas's report that mean slow code: use of local memory, and the loss that it announces when it
// serialises wgmma or ignores setmaxnreg. Static shared memory would lie outside the launch's layout and size.
std::string complaints_in(const std::string& log) {
  std::string complaints;
  bool has_report = false;
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    const auto has = [&](const char* text) { return line.find(text) != std::string::npos; };
    has_report = has_report || has("stack frame");
    const bool uses_stack =
        has("stack frame") && !has(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads");
    if (uses_stack || has("Performance Loss") || has("serialized") || has("setmaxnreg") || has("bytes smem")) {
      complaints += line + "\n";
    }
  }
  return has_report ? complaints : "no report from ptxas in: " + log;
}

struct Specimen {
  cuda::Kernel kernel;
  std::string origin;
};

std::vector<Specimen> kernels_picked(const core::Gpu& gpu) {
  std::vector<Specimen> specimens;
  std::vector<std::pair<const char*, const char*>> layers;
  if (gpu.arch == 90) layers = kHopperVariants;
  for (const char* line : gpu.arch == 90 ? kHopperLayers : kPortableLayers) layers.emplace_back(line, "");
  // The other cards widen the operands of mma.sync to f16, and spill.
  if (gpu.arch == 89 || gpu.arch >= 120)
    layers.emplace_back("c=256 k=256 input=256x256 filter=3 pad=1 dtype=bf16 layout=last fp8=tensor passes=f", "mma");
  for (const auto& [line, config] : layers) {
    for (const core::Problem& problem : core::parse_layer(line).passes) {
      const plan::Choice choice = plan::choose(problem, gpu, {.config = config});
      const std::string origin = to_text(choice.config) + " for " + to_text(problem);
      for (const auto* launches : {&choice.recipe.packing, &choice.recipe.launches}) {
        for (const cuda::Launch& launch : *launches) {
          EXPECT_LE(launch.shared_bytes, gpu.shared_bytes) << origin;
          if (std::ranges::count(specimens, launch.kernel, &Specimen::kernel) > 0) continue;
          specimens.push_back({launch.kernel, origin});
        }
      }
    }
  }
  return specimens;
}

// Why nothing can be compiled for the architecture; empty if it can. The library keeps the NVRTC that it finds.
std::string find_nvrtc(int arch) {
  const char* old_nvrtc = std::getenv("HALOCONV_TEST_NVRTC12");
  const bool wants_old = arch < 75 && old_nvrtc != nullptr && std::getenv("HALOCONV_NVRTC") == nullptr;
  if (wants_old) setenv("HALOCONV_NVRTC", old_nvrtc, 1);
  std::string lack;
  try {
    cuda::nvrtc({arch});
  } catch (const cuda::Unavailable& error) {
    lack = error.what();
  }
  if (wants_old) unsetenv("HALOCONV_NVRTC");
  return lack;
}

class Compile : public ::testing::TestWithParam<int> {};

TEST_P(Compile, WithNoSpillsOrLostSpeed) {
  const core::Gpu gpu = core::typical_gpu(fmt::format("sm_{}", GetParam()));
  const std::vector<Specimen> specimens = kernels_picked(gpu);
  ASSERT_FALSE(specimens.empty());
  if (const std::string lack = find_nvrtc(gpu.arch); !lack.empty()) GTEST_SKIP() << lack;

  std::vector<std::string> complaints(specimens.size());
  const int threads = core::this_cpu().threads;
  cpu::reserve_threads(threads);
  cpu::parallel_for(std::ssize(specimens), threads, [&](core::Index i, int) {
    try {
      complaints[i] = complaints_in(cuda::compile_afresh(specimens[i].kernel, gpu.arch).log);
    } catch (const std::exception& error) {
      complaints[i] = error.what();
    }
  });
  for (std::size_t i = 0; i < specimens.size(); ++i) {
    EXPECT_EQ(complaints[i], "") << specimens[i].kernel.name << " of " << specimens[i].origin;
  }
}

INSTANTIATE_TEST_SUITE_P(For, Compile, ::testing::Values(50, 61, 75, 80, 86, 89, 90, 100, 120),
                         [](const auto& test) { return fmt::format("sm_{}", test.param); });

std::string complaints_about(const std::string& body) {
  const std::string source = "extern \"C\" __global__ void bad(float* data, int n) {" + body + "}";
  return complaints_in(cuda::compile(source, {}, {}, {90}).log);
}

TEST(Complaints, AreRaisedForKernelsThatDeserveThem) {
  if (const std::string lack = find_nvrtc(90); !lack.empty()) GTEST_SKIP() << lack;
  EXPECT_EQ(complaints_about("data[n] = 1;"), "");
  EXPECT_NE(complaints_about("float a[99]; for (int i = 0; i < n; ++i) a[i] = data[i]; *data = a[n / 2];"), "");
  EXPECT_NE(complaints_about("__shared__ float a[9]; a[n] = 1; __syncthreads(); *data = a[0];"), "");
  EXPECT_NE(complaints_about(R"(asm volatile("setmaxnreg.dec.sync.aligned.u32 24;"); data[n] = 1;)"), "");
  const char* touches_accumulators = R"(
      float d[4] = {};
      asm volatile("wgmma.fence.sync.aligned;");
      for (int i = 0; i < n; ++i) {
        asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, %4, %4, 1, 1, 1, 0, 0;"
                     "wgmma.commit_group.sync.aligned;"
                     : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"((long long)n));
        d[0] *= data[i];
      }
      asm volatile("wgmma.wait_group.sync.aligned 0;");
      *data = d[0] + d[1] + d[2] + d[3];)";
  EXPECT_NE(complaints_about(touches_accumulators), "");
}

TEST(Complaints, IncludeAWideLoadIntoAnOddUniformRegister) {
  const auto is_bad = [](std::array<std::uint64_t, 2> words) {
    return cuda::is_miscompiled({reinterpret_cast<const char*>(words.data()), sizeof words}, 90);
  };
  EXPECT_TRUE(is_bad({0x00010400000b7ab9, 0x000fe40000000a00}));   // ULDC.64 UR11, c[0x0][0x410]
  EXPECT_FALSE(is_bad({0x00010400000a7ab9, 0x000fe20000000a00}));  // ULDC.64 UR10, c[0x0][0x410]
  EXPECT_FALSE(is_bad({0x0001030000097ab9, 0x000fe20000000800}));  // ULDC UR9, c[0x0][0x40c]
}

}  // namespace
}  // namespace haloconv
