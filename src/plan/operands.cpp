#include "plan/operands.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/overlap.hpp"
#include "core/rank.hpp"

namespace haloconv::plan {
namespace {

using core::Arguments;
using core::Index;
using core::Tensor;

constexpr std::uint64_t kScratchAlignment = 16;

core::View adjacent(Index elements) { return {{elements, 1, 1, 1, 1}, {1, 0, 0, 0, 0}}; }

auto pointer_to(Tensor tensor) {
  return tensor == Tensor::x ? &Arguments::x : tensor == Tensor::w ? &Arguments::w : &Arguments::y;
}

std::uintptr_t address(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

}  // namespace

Operands::Operands(const core::Problem& problem, bool on_gpu, Index workspace_bytes, Index packed_filter_bytes)
    : element_bytes_(size_of(problem.dtype)) {
  const auto array = [&](std::string_view name, const core::View& view, Index alignment) {
    return Operand{name, view, static_cast<std::uint64_t>(view.span() * element_bytes_),
                   static_cast<std::uint64_t>(alignment)};
  };
  const auto tensor = [&](std::string_view name, Tensor which) {
    return array(name, view_of(problem, which), std::max<Index>(element_bytes_, on_gpu ? problem.align : 1));
  };
  const auto bias = [&](std::string_view name) { return array(name, adjacent(problem.k), element_bytes_); };
  const auto scratch = [&](std::string_view name, Index bytes) {
    return Operand{name, adjacent(core::ceil_div(bytes, element_bytes_)), static_cast<std::uint64_t>(bytes),
                   kScratchAlignment};
  };

  for (const Tensor which : core::kTensors) {
    if (reads(problem.pass, which)) inputs_.push_back({tensor(name(which), which), pointer_to(which)});
  }
  if (problem.bias && problem.pass == core::Pass::forward) inputs_.push_back({bias("bias"), &Arguments::bias});
  const auto written = written_tensor(problem.pass);
  output_ = written ? tensor("output", *written) : bias("output");
  filter_ = tensor("w", Tensor::w);
  workspace_ = scratch("workspace", workspace_bytes);
  packed_filter_ = {scratch("packed_filter", packed_filter_bytes), &Arguments::packed_filter};
}

// A view may repeat elements, or skip them.
double Operands::resident_bytes() const {
  const auto bytes = [&](const Operand& operand) {
    return static_cast<double>(std::min(operand.view.elements(), operand.view.span()) * element_bytes_);
  };
  double total = bytes(output_) + bytes(workspace_);
  for (const Input& input : inputs_) total += bytes(input);
  return total;
}

inline void Operands::check_pointer(const Operand& operand, const void* pointer) const {
  if (operand.span_bytes == 0) return;
  if (pointer == nullptr) core::refuse("{} is null: it must point to {} bytes", operand.name, operand.span_bytes);
  if ((address(pointer) & (operand.alignment - 1)) == 0) return;
  const bool could_promise_less =
      address(pointer) % element_bytes_ == 0 && &operand != &workspace_ && &operand != &packed_filter_;
  core::refuse("{} is {}, which is misaligned: it must be a multiple of {} bytes{}", operand.name, pointer,
               operand.alignment, could_promise_less ? ", or the problem must set a smaller align" : "");
}

// Both pointers are multiples of the element size by now.
inline void Operands::check_apart(const Operand& written, const void* written_at, const Operand& other,
                                  const void* other_at) const {
  const std::uintptr_t ahead = address(other_at) - address(written_at);
  if (ahead >= written.span_bytes && -ahead >= other.span_bytes) return;
  const core::Overlap overlap = core::overlap(written.view, other.view, static_cast<Index>(ahead) / element_bytes_);
  if (overlap == core::Overlap::no) return;
  core::refuse("{} ({}, {} bytes) {} {} ({}, {} bytes): a buffer that is written must not overlap another",
               written.name, written_at, written.span_bytes, overlap == core::Overlap::yes ? "overlaps" : "may overlap",
               other.name, other_at, other.span_bytes);
}

void Operands::check_run(const Arguments& arguments) const {
  if (arguments.workspace_bytes < workspace_.span_bytes) {
    core::refuse("workspace_bytes is {}: this plan needs at least {}", arguments.workspace_bytes,
                 workspace_.span_bytes);
  }
  check_pointer(output_, arguments.output);
  check_pointer(workspace_, arguments.workspace);
  check_apart(output_, arguments.output, workspace_, arguments.workspace);
  const bool packed = uses_packed_filter(arguments);
  for (const Input& listed : inputs_) {
    const Input& input = packed && listed.pointer == &Arguments::w ? packed_filter_ : listed;
    const void* const pointer = arguments.*input.pointer;
    check_pointer(input, pointer);
    check_apart(output_, arguments.output, input, pointer);
    check_apart(workspace_, arguments.workspace, input, pointer);
  }
}

void Operands::check_packing(const void* w, const void* packed, std::uint64_t packed_bytes) const {
  if (packed_bytes < packed_filter_.span_bytes) {
    core::refuse("packed_bytes is {}: this plan needs at least {}", packed_bytes, packed_filter_.span_bytes);
  }
  check_pointer(filter_, w);
  check_pointer(packed_filter_, packed);
  check_apart(packed_filter_, packed, filter_, w);
}

}  // namespace haloconv::plan
