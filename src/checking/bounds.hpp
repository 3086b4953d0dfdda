#pragma once

#include <string>

#include "cpu/fused_reference.hpp"

namespace haloconv::checking {

// Relative. Tensor cores keep 14 bits of a sum of fp8 products, and drop the rest after every 32 terms. Such a sum
// moves to f32 after 40 of those steps at most.
inline constexpr double kFp8SummingError = 0x1p-10;

// The values that a correct element of a fused problem's output may hold. With exact arithmetic there is only one.
struct Bounds {
  double exact = 0;  // With no rounding after the convolution.
  double ideal = 0;  // With the roundings that the definition has, and no other error.
  double low = 0, high = 0;

  bool holds(double value) const;
};

// `summing_error` is the most that the convolution's own arithmetic may add to the sum.
Bounds bounds_of(const core::Problem& problem, const cpu::Sum& sum, double summing_error);

// The root-mean-square error, relative to the results, that summing so many products may add to their rounding.
double arithmetic_error(core::DType type, double terms);
// On small integers, relative to a sum's magnitude. It is 0 unless an activation makes fractions of them.
double summing_error_on_integers(const core::Problem& problem, double terms);

// What an FFT may add to that. It is far below 1, so an output that is wrong by one unit still fails. It is 0 for a
// problem that no FFT serves.
double fft_error_on_integers(const core::Problem& problem);

}  // namespace haloconv::checking
