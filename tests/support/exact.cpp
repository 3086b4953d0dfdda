#include "support/exact.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "core/problem_text.hpp"
#include "support/experiment.hpp"

namespace haloconv::testing {
namespace {

using core::DType;
using core::Index;
using ::testing::AssertionResult;

constexpr double kReferenceTermsPerThread = 3e8;
constexpr Index kTermsPerElement = 64;  // What finding an element's operands costs.
constexpr std::size_t kMismatchesShown = 12;

double rounded(DType type, double value) {
  double stored = 0;
  core::store_element(type, &stored, 0, value);
  return core::load_element(type, &stored, 0);
}

std::string position_text(const Position& at) {
  return fmt::format("[{}, {}, {}, {}, {}]", at[0], at[1], at[2], at[3], at[4]);
}

// Picks the elements for which the reference is computed.
class Sample {
 public:
  explicit Sample(const Experiment& experiment) : output_(experiment.output()) {
    const double work =
        static_cast<double>(output_.view().elements()) * static_cast<double>(experiment.terms() + kTermsPerElement);
    one_in_ = 1 + static_cast<std::uint64_t>(work / (kReferenceTermsPerThread * core::this_cpu().threads));
  }
  bool has(const Position& at) const { return one_in_ == 1 || scramble(0, output_.offset_of(at)) % one_in_ == 0; }
  std::string note() const { return one_in_ == 1 ? "" : fmt::format(" (1 element in {} compared)", one_in_); }

 private:
  const Array& output_;
  std::uint64_t one_in_;
};

// The first few wrong elements, their number, and the box that holds them all.
struct Mismatches {
  Index count = 0;
  Position low{}, high{};
  std::vector<Position> first;

  void add(const Position& at) { merge(1, at, at, {&at, 1}); }
  void merge(Index more, const Position& more_low, const Position& more_high, std::span<const Position> examples) {
    if (more == 0) return;
    for (int axis = 0; axis < 5; ++axis) {
      low[axis] = count == 0 ? more_low[axis] : std::min(low[axis], more_low[axis]);
      high[axis] = std::max(high[axis], more_high[axis]);
    }
    count += more;
    for (const Position& at : examples) first.insert(std::ranges::upper_bound(first, at), at);
    first.resize(std::min(first.size(), kMismatchesShown));
  }
};

AssertionResult failure(const Experiment& experiment, const std::string& what) {
  const Trial& trial = experiment.trial();
  return ::testing::AssertionFailure() << fmt::format(
             "{}: {}\n  for {} (seed {}, alpha {}, beta {}{})", experiment.config(), what,
             to_text(experiment.problem()), trial.seed, trial.alpha, trial.beta, trial.prepack ? ", prepacked" : "");
}

template <class Check>
AssertionResult catching(const Experiment& experiment, Check check) {
  try {
    return check();
  } catch (const std::exception& error) {
    return failure(experiment, error.what());
  }
}

AssertionResult compare(const Experiment& experiment, const std::function<bool(const Position&)>& may_be_nan) {
  const Array& output = experiment.output();
  const auto wanted = [&](const Position& at) { return rounded(experiment.problem().dtype, experiment.expected(at)); };
  const Sample sample(experiment);
  std::vector<Mismatches> by_slot(core::this_cpu().threads);
  output.for_each([&](const Position& at, int slot) {
    const double got = output.get(at);
    if (std::isfinite(got) && !sample.has(at)) return;
    if (std::isnan(got) ? !may_be_nan(at) && !std::isnan(wanted(at)) : got != wanted(at)) by_slot[slot].add(at);
  });
  Mismatches all;
  for (const Mismatches& part : by_slot) all.merge(part.count, part.low, part.high, part.first);
  if (all.count == 0) return ::testing::AssertionSuccess() << experiment.config() << sample.note();

  std::string report = fmt::format("{} of {} elements are wrong{}, from {} to {}", all.count, output.view().elements(),
                                   sample.note(), position_text(all.low), position_text(all.high));
  for (const Position& at : all.first) {
    report += fmt::format("\n  {} is {}, not {}", position_text(at), output.get(at), wanted(at));
  }
  return failure(experiment, report);
}

// The root-mean-square error, relative to the results, that arithmetic may add to their rounding.
double arithmetic_error(const Experiment& experiment) {
  const DType type = experiment.problem().dtype;
  const double roundoff = type == DType::f64 ? 0x1p-53 : 0x1p-24;
  // Rounding to nearest wanders as the root of the number of terms. Rounded tf32 operands give 3e-4; truncated, 7e-4.
  return roundoff * (2 + std::sqrt(static_cast<double>(experiment.terms()))) + (type == DType::tf32 ? 4.5e-4 : 0);
}

AssertionResult check_accuracy(const Experiment& experiment) {
  struct Squares {
    double values = 0, rounding = 0, errors = 0;
  };
  const Sample sample(experiment);
  std::vector<Squares> by_slot(core::this_cpu().threads);
  experiment.output().for_each([&](const Position& at, int slot) {
    const double got = experiment.output().get(at);
    if (std::isfinite(got) && !sample.has(at)) return;
    const double exact = experiment.expected(at);
    by_slot[slot].values += exact * exact;
    by_slot[slot].rounding += std::pow(rounded(experiment.problem().dtype, exact) - exact, 2);
    by_slot[slot].errors += std::pow(got - exact, 2);
  });
  Squares all;
  for (const Squares& part : by_slot) {
    all = {all.values + part.values, all.rounding + part.rounding, all.errors + part.errors};
  }
  const double error = std::sqrt(all.errors / all.values);
  const double limit = 1.02 * std::sqrt(all.rounding / all.values) + arithmetic_error(experiment);
  const std::string figures = fmt::format("the relative error is {:.3g}, and the limit {:.3g}", error, limit);
  if (all.errors == 0 || error <= limit) return ::testing::AssertionSuccess() << experiment.config() << ": " << figures;
  return failure(experiment, figures);
}

}  // namespace

AssertionResult is_exact(Experiment& experiment, const Target& target) {
  return catching(experiment, [&] {
    experiment.run(target);
    return compare(experiment, [](const Position&) { return false; });
  });
}

AssertionResult is_exact(const core::Problem& problem, const Target& target, const Trial& trial) {
  Experiment experiment(problem, trial);
  experiment.fill_with_integers();
  return is_exact(experiment, target);
}

AssertionResult confines_nan(const core::Problem& problem, const Target& target, std::uint64_t seed) {
  Experiment experiment(problem, {.seed = seed});
  experiment.fill_with_integers();
  Array& image = experiment.image();
  if (image.view().elements() == 0) return is_exact(experiment, target);
  // Half of the time on each axis it lies at an end, where padding and ragged tiles are.
  Position spot{};
  for (int axis = 0; axis < 5; ++axis) {
    const std::uint64_t bits = scramble(seed, axis), size = image.view().sizes[axis];
    spot[axis] = bits % 4 == 0 ? 0 : bits % 4 == 1 ? size - 1 : bits / 4 % size;
  }
  image.set(spot, std::numeric_limits<double>::quiet_NaN());

  // In an overlapping view, one element belongs to several channels.
  std::vector<char> has_nan(image.view().sizes[1]);
  image.for_each([&](const Position& at, int) {
    if (std::isnan(image.get(at))) has_nan[at[1]] = 1;
  });
  const core::Convolution& conv = experiment.convolution();
  const auto is_tap_of_its_channel = [&](const Position& at) {
    return conv.pass == core::Pass::weight_gradient && has_nan[at[0] / conv.k_per_group() * conv.c_per_group() + at[1]];
  };
  return catching(experiment, [&] {
    experiment.run(target);
    AssertionResult result = compare(experiment, is_tap_of_its_channel);
    return result ? result : result << " with a NaN at " << position_text(spot);
  });
}

AssertionResult is_accurate_and_repeatable(const core::Problem& problem, const Target& target, std::uint64_t seed) {
  Experiment experiment(problem, {.seed = seed});
  experiment.fill_with_reals();
  return catching(experiment, [&] {
    const std::span<const std::byte> output(experiment.output().data(), experiment.output().size());
    experiment.run(target);
    const std::vector<std::byte> first(output.begin(), output.end());
    experiment.run(target);
    if (!std::ranges::equal(first, output)) return failure(experiment, "a second run gave other bits");
    return check_accuracy(experiment);
  });
}

}  // namespace haloconv::testing
