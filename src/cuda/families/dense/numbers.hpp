#pragma once

#include <cmath>
#include <initializer_list>

namespace haloconv::cuda::dense {

constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
constexpr int round_up(int a, int b) { return ceil_div(a, b) * b; }

// The time of activities that overlap, though never perfectly.
inline double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

}  // namespace haloconv::cuda::dense
