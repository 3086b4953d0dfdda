#include "checking/check.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <vector>

#include "checking/parallel.hpp"
#include "checking/sample.hpp"
#include "core/route.hpp"

namespace haloconv::checking {
namespace {

using core::DType;
using core::Index;

// Channels of one sample. Each may take a pass over that sample.
Index affordable_moments(const core::Problem& problem) {
  constexpr Index kBudget = 1 << 26, kLeast = 4;  // In elements.
  return std::max(kLeast, kBudget / (problem.k * core::product(output_size(problem))));
}

Index affordable_samples(const core::Problem& problem) {
  const core::Convolution conv = plain_convolution(problem);
  constexpr double kBudget = 1 << 27;  // In products.
  constexpr double kCostOfElement = 64, kCostOfTap = 4;
  constexpr Index kLeast = 64;
  const bool visits_taps = conv.pass == core::Pass::forward || conv.pass == core::Pass::data_gradient;
  const double taps = visits_taps ? core::product(conv.filter()) : 0;
  return std::max(kLeast, static_cast<Index>(kBudget / cost_of_fusions(problem) /
                                             (terms_per_output(conv) + kCostOfTap * taps + kCostOfElement)));
}

// In fixed batches, which the compiler vectorises: an output can be tens of GiB.
template <class Bits>
Index count_with_bits_set(const void* data, Index begin, Index end, Bits mask) {
  constexpr int kBatch = 256;
  const Bits* elements = static_cast<const Bits*>(data);
  Index count = 0;
  for (; begin + kBatch <= end; begin += kBatch) {
    Bits in_batch = 0;
    for (int i = 0; i < kBatch; ++i) in_batch += (elements[begin + i] & mask) == mask;
    count += in_batch;
  }
  for (; begin < end; ++begin) count += (elements[begin] & mask) == mask;
  return count;
}

Index count_not_finite(DType type, const void* data, Index elements) {
  std::atomic<Index> total = 0;
  for_each_range(elements, 1 << 20, [&](Index begin, Index end) {
    switch (type) {
      case DType::f16: total += count_with_bits_set<std::uint16_t>(data, begin, end, 0x7c00); break;
      case DType::bf16: total += count_with_bits_set<std::uint16_t>(data, begin, end, 0x7f80); break;
      case DType::f64: total += count_with_bits_set<std::uint64_t>(data, begin, end, 0x7ffULL << 52); break;
      default: total += count_with_bits_set<std::uint32_t>(data, begin, end, 0x7f800000);
    }
  });
  return total;
}

struct Scan {
  std::vector<double> sampled;
  Index finite = 0;
  Index first_not_finite = -1;
};

Scan scan_output(const Memory& output, DType type, const std::vector<Sample>& samples) {
  const Index size = core::size_of(type), span = output.size() / size;
  const Index chunk_elements = std::min(span, (Index{32} << 20) / size);
  std::vector<std::byte> chunk(chunk_elements * size);
  Scan scan;
  for (Index first = 0; first < span; first += chunk_elements) {
    const Index count = std::min(chunk_elements, span - first);
    output.download(chunk.data(), count * size, first * size);
    const Index not_finite = count_not_finite(type, chunk.data(), count);
    scan.finite += count - not_finite;
    for (Index i = 0; not_finite > 0 && scan.first_not_finite < 0; ++i) {
      if (!std::isfinite(core::load_element(type, chunk.data(), i))) scan.first_not_finite = first + i;
    }
    for (auto i = scan.sampled.size(); i < samples.size() && samples[i].offset < first + count; ++i) {
      scan.sampled.push_back(core::load_element(type, chunk.data(), samples[i].offset - first));
    }
  }
  return scan;
}

// The gaps of a strided output start as NaN and must stay so.
std::string coverage_failure(const core::Problem& problem, const core::Parameter& output, const Scan& scan) {
  const core::View& view = output.view;
  if (scan.finite > view.elements()) return "gaps between the output's elements were overwritten";
  if (scan.finite == view.elements()) return {};
  std::string text =
      fmt::format("{} of {} elements are unwritten or not finite", view.elements() - scan.finite, view.elements());
  if (output.role != core::Role::output) text += fmt::format(" in {}", name(output.role));
  if (view.span() == view.elements()) {
    text += ", the first at " + index_text(problem, position_at(view, scan.first_not_finite));
  }
  return text;
}

}  // namespace

std::unique_ptr<Checker::Prepared> Checker::prepared_for(const Subject& subject) {
  const core::Problem& problem = subject.problem;
  if (std::unique_ptr<Prepared> last = std::move(last_);
      last && last->problem == problem && last->device == subject.device) {
    last->workload.start_over(subject.workspace_bytes);
    return last;
  }
  Workload workload(problem, subject.device, subject.workspace_bytes, options_.values, options_.seed);
  const Index count = options_.samples > 0 ? options_.samples : affordable_samples(problem);
  std::vector<Expectation> expectations = expectations_of(problem, workload, options_.values, count, options_.seed);
  return std::make_unique<Prepared>(Prepared{problem, subject.device, std::move(workload), std::move(expectations)});
}

Report Checker::check(const Subject& subject) {
  std::unique_ptr<Prepared> prepared = prepared_for(subject);
  const auto& [problem, device, workload, expectations] = *prepared;
  subject.run(workload.on_device());

  Report all{.failure = workload.overwritten_guard()};
  for (const Expectation& expectation : expectations) {
    const core::Parameter& output = expectation.output();
    const Scan scan = scan_output(workload.output(output.role), problem.dtype, expectation.samples());
    const Report report = expectation.compare(scan.sampled, subject.tensor_cores);
    all.elements += report.elements;
    all.compared += report.compared;
    all.relative_error = std::max(report.relative_error, all.relative_error);
    all.tolerance_used = std::max(report.tolerance_used, all.tolerance_used);
    if (all.passed()) all.failure = coverage_failure(problem, output, scan);
    if (all.passed()) all.failure = report.failure;
  }
  if (all.passed()) all.failure = fault_of_moments(problem, workload, affordable_moments(problem), options_.seed);
  if (all.passed()) last_ = std::move(prepared);  // A wrong kernel may have written to the inputs.
  return all;
}

Report Checker::check(const plan::Plan& plan) {
  const auto run = [&](const core::Arguments& arguments) { plan.run(arguments); };
  return check({plan.problem(), plan.device(), plan.choice().workspace_bytes, plan.choice().tensor_cores, run});
}

Report check(const Subject& subject, const Options& options) { return Checker(options).check(subject); }

Report check(const plan::Plan& plan, const Options& options) { return Checker(options).check(plan); }

}  // namespace haloconv::checking
