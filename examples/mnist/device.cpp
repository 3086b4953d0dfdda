#include "device.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "sixteen_bits.hpp"

namespace mnist {
namespace {

// Every function of the driver returns 0 or an error's number.
template <class... Args>
int try_driver(const char* name, Args... args) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = library == nullptr ? nullptr : dlsym(library, name);
  return function == nullptr ? -1 : reinterpret_cast<int (*)(Args...)>(function)(args...);
}

template <class... Args>
void driver(const char* name, Args... args) {
  if (const int status = try_driver(name, args...); status != 0) {
    throw haloconv::Error(HALOCONV_DEVICE_ERROR, fmt::format("{} failed with CUDA error {}", name, status).c_str());
  }
}

// Plans run in the device's primary context, as the CUDA runtime does.
void make_current(int ordinal) {
  int device = 0;
  void* context = nullptr;
  driver("cuInit", 0U);
  driver("cuDeviceGet", &device, ordinal);
  driver("cuDevicePrimaryCtxRetain", &context, device);
  driver("cuCtxSetCurrent", context);
}

}  // namespace

Buffer::Buffer(int device, std::size_t bytes) : device_(device), size_(bytes) {
  if (bytes == 0) return;
  if (device == HALOCONV_DEVICE_CPU) {
    data_ = operator new (bytes, std::align_val_t{64});
  } else {
    make_current(device);
    driver("cuMemAlloc_v2", &data_, bytes);
  }
}

Buffer::~Buffer() {
  if (device_ == HALOCONV_DEVICE_CPU) {
    operator delete (data_, std::align_val_t{64});
  } else if (data_ != nullptr) {
    try_driver("cuMemFree_v2", data_);
  }
}

void Buffer::write(const void* from) {
  if (device_ != HALOCONV_DEVICE_CPU) return driver("cuMemcpyHtoD_v2", data_, from, size_);
  std::memcpy(data_, from, size_);
}

void Buffer::read(void* to) const {
  if (device_ != HALOCONV_DEVICE_CPU) return driver("cuMemcpyDtoH_v2", to, data_, size_);
  std::memcpy(to, data_, size_);
}

void wait_for(int device) {
  if (device != HALOCONV_DEVICE_CPU) driver("cuCtxSynchronize");
}

Tensor::Tensor(int device, haloconv_dtype dtype, std::size_t count)
    : dtype_(dtype), count_(count), buffer_(device, count * (dtype == HALOCONV_F32 ? 4 : 2)) {}

void Tensor::write(std::span<const float> values) {
  if (values.size() != count_) throw std::length_error("the values do not fit the tensor");
  if (dtype_ == HALOCONV_F32) return buffer_.write(values.data());
  std::vector<std::uint16_t> bits(count_);
  std::ranges::transform(values, bits.begin(),
                         [&](float x) { return dtype_ == HALOCONV_F16 ? to_f16(x) : to_bf16(x); });
  buffer_.write(bits.data());
}

std::vector<float> Tensor::read() const {
  std::vector<float> values(count_);
  if (dtype_ == HALOCONV_F32) {
    buffer_.read(values.data());
    return values;
  }
  std::vector<std::uint16_t> bits(count_);
  buffer_.read(bits.data());
  std::ranges::transform(bits, values.begin(),
                         [&](auto x) { return dtype_ == HALOCONV_F16 ? from_f16(x) : from_bf16(x); });
  return values;
}

}  // namespace mnist
