#pragma once

#include <span>
#include <utility>
#include <vector>

#include "core/problem.hpp"
#include "plan/plan.hpp"
#include "torch/libtorch.hpp"

namespace haloconv::torch {

using core::Index;
using Ints = std::vector<Index>;
using IntSpan = std::span<const Index>;

// Beside a GPU's ordinal and plan::kCpuDevice. The library runs nothing on either.
inline constexpr int kMetaDevice = -3, kOtherDevice = -4;
inline constexpr int kFullAlignment = 16;

// One reference to a tensor of PyTorch's. Only a defined one has properties.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(at::Tensor* handle) : handle_(handle) {}
  Tensor(Tensor&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Tensor& operator=(Tensor&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Tensor();

  // Takes over the reference that one of PyTorch's functions returned.
  static Tensor adopt(const at::Tensor& result);
  at::Tensor& get() const { return *handle_; }
  // Never null: no tensor gives an undefined one.
  at::Tensor* release();

  explicit operator bool() const;
  Index dim() const;
  Index elements() const;
  IntSpan sizes() const;
  IntSpan strides() const;
  c10::ScalarType type() const;
  int device() const;
  const void* data() const;
  void* mutable_data() const;
  int alignment() const;
  bool requires_grad() const;
  // Whether its memory holds its values, and they are all there is to it: it is not lazily negated or zero, or named.
  bool is_plain() const;

  // Whether the strides are these, along every axis longer than 1.
  bool has_strides(IntSpan wanted) const;
  bool is_dense(core::Layout layout) const;
  // PyTorch's suggest_memory_format.
  core::Layout suggested_layout() const;
  // `offset` counts elements from this tensor's first.
  Tensor view(IntSpan sizes, IntSpan strides, Index offset = 0) const;

 private:
  at::Tensor* handle_ = nullptr;
};

// An argument that a schema calls `Tensor?`.
struct MaybeTensor : Tensor {};

// An argument that a schema calls `Tensor[]`.
struct TensorList {
  std::vector<Tensor> items;
  std::vector<at::Tensor> borrowed;
  c10::IListRef<at::Tensor> list;
};

// As PyTorch gives them, also on axes of size 1, from which its operators guess the layout.
Ints dense_strides(IntSpan sizes, core::Layout layout);

// A tensor that is yet to be allocated.
struct Blank {
  Ints sizes, strides;
  c10::ScalarType type{};
  int device = plan::kCpuDevice;

  static Blank dense(IntSpan sizes, core::Layout layout, c10::ScalarType type, int device);
  static Blank contiguous(const Ints& sizes, c10::ScalarType type, int device) {
    return dense(sizes, core::Layout::first, type, device);
  }
  // With the strides of torch.empty_like.
  static Blank like(const Tensor& tensor);
  Tensor allocate() const;
};

// PyTorch reuses memory only for later work on the same stream, so this may be dropped as soon as work is queued.
Tensor allocate_bytes(Index bytes, int device);
// PyTorch's own kernels.
void copy_by_pytorch(const Tensor& to, const Tensor& from, bool non_blocking = false);
void fill_with_zeros(const Tensor& tensor);

void* current_stream(int device);
// With PyTorch's count of threads.
plan::Options options_on(int device);

// Nothing for a type that no problem can have as its own.
std::optional<core::DType> dtype_of(c10::ScalarType type);
c10::ScalarType scalar_type_of(core::DType dtype);

// As Python shows them, for messages.
std::string shape_text(IntSpan sizes);
std::string type_text(c10::ScalarType type);
std::string device_text(int device);

}  // namespace haloconv::torch
