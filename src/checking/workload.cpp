#include "checking/workload.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace haloconv::checking {
namespace {

using core::Index;
using core::Pass;
using core::Tensor;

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

Distribution distribution_of(const core::Problem& problem, Tensor tensor, Values values) {
  const double terms = terms_per_output(core::lower(problem));
  // The bias gradient has one factor, which must stay within f16's range: its outputs are larger.
  if (values == Values::real) return bell(std::pow(terms, -0.25));
  // A zero in the filter would hide that tap from every output, so only images are thinned.
  if (tensor == Tensor::w) return small_integers(1);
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

Workload::Workload(const core::Problem& problem, int device, Index workspace_bytes, Values values, std::uint64_t seed) {
  require_fit(problem, workspace_bytes, device);
  output_.emplace(device, output_view(problem).span() * core::size_of(problem.dtype), problem.align);
  workspace_.emplace(device, workspace_bytes);

  const auto add = [&](int slot, Index elements, const Distribution& distribution) {
    Pattern pattern(problem.dtype, elements, distribution, seed, slot);
    Memory memory(device, pattern.bytes(), problem.align);
    pattern.copy_to(memory);
    inputs_[slot] = Input{std::move(pattern), std::move(memory)};
  };
  for (const Tensor tensor : {Tensor::x, Tensor::w, Tensor::y}) {
    if (!core::reads(problem.pass, tensor)) continue;
    add(static_cast<int>(tensor), core::view_of(problem, tensor).span(), distribution_of(problem, tensor, values));
  }
  if (problem.bias && problem.pass == Pass::forward) {
    add(3, problem.k, values == Values::real ? bell(0.25) : small_integers(1));
  }
}

core::Arguments Workload::on_device() const {
  const auto at = [&](int slot) { return inputs_[slot] ? inputs_[slot]->device.data() : nullptr; };
  return {.x = at(0),
          .w = at(1),
          .y = at(2),
          .bias = at(3),
          .output = output_->data(),
          .workspace = workspace_->data(),
          .workspace_bytes = static_cast<std::uint64_t>(workspace_->size())};
}

core::Arguments Workload::on_host() const {
  const auto at = [&](int slot) { return inputs_[slot] ? inputs_[slot]->host.data() : nullptr; };
  return {.x = at(0), .w = at(1), .y = at(2), .bias = at(3)};
}

}  // namespace haloconv::checking
