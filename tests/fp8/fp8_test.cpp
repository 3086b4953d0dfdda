// Operands in e4m3: on the CPU, on the emulator, and on a GPU where there is one.
#include <fmt/core.h>

#include <cmath>
#include <limits>
#include <string_view>

#include "core/error.hpp"
#include "core/problem_text.hpp"
#include "support/exact.hpp"

namespace haloconv::testing {
namespace {

struct Case {
  std::string_view problem, config;
  int arch = 90;
};

void expect_right(std::initializer_list<Case> cases) {
  std::vector<Job> jobs;
  for (const auto& [line, config, arch] : cases) {
    const core::Problem problem = core::parse_problem(line);
    jobs.push_back({problem, on_emulator(std::string(config), arch)});
    jobs.push_back({problem, on_cpu()});
    if (has_gpu()) jobs.push_back({problem, on_gpu(std::string(config))});
  }
  compile_ahead(jobs);
  for (const Job& job : jobs) {
    EXPECT_TRUE(is_exact(job.problem, job.target, {.alpha = 2})) << to_text(job.problem);
    EXPECT_TRUE(is_accurate_and_repeatable(job.problem, job.target, 2)) << to_text(job.problem);
    EXPECT_TRUE(confines_nan(job.problem, job.target)) << to_text(job.problem);
  }
}

std::string refusal_of(std::string_view line, const char* arch) {
  try {
    return to_text(plan::choose(core::parse_problem(line), core::typical_gpu(arch)).config);
  } catch (const core::Error& error) {
    return error.what();
  }
}

TEST(E4m3, EveryValueSurvivesARoundTrip) {
  for (int bits = 0; bits < 256; ++bits) {
    const float value = core::e4m3_to_float(bits);
    EXPECT_EQ(std::isnan(value), (bits & 0x7f) == 0x7f);
    EXPECT_EQ(core::to_e4m3(value) & (std::isnan(value) ? 0x7f : 0xff), std::isnan(value) ? 0x7f : bits);
  }
  EXPECT_EQ(core::e4m3_to_float(0x38), 1);
  EXPECT_EQ(core::e4m3_to_float(0x01), 0x1p-9);
}

TEST(E4m3, RoundsTiesToEvenAndSaturates) {
  const auto rounded = [](double value) { return core::e4m3_to_float(core::to_e4m3(value)); };
  EXPECT_EQ(rounded(17), 16);
  EXPECT_EQ(rounded(19), 20);
  EXPECT_EQ(rounded(0x1p-10), 0);
  EXPECT_EQ(rounded(0x3p-10), 0x1p-8);
  EXPECT_EQ(rounded(1e9), 448);
  EXPECT_EQ(rounded(-std::numeric_limits<double>::infinity()), -448);
}

TEST(Fp8, OnWgmma) {
  expect_right({
      {"n=1 c=160 k=72 input=3x9x20 filter=3 pad=1 bias=1 dtype=bf16 layout=last fp8=channel", "halo"},
      {"n=2 c=96 join_channels=64 k=32 input=12x16 filter=3 pad=1 residual=1 moments=1 dtype=f16 layout=last "
       "fp8=tensor",
       "halo"},
      {"n=1 c=100 k=40 input=10x18 filter=3 pad=1 pad_mode=reflect dtype=f32 fp8=channel", "halo"},
  });
}

TEST(Fp8, OnMmaSync) {
  expect_right({
      {"n=1 c=64 k=24 input=9x20 filter=3 pad=1 bias=1 activation=relu dtype=bf16 layout=last fp8=channel", "mma", 89},
      {"n=2 c=38 k=20 groups=2 input=70 filter=5 stride=2 dtype=f32 fp8=channel", "mma", 120},
      {"n=1 c=32 k=16 input=5x9 filter=4 stride=2 pad=1 transposed=1 dtype=f16 layout=last fp8=tensor", "mma", 89},
  });
}

TEST(Fp8, IsRefusedByNameWhereItCannotRun) {
  const std::string layer = "n=1 c=128 k=128 input=64x64 filter=3 dtype=bf16 layout=last fp8=channel";
  EXPECT_TRUE(refusal_of(layer, "sm_89").starts_with("mma:"));
  EXPECT_TRUE(refusal_of(layer, "sm_90").starts_with("halo:"));
  EXPECT_NE(refusal_of(layer, "sm_80").find("fp8"), std::string::npos);
  EXPECT_NE(refusal_of(layer + " pass=wgrad", "sm_90").find("fp8"), std::string::npos);
}

}  // namespace
}  // namespace haloconv::testing
