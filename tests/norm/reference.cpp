#include "norm/reference.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/fused_reference.hpp"

namespace haloconv::testing {
namespace {

using core::ActivationKind;
using core::Index;
using core::NormKind;

Expected zeros(Index count) { return {std::vector<long double>(count), Values(count)}; }

void add(Expected& to, Index index, double value, double size) {
  to.values[index] += value;
  to.sizes[index] += size;
}

// The elements that are normalised together.
std::vector<std::vector<Index>> sets_of(const core::Norm& norm) {
  const Index c = norm.channels(), pixels = norm.pixels();
  std::vector<std::vector<Index>> sets;
  for (Index i = 0; i < norm.samples() * c * pixels; ++i) {
    const Index sample = i / pixels / c, channel = i / pixels % c;
    Index set = channel;
    if (norm.kind == NormKind::instance) set = sample * c + channel;
    if (norm.kind == NormKind::group) set = sample * norm.groups + channel / (c / norm.groups);
    if (norm.over_channels()) set = sample * pixels + i % pixels;
    if (set >= std::ssize(sets)) sets.resize(set + 1);
    sets[set].push_back(i);
  }
  return sets;
}

template <class Term>
double mean_over(const std::vector<Index>& set, const Term& term) {
  long double sum = 0;
  for (const Index i : set) sum += term(i);
  return static_cast<double>(sum / set.size());
}

// u = (x - mean) * scale. The gradient of x is scale * (v - through_mean * mean(v) - through_scale * u * mean(u * v)).
struct Rule {
  double mean = 0, variance = 0, scale = 1, through_mean = 0, through_scale = 0;
};

Rule rule_for(const core::Norm& norm, const NormInputs& in, const std::vector<Index>& set, Index number) {
  if (norm.kind == NormKind::scale) return {};
  if (norm.kind == NormKind::running) {
    return {in.running_mean[number], in.running_variance[number],
            1 / std::sqrt(in.running_variance[number] + norm.eps)};
  }
  const bool centres = norm.kind != NormKind::rms && norm.kind != NormKind::l2;
  const double mean = centres ? mean_over(set, [&](Index i) { return in.x[i]; }) : 0;
  const double variance = mean_over(set, [&](Index i) { return (in.x[i] - mean) * (in.x[i] - mean); });
  if (norm.kind != NormKind::l2) return {mean, variance, 1 / std::sqrt(variance + norm.eps), centres ? 1.0 : 0.0, 1};
  const auto count = static_cast<double>(set.size());
  const double length = std::sqrt(variance * count);
  return {0, variance, 1 / std::max(length, norm.eps), 0, length < norm.eps ? 0 : count};
}

}  // namespace

NormResults reference_norm(const core::Norm& norm, const NormInputs& in) {
  const Index elements = std::ssize(in.x), c = norm.channels(), parameters = norm.parameters();
  const Index statistics = norm.saved ? norm.saved_statistics() : norm.statistics();
  NormResults out{Values(elements), zeros(elements),   zeros(2 * statistics), zeros(c),        zeros(c),
                  zeros(elements),  zeros(parameters), zeros(parameters),     zeros(elements), zeros(parameters)};
  const auto parameter = [&](Index i) { return i / norm.pixels() % parameters; };
  const auto weight = [&](Index i) { return norm.factor * (norm.weight ? in.weight[parameter(i)] : 1); };
  Values u(elements), u_size(elements), v(elements), v_size(elements);

  const auto sets = sets_of(norm);
  for (Index number = 0; number < std::ssize(sets); ++number) {
    const std::vector<Index>& set = sets[number];
    const Rule rule = rule_for(norm, in, set, number);
    const double deviation = std::sqrt(rule.variance), mean_size = std::abs(rule.mean) + deviation;
    if (statistics > 0) {
      add(out.statistics, 2 * number, rule.mean, mean_size);
      add(out.statistics, 2 * number + 1, rule.variance, deviation * mean_size);
    }
    if (norm.updates_running) {
      const double keep = 1 - in.momentum, unbias = set.size() / (set.size() - 1.0);
      add(out.running_mean, number, keep * in.running_mean[number] + in.momentum * rule.mean,
          std::abs(in.running_mean[number]) + mean_size);
      add(out.running_variance, number, keep * in.running_variance[number] + in.momentum * rule.variance * unbias,
          in.running_variance[number] + deviation * mean_size);
    }

    for (const Index i : set) {
      u[i] = (in.x[i] - rule.mean) * rule.scale;
      u_size[i] = std::abs(u[i]) + mean_size * rule.scale;
      const double bias = norm.bias ? in.bias[parameter(i)] : 0, residual = norm.residual ? in.residual[i] : 0;
      const double z = out.arguments[i] = u[i] * weight(i) + bias + residual;
      const double z_size = u_size[i] * std::abs(weight(i)) + std::abs(bias) + std::abs(residual);
      const double y = cpu::activated(norm.activation, z), slope = cpu::slope_at(norm.activation, z);
      add(out.y, i, y, z_size);
      const bool curved = norm.activation.kind >= ActivationKind::silu;
      const double g = in.y_gradient[i] * slope, g_size = std::abs(in.y_gradient[i]) * (curved ? 1 + z_size : 1);
      add(out.residual_gradient, i, g, g_size);
      add(out.bias_gradient, parameter(i), g, g_size);
      add(out.weight_gradient, parameter(i), g * u[i] * norm.factor, g_size * u_size[i] * std::abs(norm.factor));
      v[i] = g * weight(i);
      v_size[i] = g_size * std::abs(weight(i));
    }

    const double shift = rule.through_mean * mean_over(set, [&](Index i) { return v[i]; });
    const double turn = rule.through_scale * mean_over(set, [&](Index i) { return u[i] * v[i]; });
    const double shift_size = rule.through_mean * mean_over(set, [&](Index i) { return v_size[i]; });
    const double turn_size = rule.through_scale * mean_over(set, [&](Index i) { return u_size[i] * v_size[i]; });
    for (const Index i : set) {
      const double dx = rule.scale * (v[i] - shift - u[i] * turn);
      const double size =
          rule.scale * (v_size[i] + shift_size + std::abs(u[i]) * turn_size + u_size[i] * std::abs(turn));
      add(out.x_gradient, i, dx, size);
      add(out.x_gradient_sum, parameter(i), dx, size);
    }
  }
  return out;
}

}  // namespace haloconv::testing
