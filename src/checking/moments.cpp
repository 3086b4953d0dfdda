#include "checking/moments.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/roundoff.hpp"
#include "cpu/fused_reference.hpp"

namespace haloconv::checking {
namespace {

using core::Index;

double error_of_a_sum(core::DType type, double count) {
  return roundoff(real_type(type)) * (16 + std::pow(count, type == core::DType::f64 ? 0.5 : 0.25));
}

// OutputFusion::sums of one channel, in float64.
class GradientSums {
 public:
  GradientSums(core::Activation activation, double scale, double shift)
      : activation_(activation), scale_(scale), shift_(shift) {}

  void add(double x, double gradient);
  std::string fault_of(core::DType type, double of_scale, double of_shift) const;

 private:
  core::Activation activation_;
  double scale_, shift_, count_ = 0;
  cpu::Sum of_scale_{}, of_shift_{};
};

void GradientSums::add(double x, double gradient) {
  const double g = gradient * cpu::slope_at(activation_, x * scale_ + shift_);
  of_scale_.value += g * x, of_scale_.magnitude += std::abs(gradient * x);
  of_shift_.value += g, of_shift_.magnitude += std::abs(gradient);
  ++count_;
}

std::string GradientSums::fault_of(core::DType type, double of_scale, double of_shift) const {
  const double roundings = error_of_a_sum(type, count_);
  // A ReLU may drop a NaN, or multiply it.
  const auto is_right = [&](double sum, const cpu::Sum& wanted) {
    return !std::isfinite(wanted.value) || std::abs(sum - wanted.value) <= roundings * wanted.magnitude;
  };
  if (is_right(of_scale, of_scale_) && is_right(of_shift, of_shift_)) return {};
  return fmt::format("are {:.9g} and {:.9g}, and should be {:.9g} and {:.9g}", of_scale, of_shift, of_scale_.value,
                     of_shift_.value);
}

// In the order of memory.
template <class Visit>
void for_each_offset(const core::View& view, core::Position at, const Visit& visit) {
  std::array axes{2, 3, 4};
  std::ranges::sort(axes, std::greater{}, [&](int axis) { return view.strides[axis]; });
  const auto [outer, middle, inner] = axes;
  for (at[outer] = 0; at[outer] < view.sizes[outer]; ++at[outer]) {
    for (at[middle] = 0; at[middle] < view.sizes[middle]; ++at[middle]) {
      for (at[inner] = 0; at[inner] < view.sizes[inner]; ++at[inner]) visit(offset_of(view, at));
    }
  }
}

}  // namespace

void Moments::add(double value) {
  const double step = value - mean_;
  mean_ += step / ++count_;
  squares_ += step * (value - mean_);
}

// Partial means are rounded at the size of the values, and a mean that is off by e moves the variance by about
// 2 e deviations. Sums of raw squares would be off by roundings of mean^2, which this does not allow.
std::string Moments::fault_of(core::DType type, double mean, double variance) const {
  const double wanted = squares_ / count_, deviation = std::sqrt(wanted);
  const double roundings = error_of_a_sum(type, count_);
  const double underflow =
      type == core::DType::f64 ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
  const double mean_error = roundings * (std::abs(mean_) + deviation + underflow);
  const double variance_error = 4 * roundings * (wanted + underflow) + mean_error * (2 * deviation + mean_error);
  const bool right = std::isfinite(wanted) ? std::abs(mean - mean_) <= mean_error && variance >= 0 &&
                                                 std::abs(variance - wanted) <= variance_error
                                           : !std::isfinite(mean) && !std::isfinite(variance);
  if (right) return {};
  return fmt::format("are {:.9g} and {:.9g}, and should be {:.9g} within {:.2g} and {:.9g} within {:.2g}", mean,
                     variance, mean_, mean_error, wanted, variance_error);
}

std::string fault_of_moments(const core::Problem& problem, const StoredValues& stored, Index channel) {
  const core::OutputFusion fusion = output_fusion(problem);
  const core::View view = view_of(problem, fusion.sums ? core::Tensor::x : core::Tensor::y);
  const core::Position first{channel / view.sizes[1], channel % view.sizes[1]};
  std::string fault;
  if (fusion.sums) {
    const auto factor = [&](const void* factors) { return load_element(real_type(problem.dtype), factors, channel); };
    GradientSums sums(fusion.summed_through, factor(stored.inputs.fused.scale), factor(stored.inputs.fused.shift));
    for_each_offset(view, first,
                    [&](Index at) { sums.add(load_element(problem.dtype, stored.inputs.x, at), stored.output(at)); });
    fault = sums.fault_of(problem.dtype, stored.moments(channel), stored.moments(problem.n * problem.c + channel));
  } else {
    Moments moments;
    for_each_offset(view, first, [&](Index at) { moments.add(stored.output(at)); });
    fault = moments.fault_of(problem.dtype, stored.moments(2 * channel), stored.moments(2 * channel + 1));
  }
  return fault.empty()
             ? ""
             : fmt::format("the {} of [{}, {}] {}", fusion.sums ? "sums" : "moments", first[0], first[1], fault);
}

}  // namespace haloconv::checking
