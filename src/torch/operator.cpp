#include "torch/operator.hpp"

namespace haloconv::torch {
namespace {

// The release whose boxed arguments the kernels expect. Later ones convert to its forms.
constexpr std::uint64_t kStableVersion = std::uint64_t{2} << 56 | std::uint64_t{10} << 48;

StableValue boxed(Tensor& tensor) { return std::bit_cast<StableValue>(tensor.release()); }

// A c10::WarningHandler, in force while it lives. PyTorch warns of each kernel that replaces one of its own.
class IgnoredWarnings {
 public:
  IgnoredWarnings() { libtorch().set_warning_handler(this); }
  ~IgnoredWarnings() { libtorch().set_warning_handler(before_); }
  // The second slot is `process` for MSVC, and the third for GCC. Those before it are for destructors.
  virtual void first_slot() {}
  virtual void second_slot(const void* /*warning*/) {}
  virtual void third_slot(const void* /*warning*/) {}

 private:
  void* before_ = libtorch().get_warning_handler();
};

}  // namespace

StableValue take_optional(StableValue pointer) {
  auto* const holder = std::bit_cast<StableValue*>(pointer);
  const StableValue value = *holder;
  if (libtorch().torch_delete_stable_ivalue != nullptr) {
    check(libtorch().torch_delete_stable_ivalue(holder));
  } else {
    platform::delete_theirs(holder);
  }
  return value;
}

Ints Unboxer<Ints>::of(StableValue value) {
  void* const list = std::bit_cast<void*>(value);
  std::size_t size = 0;
  check(libtorch().torch_list_size(list, &size));
  Ints items(size);
  for (std::size_t i = 0; i < size; ++i) {
    StableValue item = 0;
    check(libtorch().torch_list_get_item(list, i, &item));
    items[i] = unbox<Index>(item);
  }
  check(libtorch().torch_delete_list(list));
  return items;
}

TensorList Unboxer<TensorList>::of(StableValue value) {
  TensorList tensors;
  for (const Index item : unbox<Ints>(value)) {
    tensors.borrowed.push_back(tensors.items.emplace_back(unbox<Tensor>(std::bit_cast<StableValue>(item))).get());
  }
  tensors.list.items = {tensors.borrowed.data(), tensors.borrowed.size()};
  return tensors;
}

std::string Unboxer<std::string>::of(StableValue value) {
  void* const handle = std::bit_cast<void*>(value);
  std::size_t length = 0;
  const char* characters = nullptr;
  check(libtorch().torch_string_length(handle, &length));
  check(libtorch().torch_string_c_str(handle, &characters));
  std::string text(characters, length);
  check(libtorch().torch_delete_string(handle));
  return text;
}

void box(Results results, StableValue* stack, std::uint64_t count) {
  for (std::size_t i = 0; i < count; ++i) stack[i] = boxed(results.at(i));
}

void box(std::vector<Tensor> results, StableValue* stack, std::uint64_t /*count*/) {
  void* list = nullptr;
  check(libtorch().torch_new_list_reserve_size(results.size(), &list));
  for (Tensor& result : results) check(libtorch().torch_list_push_back(list, boxed(result)));
  *stack = std::bit_cast<StableValue>(list);
}

Registration::Registration(const char* space, bool on_gpu, const Kernels& kernels, bool above_autograd) {
  const IgnoredWarnings ignored;
  const std::string key = fmt::format("{}{}", above_autograd ? "Autograd" : "", on_gpu ? "CUDA" : "CPU");
  check(libtorch().aoti_torch_library_init_impl(space, key.c_str(), "haloconv", 0, &library_));
  for (const Kernel& each : kernels) {
    if (each.has_original != nullptr && !each.has_original(on_gpu)) continue;
    check(libtorch().torch_library_impl(library_, each.name, each.boxed, kStableVersion));
  }
}

Registration::~Registration() { libtorch().aoti_torch_delete_library_object(library_); }

}  // namespace haloconv::torch
