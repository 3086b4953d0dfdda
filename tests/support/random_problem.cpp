#include <algorithm>
#include <initializer_list>

#include "core/error.hpp"
#include "support/exact.hpp"

namespace haloconv::testing {
namespace {

using core::Index;

constexpr double kMostFlops = 2e6;

// The standard's distributions differ between libraries; a seed should name the same problem everywhere.
class Dice {
 public:
  explicit Dice(std::mt19937_64& random) : random_(random) {}
  Index between(Index least, Index most) { return least + static_cast<Index>(random_() % (most - least + 1)); }
  bool one_in(Index count) { return between(1, count) == 1; }
  template <class T>
  T among(std::initializer_list<T> values) {
    return values.begin()[between(0, values.size() - 1)];
  }

 private:
  std::mt19937_64& random_;
};

void draw_channels(Dice& dice, core::Problem& problem) {
  const auto count = [&] { return dice.one_in(2) ? dice.between(1, 9) : dice.among({8, 16, 17, 24, 32, 33, 64}); };
  problem.groups = dice.one_in(3) ? dice.among({2, 3, 4, 8, 16}) : 1;
  const bool depthwise = problem.groups > 1 && dice.one_in(2);
  problem.c = problem.groups * (depthwise ? 1 : count());
  problem.k = problem.groups * (depthwise ? dice.among({1, 1, 2, 3}) : count());
}

// A plain layer has the geometry that the fast families look for.
void draw_axis(Dice& dice, core::Problem& problem, int axis, bool plain) {
  problem.input[axis] = dice.between(1, problem.rank == 1 ? 150 : problem.rank == 2 ? 24 : 11);
  problem.filter[axis] = plain ? 3 : dice.among({1, 1, 2, 3, 3, 4, 5, 7});
  problem.pad[axis] = problem.pad_end[axis] = plain ? 1 : dice.between(0, problem.filter[axis]);
  if (plain) return;
  problem.stride[axis] = dice.among({1, 1, 1, 2, 2, 3, 5});
  problem.dilation[axis] = dice.among({1, 1, 1, 2, 3});
  if (dice.one_in(4)) problem.pad_end[axis] = dice.between(-2, 4);
  if (dice.one_in(10)) problem.pad[axis] = -dice.between(1, 2);
  if (problem.transposed) {
    problem.output_pad[axis] = dice.between(0, std::max(problem.stride[axis], problem.dilation[axis]) - 1);
  }
}

// Axes in any order, with gaps. A tensor that is only read may also repeat its elements.
core::Strides draw_strides(Dice& dice, const core::View& view, bool may_overlap) {
  std::array order{0, 1, 2, 3, 4};
  for (int axis = 4; axis > 0; --axis) std::swap(order[axis], order[dice.between(0, axis)]);
  core::Strides strides{};
  Index pitch = dice.one_in(6) ? 2 : 1;
  for (const int axis : order) {
    strides[axis] = may_overlap && dice.one_in(10) ? dice.between(0, 1) : pitch;
    pitch = pitch * std::max<Index>(view.sizes[axis], 1) + (dice.one_in(4) ? dice.between(1, 3) : 0);
  }
  return strides;
}

void draw_views(Dice& dice, core::Problem& problem) {
  const auto draw = [&](core::Tensor tensor) {
    core::Strides strides = draw_strides(dice, view_of(problem, tensor),
                                         reads(problem.pass, tensor) || problem.pass == core::Pass::bias_gradient);
    std::fill_n(strides.begin() + 2, 3 - problem.rank, 0);
    return strides;
  };
  problem.x_strides = draw(core::Tensor::x);
  problem.w_strides = draw(core::Tensor::w);
  problem.y_strides = draw(core::Tensor::y);
  if (problem.on_input.joins()) problem.x2_strides = draw(core::Tensor::x2);
  problem.layout = core::Layout::strided;
}

core::Activation draw_activation(Dice& dice) {
  const auto kind = static_cast<core::ActivationKind>(dice.one_in(2) ? 0 : dice.between(1, 5));
  return {kind, kind == core::ActivationKind::leaky_relu ? dice.among({0.01, 0.25, -1.5}) : 0};
}

void draw_fusions(Dice& dice, core::Problem& problem) {
  core::InputFusion& input = problem.on_input;
  const auto mode = [&](Index pad) { return static_cast<core::PadMode>(pad < 0 ? 0 : dice.between(0, 3)); };
  const bool upsamples = dice.one_in(3), pads = !problem.transposed && dice.one_in(2);
  for (int axis = 3 - problem.rank; axis < 3; ++axis) {
    if (upsamples) input.upsample[axis] = dice.among({1, 2, 2, 3});
    problem.input[axis] = core::ceil_div(problem.input[axis], input.upsample[axis]);
    if (!pads) continue;
    input.pad_mode[axis] = mode(problem.pad[axis]);
    input.pad_mode_end[axis] = dice.one_in(2) ? input.pad_mode[axis] : mode(problem.pad_end[axis]);
  }
  if (dice.one_in(4)) {
    input.join_channels = dice.one_in(2) ? problem.c / 2 : dice.between(0, problem.c - 1);
  } else if (dice.one_in(4)) {
    input.join_front[3 - problem.rank] = dice.between(1, 3);
  }
  if (dice.one_in(2)) {
    input.scaling = static_cast<core::Scaling>(dice.between(0, 2));
    input.activation = draw_activation(dice);
  }
  problem.on_output = {dice.one_in(3), draw_activation(dice), dice.one_in(3)};
  if (!problem.on_output.moments && dice.one_in(5))
    problem.on_output.norm = {static_cast<core::OutputNorm::Kind>(dice.between(1, 2)), 1e-5, dice.among({1.0, -2.5})};
  if (problem.pass == core::Pass::data_gradient && !problem.transposed && dice.one_in(4)) {
    input = {core::Scaling::sample, input.activation};
    problem.on_output.sums = true;
  }
}

core::Problem draw_problem(std::mt19937_64& random, bool fused) {
  using core::DType;
  using core::Pass;
  Dice dice(random);
  for (;;) {
    core::Problem problem;
    problem.pass =
        dice.one_in(12) ? Pass::bias_gradient : dice.among({Pass::forward, Pass::data_gradient, Pass::weight_gradient});
    problem.dtype = dice.among({DType::f16, DType::bf16, DType::tf32, DType::f32, DType::f64});
    problem.layout = dice.among({core::Layout::first, core::Layout::last});
    problem.rank = dice.between(1, 3);
    problem.transposed = dice.one_in(4);
    problem.bias = dice.one_in(3);
    problem.n = dice.one_in(40) ? 0 : dice.between(1, 3);
    if (dice.one_in(6)) problem.align = size_of(problem.dtype);
    draw_channels(dice, problem);
    const bool plain = dice.one_in(4);
    for (int axis = 3 - problem.rank; axis < 3; ++axis) draw_axis(dice, problem, axis, plain);
    if (fused) draw_fusions(dice, problem);
    try {
      validate(problem);
    } catch (const core::Error&) {
      continue;
    }
    if (is_fused(problem) != fused) continue;
    if (flops(problem) > (plain ? 8 : 1) * kMostFlops) continue;
    if (view_of(problem, core::Tensor::y).elements() > 1 << 16) continue;
    if (dice.one_in(4)) draw_views(dice, problem);
    return problem;
  }
}

}  // namespace

core::Problem random_problem(std::mt19937_64& random) { return draw_problem(random, false); }
core::Problem random_fused_problem(std::mt19937_64& random) { return draw_problem(random, true); }

}  // namespace haloconv::testing
