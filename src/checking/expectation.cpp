#include "checking/expectation.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "checking/accuracy.hpp"
#include "checking/bounds.hpp"
#include "checking/moments.hpp"
#include "checking/parallel.hpp"
#include "checking/tolerance.hpp"
#include "core/route.hpp"

namespace haloconv::checking {
namespace {

using core::Index;

std::vector<cpu::Sum> reference_at(const core::Problem& problem, core::Role role, const Workload& workload,
                                   const std::vector<Sample>& samples) {
  cpu::FusedReference reference(problem, workload.on_host());
  constexpr Index kManySums = 1 << 14;
  if (std::ssize(samples) >= kManySums) reference.tabulate();
  std::vector<cpu::Sum> expected(samples.size());
  for_each_range(std::ssize(samples), 1 + std::ssize(samples) / 1024, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) expected[i] = reference.sum(role, samples[i].position);
  });
  return expected;
}

// The value that an element should have, and how far rounding and summing may each take it from there.
struct Allowance {
  double wanted = 0, rounding = 0, summing = 0;
};

Allowance on_integers(const core::Problem& problem, double terms, const cpu::Sum& sum) {
  const double error = summing_error_on_integers(problem, terms) * sum.magnitude + fft_error_on_integers(problem);
  const Bounds bounds = bounds_of(problem, sum, error);
  return {bounds.ideal, std::max(bounds.high - bounds.ideal, bounds.ideal - bounds.low)};
}

Allowance on_reals(const core::Problem& problem, const Tolerance& tolerance, const cpu::Sum& sum) {
  const core::Activation activation = output_fusion(problem).activation;
  const double steepest = cpu::steepest_slope(activation), wanted = cpu::activated(activation, sum.value);
  double rounding = steepest * (tolerance.for_rounding(std::abs(sum.value) + sum.doubt) + sum.doubt);
  if (activation)
    rounding += cpu::activation_error(activation, problem.dtype, sum.value) +
                tolerance.for_rounding(std::abs(wanted) + rounding);
  // Each part of a data gradient is a sum of its own, which may also round the other way.
  const double sums = problem.pass == core::Pass::data_gradient && is_fused(problem) ? 2.0 * sum.parts : 1;
  const double gain = steepest * cpu::steepest_slope(input_fusion(problem).activation);
  return {wanted, rounding, gain * sums * sum.magnification * tolerance.for_summing(sum.value)};
}

// Where sums cancel, one element's error in fast math may be many times that in strict math, so the promise is about
// their mean. Too few elements would break it by chance.
std::string fault_of_fast_math(const core::Problem& problem, double terms, const std::vector<cpu::Sum>& expected,
                               const std::vector<double>& actual) {
  constexpr std::size_t kLeastElements = 4000;
  if (problem.math != core::Math::fast || actual.size() < kLeastElements) return {};
  Accuracy accuracy;
  for (std::size_t i = 0; i < actual.size(); ++i) accuracy.add(problem, expected[i], actual[i]);
  const double limit = accuracy.limit(problem, terms);
  if (accuracy.error() <= limit) return {};
  return fmt::format("the relative error is {:.3g}, and fast math allows {:.3g}", accuracy.error(), limit);
}

// Reads elements through a window, since an output can be tens of GiB.
class Reader {
 public:
  Reader(const Memory& memory, core::DType type) : memory_(memory), type_(type) {}

  double at(Index offset) {
    const Index size = size_of(type_);
    if (offset < first_ || (offset - first_) * size >= std::ssize(window_)) {
      first_ = offset;
      window_.resize(std::min(kWindowBytes, memory_.size() - offset * size));
      memory_.download(window_.data(), std::ssize(window_), offset * size);
    }
    return load_element(type_, window_.data(), offset - first_);
  }

 private:
  static constexpr Index kWindowBytes = 1 << 20;
  const Memory& memory_;
  core::DType type_;
  Index first_ = 0;
  std::vector<std::byte> window_;
};

}  // namespace

Expectation::Expectation(const core::Problem& problem, const core::Parameter& output, const Workload& workload,
                         Values values, Index count, std::uint64_t seed)
    : problem_(problem),
      output_(output),
      values_(values),
      samples_(sample_of(output.view, count, seed)),
      expected_(reference_at(problem, output.role, workload, samples_)) {}

Report Expectation::compare(const std::vector<double>& actual, bool tensor_cores) const {
  const bool exact = values_ == Values::exact;
  const core::Convolution convolution = plain_convolution(problem_);
  const Tolerance tolerance = tolerance_for(convolution, tensor_cores);
  const double terms = terms_per_output(convolution);
  Report report{.elements = output_.view.elements(), .compared = std::ssize(samples_)};
  double error_squares = 0, expected_squares = 0;
  Index wrong = 0;
  std::string first_wrong;
  for (std::size_t i = 0; i < samples_.size(); ++i) {
    const auto [wanted, rounding, summing] =
        exact ? on_integers(problem_, terms, expected_[i]) : on_reals(problem_, tolerance, expected_[i]);
    const double error = std::abs(actual[i] - wanted), allowed = rounding + summing;
    error_squares += error * error;
    expected_squares += wanted * wanted;
    if (!exact) report.tolerance_used = std::max(report.tolerance_used, (error - rounding) / summing);
    if (error <= allowed || wrong++ > 0) continue;
    first_wrong = fmt::format("{}{} is {:.9g}, and should be {:.9g}",
                              output_.role == core::Role::output ? "" : name(output_.role),
                              index_text(problem_, samples_[i].position), actual[i], wanted);
    if (allowed > 0) first_wrong += fmt::format(" within {:.2g}", allowed);
  }
  report.relative_error = std::sqrt(expected_squares > 0 ? error_squares / expected_squares : error_squares);
  if (wrong > 0)
    report.failure = fmt::format("{} of {} compared elements differ: {}", wrong, samples_.size(), first_wrong);
  if (wrong == 0 && !exact) report.failure = fault_of_fast_math(problem_, terms, expected_, actual);
  return report;
}

std::vector<Expectation> expectations_of(const core::Problem& problem, const Workload& workload, Values values,
                                         Index count, std::uint64_t seed) {
  std::vector<Expectation> expectations;
  for (const core::Parameter& output : outputs_of(problem)) {
    if (output.role != core::Role::moments) expectations.emplace_back(problem, output, workload, values, count, seed);
  }
  return expectations;
}

double cost_of_fusions(const core::Problem& problem) {
  constexpr double kCostOfFusedTerm = 8;
  if (!is_fused(problem) && problem.fp8 == core::Fp8::no) return 1;
  if (problem.pass != core::Pass::data_gradient)
    return kCostOfFusedTerm * (output_fusion(problem).norm ? problem.k : 1);
  return kCostOfFusedTerm * core::product(assembled_size(problem)) / core::product(problem.input);
}

std::string fault_of_moments(const core::Problem& problem, const Workload& workload, Index count, std::uint64_t seed) {
  if (!output_fusion(problem).moments) return {};
  const core::View view = output_view(problem);
  const Index channels = view.sizes[0] * view.sizes[1];
  Reader output(workload.output(), problem.dtype),
      pairs(workload.output(core::Role::moments), real_type(problem.dtype));
  for (Index i = 0; i < 2 * channels; ++i) {
    if (!std::isfinite(pairs.at(i))) return fmt::format("element {} of the moments is unwritten or not finite", i);
  }
  const StoredValues stored{[&](Index at) { return output.at(at); }, [&](Index at) { return pairs.at(at); },
                            workload.on_host()};
  for (Index i = 0; i < std::min(count, channels); ++i) {
    // The last is the likeliest to lie in a ragged tile.
    const Index pick = count >= channels ? i
                       : i == 0          ? channels - 1
                                         : static_cast<Index>(scramble(seed + i) % channels);
    if (std::string fault = fault_of_moments(problem, stored, pick); !fault.empty()) return fault;
  }
  return {};
}

std::string index_text(const core::Problem& problem, const Position& position) {
  if (problem.pass == core::Pass::bias_gradient) return fmt::format("[{}]", position[0]);
  std::string text = fmt::format("[{}, {}", position[0], position[1]);
  for (int axis = 5 - problem.rank; axis < 5; ++axis) text += fmt::format(", {}", position[axis]);
  return text + "]";
}

}  // namespace haloconv::checking
