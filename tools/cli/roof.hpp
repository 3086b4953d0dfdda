#pragma once

#include <optional>

#include "core/problem.hpp"

namespace haloconv::cli {

// The rates that a device cannot exceed.
class Roof {
 public:
  // On the CPU this measures, for about 0.1 s.
  Roof(int device, int threads);

  double flops_per_second(core::DType dtype) const { return flops_.at(static_cast<int>(dtype)); }
  // Nothing on the CPU, where the tensors of a layer may stay in cache.
  std::optional<double> bytes_per_second() const { return bytes_; }

  // The larger of the time for a direct convolution's arithmetic and the time to move each tensor once.
  double floor_us(const core::Problem& problem) const;

 private:
  std::array<double, 6> flops_{};
  std::optional<double> bytes_;
};

double tensor_bytes(const core::Problem& problem);

}  // namespace haloconv::cli
