#pragma once

#include <cmath>
#include <initializer_list>

namespace haloconv::cuda::dense {

// In terms, before it is promoted to f32. checking::kFp8SummingError rests on it.
inline constexpr int kLongestFp8Sum = 1280;

constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
constexpr int round_up(int a, int b) { return ceil_div(a, b) * b; }

// The time of activities that overlap, though never perfectly.
inline double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

}  // namespace haloconv::cuda::dense
