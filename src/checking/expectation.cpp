#include "checking/expectation.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "checking/parallel.hpp"
#include "checking/tolerance.hpp"
#include "cpu/reference.hpp"

namespace haloconv::checking {
namespace {

using core::Index;

std::vector<double> reference_at(const core::Problem& problem, const Workload& workload,
                                 const std::vector<Sample>& samples) {
  const core::Convolution convolution = core::lower(problem);
  const core::Buffers buffers = core::lower(problem, workload.on_host());
  std::vector<double> expected(samples.size());
  for_each_range(std::ssize(samples), 1 + std::ssize(samples) / 1024, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) expected[i] = cpu::reference_element(convolution, buffers, samples[i].position);
  });
  return expected;
}

}  // namespace

Expectation::Expectation(const core::Problem& problem, const Workload& workload, Values values, Index count,
                         std::uint64_t seed)
    : problem_(problem),
      values_(values),
      samples_(sample_of(output_view(problem), count, seed)),
      expected_(reference_at(problem, workload, samples_)) {}

Report Expectation::compare(const std::vector<double>& actual, bool tensor_cores) const {
  const bool exact = values_ == Values::exact;
  const Tolerance tolerance = exact ? Tolerance{} : tolerance_for(core::lower(problem_), tensor_cores);
  Report report{.elements = output_view(problem_).elements(), .compared = std::ssize(samples_)};
  double error_squares = 0, expected_squares = 0;
  Index wrong = 0;
  std::string first_wrong;
  for (std::size_t i = 0; i < samples_.size(); ++i) {
    const double wanted = exact ? rounded(problem_.dtype, expected_[i]) : expected_[i];
    const double error = std::abs(actual[i] - wanted);
    const double rounding = tolerance.for_rounding(wanted), summing = tolerance.for_summing(wanted);
    const double allowed = rounding + summing;
    error_squares += error * error;
    expected_squares += wanted * wanted;
    if (!exact) report.tolerance_used = std::max(report.tolerance_used, (error - rounding) / summing);
    if (error <= allowed || wrong++ > 0) continue;
    first_wrong = fmt::format("{} is {:.9g}, and should be {:.9g}", index_text(problem_, samples_[i].position),
                              actual[i], wanted);
    if (!exact) first_wrong += fmt::format(" within {:.2g}", allowed);
  }
  report.relative_error = std::sqrt(expected_squares > 0 ? error_squares / expected_squares : error_squares);
  if (wrong > 0)
    report.failure = fmt::format("{} of {} compared elements differ: {}", wrong, samples_.size(), first_wrong);
  return report;
}

std::string index_text(const core::Problem& problem, const Position& position) {
  if (problem.pass == core::Pass::bias_gradient) return fmt::format("[{}]", position[0]);
  std::string text = fmt::format("[{}, {}", position[0], position[1]);
  for (int axis = 5 - problem.rank; axis < 5; ++axis) text += fmt::format(", {}", position[axis]);
  return text + "]";
}

}  // namespace haloconv::checking
