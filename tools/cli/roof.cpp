#include "cli/roof.hpp"

#include <algorithm>

#include "core/parameters.hpp"
#include "cpu/peak.hpp"
#include "cuda/driver.hpp"
#include "plan/devices.hpp"
#include "plan/plan.hpp"

namespace haloconv::cli {
namespace {

// FLOPs a multiprocessor does in a cycle. The 16-bit figure is for tensor cores that accumulate in f32.
struct PerCycle {
  int first_arch;
  double f16, f32, f64;
};

constexpr PerCycle kPerCycle[] = {{0, 0, 256, 8},        {60, 0, 128, 64},    {61, 0, 256, 8},    {70, 1024, 128, 64},
                                  {72, 1024, 128, 4},    {80, 2048, 128, 64}, {86, 1024, 256, 4}, {90, 4096, 256, 128},
                                  {100, 8192, 256, 128}, {103, 8192, 256, 4}, {120, 1024, 256, 4}};

// The shares of its nominal rates that an H100 80GB HBM3 reaches: 798 TFLOP/s in a large matrix product, and 3.0 TB/s
// in a copy. Other cards are taken to reach the same shares.
constexpr double kTensorCoreShare = 798e12 / (132 * 4096 * 1.98e9);
constexpr double kMemoryShare = 3.0e12 / (2 * 2.619e9 * 5120 / 8);

// CUdevice_attribute.
constexpr int kClockKilohertz = 13, kMemoryClockKilohertz = 36, kMemoryBusBits = 37;

}  // namespace

Roof::Roof(int device, int threads) {
  if (device == plan::kCpuDevice) {
    const double peak = cpu::measure_fma_peak(std::get<core::Cpu>(plan::describe_device(device, threads)));
    flops_ = {peak, peak, peak, peak, peak / 2, peak};
    return;
  }
  const core::Gpu& gpu = cuda::gpu_at(device);
  const PerCycle& rate = *std::find_if(std::rbegin(kPerCycle), std::rend(kPerCycle),
                                       [&](const PerCycle& each) { return each.first_arch <= gpu.arch; });
  const double cycles = 1e3 * cuda::device_attribute(device, kClockKilohertz) * gpu.multiprocessors;
  const double f32 = rate.f32 * cycles, f16 = std::max(f32, kTensorCoreShare * rate.f16 * cycles);
  const bool has_bf16_and_tf32 = gpu.arch >= 80;
  flops_ = {f16, has_bf16_and_tf32 ? f16 : f32, has_bf16_and_tf32 ? f16 / 2 : f32, f32, rate.f64 * cycles, 2 * f16};
  const double transfers = 2e3 * cuda::device_attribute(device, kMemoryClockKilohertz);
  const double bytes = kMemoryShare * transfers * cuda::device_attribute(device, kMemoryBusBits) / 8;
  if (bytes > 0) bytes_ = bytes;
}

double Roof::floor_us(const core::Problem& problem) const {
  return 1e6 * std::max(core::flops(problem) / flops_per_second(dtype_of(problem, core::Tensor::x)),
                        bytes_ ? tensor_bytes(problem) / *bytes_ : 0);
}

double tensor_bytes(const core::Problem& problem) {
  double bytes = 0;
  for (const auto& parameters : {inputs_of(problem), outputs_of(problem)}) {
    for (const core::Parameter& each : parameters) {
      if (each.is_tensor) bytes += std::min(each.view.elements(), each.view.span()) * size_of(each.dtype);
    }
  }
  return bytes;
}

}  // namespace haloconv::cli
