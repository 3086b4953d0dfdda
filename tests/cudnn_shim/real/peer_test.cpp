#include "cudnn_peer/peer.hpp"

#include <gtest/gtest.h>

#include "checking/check.hpp"
#include "core/problem_text.hpp"
#include "cuda/gpu.hpp"

namespace haloconv::cudnn {
namespace {

// A time is worth showing only if cuDNN computed the very problem that we did.
TEST(Peer, TimesTheSameProblem) {
  if (const std::string reason = cuda::why_unusable(0); !reason.empty()) GTEST_SKIP() << reason;
  for (const char* line : {"n=2 c=16 k=32 input=6x9x11 filter=3 pad=1 dtype=f16 layout=last",
                           "n=2 c=8 k=12 input=13x9 filter=3x2 stride=2x1 dilation=1x2 pad=0x1 groups=2 dtype=f64",
                           "n=3 c=8 k=16 input=50 filter=5 pad=2 dtype=tf32 layout=last",
                           "n=2 c=16 k=8 input=7x5 filter=3 stride=2 pad=1 output_pad=1 transposed=1 dtype=f32"}) {
    for (const core::Problem& problem : core::parse_layer(line).passes) {
      std::optional<double> time;
      const auto run = [&](const core::Arguments& arguments) { time = time_cudnn(problem, 0, arguments); };
      const checking::Report report =
          checking::check({.problem = problem, .device = 0, .tensor_cores = true, .run = run});
      EXPECT_GT(time.value_or(0), 0) << to_text(problem);
      // Another problem would be wrong by about 1. How finely cuDNN rounds is not for us to test.
      EXPECT_LT(report.relative_error, 0.01) << to_text(problem) << ": " << report.failure;
    }
  }
}

}  // namespace
}  // namespace haloconv::cudnn
