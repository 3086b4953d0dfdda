#pragma once

#include "common/divisor.h"
#include "common/entry.cuh"

namespace haloconv::kernels {

// For 0 <= number < 2^31.
HALOCONV_DEVICE int divide(int number, const Divisor& by) {
  return int(ptx::multiply_high(u32(number) * 2, by.multiplier) >> by.shift);
}

// Takes the lowest digit off a mixed-radix number: returns the remainder and leaves the quotient.
HALOCONV_DEVICE int take_digit(int& number, const Divisor& radix) {
  const int quotient = divide(number, radix);
  const int digit = number - quotient * radix.value;
  number = quotient;
  return digit;
}
HALOCONV_DEVICE i64 take_digit(i64& number, i64 radix) {
  const i64 quotient = i64(u64(number) / u64(radix));
  const i64 digit = number - quotient * radix;
  number = quotient;
  return digit;
}

}  // namespace haloconv::kernels
