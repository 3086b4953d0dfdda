#include "norm/trial.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "core/text.hpp"
#include "cpu/norm/routines.hpp"
#include "cuda/norm/recipes.hpp"
#include "norm/reference.hpp"
#include "support/pass.hpp"

namespace haloconv::testing {
namespace {

using core::DType;
using core::Index;
using core::Norm;

// Roundings of the accumulator that a result may be off by, relative to the size of its terms.
constexpr double kRoundings = 8;

// An array whose values are numbered in the order of its axes.
class Tensor : public Array {
 public:
  Tensor(const char* name, DType type, const core::View& view, Index alignment)
      : Array(name, type, view, std::max(alignment, size_of(type))), type_(type) {}
  Tensor(const char* name, DType type, Index count) : Tensor(name, type, {{count, 1, 1, 1, 1}, {1}}, 1) {}

  // Returns the values as they are stored.
  Values draw(const std::function<double(Index)>& value) {
    for (Index i = 0; i < view().elements(); ++i) set(position(i), value(i));
    return values();
  }
  void clear(Index index) { set(position(index), 0); }
  Values values() const {
    Values result(view().elements());
    for (Index i = 0; i < std::ssize(result); ++i) result[i] = get(position(i));
    return result;
  }

  void expect(const Expected& expected) const {
    const double epsilon = type_ == DType::f64 ? 0x1p-53 : 0x1p-24;
    const Values actual = values();
    for (Index i = 0; i < std::ssize(actual); ++i) {
      const double wanted = expected.values[i], slack = kRoundings * epsilon * expected.sizes[i];
      if (actual[i] >= rounded(type_, wanted - slack) && actual[i] <= rounded(type_, wanted + slack)) continue;
      throw std::runtime_error(fmt::format("{}[{}] is {}, but should be {} give or take {:.2}", name(),
                                           core::join_sizes(position(i)), actual[i], wanted, slack));
    }
    check_gaps();
  }

 private:
  Position position(Index index) const {
    Position result{};
    for (int axis = 4; axis >= 0; index /= view().sizes[axis--]) result[axis] = index % view().sizes[axis];
    return result;
  }

  DType type_;
};

// Channels and samples differ in their means and spreads, so that mixing them up shows.
Values draw_x(Tensor& x, const Norm& norm, const NormData& data, std::mt19937_64& random) {
  std::normal_distribution<double> normal;
  return x.draw([&](Index i) {
    const auto row_number = i / norm.pixels();
    const auto row = static_cast<double>(row_number);
    const double value = (1 + std::sin(row) / 2) * normal(random) + std::cos(3 * row);
    return data.mean + data.spread * value + (i % norm.pixels() == 0 ? data.first : 0);
  });
}

class NormTrial {
 public:
  NormTrial(const Norm& norm, const NormData& data) : norm_(norm), forward_(norm), data_(data) {
    forward_.gradients = {}, forward_.sums = false;
    std::mt19937_64 random(data.seed);
    std::normal_distribution<double> normal;
    const auto any = [&](Index /*index*/) { return normal(random); };
    inputs_ = {.x = draw_x(x_, norm, data, random),
               .weight = weight_.draw(any),
               .bias = bias_.draw(any),
               .residual = residual_.draw(any),
               .y_gradient = y_gradient_.draw(any),
               .running_mean = running_mean_.draw([&](Index i) { return data.mean + data.spread * any(i); }),
               .running_variance = running_variance_.draw([&](Index i) { return std::exp(any(i)); })};
    Norm instance{.kind = core::NormKind::instance, .sizes = norm.sizes};
    const auto moments = reference_norm(instance, inputs_).statistics.values;
    moments_.draw([&](Index i) { return moments[i]; });
    expected_ = reference_norm(norm, inputs_);
  }

  void forward(const Target& target) {
    Tensor y("y", norm_.fp8 ? DType::e4m3 : norm_.dtype, written_view(), norm_.align);
    forward_.strides[core::kNormY] = y.view().strides;
    if (data_.in_place) y.draw([&](Index i) { return inputs_.x[i]; });
    Pass pass = pass_of(forward_, data_.in_place ? y : x_, &y);
    pass.written = norm_.saved ? std::vector<GuardedBytes*>{&y, &mean_, &inverse_deviation_}
                               : std::vector<GuardedBytes*>{&y, &statistics_};
    if (norm_.updates_running) pass.written.insert(pass.written.end(), {&running_mean_, &running_variance_});
    run_twice(pass, target, data_.seed);
    y.expect(expected_.y);
    if (norm_.samples() > 0) norm_.saved ? expect_saved() : statistics_.expect(expected_.statistics);
    if (!norm_.updates_running || norm_.samples() == 0) return;
    running_mean_.expect(expected_.running_mean);
    running_variance_.expect(expected_.running_variance);
  }

  // Applied as a loader applies them, they must give the argument of the activation.
  void factors(const Target& target) {
    forward_.factors = true;
    Pass pass = pass_of(forward_, x_, nullptr);
    pass.written = {&scale_, &shift_, &statistics_};
    if (norm_.updates_running) pass.written.insert(pass.written.end(), {&running_mean_, &running_variance_});
    run_twice(pass, target, data_.seed);
    const Values scales = scale_.values(), shifts = shift_.values();
    Tensor arguments("x * scale + shift", norm_.real(), std::ssize(inputs_.x));
    arguments.draw([&](Index i) { return inputs_.x[i] * scales[i / norm_.pixels()] + shifts[i / norm_.pixels()]; });
    arguments.expect({{expected_.arguments.begin(), expected_.arguments.end()}, expected_.y.sizes});
    statistics_.expect(expected_.statistics);
    if (norm_.updates_running) running_variance_.expect(expected_.running_variance);
  }

  void backward(const Target& target) {
    avoid_the_kink();
    if (norm_.sums) give_sums();
    const std::array<std::tuple<bool, Tensor*, const Expected*>, 5> outputs{
        {{norm_.gradients.residual, &residual_gradient_, &expected_.residual_gradient},
         {norm_.gradients.bias, &bias_gradient_, &expected_.bias_gradient},
         {norm_.gradients.weight, &weight_gradient_, &expected_.weight_gradient},
         {norm_.gradients.x, &x_gradient_, &expected_.x_gradient},
         {norm_.gradients.x_sum, &x_gradient_sum_, &expected_.x_gradient_sum}}};
    Pass pass = pass_of(norm_, x_, nullptr);
    for (const auto& [wanted, tensor, expected] : outputs) (wanted ? pass.written : pass.read).push_back(tensor);
    run_twice(pass, target, data_.seed);
    for (const auto& [wanted, tensor, expected] : outputs) {
      if (wanted) tensor->expect(*expected);
    }
  }

 private:
  // The norm's own y_strides are those of the gradient, which may repeat elements. y lies as x's gradient does.
  core::View written_view() const { return norm_.view(data_.in_place ? core::kNormX : core::kNormXGradient); }

  void expect_saved() const {
    Expected means, inverses;
    const auto& [values, sizes] = expected_.statistics;
    for (std::size_t i = 0; i < values.size(); i += 2) {
      const double square = values[i + 1] + norm_.eps, inverse = 1 / std::sqrt(square);
      means.values.push_back(values[i]), means.sizes.push_back(sizes[i]);
      inverses.values.push_back(inverse), inverses.sizes.push_back(inverse * (1 + sizes[i + 1] / square / 2));
    }
    if (norm_.kind != core::NormKind::rms) mean_.expect(means);
    inverse_deviation_.expect(inverses);
  }

  // Where a ReLU's argument is within rounding of zero, either slope is right. No gradient arrives there.
  void avoid_the_kink() {
    const double epsilon = norm_.dtype == DType::f64 ? 0x1p-53 : 0x1p-24;
    if (!norm_.activation || norm_.activation.kind >= core::ActivationKind::silu) return;
    for (Index i = 0; i < std::ssize(expected_.arguments); ++i) {
      if (std::abs(expected_.arguments[i]) < kRoundings * epsilon * expected_.y.sizes[i]) y_gradient_.clear(i);
    }
    inputs_.y_gradient = y_gradient_.values();
    expected_ = reference_norm(norm_, inputs_);
  }

  // As a convolution's data gradient would.
  void give_sums() {
    const Index channels = norm_.samples() * norm_.channels();
    Values sums(2 * channels);
    for (Index i = 0; i < std::ssize(inputs_.x); ++i) {
      const auto g = static_cast<double>(expected_.residual_gradient.values[i]);
      sums[i / norm_.pixels()] += g * inputs_.x[i];
      sums[channels + i / norm_.pixels()] += g;
    }
    moments_.draw([&](Index i) { return sums[i]; });
  }

  Pass pass_of(const Norm& norm, Tensor& x, Tensor* y) {
    const auto buffers = [this, &x, y](const Locate& at, void* workspace) {
      return core::NormBuffers{at(x),
                               at(weight_),
                               at(bias_),
                               at(residual_),
                               at(moments_),
                               y != nullptr ? at(*y) : nullptr,
                               at(statistics_),
                               at(running_mean_),
                               at(running_variance_),
                               at(y_gradient_),
                               at(x_gradient_),
                               at(weight_gradient_),
                               at(bias_gradient_),
                               at(residual_gradient_),
                               at(x_gradient_sum_),
                               workspace,
                               inputs_.momentum,
                               at(mean_),
                               at(inverse_deviation_),
                               nullptr,
                               at(scale_),
                               at(shift_)};
    };
    Pass pass{[&](const core::Cpu& cpu) { return cpu::NormRoutine(norm, cpu).workspace_bytes(); },
              [&norm, buffers](const core::Cpu& cpu, const Locate& at, void* workspace) {
                cpu::NormRoutine(norm, cpu).run(buffers(at, workspace));
              },
              [&](const core::Gpu& gpu) { return cuda::norm_recipe(norm, gpu); },
              [&norm, buffers](const Locate& at, void* workspace) {
                return cuda::norm_operands(norm, buffers(at, workspace));
              },
              {&x, &statistics_}};
    // The emulator reports a read of anything else.
    const auto allow = [&](bool used, Tensor& tensor) {
      if (used) pass.read.push_back(&tensor);
    };
    allow(norm.weight, weight_);
    allow(norm.bias, bias_);
    allow(norm.uses(core::kNormResidual), residual_);
    allow(norm.backward(), y_gradient_);
    allow(norm.backward() ? norm.sums : norm.moments, moments_);
    const bool reads_running = norm.reads_running() || (!norm.backward() && norm.kind == core::NormKind::running);
    allow(reads_running, running_mean_), allow(reads_running, running_variance_);
    allow(norm.saved, mean_), allow(norm.saved, inverse_deviation_);
    return pass;
  }

  Tensor tensor(const char* name, core::NormTensor which) const {
    return {name, norm_.dtype, norm_.view(which), norm_.align};
  }
  Tensor parameter(const char* name) const { return {name, norm_.parameter_type(), norm_.parameters()}; }

  Norm norm_, forward_;
  NormData data_;
  NormInputs inputs_;
  NormResults expected_;
  Tensor x_ = tensor("x", core::kNormX), residual_ = tensor("residual", core::kNormResidual);
  Tensor y_gradient_ = tensor("y_gradient", core::kNormY), x_gradient_ = tensor("x_gradient", core::kNormXGradient);
  Tensor residual_gradient_ = tensor("residual_gradient", core::kNormResidualGradient);
  Tensor weight_ = parameter("weight"), bias_ = parameter("bias"), x_gradient_sum_ = parameter("x_gradient_sum");
  Tensor weight_gradient_ = parameter("weight_gradient"), bias_gradient_ = parameter("bias_gradient");
  Tensor running_mean_{"running_mean", norm_.parameter_type(), norm_.channels()};
  Tensor running_variance_{"running_variance", norm_.parameter_type(), norm_.channels()};
  Tensor statistics_{"statistics", norm_.real(), 2 * norm_.statistics()};
  Tensor mean_{"mean", norm_.real(), norm_.saved_statistics()};
  Tensor inverse_deviation_{"inverse_deviation", norm_.real(), norm_.saved_statistics()};
  Tensor moments_{"moments", norm_.real(), 2 * norm_.samples() * norm_.channels()};
  Tensor scale_{"scale", norm_.real(), norm_.samples() * norm_.channels()};
  Tensor shift_{"shift", norm_.real(), norm_.samples() * norm_.channels()};
};

void finish(const Norm& norm, const Target& target, const NormData& data) {
  const core::View view = norm.view(core::kNormX);
  Tensor output("output", norm.dtype, view, norm.align);
  Tensor moments("moments", norm.real(), norm.moments ? 2 * norm.samples() * norm.channels() : 0);
  std::mt19937_64 random(data.seed);
  NormInputs inputs{.x = draw_x(output, norm, data, random), .y_gradient = Values(view.elements())};
  const auto finisher = [&](const core::Cpu& cpu) {
    return cpu::OutputFinisher(view, norm.dtype, norm.activation, norm.moments, cpu);
  };
  run_twice({[&](const core::Cpu& cpu) { return finisher(cpu).workspace_bytes(); },
             [&](const core::Cpu& cpu, const Locate& at, void* workspace) {
               finisher(cpu).run(at(output), at(moments), workspace);
             },
             [&](const core::Gpu& gpu) {
               return cuda::finish_output(view, norm.dtype, norm.align, norm.activation, norm.moments, gpu);
             },
             [&](const Locate& at, void* workspace) {
               kernels::Operands operands{.output = at(output), .scratch = workspace};
               operands.extra[kernels::kMoments] = at(moments);
               return operands;
             },
             {},
             {&output, &moments}},
            target, data.seed);
  output.expect(reference_norm({.sizes = norm.sizes, .activation = norm.activation}, inputs).y);
  inputs.x = output.values();
  moments.expect(reference_norm({.kind = core::NormKind::instance, .sizes = norm.sizes}, inputs).statistics);
}

::testing::AssertionResult attempt(const Norm& norm, const NormData& data, const std::function<void()>& body) {
  try {
    body();
    return ::testing::AssertionSuccess();
  } catch (const std::exception& error) {
    return ::testing::AssertionFailure() << error.what() << "\nwith seed " << data.seed << " for " << describe(norm);
  }
}

}  // namespace

std::string describe(const Norm& norm) {
  const core::NormGradients& wanted = norm.gradients;
  std::string text = fmt::format(
      "kind={} dtype={} shape={} align={} groups={} activation={} weight={} bias={} residual={} per_sample={} "
      "narrow={} "
      "moments={} updates_running={} gradients={:d}{:d}{:d}{:d}{:d} strides:",
      static_cast<int>(norm.kind), name(norm.dtype), core::join_sizes(norm.sizes), norm.align, norm.groups,
      static_cast<int>(norm.activation.kind), norm.weight, norm.bias, norm.residual, norm.per_sample,
      norm.narrow_parameters, norm.moments, norm.updates_running, wanted.x, wanted.weight, wanted.bias, wanted.residual,
      wanted.x_sum);
  for (const core::Strides& strides : norm.strides) text += " " + core::join_sizes(strides);
  return text;
}

::testing::AssertionResult is_accurate(const Norm& norm, const Target& target, const NormData& data) {
  return attempt(norm, data, [&] {
    NormTrial trial(norm, data);
    trial.forward(target);
    if (norm.backward()) trial.backward(target);
  });
}

::testing::AssertionResult has_accurate_factors(const Norm& norm, const Target& target, const NormData& data) {
  return attempt(norm, data, [&] { NormTrial(norm, data).factors(target); });
}

::testing::AssertionResult finishes_accurately(const Norm& norm, const Target& target, const NormData& data) {
  return attempt(norm, data, [&] { finish(norm, target, data); });
}

}  // namespace haloconv::testing
