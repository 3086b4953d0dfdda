// Two small samples that lie over 2^32 elements apart must give what they give side by side.
#include <fmt/core.h>

#include "core/problem_text.hpp"
#include "cuda/gpu.hpp"
#include "plan/plan.hpp"
#include "support/exact.hpp"

namespace haloconv::testing {
namespace {

using core::Index;
using core::Pass;
using Halves = std::vector<std::uint16_t>;

constexpr Index kSample = 16 * 40, kFar = (Index{1} << 32) + 4096;

Halves small_integers(Index count, int seed) {
  std::mt19937 random(seed);
  Halves values(count);
  for (std::uint16_t& value : values) value = core::to_f16(static_cast<int>(random() % 5) - 2);
  return values;
}

Halves result_of(const std::string& family, char pass, Index sample_stride) {
  const core::Problem problem = core::parse_problem(
      fmt::format("n=2 c=16 k=16 groups=2 input=40 filter=3 pad=1 dtype=f16 passes={0} x_strides={1}x40x1 "
                  "w_strides=24x3x1 y_strides={1}x40x1",
                  pass, sample_stride));
  const plan::Plan plan(problem, {.device = 0, .constraints = {.config = family}});
  const std::size_t bytes = 2 * (sample_stride + kSample);
  cuda::DeviceMemory x(0, bytes), y(0, bytes), w(0, 2 * kSample), workspace(0, plan.choice().workspace_bytes + 16);
  w.upload(small_integers(kSample, 0).data(), 2 * kSample);
  for (const int n : {0, 1}) {
    x.upload(small_integers(kSample, 1 + n).data(), 2 * kSample, 2 * n * sample_stride);
    y.upload(small_integers(kSample, 3 + n).data(), 2 * kSample, 2 * n * sample_stride);
  }
  cuda::DeviceMemory& output = problem.pass == Pass::forward ? y : problem.pass == Pass::data_gradient ? x : w;
  const auto input = [&](const cuda::DeviceMemory& memory) { return &memory == &output ? nullptr : memory.data(); };
  plan.run({input(x), input(w), input(y), nullptr, output.data(), 1, 0, workspace.data(), workspace.size()});

  Halves result(2 * kSample);
  output.download(result.data(), 2 * kSample);
  if (&output != &w) output.download(&result[kSample], 2 * kSample, 2 * sample_stride);
  return result;
}

TEST(FarOffsets, GiveTheSameAsNearOnes) {
  if (!has_gpu() || cuda::gpus()[0].memory_bytes < 6 * kFar) GTEST_SKIP() << "there is no GPU with 24 GiB";
  for (const char pass : {'f', 'd', 'w'}) {
    const Halves near = result_of("general", pass, kSample);
    for (const char* family : {"general", "gemm", "grouped"}) {
      EXPECT_EQ(result_of(family, pass, kFar), near) << family << ", pass " << pass;
    }
  }
}

}  // namespace
}  // namespace haloconv::testing
