#pragma once

#include <cstddef>
#include <cstdint>
#include <haloconv/haloconv.hpp>
#include <span>
#include <vector>

namespace mnist {

// Memory where plans on a device need it. For a GPU it comes from the driver, which is opened at run time; with the
// CUDA toolkit at hand, cudaMalloc and cudaMemcpy would do the same.
class Buffer {
 public:
  Buffer(int device, std::size_t bytes);
  ~Buffer();
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  void* data() const { return data_; }
  std::size_t size() const { return size_; }
  void write(const void* from);
  void read(void* to) const;

 private:
  int device_;
  std::size_t size_;
  void* data_ = nullptr;
};

// Until the work queued on the device is done.
void wait_for(int device);

// A buffer of f32, f16 or bf16 that the host sees as floats.
class Tensor {
 public:
  Tensor(int device, haloconv_dtype dtype, std::size_t count);

  void* data() const { return buffer_.data(); }
  void write(std::span<const float> values);
  std::vector<float> read() const;

 private:
  haloconv_dtype dtype_;
  std::size_t count_;
  Buffer buffer_;
};

}  // namespace mnist
