#include "cpu/timing.hpp"

#include <algorithm>
#include <chrono>
#include <vector>

namespace haloconv::cpu {

double time_on_cpu(const std::function<void()>& work) {
  const auto time_once = [&] {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  };
  if (const double first = time_once(); first > 2e6) return first;
  std::vector<double> times;
  for (double total = 0; times.size() < 3 || (times.size() < 15 && total < 3e5); total += times.back()) {
    times.push_back(time_once());
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

}  // namespace haloconv::cpu
