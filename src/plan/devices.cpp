#include "plan/devices.hpp"

#include <sys/sysinfo.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "core/error.hpp"
#include "cuda/driver.hpp"
#include "cuda/gpu.hpp"
#include "plan/plan.hpp"

namespace haloconv::plan {
namespace {

// Judged without the driver, which may be the part that is broken.
bool expects_gpu() {
  const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
  const bool hidden = visible != nullptr && (*visible == '\0' || *visible == '-');
  return !hidden && access("/dev/nvidiactl", F_OK) == 0;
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
  struct sysinfo system {};
  if (sysinfo(&system) != 0) return std::numeric_limits<double>::infinity();
  return static_cast<double>(system.totalram + system.totalswap) * system.mem_unit;
}

std::string device_text(int device) { return device == kCpuDevice ? "cpu" : fmt::format("cuda:{}", device); }

}  // namespace haloconv::plan
