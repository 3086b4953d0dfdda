#include "checking/workload.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/route.hpp"

namespace haloconv::checking {
namespace {

using core::Index;
using core::Pass;
using core::Role;

// The sum of four uniform numbers. Values too near zero for f16 are pushed out, since zeros run faster and hide faults.
Distribution bell(double deviation) {
  return [deviation](std::uint64_t bits) {
    const double sum = (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
    const double value = (sum / 0xffff - 2) * std::sqrt(3.0) * deviation;
    return std::copysign(std::max(std::abs(value), 0x1p-24), value);
  };
}

// One of -2, -1, 1 and 2 with probability `density`, else 0.
Distribution small_integers(double density) {
  return [density](std::uint64_t bits) {
    constexpr std::array<double, 4> kValues{-2, -1, 1, 2};
    return (bits >> 11) * 0x1p-53 < density ? kValues[bits & 3] : 0;
  };
}

// With a sign, so that a scale in the wrong place shows. Their products are exact.
Distribution powers_of_two() {
  return [](std::uint64_t bits) { return std::array{-1.0, -0.5, 0.5, 1.0}[bits & 3]; };
}

Distribution distribution_of(const core::Problem& problem, Role role, Values values) {
  if (role == Role::bias || role == Role::residual) return values == Values::real ? bell(0.25) : small_integers(1);
  if (role == Role::x_scale || role == Role::w_scale) return powers_of_two();
  if (role == Role::scale || role == Role::gain) return values == Values::real ? bell(0.75) : small_integers(1);
  const double terms = terms_per_output(plain_convolution(problem));
  // The bias gradient has one factor, which must stay within f16's range: its outputs are larger.
  if (values == Values::real) return bell(std::pow(terms, -0.25) * (role == Role::shift ? 0.5 : 1));
  // A zero in the filter would hide that tap from every output, so only images are thinned.
  if (role == Role::w) return small_integers(1);
  const double largest_exact = problem.dtype == core::DType::bf16  ? 0x1p8
                               : problem.dtype == core::DType::f16 ? 0x1p11
                                                                   : 0x1p20;
  // A product has a deviation of 2.5. Sums stay exact to four deviations.
  const double density = std::pow(largest_exact / (4 * 2.5), 2) / terms;
  return small_integers(problem.pass == Pass::weight_gradient ? std::sqrt(density) : density);
}

}  // namespace

double terms_per_output(const core::Convolution& conv) {
  const bool forward = conv.pass == Pass::forward, backward = conv.pass == Pass::data_gradient;
  double terms = forward ? conv.c_per_group() : backward ? conv.k_per_group() : conv.batch();
  for (int a = 0; a < 3; ++a) {
    const Index taps = conv.filter()[a], outputs = conv.y.spatial()[a];
    if (forward) {
      terms *= std::min(taps, core::ceil_div(conv.x.spatial()[a], conv.dilation[a]));
    } else if (backward) {
      terms *= std::min(outputs, core::ceil_div(taps, conv.stride[a] / std::gcd(conv.stride[a], conv.dilation[a])));
    } else {
      terms *= outputs;
    }
  }
  return std::max(terms, 1.0);
}

Workload::Workload(const core::Problem& problem, int device, Index workspace_bytes, Values values, std::uint64_t seed)
    : device_(device) {
  require_fit(problem, workspace_bytes, device);
  const auto alignment = [&](const core::Parameter& each) { return std::max<int>(problem.align, size_of(each.dtype)); };
  for (const core::Parameter& output : outputs_of(problem)) {
    outputs_.try_emplace(output.role, device, output.span_bytes(), alignment(output));
  }
  workspace_.emplace(device, workspace_bytes);
  for (const core::Parameter& input : inputs_of(problem)) {
    Pattern pattern(input.dtype, input.view.span(), distribution_of(problem, input.role, values), seed,
                    static_cast<int>(input.role));
    Memory memory(device, pattern.bytes(), alignment(input));
    pattern.copy_to(memory);
    inputs_.emplace(input.role, Input{std::move(pattern), std::move(memory)});
  }
}

core::Arguments Workload::on_device() const {
  core::Arguments arguments{.workspace = workspace_->data(),
                            .workspace_bytes = static_cast<std::uint64_t>(workspace_->size())};
  for (const auto& [role, input] : inputs_) set_pointer(arguments, role, input.device.data());
  for (const auto& [role, output] : outputs_) set_pointer(arguments, role, output.data());
  return arguments;
}

core::Arguments Workload::on_host() const {
  core::Arguments arguments;
  for (const auto& [role, input] : inputs_) set_pointer(arguments, role, input.host.data());
  return arguments;
}

void Workload::erase_results() {
  for (auto& [role, output] : outputs_) output.erase();
  workspace_->erase();
}

void Workload::start_over(Index workspace_bytes) {
  if (workspace_bytes != workspace_->size()) workspace_.emplace(device_, workspace_bytes);
  erase_results();
}

std::string Workload::overwritten_guard() const {
  for (const auto& [role, output] : outputs_) {
    if (!output.guards_are_intact()) return fmt::format("memory beside the {} was overwritten", name(role));
  }
  return workspace_->guards_are_intact() ? "" : "memory beside the workspace was overwritten";
}

}  // namespace haloconv::checking
