#include "plan/numerics.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <optional>

#include "core/rank.hpp"
#include "cpu/fused_reference.hpp"
#include "cuda/program.hpp"
#include "plan/plan.hpp"

namespace haloconv::plan {
namespace {

using core::Index;
using core::Position;

std::atomic<std::uint64_t> calls_checked{0};
// What follows the first failure is mostly its consequence.
std::atomic<bool> has_reported{false};

void report(const std::string& finding, const std::string& command) {
  if (!has_reported.exchange(true))
    std::fprintf(stderr, "# haloconv numerics: %s\n%s\n", finding.c_str(), command.c_str());
}

bool overflows(core::DType dtype, double value) {
  return std::isfinite(value) && !std::isfinite(rounded(dtype, value));
}

// Visits the elements in the order of memory, and not the gaps between them, which may hold anything.
std::optional<Position> find_non_finite(core::DType dtype, const core::View& view, const void* data) {
  if (view.elements() == 0) return std::nullopt;
  std::array inside_out{0, 1, 2, 3, 4};
  std::ranges::sort(inside_out, {}, [&](int axis) { return std::pair{view.sizes[axis] == 1, view.strides[axis]}; });
  Position position{};
  const auto advance = [&](int axis) {
    if (++position[axis] == view.sizes[axis]) position[axis] = 0;
    return position[axis] != 0;
  };
  do {
    if (!std::isfinite(load_element(dtype, data, offset_of(view, position)))) return position;
  } while (std::ranges::any_of(inside_out, advance));
  return std::nullopt;
}

}  // namespace

class NumericsCheck::HostCopy {
 public:
  // With a null pointer it holds nothing, and counts as finite.
  HostCopy(const NumericsCheck& check, const Operand& operand, const void* pointer, void* stream)
      : problem_(check.problem_), operand_(operand), bytes_(pointer == nullptr ? 0 : operand.bytes) {
    if (bytes_.empty()) return;
    if (check.device_ == kCpuDevice) {
      std::memcpy(bytes_.data(), pointer, bytes_.size());
    } else {
      cuda::copy_to_host(check.device_, bytes_.data(), pointer, bytes_.size(), stream);
    }
    flaw_ = find_non_finite(operand_.dtype, operand_.view, bytes_.data());
  }

  const Operand& operand() const { return operand_; }
  const void* data() const { return bytes_.data(); }
  const std::optional<Position>& flaw() const { return flaw_; }

  // "x[0, 3, 5, 7] is NaN", or nothing if every element is finite.
  std::string flaw_text() const {
    if (!flaw_) return {};
    std::string indices;
    for (const Index index : operand_.is_tensor ? core::in_rank(*flaw_, problem_.rank) : std::vector{(*flaw_)[0]}) {
      indices += fmt::format("{}{}", indices.empty() ? "" : ", ", index);
    }
    const double value = load_element(operand_.dtype, data(), offset_of(operand_.view, *flaw_));
    return fmt::format("{}[{}] is {}", operand_.name, indices, std::isnan(value) ? "NaN" : value > 0 ? "Inf" : "-Inf");
  }

 private:
  const core::Problem& problem_;
  const Operand& operand_;
  std::vector<std::byte> bytes_;
  std::optional<Position> flaw_;
};

NumericsCheck::NumericsCheck(const core::Problem& problem, const Operands& operands, int device, std::string command)
    : problem_(problem), operands_(operands), device_(device), command_(std::move(command)) {}

bool NumericsCheck::is_active(void* stream) const {
  return !has_reported && (device_ == kCpuDevice || !cuda::is_capturing(stream));
}

void NumericsCheck::around_run(const core::Arguments& arguments, const std::function<void()>& run) const {
  if (!is_active(arguments.stream)) return run();
  const std::uint64_t call = ++calls_checked;
  std::vector<HostCopy> old_outputs;
  for (const Operand& output : operands_.outputs()) {
    const bool is_read = arguments.beta != 0 && output.role != core::Role::moments;
    old_outputs.emplace_back(*this, output, is_read ? pointer_of(arguments, output.role) : nullptr, arguments.stream);
  }
  run();
  for (const HostCopy& old_output : old_outputs) {
    const Operand& operand = old_output.operand();
    const HostCopy output(*this, operand, pointer_of(arguments, operand.role), arguments.stream);
    if (const auto& position = output.flaw()) {
      return report(fmt::format("call {} is the first whose output is not finite: {}. {}", call, output.flaw_text(),
                                cause(arguments, *position, old_output)),
                    command_);
    }
  }
}

// The float64 value of the element decides first: a NaN elsewhere in an input need not be what spoiled it.
std::string NumericsCheck::cause(const core::Arguments& arguments, const Position& position,
                                 const HostCopy& old_output) const {
  const core::Role role = old_output.operand().role;
  const std::string_view type = name(old_output.operand().dtype);
  if (role == core::Role::moments) return fmt::format("Overflow: y is finite, but its squares do not fit {}.", type);
  const bool packed = operands_.uses_packed_filter(core::Call(arguments));
  core::Arguments on_host{.alpha = arguments.alpha, .beta = arguments.beta};
  set_pointer(on_host, role, old_output.data());
  std::vector<HostCopy> copies;
  std::string bad_input;
  for (const Operand& input : operands_.inputs()) {
    if (packed && input.role == core::Role::w) continue;
    const HostCopy& copy = copies.emplace_back(*this, input, pointer_of(arguments, input.role), arguments.stream);
    set_pointer(on_host, input.role, copy.data());
    if (bad_input.empty()) bad_input = copy.flaw_text();
  }
  if (old_output.flaw())
    bad_input = fmt::format("beta is {}, and before the call {}", arguments.beta, old_output.flaw_text());
  if (!std::isfinite(arguments.alpha) || !std::isfinite(arguments.beta)) {
    bad_input = fmt::format("alpha is {} and beta is {}", arguments.alpha, arguments.beta);
  }

  if (!packed) {
    const double exact = cpu::FusedReference(problem_, on_host).sum(role, position).value;
    if (overflows(problem_.dtype, exact)) {
      return fmt::format("Overflow: its true value{}, {:g}, does not fit {}.",
                         output_fusion(problem_).activation ? " before the activation" : "", exact, type);
    }
  }
  if (!bad_input.empty()) return fmt::format("Bad input: {}.", bad_input);
  return fmt::format("Overflow: every input is finite, so the result or a partial sum grew too large for {}.", type);
}

void NumericsCheck::before_packing(const void* w, void* stream) const {
  if (!is_active(stream)) return;
  const HostCopy filter(*this, operands_.filter(), w, stream);
  if (filter.flaw())
    report(fmt::format("a filter being packed is not finite. Bad input: {}.", filter.flaw_text()), command_);
}

}  // namespace haloconv::plan
