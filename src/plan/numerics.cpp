#include "plan/numerics.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <optional>

#include "core/rank.hpp"
#include "cpu/reference.hpp"
#include "cuda/program.hpp"
#include "plan/plan.hpp"

namespace haloconv::plan {
namespace {

using core::Index;
using Position = std::array<Index, 5>;

std::atomic<std::uint64_t> calls_checked{0};
// What follows the first failure is mostly its consequence.
std::atomic<bool> has_reported{false};

void report(const std::string& finding, const std::string& command) {
  if (!has_reported.exchange(true))
    std::fprintf(stderr, "# haloconv numerics: %s\n%s\n", finding.c_str(), command.c_str());
}

bool overflows(core::DType dtype, double value) {
  double storage = 0;
  store_element(dtype, &storage, 0, value);
  return std::isfinite(value) && !std::isfinite(load_element(dtype, &storage, 0));
}

Index offset_of(const core::View& view, const Position& position) {
  Index offset = 0;
  for (int axis = 0; axis < 5; ++axis) offset += position[axis] * view.strides[axis];
  return offset;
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
      : problem_(check.problem_), operand_(operand), bytes_(pointer == nullptr ? 0 : operand.span_bytes) {
    if (bytes_.empty()) return;
    if (check.device_ == kCpuDevice) {
      std::memcpy(bytes_.data(), pointer, bytes_.size());
    } else {
      cuda::copy_to_host(check.device_, bytes_.data(), pointer, bytes_.size(), stream);
    }
    flaw_ = find_non_finite(problem_.dtype, operand_.view, bytes_.data());
  }

  const void* data() const { return bytes_.data(); }
  const std::optional<Position>& flaw() const { return flaw_; }

  // "x[0, 3, 5, 7] is NaN", or nothing if every element is finite.
  std::string flaw_text() const {
    if (!flaw_) return {};
    const bool is_bias = operand_.name == "bias" || (operand_.name == "output" && !written_tensor(problem_.pass));
    std::string indices;
    for (const Index index : is_bias ? std::vector{(*flaw_)[0]} : core::in_rank(*flaw_, problem_.rank)) {
      indices += fmt::format("{}{}", indices.empty() ? "" : ", ", index);
    }
    const double value = load_element(problem_.dtype, data(), offset_of(operand_.view, *flaw_));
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
  const HostCopy old_output(*this, operands_.output(), arguments.beta == 0 ? nullptr : arguments.output,
                            arguments.stream);
  run();
  const HostCopy output(*this, operands_.output(), arguments.output, arguments.stream);
  if (const auto& position = output.flaw()) {
    report(fmt::format("call {} is the first whose output is not finite: {}. {}", call, output.flaw_text(),
                       cause(arguments, *position, old_output)),
           command_);
  }
}

// The float64 value of the element decides first: a NaN elsewhere in an input need not be what spoiled it.
std::string NumericsCheck::cause(const core::Arguments& arguments, const Position& position,
                                 const HostCopy& old_output) const {
  const bool packed = operands_.uses_packed_filter(arguments);
  core::Arguments on_host{
      .output = const_cast<void*>(old_output.data()), .alpha = arguments.alpha, .beta = arguments.beta};
  std::vector<HostCopy> copies;
  std::string bad_input;
  for (const Input& input : operands_.inputs()) {
    if (packed && input.pointer == &core::Arguments::w) continue;
    const HostCopy& copy = copies.emplace_back(*this, input, arguments.*input.pointer, arguments.stream);
    on_host.*input.pointer = copy.data();
    if (bad_input.empty()) bad_input = copy.flaw_text();
  }
  if (old_output.flaw())
    bad_input = fmt::format("beta is {}, and before the call {}", arguments.beta, old_output.flaw_text());
  if (!std::isfinite(arguments.alpha) || !std::isfinite(arguments.beta)) {
    bad_input = fmt::format("alpha is {} and beta is {}", arguments.alpha, arguments.beta);
  }

  const std::string_view type = name(problem_.dtype);
  if (!packed) {
    const double exact = cpu::reference_element(lower(problem_), lower(problem_, on_host), position);
    if (overflows(problem_.dtype, exact))
      return fmt::format("Overflow: its true value, {:g}, does not fit {}.", exact, type);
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
