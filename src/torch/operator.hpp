#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <tuple>

#include "core/error.hpp"
#include "torch/python.hpp"
#include "torch/tensor.hpp"

// Between PyTorch's dispatcher and a kernel that is an ordinary function.
namespace haloconv::torch {

// An operator's tensors in the order of its schema. Those that it lacks or was not asked for are undefined.
using Results = std::array<Tensor, 5>;
template <std::size_t Count>
using Mask = std::array<bool, Count>;

// Takes over an argument that the dispatcher has boxed.
template <class T>
struct Unboxer;

template <class T>
T unbox(StableValue value) {
  return Unboxer<T>::of(value);
}

// How an argument goes to one of PyTorch's C++ functions.
inline const at::Tensor& pass(const Tensor& tensor) { return tensor.get(); }
inline std::optional<at::Tensor> pass(const MaybeTensor& tensor) {
  return tensor ? std::optional<at::Tensor>(tensor.get()) : std::nullopt;
}
inline const c10::IListRef<at::Tensor>& pass(const TensorList& tensors) { return tensors.list; }
inline c10::ArrayRef<Index> pass(const Ints& values) { return {values.data(), values.size()}; }
inline c10::OptionalArrayRef<Index> pass(const std::optional<Ints>& values) {
  return {values ? std::optional(pass(*values)) : std::nullopt};
}
template <class T>
requires std::is_trivially_copyable_v<T> T pass(const T& value) { return value; }

template <class T>
using Passed = std::conditional_t<std::is_same_v<T, MaybeTensor>, const std::optional<at::Tensor>&,
                                  decltype(pass(std::declval<const T&>()))>;

// PyTorch's own kernels for an operator, which stay within reach while others are registered in their place.
template <class... Parameters>
class Original {
 public:
  Original() = default;
  // `name` is the C++ function's, and `results` counts the tensors that it returns.
  Original(std::string_view name, int results) : results_(results) {
    const auto find = [&](std::string_view scope) { return Native(fmt::format("{}::{}", scope, name)); };
    constexpr std::string_view kExplicit = "compositeexplicitautograd", kImplicit = "compositeimplicitautograd";
    const auto own_or_composite = [&](std::string_view scope) {
      for (const std::string_view each : {scope, kExplicit, kImplicit}) {
        if (const Native found = find(each)) return found;
      }
      return Native();
    };
    on_cpu_ = own_or_composite("cpu"), on_gpu_ = own_or_composite("cuda"), on_meta_ = find("meta");
  }

  bool exists(bool on_gpu) const { return static_cast<bool>(on_gpu ? on_gpu_ : on_cpu_); }

  Results operator()(const Parameters&... arguments) const {
    return call((is_on_gpu(arguments) || ...) ? on_gpu_ : on_cpu_, arguments...);
  }
  // On meta tensors: the checks and the results' strides, with no work.
  Results shapes(const Parameters&... arguments) const { return call(on_meta_, arguments...); }

 private:
  // A tensor, or a std::tuple of them, whose elements both GCC and MSVC keep in reverse order.
  struct Returned {
    std::array<void*, 4> impls;
  };
  using Native = Function<Returned, Passed<Parameters>...>;

  template <class T>
  static bool is_on_gpu(const T& argument) {
    if constexpr (std::is_base_of_v<Tensor, T>) return argument && argument.device() >= 0;
    if constexpr (std::is_same_v<T, TensorList>) return std::ranges::any_of(argument.items, is_on_gpu<Tensor>);
    return false;
  }

  Results call(const Native& function, const Parameters&... arguments) const {
    if (!function) fail_without("a kernel that the library relies on");
    const Returned returned = function(pass(arguments)...);
    Results results;
    for (int i = 0; i < results_; ++i) results[i] = Tensor::adopt(at::Tensor(returned.impls[results_ - 1 - i]));
    return results;
  }

  Native on_cpu_, on_gpu_, on_meta_;
  int results_ = 0;
};

// A kernel for the dispatcher.
struct Kernel {
  const char* name;  // With its overload: "mul.Tensor".
  BoxedKernel boxed;
  bool (*has_original)(bool on_gpu) = nullptr;
};
using Kernels = std::vector<Kernel>;

void box(Results results, StableValue* stack, std::uint64_t count);
// As the one result of a schema that returns `Tensor[]`.
void box(std::vector<Tensor> results, StableValue* stack, std::uint64_t count);

template <class... Parameters, class Body>
void call_boxed(StableValue* stack, std::uint64_t results, const Body& body) {
  platform::call_in([&] {
    auto arguments = [stack]<std::size_t... kPlaces>(std::index_sequence<kPlaces...>) {
      return std::tuple<Parameters...>(unbox<Parameters>(stack[kPlaces])...);
    }
    (std::index_sequence_for<Parameters...>());
    try {
      box(std::apply(body, arguments), stack, results);
    } catch (const core::Error& error) {
      raise_in_python(error);
    }
  });
}

template <auto kFunction, class Result, class... Parameters>
Kernel kernel_of(const char* name, Result (*)(Parameters...)) {
  return {name, [](StableValue* stack, std::uint64_t, std::uint64_t results) {
            call_boxed<std::remove_cvref_t<Parameters>...>(stack, results, kFunction);
          }};
}

// Of a function whose parameters are the schema's.
template <auto kFunction>
Kernel kernel(const char* name) {
  return kernel_of<kFunction>(name, kFunction);
}

template <std::size_t Size>
struct Name {
  consteval Name(const char (&given)[Size]) { std::copy_n(given, Size, text); }
  char text[Size]{};
};

// The dispatcher takes a bare function, so each operator has its own, and its original in a variable.
template <Name kName, int kResults, auto kFunction, class... Parameters>
Kernel override_of(Results (*)(const Original<Parameters...>&, const Parameters&...)) {
  constexpr std::string_view kOverload = kName.text;
  static const Original<Parameters...> original(kOverload.substr(0, kOverload.find('.')), kResults);
  return {kName.text,
          [](StableValue* stack, std::uint64_t, std::uint64_t results) {
            call_boxed<Parameters...>(stack, results,
                                      [](const Parameters&... arguments) { return kFunction(original, arguments...); });
          },
          [](bool on_gpu) { return original.exists(on_gpu); }};
}

// Of a function that takes the kernel which it replaces, and then the schema's parameters.
template <Name kName, int kResults, auto kFunction>
Kernel overriding() {
  return override_of<kName, kResults, kFunction>(kFunction);
}

// The kernels are in force for as long as it lives. One whose original PyTorch lacks is left out.
class Registration {
 public:
  Registration(const char* space, bool on_gpu, const Kernels& kernels, bool above_autograd);
  ~Registration();
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;

 private:
  void* library_ = nullptr;
};

template <class T>
requires std::is_arithmetic_v<T>
struct Unboxer<T> {
  static T of(StableValue value) {
    if constexpr (std::is_same_v<T, bool>)
      return (value & 0xff) != 0;
    else
      return std::bit_cast<T>(value);
  }
};

template <>
struct Unboxer<Tensor> {
  static Tensor of(StableValue value) { return Tensor(std::bit_cast<at::Tensor*>(value)); }
};

StableValue take_optional(StableValue pointer);

template <class T>
struct Unboxer<std::optional<T>> {
  static std::optional<T> of(StableValue value) {
    return value == 0 ? std::nullopt : std::optional<T>(unbox<T>(take_optional(value)));
  }
};

template <>
struct Unboxer<MaybeTensor> {
  static MaybeTensor of(StableValue value) { return {value == 0 ? Tensor() : unbox<Tensor>(take_optional(value))}; }
};

template <>
struct Unboxer<Ints> {
  static Ints of(StableValue value);
};

template <>
struct Unboxer<TensorList> {
  static TensorList of(StableValue value);
};

template <std::size_t Count>
struct Unboxer<Mask<Count>> {
  static Mask<Count> of(StableValue value) {
    const Ints items = unbox<Ints>(value);
    Mask<Count> mask{};
    for (std::size_t i = 0; i < std::min(Count, items.size()); ++i) mask[i] = unbox<bool>(items[i]);
    return mask;
  }
};

template <>
struct Unboxer<std::string> {
  static std::string of(StableValue value);
};

}  // namespace haloconv::torch
