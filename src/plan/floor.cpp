#include "plan/floor.hpp"

#include <algorithm>
#include <cmath>

#include "cuda/rates.hpp"

namespace haloconv::plan {
namespace {

double fourth_power(double value) { return value * value * value * value; }

}  // namespace

Floor::Floor(const core::Problem& problem, const core::Gpu& gpu) {
  const auto bytes_of = [&](core::Tensor tensor) {
    return static_cast<double>(view_of(problem, tensor).elements()) *
           static_cast<double>(size_of(dtype_of(problem, tensor)));
  };
  const bool only_y = problem.pass == core::Pass::bias_gradient;
  const double bytes =
      bytes_of(core::Tensor::y) +
      (only_y ? 0 : bytes_of(core::Tensor::x) + bytes_of(core::Tensor::x2) + bytes_of(core::Tensor::w));
  const cuda::Rates own = cuda::rates_of(gpu), h100 = cuda::rates_of(measured_gpu());
  const double flop_rate = own.tensor_flops(dtype_of(problem, core::Tensor::x)),
               byte_rate = own.bytes_per_cycle / gpu.multiprocessors;
  const double cycles_per_microsecond = own.cycles_per_microsecond * gpu.multiprocessors;
  arithmetic = only_y ? 0 : flops(problem) / flop_rate / cycles_per_microsecond;
  memory = bytes / byte_rate / cycles_per_microsecond;
  const auto excess = [](double time, double share) { return fourth_power(time) * (1 - fourth_power(share)); };
  excess_ = std::max(0.0, excess(arithmetic, flop_rate / h100.tensor_flops(dtype_of(problem, core::Tensor::x)))) +
            std::max(0.0, excess(memory, byte_rate / (h100.bytes_per_cycle / measured_gpu().multiprocessors)));
}

double Floor::on_this_card(double modelled_microseconds) const {
  return std::sqrt(std::sqrt(fourth_power(modelled_microseconds) + excess_));
}

const core::Gpu& measured_gpu() {
  // Never destroyed: other threads may still plan while the process exits.
  static const auto* const gpu = new core::Gpu(core::typical_gpu("sm_90"));
  return *gpu;
}

}  // namespace haloconv::plan
