#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <typeinfo>

#include "platform/cpp_library.hpp"

// All that the library knows of PyTorch's binaries. Every function is found at run time, so one build serves every
// release. Registering kernels and reading tensors go through the stable C interface. That interface swallows
// exceptions and has no getters for PyTorch's flags, so PyTorch's own kernels, allocator and flags are called by their
// exported C++ names. A name spells out the parameters' types: if PyTorch changes one, the function is not found.

// Stand-ins for those types, with the same names and the same way of being passed.
namespace c10 {
template <class T>
struct ArrayRef {
  const T* data;
  std::size_t size;
};
template <class T>
struct OptionalArrayRef {
  std::optional<ArrayRef<T>> values;
};
// In its form that refers to an array.
template <class T>
struct IListRef {
  ArrayRef<T> items;
  int tag = 0;
};
struct SymInt {
  explicit SymInt(std::int64_t number) : value(number) {}
  SymInt(const SymInt& other) : value(other.value) {}
  std::int64_t value;
};
enum class ScalarType : std::int8_t {
  byte = 0,
  int64 = 4,
  half = 5,
  float32 = 6,
  float64 = 7,
  bfloat16 = 15,
  e4m3 = 24
};
enum class Layout : std::int8_t {};
enum class MemoryFormat : std::int8_t { contiguous };
enum class DeviceType : std::int8_t { cpu = 0, cuda = 1, meta = 14 };
struct Device {
  DeviceType type;
  std::int8_t index;
};
}  // namespace c10

namespace at {
// It counts no references: a copy borrows.
struct Tensor {
  explicit Tensor(void* pointer) : impl(pointer) {}
  Tensor(const Tensor& other) : impl(other.impl) {}
  void* impl;
};
enum class Float32Op : int { conv = 1 };
// A template's mangled name spells its arguments as a function's does, if both are nested equally deep.
template <class...>
struct Signature {};
namespace native {
enum class ConvBackend : int {};
template <class...>
struct Signature {};
}  // namespace native
}  // namespace at

namespace haloconv::torch {

using StableValue = std::uint64_t;
using BoxedKernel = void (*)(StableValue* stack, std::uint64_t arguments, std::uint64_t results);

// clang-format off
#define HALOCONV_STABLE_FUNCTIONS(X)                                                                                  \
  X(aoti_torch_library_init_impl, const char*, const char*, const char*, std::uint32_t, void**)                       \
  X(torch_library_impl, void*, const char*, BoxedKernel, std::uint64_t)                                               \
  X(aoti_torch_delete_library_object, void*)                                                                          \
  X(aoti_torch_new_uninitialized_tensor, at::Tensor**)                                                                \
  X(aoti_torch_delete_tensor_object, at::Tensor*)                                                                     \
  X(aoti_torch__reinterpret_tensor, at::Tensor*, std::int64_t, const std::int64_t*, const std::int64_t*, std::int64_t, \
    at::Tensor**)                                                                                                     \
  X(aoti_torch_is_defined, at::Tensor*, bool*)                                                                        \
  X(aoti_torch_get_dim, at::Tensor*, std::int64_t*)                                                                   \
  X(aoti_torch_get_numel, at::Tensor*, std::int64_t*)                                                                 \
  X(aoti_torch_get_sizes, at::Tensor*, std::int64_t**)                                                                \
  X(aoti_torch_get_strides, at::Tensor*, std::int64_t**)                                                              \
  X(aoti_torch_get_storage_offset, at::Tensor*, std::int64_t*)                                                        \
  X(aoti_torch_get_dtype, at::Tensor*, std::int32_t*)                                                                 \
  X(aoti_torch_get_device_type, at::Tensor*, std::int32_t*)                                                           \
  X(aoti_torch_get_device_index, at::Tensor*, std::int32_t*)                                                          \
  X(torch_get_const_data_ptr, at::Tensor*, const void**)                                                              \
  X(torch_get_mutable_data_ptr, at::Tensor*, void**)                                                                  \
  X(torch_get_num_threads, std::uint32_t*)                                                                            \
  X(torch_new_list_reserve_size, std::size_t, void**)                                                                 \
  X(torch_list_size, void*, std::size_t*)                                                                             \
  X(torch_list_get_item, void*, std::size_t, StableValue*)                                                            \
  X(torch_list_push_back, void*, StableValue)                                                                         \
  X(torch_delete_list, void*)                                                                                         \
  X(torch_string_length, void*, std::size_t*)                                                                         \
  X(torch_string_c_str, void*, const char**)                                                                          \
  X(torch_delete_string, void*)
// clang-format on

struct LibTorch {
#define HALOCONV_MEMBER(name, ...) std::int32_t (*name)(__VA_ARGS__) = nullptr;  // NOLINT(*-parentheses)
  HALOCONV_STABLE_FUNCTIONS(HALOCONV_MEMBER)
#undef HALOCONV_MEMBER
  // Each of these three is missing from some builds.
  std::int32_t (*aoti_torch_get_current_cuda_stream)(std::int32_t, void**) = nullptr;
  std::int32_t (*torch_delete_stable_ivalue)(StableValue*) = nullptr;
  bool (*has_names)(const void* impl) = nullptr;

  bool (*has_python_dispatch)(const at::Tensor&) = nullptr;
  bool (*is_in_dispatch_mode)() = nullptr;
  bool (*is_neg)(const at::Tensor&) = nullptr;
  bool (*requires_grad)(const void* impl) = nullptr;
  bool (*is_grad_enabled)() = nullptr;
  void* (*get_warning_handler)() = nullptr;
  void (*set_warning_handler)(void*) = nullptr;

  const void* context = nullptr;
  bool (*allows_tf32)(const void* context, std::optional<at::Float32Op>) = nullptr;
  bool (*benchmarks_cudnn)(const void* context) = nullptr;
  bool (*wants_deterministic_cudnn)(const void* context) = nullptr;
  bool (*wants_deterministic_algorithms)(const void* context) = nullptr;
  bool (*enables_cudnn)(const void* context) = nullptr;
  bool (*enables_mkldnn)(const void* context) = nullptr;

  c10::MemoryFormat (*memory_format_of)(const at::Tensor& x, const at::Tensor& w, at::native::ConvBackend) = nullptr;
  at::native::ConvBackend cudnn_backend{}, cudnn_transposed_backend{};

  bool has_cuda() const { return aoti_torch_get_current_cuda_stream != nullptr; }
};

// `module_path` is that of torch._C, which is already loaded. Fails as unavailable if anything is missing.
void connect(const char* module_path, int cudnn_backend, int cudnn_transposed_backend);
const LibTorch& libtorch();

// Of a stable function's status.
void check(std::int32_t status);

// `path` is the name under `at::`, as in "cuda::mul". Null if there is no such function.
void* find_function(std::string_view path, const char* signature, const char* nested_signature);
[[noreturn]] void fail_without(std::string_view name);

// One of PyTorch's C++ functions, which may throw. One that returns a reference is declared to return a pointer.
template <class Result, class... Parameters>
class Function {
 public:
  Function() = default;
  explicit Function(std::string_view path)
      : address_(reinterpret_cast<Result (*)(Parameters...)>(find_function(
            path, typeid(at::Signature<Parameters...>).name(), typeid(at::native::Signature<Parameters...>).name()))) {}

  explicit operator bool() const { return address_ != nullptr; }
  Result operator()(const Parameters&... arguments) const {
    std::optional<Result> result;
    platform::call_out([&] { result.emplace(address_(arguments...)); });
    return *result;
  }

 private:
  Result (*address_)(Parameters...) = nullptr;
};

template <class Result, class... Parameters>
Function<Result, Parameters...> required_function(std::string_view path) {
  const Function<Result, Parameters...> found(path);
  if (!found) fail_without(path);
  return found;
}

// PyTorch's global settings, as a kernel sees them now.
struct Flags {
  bool benchmark = false, deterministic = false, cudnn = false, tf32 = false;

  static Flags current();
};

}  // namespace haloconv::torch
