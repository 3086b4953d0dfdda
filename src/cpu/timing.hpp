#pragma once

#include <functional>

namespace haloconv::cpu {

// The median, in microseconds, after one run to warm up. A run of seconds needs neither.
double time_on_cpu(const std::function<void()>& work);

}  // namespace haloconv::cpu
