#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/norm.hpp"

// Arithmetic on the rows of a staged tile. Real is float or double.
namespace haloconv::cpu::norm {

using core::Index;

// In lanes, which the compiler may not choose for itself.
template <class Real, class Term>
double sum_of(Index count, const Term& term) {
  constexpr Index kLanes = 16;
  Real lanes[kLanes] = {};
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (Index lane = 0; lane < kLanes; ++lane) lanes[lane] += term(i + lane);
  }
  double total = 0;
  for (; i < count; ++i) total += term(i);
  for (const Real lane : lanes) total += lane;
  return total;
}

// Some values' count, mean, and sum of squared distances from that mean. Merging these never cancels (Chan et al.).
struct Spread {
  double count = 0, mean = 0, squares = 0;

  template <class Real>
  static Spread of(const Real* row, Index size) {
    const auto count = static_cast<double>(size);
    const Real pivot = row[0] + static_cast<Real>(sum_of<Real>(size, [&](Index i) { return row[i] - row[0]; }) / count);
    const double sum = sum_of<Real>(size, [&](Index i) { return row[i] - pivot; });
    const double squares = sum_of<Real>(size, [&](Index i) { return (row[i] - pivot) * (row[i] - pivot); });
    return {count, pivot + sum / count, squares - sum * sum / count};
  }

  void merge(const Spread& other) {
    const double distance = other.mean - mean, step = distance * (other.count / (count + other.count));
    squares += other.squares + step * (distance * count);
    mean += step;
    count += other.count;
  }
  double variance() const { return std::max(squares, 0.0) / std::max(count, 1.0); }
};

// Each smooth activation is x * gate(x).
template <class Real>
struct Gate {
  static constexpr Real kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi, kCubic = 0.044715 * kLinear;

  static Real sigmoid(Real x) { return 1 / (1 + std::exp(-x)); }

  static Real inner(core::ActivationKind kind, Real x) {
    return kind == core::ActivationKind::silu ? x : x * (kLinear + kCubic * x * x);
  }

  static Real at(core::ActivationKind kind, Real x) {
    return kind == core::ActivationKind::gelu ? std::erfc(-x / std::numbers::sqrt2_v<Real>) / 2
                                              : sigmoid(inner(kind, x));
  }

  // Of x * gate(x).
  static Real derivative(core::ActivationKind kind, Real x) {
    if (kind == core::ActivationKind::gelu) return at(kind, x) + x * std::exp(-x * x / 2) * kLinear / 4;
    // From the sigmoid's small side, where nothing cancels.
    const Real tail = sigmoid(-std::abs(inner(kind, x)));
    const Real rate = kind == core::ActivationKind::silu ? 1 : kLinear + 3 * kCubic * x * x;
    return (x < 0 ? tail : 1 - tail) + x * tail * (1 - tail) * rate;
  }
};

template <class Real>
void activate(const core::Activation& activation, Real* row, Index size) {
  const auto slope = static_cast<Real>(activation.slope);
  if (activation.kind == core::ActivationKind::relu) {
    for (Index i = 0; i < size; ++i) row[i] = row[i] < 0 ? 0 : row[i];
  } else if (activation.kind == core::ActivationKind::leaky_relu) {
    for (Index i = 0; i < size; ++i) row[i] *= row[i] < 0 ? slope : 1;
  } else if (activation) {
    for (Index i = 0; i < size; ++i) row[i] *= Gate<Real>::at(activation.kind, row[i]);
  }
}

// Turns the gradient of the activation's result into that of its argument.
template <class Real>
void pass_back(const core::Activation& activation, const Real* arguments, Real* gradient, Index size) {
  const auto slope = static_cast<Real>(activation.slope);
  if (activation.kind == core::ActivationKind::relu) {
    for (Index i = 0; i < size; ++i) gradient[i] = arguments[i] <= 0 ? 0 : gradient[i];
  } else if (activation.kind == core::ActivationKind::leaky_relu) {
    for (Index i = 0; i < size; ++i) gradient[i] *= arguments[i] > 0 ? 1 : slope;
  } else if (activation) {
    for (Index i = 0; i < size; ++i) gradient[i] *= Gate<Real>::derivative(activation.kind, arguments[i]);
  }
}

}  // namespace haloconv::cpu::norm
