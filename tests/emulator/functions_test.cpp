// A card only approximates these functions, so they are held to CUDA's documented bounds instead of to the same bits.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "emulator/probe.hpp"
#include "support/target.hpp"

namespace haloconv::emulator {
namespace {

constexpr int kThreads = 128, kCount = 32 * kThreads;

struct Function {
  const char* name;
  int number;  // In the probe.
  long double (*exact)(long double);
  double f32_ulps, f32_ulps_per_unit, f64_ulps;
};

void PrintTo(const Function& function, std::ostream* stream) { *stream << function.name; }

// Magnitudes up to 64, where every result is a normal float, and the special values.
Words arguments() {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  Words words;
  for (const float x : {0.F, -0.F, kInfinity, -kInfinity, std::nanf("")}) {
    words.push_back(std::bit_cast<std::uint32_t>(x));
  }
  std::mt19937 random;
  while (std::ssize(words) < kCount) {
    const std::uint32_t exponent = 115 + random() % 18;
    words.push_back((random() & 0x807fffff) | exponent << 23);
  }
  return words;
}

template <class T>
bool is_within(double value, long double exact, double ulps) {
  if (std::isnan(exact)) return std::isnan(value);
  if (std::isinf(exact) || exact == 0) return value == exact;
  const T rounded = static_cast<T>(exact);
  return std::abs(value - rounded) <= ulps * std::ldexp(std::numeric_limits<T>::epsilon(), std::ilogb(rounded));
}

class Functions : public ::testing::TestWithParam<Function> {
 protected:
  static cuda::Launch launch() {
    cuda::Launch result = launch_of("FunctionProbe", "functions.cuh", kThreads, 0, GetParam().number);
    result.grid[0] = kCount / kThreads;
    return result;
  }

  static void expect_within_bounds(const Words& output) {
    const Function& function = GetParam();
    const Words input = arguments();
    const auto result = [&](std::size_t at) { return std::bit_cast<double>(std::array{output[at], output[at + 1]}); };
    for (std::size_t i = 0; i < input.size(); ++i) {
      const auto x = std::bit_cast<float>(input[i]);
      const long double exact = function.exact(x);
      const double f32_ulps =
          function.f32_ulps + (std::isinf(x) ? 0 : std::floor(function.f32_ulps_per_unit * std::abs(x)));
      ASSERT_TRUE(is_within<float>(result(4 * i), exact, f32_ulps)) << "f32 gives " << result(4 * i) << " at " << x;
      ASSERT_TRUE(is_within<double>(result(4 * i + 2), exact, function.f64_ulps))
          << "f64 gives " << result(4 * i + 2) << " at " << x;
    }
  }

  static constexpr std::size_t kOutputWords = std::size_t{4} * kCount;
};

TEST_P(Functions, KeepTheirBoundsOnTheEmulator) {
  expect_within_bounds(run_emulated({launch()}, arguments(), kOutputWords));
}

TEST_P(Functions, KeepTheirBoundsOnACard) {
  if (!testing::has_gpu()) GTEST_SKIP() << "needs a GPU";
  expect_within_bounds(run_on_gpu({launch()}, arguments(), kOutputWords));
}

TEST_P(Functions, HaveAProbeThatCompilesForTheCard) { expect_to_compile(launch().kernel); }

INSTANTIATE_TEST_SUITE_P(Instructions, Functions,
                         ::testing::Values(Function{"Exp", 0, [](long double x) { return std::exp(x); }, 2, 1.173, 1},
                                           Function{"Reciprocal", 1, [](long double x) { return 1 / x; }, 2, 0, 1},
                                           Function{"Rsqrt", 2, [](long double x) { return 1 / std::sqrt(x); }, 2, 0,
                                                    1},
                                           Function{"Erf", 3, [](long double x) { return std::erf(x); }, 2, 0, 2}),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace haloconv::emulator
