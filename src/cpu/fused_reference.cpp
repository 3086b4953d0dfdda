#include "cpu/fused_reference.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "core/roundoff.hpp"
#include "core/route.hpp"
#include "cpu/reference.hpp"
#include "cpu/terms.hpp"

namespace haloconv::cpu {
namespace {

using core::ActivationKind;
using core::DType;
using core::Index;
using core::PadMode;
using core::Pass;
using core::Position;
using core::Role;
using core::Tensor;

bool is_f32(double value) { return static_cast<float>(value) == value; }
bool is_plain(const core::Problem& problem) { return !is_fused(problem) && problem.fp8 == core::Fp8::no; }

}  // namespace

double activated(const core::Activation& activation, double value) {
  using std::numbers::pi, std::numbers::sqrt2;
  switch (activation.kind) {
    case ActivationKind::relu: return value < 0 ? 0 : value;
    case ActivationKind::leaky_relu: return value < 0 ? value * activation.slope : value;
    case ActivationKind::silu: return value / (1 + std::exp(-value));
    case ActivationKind::gelu: return value / 2 * (1 + std::erf(value / sqrt2));
    case ActivationKind::gelu_tanh:
      return value / 2 * (1 + std::tanh(std::sqrt(2 / pi) * (value + 0.044715 * value * value * value)));
    default: return value;
  }
}

double slope_at(const core::Activation& activation, double value) {
  using std::numbers::pi, std::numbers::sqrt2;
  switch (activation.kind) {
    case ActivationKind::relu:
    case ActivationKind::leaky_relu: return value > 0 ? 1 : activation.slope;
    case ActivationKind::silu: {
      const double half = std::tanh(value / 2);
      return (1 + half) / 2 + value * (1 - half * half) / 4;
    }
    case ActivationKind::gelu:
      return (1 + std::erf(value / sqrt2)) / 2 + value * std::exp(-value * value / 2) / std::sqrt(2 * pi);
    case ActivationKind::gelu_tanh: {
      const double root = std::sqrt(2 / pi), inner = root * (value + 0.044715 * value * value * value);
      return (1 + std::tanh(inner)) / 2 +
             value / 2 / std::pow(std::cosh(inner), 2) * root * (1 + 3 * 0.044715 * value * value);
    }
    default: return 1;
  }
}

// Each smooth activation is x times a factor in [0, 1]. A GPU's exponential, reciprocal and erf are good to 2 units in
// the last place, which is 4 roundings each; the error of the argument, damped by the factor's slope, adds under 2.
double activation_error(const core::Activation& activation, DType type, double value) {
  if (activation.kind <= ActivationKind::relu) return 0;
  if (activation.kind != ActivationKind::leaky_relu) return 12 * roundoff(real_type(type)) * std::abs(value);
  const double product = value * activation.slope;
  return value >= 0 || (is_f32(activation.slope) && is_f32(product))
             ? 0
             : 2 * roundoff(real_type(type)) * std::abs(product);
}

double steepest_slope(const core::Activation& activation) {
  return activation.kind > ActivationKind::leaky_relu ? 1.13 : std::max(1.0, std::abs(activation.slope));
}

FusedReference::FusedReference(const core::Problem& problem, const core::Arguments& arguments)
    : problem_(problem),
      arguments_(arguments),
      fusion_(input_fusion(problem)),
      plain_(plain_convolution(problem)),
      x_(view_of(problem, Tensor::x)),
      x2_(view_of(problem, Tensor::x2)),
      w_(view_of(problem, Tensor::w)),
      y_(view_of(problem, Tensor::y)),
      joined_(joined_size(problem)),
      assembled_(assembled_size(problem)),
      image_{problem.pass == Pass::data_gradient ? Tensor::y : Tensor::x},
      other_{problem.pass == Pass::weight_gradient ? Tensor::y : Tensor::w} {
  if (problem.transposed && other_.tensor == Tensor::y) std::swap(image_, other_);
}

void FusedReference::tabulate() {
  constexpr double kMostElements = 1 << 24;
  if (is_plain(problem_) || problem_.pass == Pass::bias_gradient) return;
  for (Factor* factor : {&image_, &other_}) {
    const Position whole{problem_.n, problem_.c, assembled_[0], assembled_[1], assembled_[2]};
    const Position sizes = factor->tensor == Tensor::x ? whole : factor->tensor == Tensor::w ? w_.sizes : y_.sizes;
    if (std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies<>()) > kMostElements) return;
    const auto [outer, channels, depth, height, width] = sizes;
    factor->view = {sizes,
                    {depth * height * width * channels, 1, height * width * channels, width * channels, channels}};
    for (Index n = 0; n < outer; ++n) {
      terms::for_each({{{0, depth}, {0, height}, {0, width}}}, [&](const core::Axes& at) {
        for (Index c = 0; c < channels; ++c)
          factor->table.push_back(element(factor->tensor, terms::position(n, c, at)));
      });
    }
  }
}

Index FusedReference::joined_position(int axis, Index assembled) const {
  const Index at = assembled - (fusion_.pad_mode[axis] == PadMode::zeros ? 0 : problem_.pad[axis]);
  const Index last = joined_[axis] - 1;
  if (at >= 0 && at <= last) return at;
  switch (at < 0 ? fusion_.pad_mode[axis] : fusion_.pad_mode_end[axis]) {
    case PadMode::reflect: return last - std::abs(last - std::abs(at));
    case PadMode::circular: return core::floor_mod(at, joined_[axis]);
    default: return std::clamp<Index>(at, 0, last);
  }
}

FusedReference::Value FusedReference::input(const Position& assembled) const {
  const DType type = dtype_of(problem_, Tensor::x);
  Position at = assembled;
  bool in_front = false;
  for (int a = 0; a < 3; ++a) {
    at[2 + a] = joined_position(a, assembled[2 + a]);
    in_front = in_front || at[2 + a] < fusion_.join_front[a];
  }
  if (in_front || at[1] >= x_.sizes[1]) {
    if (!in_front) at[1] -= x_.sizes[1];
    return {load_element(type, arguments_.fused.x2, offset_of(x2_, at))};
  }
  for (int a = 0; a < 3; ++a) {
    at[2 + a] -= fusion_.join_front[a];
    if (fusion_.upsample[a] > 1) at[2 + a] /= fusion_.upsample[a];
  }
  double value = load_element(type, arguments_.x, offset_of(x_, at)), error = 0;
  if (!fusion_.changes_values()) return {value};

  if (fusion_.scaling != core::Scaling::none) {
    const Index index = (fusion_.scaling == core::Scaling::sample ? at[0] * x_.sizes[1] : 0) + at[1];
    const double product = value * load_element(real_type(type), arguments_.fused.scale, index);
    value = product + load_element(real_type(type), arguments_.fused.shift, index);
    if (!is_f32(product) || !is_f32(value)) error = roundoff(real_type(type)) * (std::abs(product) + std::abs(value));
  }
  error = error * steepest_slope(fusion_.activation) + activation_error(fusion_.activation, type, value);
  value = activated(fusion_.activation, value);
  const double stored = rounded(type, value);
  if (error == 0 || !std::isfinite(stored)) return {stored};
  return {stored, std::max(rounded(type, value + error) - stored, stored - rounded(type, value - error))};
}

FusedReference::Value FusedReference::element(Tensor tensor, const Position& at) const {
  if (tensor == Tensor::x) return input(at);
  const bool is_w = tensor == Tensor::w;
  return {load_element(dtype_of(problem_, tensor), is_w ? arguments_.w : arguments_.y, offset_of(is_w ? w_ : y_, at))};
}

// Alpha times the plain convolution, in which x has the assembled input's coordinates.
Sum FusedReference::convolved(const Position& position) const {
  const auto along = [&](const Factor& factor, const Line& line) {
    const Index first = offset_of(factor.view, line.first), step = line.step * factor.view.strides[line.axis];
    return [&, first, step](Index i) {
      if (!factor.table.empty()) return factor.table[first + i * step];
      Position at = line.first;
      at[line.axis] += i * line.step;
      return element(factor.tensor, at);
    };
  };
  Sum sum;
  for_each_line(plain_, position, [&](const Line& of_image, const Line& of_other, Index count) {
    const auto left = along(image_, of_image), right = along(other_, of_other);
    for (Index i = 0; i < count; ++i) {
      const Value a = left(i), b = right(i);
      sum.value += a.value * b.value;
      sum.magnitude += std::abs(a.value * b.value);
      if (a.doubt + b.doubt > 0) sum.doubt += a.doubt * std::abs(b.value) + b.doubt * std::abs(a.value);
    }
  });
  double alpha = arguments_.alpha;
  if (problem_.fp8 != core::Fp8::no) {
    alpha *= load_element(DType::f32, arguments_.fused.x_scale, 0) *
             load_element(DType::f32, arguments_.fused.w_scale, problem_.fp8 == core::Fp8::channel ? position[1] : 0);
  }
  return {alpha * sum.value, std::abs(alpha) * sum.magnitude, std::abs(alpha) * sum.doubt};
}

// Tries every position of the padding, instead of working out which of them copy the element.
Sum FusedReference::gathered(Role role, const Position& position) const {
  const bool of_x = role == Role::output;
  std::array<std::vector<Index>, 3> copies;
  for (int a = 0; a < 3; ++a) {
    const Index repeat = of_x ? fusion_.upsample[a] : 1;
    const Index begin = (of_x ? fusion_.join_front[a] : 0) + position[2 + a] * repeat;
    const Index pad = fusion_.pad_mode[a] == PadMode::zeros ? 0 : problem_.pad[a];
    for (const auto& [from, to] :
         {std::pair<Index, Index>{0, pad}, {pad + begin, pad + begin + repeat}, {pad + joined_[a], assembled_[a]}}) {
      for (Index at = from; at < to; ++at) {
        const Index joined = joined_position(a, at);
        if (joined >= begin && joined < begin + repeat) copies[a].push_back(at);
      }
    }
  }
  const Index channel = position[1] + (!of_x && fusion_.join_channels > 0 ? x_.sizes[1] : 0);
  Sum sum{.parts = 0};
  terms::for_each(
      {{{0, std::ssize(copies[0])}, {0, std::ssize(copies[1])}, {0, std::ssize(copies[2])}}}, [&](const core::Axes& i) {
        const Sum part = convolved({position[0], channel, copies[0][i[0]], copies[1][i[1]], copies[2][i[2]]});
        sum.value += part.value;
        sum.magnitude += part.magnitude;
        sum.doubt += std::abs(rounded(problem_.dtype, part.value) - part.value);
        ++sum.parts;
      });
  return sum;
}

Sum FusedReference::sum(Role role, const Position& position) const {
  if (is_plain(problem_)) return {reference_element(plain_, lower(problem_, arguments_), position)};
  return output_fusion(problem_).norm ? normalised(position) : before_norm(role, position);
}

// An error of the pixel's other sums moves its length by at most their own length.
Sum FusedReference::normalised(const Position& position) const {
  const core::OutputNorm& norm = problem_.on_output.norm;
  const DType type = problem_.dtype;
  Sum own, squares;
  for (Position at{position[0], 0, position[2], position[3], position[4]}; at[1] < problem_.k; ++at[1]) {
    Sum each = before_norm(Role::output, at);
    each.doubt += std::abs(rounded(type, each.value) - each.value);
    if (at[1] == position[1]) own = each;
    squares.value += each.value * each.value;
    squares.magnitude += each.magnitude * each.magnitude;
    squares.doubt += each.doubt * each.doubt;
  }
  const double length = norm.kind == core::OutputNorm::Kind::l2 ? std::max(std::sqrt(squares.value), norm.eps)
                                                                : std::sqrt(squares.value / problem_.k + norm.eps);
  const double factor = norm.factor * load_element(type, arguments_.fused.gain, position[1]) / length;
  const double share = squares.value > 0 ? std::abs(own.value) / std::sqrt(squares.value) : 0;
  const double value = own.value * factor, size = std::abs(factor);
  const double arithmetic = (8 + std::sqrt(problem_.k)) * roundoff(real_type(type)) * std::abs(value);
  return {.value = value,
          .magnitude = size * (own.magnitude + share * std::sqrt(squares.magnitude)),
          .doubt = size * (own.doubt + share * std::sqrt(squares.doubt)) * (1 + 4 * roundoff(type)) + arithmetic,
          .magnification = std::max(2 * size, 1.0)};
}

Sum FusedReference::before_norm(Role role, const Position& position) const {
  Sum sum = problem_.pass == Pass::data_gradient ? gathered(role, position) : convolved(position);
  const auto add = [&](double factor, const void* tensor, Index offset) {
    const double term = factor * load_element(problem_.dtype, tensor, offset);
    sum.value += term;
    sum.magnitude += std::abs(term);
  };
  const bool forward = problem_.pass == Pass::forward;
  const core::View& view = forward ? y_ : problem_.pass == Pass::weight_gradient ? w_ : role == Role::output ? x_ : x2_;
  if (forward && problem_.bias) add(1, arguments_.bias, position[1]);
  if (forward && problem_.on_output.residual) add(1, arguments_.fused.residual, offset_of(view, position));
  if (arguments_.beta != 0) add(arguments_.beta, pointer_of(arguments_, role), offset_of(view, position));
  return sum;
}

}  // namespace haloconv::cpu
