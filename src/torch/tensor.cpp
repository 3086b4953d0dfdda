#include "torch/tensor.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "plan/devices.hpp"

namespace haloconv::torch {
namespace {

using c10::ScalarType;
using core::DType;
using core::Layout;

template <class Value>
Value ask(std::int32_t (*getter)(at::Tensor*, Value*), at::Tensor* tensor) {
  Value value{};
  check(getter(tensor, &value));
  return value;
}

// The axes from the innermost to the outermost.
Ints inside_out(Index dim, Layout layout) {
  Ints axes(dim);
  std::iota(axes.rbegin(), axes.rend(), 0);
  if (layout == Layout::last && dim > 2) std::rotate(axes.begin(), axes.end() - 2, axes.end() - 1);
  return axes;
}

Ints strides_in_order(IntSpan sizes, const Ints& axes) {
  Ints strides(sizes.size());
  Index stride = 1;
  for (const Index axis : axes) {
    strides[axis] = stride;
    stride *= std::max<Index>(sizes[axis], 1);
  }
  return strides;
}

Tensor allocate(IntSpan sizes, IntSpan strides, ScalarType type, int device) {
  constexpr auto kFind =
      required_function<at::Tensor, c10::ArrayRef<Index>, c10::ArrayRef<Index>, std::optional<ScalarType>,
                        std::optional<c10::Layout>, std::optional<c10::Device>, std::optional<bool>>;
  const auto with = [&](auto empty_strided, c10::DeviceType kind, int index) {
    return Tensor::adopt(empty_strided({sizes.data(), sizes.size()}, {strides.data(), strides.size()}, type, {},
                                       c10::Device{kind, static_cast<std::int8_t>(index)}, {}));
  };
  if (device >= 0) {
    static const auto on_gpu = kFind("cuda::empty_strided");
    return with(on_gpu, c10::DeviceType::cuda, device);
  }
  static const auto on_cpu = kFind("cpu::empty_strided"), on_meta = kFind("meta::empty_strided");
  return device == kMetaDevice ? with(on_meta, c10::DeviceType::meta, -1) : with(on_cpu, c10::DeviceType::cpu, -1);
}

}  // namespace

Tensor::~Tensor() {
  if (handle_ != nullptr) libtorch().aoti_torch_delete_tensor_object(handle_);
}

// PyTorch makes the handle, since it will delete it. The undefined tensor in a new one counts no references.
Tensor Tensor::adopt(const at::Tensor& result) {
  at::Tensor* const handle = Tensor().release();
  handle->impl = result.impl;
  return Tensor(handle);
}

at::Tensor* Tensor::release() {
  if (handle_ == nullptr) check(libtorch().aoti_torch_new_uninitialized_tensor(&handle_));
  return std::exchange(handle_, nullptr);
}

Tensor::operator bool() const { return handle_ != nullptr && ask(libtorch().aoti_torch_is_defined, handle_); }
Index Tensor::dim() const { return ask(libtorch().aoti_torch_get_dim, handle_); }
Index Tensor::elements() const { return ask(libtorch().aoti_torch_get_numel, handle_); }
ScalarType Tensor::type() const { return static_cast<ScalarType>(ask(libtorch().aoti_torch_get_dtype, handle_)); }
const void* Tensor::data() const { return ask(libtorch().torch_get_const_data_ptr, handle_); }
void* Tensor::mutable_data() const { return ask(libtorch().torch_get_mutable_data_ptr, handle_); }
bool Tensor::requires_grad() const { return libtorch().requires_grad(handle_->impl); }

IntSpan Tensor::sizes() const {
  return {ask(libtorch().aoti_torch_get_sizes, handle_), static_cast<std::size_t>(dim())};
}

IntSpan Tensor::strides() const {
  return {ask(libtorch().aoti_torch_get_strides, handle_), static_cast<std::size_t>(dim())};
}

int Tensor::device() const {
  const auto kind = static_cast<c10::DeviceType>(ask(libtorch().aoti_torch_get_device_type, handle_));
  if (kind == c10::DeviceType::cuda) return ask(libtorch().aoti_torch_get_device_index, handle_);
  return kind == c10::DeviceType::cpu ? plan::kCpuDevice : kOtherDevice;
}

int Tensor::alignment() const {
  const auto bits = reinterpret_cast<std::uintptr_t>(data()) | kFullAlignment;
  return static_cast<int>(bits & -bits);
}

bool Tensor::is_plain() const {
  const LibTorch& torch = libtorch();
  if (torch.is_neg(*handle_) || (torch.has_names != nullptr && torch.has_names(handle_->impl))) return false;
  const std::optional<DType> dtype = dtype_of(type());
  const Index offset = ask(torch.aoti_torch_get_storage_offset, handle_);
  return dtype && reinterpret_cast<std::intptr_t>(data()) != offset * size_of(*dtype);
}

bool Tensor::has_strides(IntSpan wanted) const {
  const IntSpan size = sizes(), stride = strides();
  for (std::size_t axis = 0; axis < size.size(); ++axis) {
    if (size[axis] != 1 && stride[axis] != wanted[axis]) return false;
  }
  return true;
}

bool Tensor::is_dense(Layout layout) const { return has_strides(dense_strides(sizes(), layout)); }

// Strides that fit either layout mean channels-first.
Layout Tensor::suggested_layout() const {
  const IntSpan size = sizes(), stride = strides();
  if ((dim() != 4 && dim() != 5) || stride[1] == 0) return Layout::first;
  Index least = 0;
  for (const Index axis : inside_out(dim(), Layout::last)) {
    if (size[axis] == 0 || stride[axis] < least || (axis == 0 && least == stride[1])) return Layout::first;
    least = stride[axis] * size[axis];
  }
  return Layout::last;
}

Tensor Tensor::view(IntSpan sizes, IntSpan strides, Index offset) const {
  at::Tensor* result = nullptr;
  check(libtorch().aoti_torch__reinterpret_tensor(handle_, std::ssize(sizes), sizes.data(), strides.data(), offset,
                                                  &result));
  return Tensor(result);
}

Ints dense_strides(IntSpan sizes, Layout layout) {
  return strides_in_order(sizes, inside_out(std::ssize(sizes), layout));
}

Blank Blank::dense(IntSpan sizes, Layout layout, ScalarType type, int device) {
  return {{sizes.begin(), sizes.end()}, dense_strides(sizes, layout), type, device};
}

Blank Blank::like(const Tensor& tensor) {
  using Missing = std::optional<bool>;
  static const auto empty_like =
      required_function<at::Tensor, const at::Tensor&, std::optional<ScalarType>, std::optional<c10::Layout>,
                        std::optional<c10::Device>, Missing, std::optional<c10::MemoryFormat>>("native::empty_like");
  const Tensor shape = Tensor::adopt(empty_like(tensor.get(), {}, {}, c10::Device{c10::DeviceType::meta, -1}, {}, {}));
  const IntSpan sizes = shape.sizes(), strides = shape.strides();
  return {{sizes.begin(), sizes.end()}, {strides.begin(), strides.end()}, tensor.type(), tensor.device()};
}

Tensor Blank::allocate() const { return torch::allocate(sizes, strides, type, device); }

Tensor allocate_bytes(Index bytes, int device) {
  constexpr Index kStride = 1;
  return allocate({&bytes, 1}, {&kStride, 1}, ScalarType::byte, device);
}

void copy_by_pytorch(const Tensor& to, const Tensor& from, bool non_blocking) {
  static const auto copy = required_function<at::Tensor*, at::Tensor&, const at::Tensor&, bool>("native::copy_");
  copy(to.get(), from.get(), non_blocking);
}

void fill_with_zeros(const Tensor& tensor) {
  static const auto zero = required_function<at::Tensor*, at::Tensor&>("_ops::zero_::call");
  zero(tensor.get());
}

void* current_stream(int device) {
  void* stream = nullptr;
  if (device >= 0) check(libtorch().aoti_torch_get_current_cuda_stream(device, &stream));
  return stream;
}

plan::Options options_on(int device) {
  std::uint32_t threads = 0;
  if (device == plan::kCpuDevice) check(libtorch().torch_get_num_threads(&threads));
  return {device, static_cast<int>(threads)};
}

std::optional<DType> dtype_of(ScalarType type) {
  switch (type) {
    case ScalarType::half: return DType::f16;
    case ScalarType::bfloat16: return DType::bf16;
    case ScalarType::float32: return DType::f32;
    case ScalarType::float64: return DType::f64;
    default: return {};
  }
}

ScalarType scalar_type_of(DType dtype) {
  switch (dtype) {
    case DType::f16: return ScalarType::half;
    case DType::bf16: return ScalarType::bfloat16;
    case DType::f64: return ScalarType::float64;
    case DType::e4m3: return ScalarType::e4m3;
    default: return ScalarType::float32;
  }
}

std::string shape_text(IntSpan sizes) {
  return fmt::format("({}{})", fmt::join(sizes, ", "), sizes.size() == 1 ? "," : "");
}

std::string type_text(ScalarType type) {
  constexpr std::array kNames{"uint8",   "int8",    "int16",     "int32",     "int64",      "float16",
                              "float32", "float64", "complex32", "complex64", "complex128", "bool",
                              "qint8",   "quint8",  "qint32",    "bfloat16"};
  if (type == ScalarType::e4m3) return "torch.float8_e4m3fn";
  const auto number = static_cast<std::size_t>(type);
  return number < kNames.size() ? fmt::format("torch.{}", kNames[number]) : fmt::format("PyTorch's type {}", number);
}

std::string device_text(int device) { return device < plan::kCpuDevice ? "another device" : plan::device_text(device); }

}  // namespace haloconv::torch
