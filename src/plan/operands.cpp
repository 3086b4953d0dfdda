#include "plan/operands.hpp"

#include <algorithm>
#include <span>

#include "core/error.hpp"
#include "core/overlap.hpp"

namespace haloconv::plan {
namespace {

using core::Arguments;
using core::Index;
using core::Tensor;

constexpr std::uint64_t kScratchAlignment = 16;

std::uintptr_t address(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

}  // namespace

Operands::Operands(const core::Problem& problem, bool on_gpu, Index workspace_bytes, Index packed_filter_bytes)
    : element_bytes_(size_of(problem.dtype)), adds_residual_(output_fusion(problem).residual) {
  const auto operand = [&](const core::Parameter& parameter) {
    const Index alignment =
        std::max<Index>(size_of(parameter.dtype), on_gpu && parameter.is_tensor ? problem.align : 1);
    return Operand{parameter, name(parameter.role), static_cast<std::uint64_t>(parameter.span_bytes()),
                   static_cast<std::uint64_t>(alignment)};
  };
  const auto scratch = [&](std::string_view name, Index bytes) {
    return Operand{{.dtype = problem.dtype, .view = core::adjacent(core::ceil_div(bytes, element_bytes_))},
                   name,
                   static_cast<std::uint64_t>(bytes),
                   kScratchAlignment};
  };

  for (const core::Parameter& input : inputs_of(problem)) inputs_.push_back(operand(input));
  for (const core::Parameter& output : outputs_of(problem)) outputs_.push_back(operand(output));
  filter_ = operand({core::Role::w, problem.dtype, view_of(problem, Tensor::w), true});
  workspace_ = scratch("workspace", workspace_bytes);
  packed_filter_ = scratch("packed_filter", packed_filter_bytes);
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

inline void Operands::check_pointer(const Operand& operand, const void* pointer) const {
  if (operand.bytes == 0) return;
  if (pointer == nullptr) core::refuse("{} is null: it must point to {} bytes", operand.name, operand.bytes);
  if ((address(pointer) & (operand.alignment - 1)) == 0) return;
  const bool could_promise_less = operand.is_tensor && address(pointer) % element_bytes_ == 0;
  core::refuse("{} is {}, which is misaligned: it must be a multiple of {} bytes{}", operand.name, pointer,
               operand.alignment, could_promise_less ? ", or the problem must set a smaller align" : "");
}

// Both pointers are multiples of the element size by now.
inline void Operands::check_apart(const Operand& written, const void* written_at, const Operand& other,
                                  const void* other_at) const {
  const std::uintptr_t ahead = address(other_at) - address(written_at);
  if (ahead >= written.bytes && -ahead >= other.bytes) return;
  // A list may be of a wider type than the tensors.
  const auto view = [&](const Operand& operand) {
    return operand.is_tensor ? operand.view : core::adjacent(core::ceil_div(operand.span_bytes(), element_bytes_));
  };
  const core::Overlap overlap = core::overlap(view(written), view(other), static_cast<Index>(ahead) / element_bytes_);
  if (overlap == core::Overlap::no) return;
  core::refuse("{} ({}, {} bytes) {} {} ({}, {} bytes): a buffer that is written must not overlap another",
               written.name, written_at, written.bytes, overlap == core::Overlap::yes ? "overlaps" : "may overlap",
               other.name, other_at, other.bytes);
}

void Operands::check_run(const Arguments& arguments) const {
  if (arguments.workspace_bytes < workspace_.bytes) {
    core::refuse("workspace_bytes is {}: this plan needs at least {}", arguments.workspace_bytes, workspace_.bytes);
  }
  if (adds_residual_ && arguments.beta != 0) core::refuse("beta is {}: with a residual it must be 0", arguments.beta);
  check_pointer(workspace_, arguments.workspace);
  // Of the first so many outputs.
  const auto check_apart_from_outputs = [&](std::size_t count, const Operand& other, const void* pointer) {
    for (const Operand& output : std::span(outputs_).first(count)) {
      check_apart(output, pointer_of(arguments, output.role), other, pointer);
    }
  };
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const void* const pointer = pointer_of(arguments, outputs_[i].role);
    check_pointer(outputs_[i], pointer);
    check_apart(outputs_[i], pointer, workspace_, arguments.workspace);
    check_apart_from_outputs(i, outputs_[i], pointer);
  }
  for (const Operand& listed : inputs_) {
    const bool packed = listed.role == core::Role::w && uses_packed_filter(arguments);
    const Operand& input = packed ? packed_filter_ : listed;
    const void* const pointer = packed ? arguments.packed_filter : pointer_of(arguments, input.role);
    check_pointer(input, pointer);
    check_apart_from_outputs(outputs_.size(), input, pointer);
    check_apart(workspace_, arguments.workspace, input, pointer);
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
