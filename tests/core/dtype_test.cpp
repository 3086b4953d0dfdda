#include "core/dtype.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace haloconv::core {
namespace {

struct Format {
  float (*widen)(std::uint16_t);
  std::uint16_t (*narrow)(double);
  std::uint16_t infinity;
};
constexpr Format kFormats[] = {{f16_to_float, to_f16, 0x7c00}, {bf16_to_float, to_bf16, 0x7f80}};
constexpr double kInfinity = std::numeric_limits<double>::infinity();

TEST(DType, KnownValues) {
  EXPECT_EQ(f16_to_float(0x3c00), 1);
  EXPECT_EQ(f16_to_float(0xc500), -5);
  EXPECT_EQ(f16_to_float(0x7bff), 65504);
  EXPECT_EQ(f16_to_float(0x0001), 0x1p-24);
  EXPECT_EQ(f16_to_float(0x0400), 0x1p-14);
  EXPECT_EQ(bf16_to_float(0x3fc0), 1.5);
  EXPECT_EQ(to_f16(65519.99), 0x7bff);
  EXPECT_EQ(to_f16(65520), 0x7c00);
}

// Rounding through float would get the doubles next to a tie wrong.
TEST(DType, EveryValueSurvivesAndEveryTieGoesToEven) {
  for (const Format& format : kFormats) {
    for (int bits = 0; bits + 1 < format.infinity; ++bits) {
      const double value = format.widen(bits), tie = (value + format.widen(bits + 1)) / 2;
      ASSERT_EQ(format.narrow(value), bits);
      ASSERT_EQ(format.narrow(-value), bits | 0x8000);
      ASSERT_EQ(format.narrow(std::nextafter(tie, 0)), bits);
      ASSERT_EQ(format.narrow(tie), bits + bits % 2);
      ASSERT_EQ(format.narrow(std::nextafter(tie, kInfinity)), bits + 1);
    }
  }
}

TEST(DType, KeepsInfinityAndNan) {
  for (const Format& format : kFormats) {
    EXPECT_EQ(format.widen(format.narrow(-kInfinity)), -kInfinity);
    EXPECT_EQ(format.narrow(1e300), format.infinity);
    EXPECT_EQ(format.narrow(5e-324), 0);
    EXPECT_TRUE(std::isnan(format.widen(format.narrow(std::nan("1")))));
  }
}

TEST(DType, StoresOnlyItsOwnElement) {
  for (const DType type : {DType::f16, DType::bf16, DType::tf32, DType::f32, DType::f64}) {
    double memory[3] = {};
    store_element(type, memory, 1, -2.5);
    EXPECT_EQ(load_element(type, memory, 0), 0);
    EXPECT_EQ(load_element(type, memory, 1), -2.5);
    EXPECT_EQ(load_element(type, memory, 2), 0);
    EXPECT_EQ(parse_dtype(name(type)), type);
  }
}

}  // namespace
}  // namespace haloconv::core
