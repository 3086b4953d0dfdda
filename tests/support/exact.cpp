#include "support/exact.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "checking/accuracy.hpp"
#include "checking/bounds.hpp"
#include "checking/expectation.hpp"
#include "checking/moments.hpp"
#include "core/problem_text.hpp"
#include "support/experiment.hpp"

namespace haloconv::testing {
namespace {

using core::Index;
using core::Role;
using ::testing::AssertionResult;

constexpr double kReferenceTermsPerThread = 3e8;
constexpr Index kTermsPerElement = 64;  // What finding an element's operands costs.
constexpr std::size_t kMismatchesShown = 12;

std::string position_text(const Position& at) {
  return fmt::format("[{}, {}, {}, {}, {}]", at[0], at[1], at[2], at[3], at[4]);
}

// Picks the elements for which the reference is computed.
class Sample {
 public:
  Sample(const Experiment& experiment, const Array& output) : output_(output) {
    const double work = static_cast<double>(output.view().elements()) *
                        static_cast<double>(experiment.terms() + kTermsPerElement) *
                        checking::cost_of_fusions(experiment.problem());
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

// Those of the output as it was stored, or its sums.
AssertionResult check_moments(const Experiment& experiment) {
  const auto values_of = [&](Role role, core::DType type) {
    return [data = experiment.array(role).data(), type](Index offset) { return load_element(type, data, offset); };
  };
  const core::DType type = experiment.problem().dtype;
  const checking::StoredValues stored{values_of(Role::output, type), values_of(Role::moments, real_type(type)),
                                      experiment.host_arguments()};
  for (Index channel = 0; channel < experiment.array(Role::moments).view().elements() / 2; ++channel) {
    if (const std::string fault = fault_of_moments(experiment.problem(), stored, channel); !fault.empty())
      return failure(experiment, fault);
  }
  return ::testing::AssertionSuccess();
}

// Passes with the message of the output's own check.
template <class Check>
AssertionResult check_each_output(const Experiment& experiment, const Check& check) {
  AssertionResult result = check(Role::output);
  if (!result) return result;
  if (experiment.array(Role::x2_gradient).size() > 0) {
    if (AssertionResult second = check(Role::x2_gradient); !second) return second << " in x2_gradient";
  }
  const AssertionResult moments = check_moments(experiment);
  return moments ? result : moments;
}

AssertionResult compare(const Experiment& experiment, Role role,
                        const std::function<bool(const Position&)>& may_be_nan) {
  const Array& output = experiment.array(role);
  cpu::FusedReference reference = experiment.reference();
  reference.tabulate();
  const double error = checking::summing_error_on_integers(experiment.problem(), experiment.terms());
  const double fft_error = checking::fft_error_on_integers(experiment.problem());
  const auto wanted = [&](const Position& at) {
    const cpu::Sum sum = reference.sum(role, at);
    return checking::bounds_of(experiment.problem(), sum, (error > 0 ? error * sum.magnitude : 0) + fft_error);
  };
  const Sample sample(experiment, output);
  std::vector<Mismatches> by_slot(core::this_cpu().threads);
  output.for_each([&](const Position& at, int slot) {
    const double got = output.get(at);
    if (std::isfinite(got) ? !sample.has(at) : std::isnan(got) && may_be_nan(at)) return;
    if (!wanted(at).holds(got)) by_slot[slot].add(at);
  });
  Mismatches all;
  for (const Mismatches& part : by_slot) all.merge(part.count, part.low, part.high, part.first);
  if (all.count == 0) return ::testing::AssertionSuccess() << experiment.config() << sample.note();

  std::string report = fmt::format("{} of {} elements are wrong{}, from {} to {}", all.count, output.view().elements(),
                                   sample.note(), position_text(all.low), position_text(all.high));
  for (const Position& at : all.first) {
    const checking::Bounds bounds = wanted(at);
    report += fmt::format("\n  {} is {}, not {}", position_text(at), output.get(at), bounds.ideal);
    if (bounds.low < bounds.high) report += fmt::format(" ({} to {})", bounds.low, bounds.high);
  }
  return failure(experiment, report);
}

AssertionResult compare(const Experiment& experiment, const std::function<bool(const Position&)>& may_be_nan) {
  return check_each_output(experiment, [&](Role role) { return compare(experiment, role, may_be_nan); });
}

AssertionResult check_accuracy(const Experiment& experiment, Role role) {
  const core::Problem& problem = experiment.problem();
  const Array& output = experiment.array(role);
  cpu::FusedReference reference = experiment.reference();
  reference.tabulate();
  const Sample sample(experiment, output);
  std::vector<checking::Accuracy> by_slot(core::this_cpu().threads);
  output.for_each([&](const Position& at, int slot) {
    const double got = output.get(at);
    if (!std::isfinite(got) || sample.has(at)) by_slot[slot].add(problem, reference.sum(role, at), got);
  });
  checking::Accuracy all;
  for (const checking::Accuracy& part : by_slot) all.merge(part);
  const double error = all.error(), limit = all.limit(problem, static_cast<double>(experiment.terms()));
  const std::string figures = fmt::format("the relative error is {:.3g}, and the limit {:.3g}", error, limit);
  if (error <= limit) return ::testing::AssertionSuccess() << experiment.config() << ": " << figures;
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
  const bool in_x2 = seed % 2 == 0 && !problem.transposed && experiment.array(Role::x2).size() > 0;
  Array& image = in_x2 ? experiment.array(Role::x2) : experiment.image();
  if (image.view().elements() == 0) return is_exact(experiment, target);
  // Half of the time on each axis it lies at an end, where padding and ragged tiles are.
  Position spot{};
  for (int axis = 0; axis < 5; ++axis) {
    const std::uint64_t bits = scramble(seed, axis), size = image.view().sizes[axis];
    spot[axis] = bits % 4 == 0 ? 0 : bits % 4 == 1 ? size - 1 : bits / 4 % size;
  }
  image.set(spot, std::numeric_limits<double>::quiet_NaN());

  // In an overlapping view, one element belongs to several channels.
  std::vector<char> has_nan(std::max(problem.c, problem.k));
  const Index first_channel = in_x2 && problem.on_input.join_channels > 0 ? problem.c - image.view().sizes[1] : 0;
  image.for_each([&](const Position& at, int) {
    if (std::isnan(image.get(at))) has_nan[first_channel + at[1]] = 1;
  });
  const core::Convolution& conv = experiment.convolution();
  const auto is_tap_of_its_channel = [&](const Position& at) {
    return conv.pass == core::Pass::weight_gradient && has_nan[at[0] / conv.k_per_group() * conv.c_per_group() + at[1]];
  };
  return catching(experiment, [&] {
    experiment.run(target);
    AssertionResult result = compare(experiment, is_tap_of_its_channel);
    return result ? result : result << " with a NaN at " << image.name() << position_text(spot);
  });
}

AssertionResult is_accurate_and_repeatable(const core::Problem& problem, const Target& target, std::uint64_t seed) {
  Experiment experiment(problem, {.seed = seed});
  experiment.fill_with_reals();
  return catching(experiment, [&] {
    const auto run = [&] {
      experiment.run(target);
      std::vector<std::byte> bits;
      for (const Role role : {Role::output, Role::x2_gradient, Role::moments}) {
        const Array& output = experiment.array(role);
        bits.insert(bits.end(), output.data(), output.data() + output.size());
      }
      return bits;
    };
    if (const auto first = run(); run() != first) return failure(experiment, "a second run gave other bits");
    return check_each_output(experiment, [&](Role role) { return check_accuracy(experiment, role); });
  });
}

}  // namespace haloconv::testing
