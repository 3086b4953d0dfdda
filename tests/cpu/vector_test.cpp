#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "cpu/peak.hpp"
#include "cpu/vector_set.hpp"
#include "cpu/vector_sets.hpp"

namespace haloconv::testing {
namespace {

using core::DType;
using core::Index;

class Vectors : public ForEachVectorSet {
 protected:
  template <class To, class From>
  static std::vector<To> convert(cpu::vector::Copy copy, const std::vector<From>& from) {
    std::vector<To> to(from.size());
    const std::array<cpu::vector::Loop, 3> loops{{{std::ssize(from), 1, 1}, {1, 0, 0}, {1, 0, 0}}};
    copy(loops.data(), from.data(), to.data());
    return to;
  }

  static bool same(double a, double b) {
    return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
  }
};

TEST_P(Vectors, WidenEverySixteenBitValue) {
  std::vector<std::uint16_t> all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  for (const DType type : {DType::f16, DType::bf16}) {
    const auto wide = convert<float>(cpu::copier_of(GetParam(), type).load, all);
    for (Index i = 0; i < std::ssize(all); ++i) {
      ASSERT_TRUE(same(wide[i], core::load_element(type, all.data(), i))) << core::name(type) << " bits " << i;
    }
  }
}

TEST_P(Vectors, RoundToNearestEvenOnBothSidesOfEveryTie) {
  std::vector<float> values;
  for (std::uint32_t high = 0; high < 1 << 20; ++high) {
    for (const std::uint32_t low : {0, 1, 0xfff}) values.push_back(std::bit_cast<float>(high << 12 | low));
  }
  for (const DType type : {DType::f16, DType::bf16}) {
    const auto narrow = convert<std::uint16_t>(cpu::copier_of(GetParam(), type).store, values);
    for (Index i = 0; i < std::ssize(values); ++i) {
      std::uint16_t expected = 0;
      core::store_element(type, &expected, 0, values[i]);
      if (narrow[i] == expected) continue;
      ASSERT_TRUE(std::isnan(values[i]) && std::isnan(core::load_element(type, narrow.data(), i))) << values[i];
    }
  }
}

// A loop that the compiler had removed would be far above this.
TEST_P(Vectors, PeakIsPlausibleForOneCore) {
  const double per_lane = cpu::measure_fma_peak({GetParam(), 1}) / cpu::arithmetic_of(GetParam(), DType::f32).lanes;
  EXPECT_GT(per_lane, 1e8);
  EXPECT_LT(per_lane, 6e10);
}

INSTANTIATE_TEST_SUITE_P(Cpu, Vectors, ForEachVectorSet::sets(), ForEachVectorSet::name);

}  // namespace
}  // namespace haloconv::testing
