#pragma once

#include <variant>

#include "core/copy.hpp"
#include "core/norm.hpp"
#include "core/parameters.hpp"
#include "core/pool.hpp"

namespace haloconv::core {

// Everything that the library can plan and run.
using Operation = std::variant<Problem, Norm, Copy, Pool>;

// These only pick the function of the operation's own kind.
void validate_operation(const Operation& operation);
std::string operation_text(const Operation& operation);

// The buffers of an operation, each with its own type.
struct Signature {
  std::vector<Parameter> inputs, outputs;  // What is both read and written is an output.
  int align = 1;                           // Bytes, of the tensors on a GPU.
  bool in_place = false;                   // Whether y may be exactly one of the input tensors.
};
Signature signature_of(const Operation& operation);

// One run of any operation.
struct Call {
  Call() = default;
  explicit Call(const Arguments& arguments);

  const void*& operator[](Role role) { return pointers[static_cast<std::size_t>(role)]; }
  const void* operator[](Role role) const { return pointers[static_cast<std::size_t>(role)]; }
  void* written(Role role) const { return const_cast<void*>((*this)[role]); }

  // As each kind's back ends take it.
  Arguments of_convolution() const;
  NormBuffers of_norm() const;

  std::array<const void*, static_cast<std::size_t>(Role::workspace) + 1> pointers{};
  double alpha = 1, beta = 0, momentum = 0;
  std::uint64_t workspace_bytes = 0;
  void* stream = nullptr;
};

}  // namespace haloconv::core
