#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "core/device.hpp"

// What tools and tests need from a GPU, without the driver's types. Calls pick a context as DeviceScope does.
namespace haloconv::cuda {

// The visible GPUs, by ordinal. Starts the driver; fails as unavailable, with the cause, if it cannot.
const std::vector<core::Gpu>& gpus();

// A GPU is usable if the driver runs, and NVRTC can compile for it or the cache holds kernels for it.
// The first throws Unavailable; the second gives the cause and the remedy, or nothing. Neither makes a context.
void require_usable(int ordinal);
std::string why_unusable(int ordinal);

class DeviceMemory {
 public:
  // Out of memory, it says how much was needed and how much is free.
  DeviceMemory(int ordinal, std::size_t bytes);
  ~DeviceMemory();
  DeviceMemory(DeviceMemory&& other) noexcept;
  DeviceMemory& operator=(DeviceMemory&& other) noexcept;

  void* data() const { return data_; }
  std::size_t size() const { return bytes_; }
  // These wait for all earlier work on the device.
  void upload(const void* from, std::size_t bytes, std::size_t offset = 0);
  void download(void* to, std::size_t bytes, std::size_t offset = 0) const;
  void fill(unsigned char byte);

 private:
  int ordinal_ = 0;
  void* data_ = nullptr;
  std::size_t bytes_ = 0;
};

// Waits for the device, and reports a fault of any earlier launch.
void synchronize(int ordinal);

// The median, in microseconds, of graph replays of what `enqueue` puts on the stream, each after an L2 flush.
double time_on_gpu(int ordinal, const std::function<void(void* stream)>& enqueue);

}  // namespace haloconv::cuda
