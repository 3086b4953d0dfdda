#include "checking/memory.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/error.hpp"
#include "core/parameters.hpp"
#include "core/text.hpp"
#include "plan/devices.hpp"
#include "plan/plan.hpp"
#include "platform/system.hpp"

namespace haloconv::checking {
namespace {

using core::Index;

constexpr Index kGuardBytes = 4096;
constexpr unsigned char kUnwritten = 0xff;

// In a container, exceeding the group's limit kills the process instead of failing the allocation.
double usable_bytes(int device) {
  const double bytes = plan::memory_bytes(plan::describe_device(device));
  return device == plan::kCpuDevice ? std::min(bytes, platform::container_memory_bytes()) : bytes;
}

}  // namespace

Memory::Memory(int device, Index bytes, int align) : bytes_(bytes) {
  const Index boundary = std::max<Index>(align, kGuardBytes);
  allocated_bytes_ = boundary + bytes + 3 * kGuardBytes;
  if (device != plan::kCpuDevice) {
    gpu_.emplace(device, allocated_bytes_);
  } else {
    host_.reset(static_cast<std::byte*>(std::malloc(allocated_bytes_)));
    if (!host_) {
      core::fail(core::Failure::out_of_memory, "{} of host memory are not free",
                 core::readable_bytes(allocated_bytes_));
    }
  }
  erase();
  const auto base = reinterpret_cast<Index>(data());
  start_ = core::round_up(base + kGuardBytes, boundary) - base + (align < 16 ? align : 0);
}

void Memory::erase() {
  if (gpu_) {
    gpu_->fill(kUnwritten);
  } else {
    std::memset(host_.get(), kUnwritten, allocated_bytes_);
  }
}

void* Memory::data() const { return (gpu_ ? static_cast<std::byte*>(gpu_->data()) : host_.get()) + start_; }

void Memory::upload(const void* from, Index bytes, Index offset) {
  if (bytes == 0) return;
  if (gpu_) {
    gpu_->upload(from, bytes, start_ + offset);
  } else {
    std::memcpy(host_.get() + start_ + offset, from, bytes);
  }
}

void Memory::download(void* to, Index bytes, Index offset) const {
  if (bytes == 0) return;
  if (gpu_) {
    gpu_->download(to, bytes, start_ + offset);
  } else {
    std::memcpy(to, host_.get() + start_ + offset, bytes);
  }
}

bool Memory::guards_are_intact() const {
  std::array<unsigned char, 2 * kGuardBytes> guards{};
  download(guards.data(), kGuardBytes, -kGuardBytes);
  download(guards.data() + kGuardBytes, kGuardBytes, bytes_);
  return std::all_of(guards.begin(), guards.end(), [](unsigned char byte) { return byte == kUnwritten; });
}

core::View output_view(const core::Problem& problem) { return outputs_of(problem).front().view; }

void require_fit(const core::Problem& problem, Index workspace_bytes, int device) {
  auto needed = static_cast<double>(workspace_bytes);
  for (const auto& parameters : {inputs_of(problem), outputs_of(problem)}) {
    for (const core::Parameter& each : parameters) needed += static_cast<double>(each.span_bytes());
  }
  if (const double available = usable_bytes(device); needed > available) {
    core::refuse("the problem needs {} of memory, but {} has {}", core::readable_bytes(needed),
                 plan::device_text(device), core::readable_bytes(available));
  }
}

}  // namespace haloconv::checking
