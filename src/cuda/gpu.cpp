#include "cuda/gpu.hpp"

#include <utility>

#include "cuda/cache.hpp"
#include "cuda/driver.hpp"
#include "cuda/program.hpp"
#include "cuda/unavailable.hpp"

namespace haloconv::cuda {
namespace {

void check_range(std::size_t offset, std::size_t bytes, std::size_t size) {
  if (offset > size || bytes > size - offset) {
    core::refuse("a copy of {} bytes at offset {} must lie within the {} bytes allocated", bytes, offset, size);
  }
}

std::string amount(std::size_t bytes) { return fmt::format("{} bytes ({:.2f} GiB)", bytes, bytes / 0x1p30); }

}  // namespace

const std::vector<core::Gpu>& gpus() { return driver().gpus; }

void require_usable(int ordinal) {
  const Target& target = target_of(ordinal);
  if (device_attribute(ordinal, api::kComputeMode) == api::kComputeProhibited) {
    throw Unavailable(fmt::format("the compute mode of cuda:{} is 'prohibited'", ordinal),
                      "an administrator can allow it with nvidia-smi --compute-mode=DEFAULT");
  }
  try {
    nvrtc(target);
  } catch (const Unavailable&) {
    if (KernelCache().count(target) == 0) throw;
  }
}

std::string why_unusable(int ordinal) {
  try {
    require_usable(ordinal);
    return {};
  } catch (const core::Error& error) {
    return error.what();
  }
}

DeviceMemory::DeviceMemory(int ordinal, std::size_t bytes) : ordinal_(ordinal), bytes_(bytes) {
  const DeviceScope scope(ordinal);
  if (bytes == 0) return;
  const RelaxedCapture relaxed;
  const auto capacity = static_cast<std::size_t>(gpu_at(ordinal).memory_bytes);
  // The driver calls an absurd size an invalid value.
  const api::Result result = bytes > capacity ? api::kOutOfMemory : driver().cuMemAlloc(&data_, bytes);
  if (result == api::kOutOfMemory) {
    std::size_t free = 0, total = 0;
    check(driver().cuMemGetInfo(&free, &total), "query the GPU's memory");
    core::fail(core::Failure::out_of_memory, "out of memory on cuda:{}: {} are needed, and {} of {} are free", ordinal,
               amount(bytes), amount(free), amount(total));
  }
  check(result, "allocate on the GPU");
}

DeviceMemory::~DeviceMemory() {
  if (data_ == nullptr || !driver_is_running()) return;
  try {
    const DeviceScope scope(ordinal_);
    const RelaxedCapture relaxed;
    driver().cuMemFree(data_);
  } catch (const core::Error&) {
    // The context is gone, and its memory with it.
  }
}

DeviceMemory::DeviceMemory(DeviceMemory&& other) noexcept { *this = std::move(other); }

DeviceMemory& DeviceMemory::operator=(DeviceMemory&& other) noexcept {
  std::swap(ordinal_, other.ordinal_);
  std::swap(data_, other.data_);
  std::swap(bytes_, other.bytes_);
  return *this;
}

void DeviceMemory::upload(const void* from, std::size_t bytes, std::size_t offset) {
  check_range(offset, bytes, bytes_);
  if (bytes == 0) return;
  const DeviceScope scope(ordinal_);
  synchronize(ordinal_);
  check(driver().cuMemcpyHtoD(static_cast<char*>(data_) + offset, from, bytes), "copy to the GPU");
  // The copy may still be in flight, and a non-blocking stream would not wait for it.
  synchronize(ordinal_);
}

void DeviceMemory::download(void* to, std::size_t bytes, std::size_t offset) const {
  check_range(offset, bytes, bytes_);
  synchronize(ordinal_);
  copy_to_host(ordinal_, to, static_cast<const char*>(data_) + offset, bytes, nullptr);
}

void DeviceMemory::fill(unsigned char byte) {
  if (bytes_ == 0) return;
  const DeviceScope scope(ordinal_);
  synchronize(ordinal_);
  check(driver().cuMemsetD8Async(data_, byte, bytes_, nullptr), "fill memory on the GPU");
  synchronize(ordinal_);
}

void synchronize(int ordinal) {
  const DeviceScope scope(ordinal);
  check(driver().cuCtxSynchronize(), "finish the work on the GPU");
}

}  // namespace haloconv::cuda
