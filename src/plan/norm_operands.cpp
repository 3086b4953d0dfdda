#include "plan/norm_operands.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/overlap.hpp"

namespace haloconv::plan {
namespace {

using core::Index;
using Buffers = core::NormBuffers;

template <auto Member>
const void* get(const Buffers& buffers) {
  return buffers.*Member;
}

std::uintptr_t address(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

bool lie_alike(const core::View& a, const core::View& b) {
  for (int axis = 0; axis < 5; ++axis) {
    if (a.sizes[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

}  // namespace

NormOperands::NormOperands(const core::Norm& norm, bool on_gpu, Index workspace_bytes)
    : element_bytes_(size_of(norm.dtype)) {
  const auto add = [&](std::string_view name, auto pointer, bool written, Index bytes, Index alignment,
                       const std::optional<core::View>& view) {
    if (bytes == 0) return;
    operands_.push_back(
        {name, pointer, written, static_cast<std::uint64_t>(bytes), static_cast<std::uint64_t>(alignment), view});
  };
  const auto tensor = [&](std::string_view name, auto pointer, core::NormTensor which) {
    if (!norm.uses(which)) return;
    add(name, pointer, norm.writes(which), norm.view(which).span() * element_bytes_,
        std::max<Index>(element_bytes_, on_gpu ? norm.align : 1), norm.view(which));
  };
  const auto array = [&](std::string_view name, auto pointer, bool used, bool written, Index count, core::DType type) {
    if (used) add(name, pointer, written, count * size_of(type), size_of(type), std::nullopt);
  };
  const auto parameter = [&](std::string_view name, auto pointer, bool used, bool written) {
    array(name, pointer, used, written, norm.parameters(), norm.parameter_type());
  };

  const bool forward = !norm.backward();
  tensor("x", get<&Buffers::x>, core::kNormX);
  tensor(forward ? "y" : "y_gradient", forward ? get<&Buffers::y> : get<&Buffers::y_gradient>, core::kNormY);
  tensor("residual", get<&Buffers::residual>, core::kNormResidual);
  tensor("x_gradient", get<&Buffers::x_gradient>, core::kNormXGradient);
  tensor("residual_gradient", get<&Buffers::residual_gradient>, core::kNormResidualGradient);
  parameter("weight", get<&Buffers::weight>, norm.weight, false);
  parameter("bias", get<&Buffers::bias>, norm.bias, false);
  parameter("weight_gradient", get<&Buffers::weight_gradient>, norm.gradients.weight, true);
  parameter("bias_gradient", get<&Buffers::bias_gradient>, norm.gradients.bias, true);
  parameter("x_gradient_sum", get<&Buffers::x_gradient_sum>, norm.gradients.x_sum, true);
  array("statistics", get<&Buffers::statistics>, true, forward, 2 * norm.statistics(), norm.real());
  array("moments", get<&Buffers::moments>, forward && norm.moments, false, 2 * norm.samples() * norm.channels(),
        norm.real());
  const bool running = forward && (norm.updates_running || norm.kind == core::NormKind::running);
  array("running_mean", get<&Buffers::running_mean>, running, norm.updates_running, norm.channels(),
        norm.parameter_type());
  array("running_variance", get<&Buffers::running_variance>, running, norm.updates_running, norm.channels(),
        norm.parameter_type());
  add("workspace", get<&Buffers::workspace>, true, workspace_bytes, 16, std::nullopt);
}

void NormOperands::check_pointer(const Operand& operand, const void* pointer) const {
  if (pointer == nullptr) core::refuse("{} is null: it must point to {} bytes", operand.name, operand.bytes);
  if ((address(pointer) & (operand.alignment - 1)) == 0) return;
  const bool could_promise_less = operand.view && address(pointer) % element_bytes_ == 0;
  core::refuse("{} is {}, which is misaligned: it must be a multiple of {} bytes{}", operand.name, pointer,
               operand.alignment, could_promise_less ? ", or the problem must set a smaller align" : "");
}

void NormOperands::check_apart(const Operand& written, const void* written_at, const Operand& other,
                               const void* other_at) const {
  const std::uintptr_t ahead = address(other_at) - address(written_at);
  if (ahead >= written.bytes && -ahead >= other.bytes) return;
  if (written.view && other.view) {
    if (written.name == "y" && ahead == 0 && lie_alike(*written.view, *other.view)) return;
    if (overlap(*written.view, *other.view, static_cast<Index>(ahead) / element_bytes_) == core::Overlap::no) return;
  }
  core::refuse(
      "{} ({}, {} bytes) may overlap {} ({}, {} bytes): a buffer that is written must not, except that y may be "
      "exactly x or the residual",
      written.name, written_at, written.bytes, other.name, other_at, other.bytes);
}

void NormOperands::check(const Buffers& buffers) const {
  for (const Operand& operand : operands_) check_pointer(operand, operand.pointer(buffers));
  for (const Operand& written : operands_) {
    if (!written.written) continue;
    const void* const written_at = written.pointer(buffers);
    for (const Operand& other : operands_) {
      if (&other != &written) check_apart(written, written_at, other, other.pointer(buffers));
    }
  }
}

}  // namespace haloconv::plan
