#include "plan/devices.hpp"

#include <cstdio>

#include "core/error.hpp"
#include "cuda/driver.hpp"
#include "cuda/gpu.hpp"
#include "plan/plan.hpp"
#include "platform/system.hpp"

namespace haloconv::plan {
namespace {

bool expects_gpu() {
  const std::string visible = platform::environment("CUDA_VISIBLE_DEVICES").value_or("all");
  return !visible.empty() && !visible.starts_with('-') && platform::has_nvidia_card();
}

// Having no GPU is ordinary. Having one that goes unused deserves a word.
int first_usable_device() {
  std::string obstacle;
  try {
    for (int ordinal = 0; ordinal < std::ssize(cuda::gpus()); ++ordinal) {
      obstacle = cuda::why_unusable(ordinal);
      if (obstacle.empty()) return ordinal;
    }
  } catch (const core::Error& error) {
    if (expects_gpu()) obstacle = error.what();
  }
  if (!obstacle.empty()) std::fprintf(stderr, "haloconv: using the CPU: %s\n", obstacle.c_str());
  return kCpuDevice;
}

}  // namespace

int resolve_device(int device) {
  if (device < kAutoDevice)
    core::refuse("device is {}: it must be a CUDA ordinal, -1 (the CPU) or -2 (automatic)", device);
  if (device != kAutoDevice) return device;
  static const int automatic = first_usable_device();
  return automatic;
}

Device describe_device(int device, int threads) {
  constexpr int kMostThreads = 4096;
  if (threads < 0 || threads > kMostThreads) {
    core::refuse("threads is {}: it must be from 1 to {}, or 0 for every core", threads, kMostThreads);
  }
  if (device == kCpuDevice) {
    core::Cpu cpu = core::this_cpu();
    if (threads > 0) cpu.threads = threads;
    return cpu;
  }
  return cuda::gpu_at(device);
}

double memory_bytes(const Device& device) {
  if (const auto* gpu = std::get_if<core::Gpu>(&device)) return static_cast<double>(gpu->memory_bytes);
  return platform::memory_bytes();
}

std::string device_text(int device) { return device == kCpuDevice ? "cpu" : fmt::format("cuda:{}", device); }

}  // namespace haloconv::plan
