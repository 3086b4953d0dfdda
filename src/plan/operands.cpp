#include "plan/operands.hpp"

#include <algorithm>
#include <span>

#include "core/error.hpp"
#include "core/overlap.hpp"

namespace haloconv::plan {
namespace {

using core::Index;
using core::Role;

constexpr std::uint64_t kScratchAlignment = 16;

std::uintptr_t address(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

inline void check_pointer(const Operand& operand, const void* pointer) {
  if (operand.bytes == 0) return;
  if (pointer == nullptr) core::refuse("{} is null: it must point to {} bytes", operand.name, operand.bytes);
  if ((address(pointer) & (operand.alignment - 1)) == 0) return;
  const bool could_promise_less = operand.is_tensor && address(pointer) % size_of(operand.dtype) == 0;
  core::refuse("{} is {}, which is misaligned: it must be a multiple of {} bytes{}", operand.name, pointer,
               operand.alignment, could_promise_less ? ", or the problem must set a smaller align" : "");
}

bool lie_alike(const core::View& a, const core::View& b) {
  for (int axis = 0; axis < 5; ++axis) {
    if (a.sizes[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

// Both start on multiples of their elements. A buffer of the wider type counts with its gaps.
core::Overlap overlap_of(const Operand& first, const Operand& second, Index bytes_ahead) {
  const Index unit = std::min(size_of(first.dtype), size_of(second.dtype));
  const auto view = [&](const Operand& operand) {
    return size_of(operand.dtype) == unit ? operand.view : core::adjacent(operand.span_bytes() / unit);
  };
  return core::overlap(view(first), view(second), bytes_ahead / unit);
}

}  // namespace

Operands::Operands(const core::Operation& operation, bool on_gpu, Index workspace_bytes, Index packed_filter_bytes) {
  const core::Signature signature = signature_of(operation);
  const auto operand = [&](const core::Parameter& parameter) {
    const Index alignment =
        std::max<Index>(size_of(parameter.dtype), on_gpu && parameter.is_tensor ? signature.align : 1);
    return Operand{parameter, name(parameter.role), static_cast<std::uint64_t>(parameter.span_bytes()),
                   static_cast<std::uint64_t>(alignment)};
  };
  const auto scratch = [](Role role, Index bytes) {
    constexpr core::DType kSmallest = core::DType::f16;
    return Operand{{role, kSmallest, core::adjacent(core::ceil_div(bytes, size_of(kSmallest)))},
                   name(role),
                   static_cast<std::uint64_t>(bytes),
                   kScratchAlignment};
  };

  in_place_ = signature.in_place;
  for (const core::Parameter& input : signature.inputs) inputs_.push_back(operand(input));
  for (const core::Parameter& output : signature.outputs) outputs_.push_back(operand(output));
  if (const auto* problem = std::get_if<core::Problem>(&operation)) {
    filter_ = operand({Role::w, dtype_of(*problem, core::Tensor::w), view_of(*problem, core::Tensor::w), true});
  }
  workspace_ = scratch(Role::workspace, workspace_bytes);
  packed_filter_ = scratch(Role::packed_filter, packed_filter_bytes);
}

// A view may repeat elements, or skip them.
double Operands::resident_bytes() const {
  const auto bytes = [&](const Operand& operand) {
    return static_cast<double>(std::min(operand.view.elements(), operand.view.span()) * size_of(operand.dtype));
  };
  double total = bytes(workspace_);
  for (const Operand& output : outputs_) total += bytes(output);
  for (const Operand& input : inputs_) total += bytes(input);
  return total;
}

inline void Operands::check_apart(const Operand& written, const void* written_at, const Operand& other,
                                  const void* other_at) const {
  const std::uintptr_t ahead = address(other_at) - address(written_at);
  if ((ahead >= written.bytes && -ahead >= other.bytes) || written.bytes == 0 || other.bytes == 0) return;
  if (in_place_ && written.is_tensor && other.is_tensor && ahead == 0 && lie_alike(written.view, other.view)) return;
  const core::Overlap overlap = overlap_of(written, other, static_cast<Index>(ahead));
  if (overlap == core::Overlap::no) return;
  core::refuse("{} ({}, {} bytes) {} {} ({}, {} bytes): a buffer that is written must not overlap another{}",
               written.name, written_at, written.bytes, overlap == core::Overlap::yes ? "overlaps" : "may overlap",
               other.name, other_at, other.bytes, in_place_ ? ", except that y may be exactly x or the residual" : "");
}

void Operands::check_run(const core::Call& call) const {
  if (call.workspace_bytes < workspace_.bytes) {
    core::refuse("workspace_bytes is {}: this plan needs at least {}", call.workspace_bytes, workspace_.bytes);
  }
  const void* const workspace = call[Role::workspace];
  check_pointer(workspace_, workspace);
  // Of the first so many outputs.
  const auto check_apart_from_outputs = [&](std::size_t count, const Operand& other) {
    for (const Operand& output : std::span(outputs_).first(count)) {
      check_apart(output, call[output.role], other, call[other.role]);
    }
  };
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const Operand& output = outputs_[i];
    check_pointer(output, call[output.role]);
    check_apart(output, call[output.role], workspace_, workspace);
    check_apart_from_outputs(i, output);
  }
  for (const Operand& listed : inputs_) {
    const Operand& input = listed.role == Role::w && uses_packed_filter(call) ? packed_filter_ : listed;
    check_pointer(input, call[input.role]);
    check_apart_from_outputs(outputs_.size(), input);
    check_apart(workspace_, workspace, input, call[input.role]);
  }
}

void Operands::check_packing(const void* w, const void* packed, std::uint64_t packed_bytes) const {
  if (packed_bytes < packed_filter_.bytes) {
    core::refuse("packed_bytes is {}: this plan needs at least {}", packed_bytes, packed_filter_.bytes);
  }
  check_pointer(filter_, w);
  check_pointer(packed_filter_, packed);
  check_apart(packed_filter_, packed, filter_, w);
}

}  // namespace haloconv::plan
