#include "plan/sharing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "core/error.hpp"
#include "core/problem_text.hpp"

namespace haloconv::plan {
namespace {

using core::Index;

// Of the larger image: too many for a split sum's scratch, and too few for 64-bit offsets.
constexpr double kLargeElements = 1 << 27;

bool has_channels_innermost(const core::Strides& strides) { return strides[1] == 1; }

// Where pixels are adjacent, the width decides how rows are aligned. Elsewhere no size does.
int align_of_any_size(const core::Problem& problem) {
  const auto has_rows = [&](core::Tensor tensor) {
    const core::View view = view_of(problem, tensor);
    return view.strides[4] == 1 || (view.sizes[1] > 1 && !has_channels_innermost(view.strides));
  };
  const bool varies = has_rows(core::Tensor::x) || has_rows(core::Tensor::y);
  return varies ? std::min(problem.align, static_cast<int>(size_of(problem.dtype))) : problem.align;
}

// The next alignment worth promising. While no plane of either image is that aligned, the promise changes nothing.
int next_align(const core::Problem& problem) {
  Index used = 1;
  for (const core::Tensor tensor : {core::Tensor::x, core::Tensor::y}) {
    const core::View view = view_of(problem, tensor);
    const bool has_planes = view.sizes[1] > 1 && view.strides[1] > 1;
    used = std::max(used, std::gcd<Index>(problem.align, has_planes ? view.strides[1] * size_of(problem.dtype) : 0));
  }
  return static_cast<int>(used / 2);
}

// Each side is so much over a multiple of the stride.
core::Problem enlarged(core::Problem problem, Index remainder) {
  if (problem.layout == core::Layout::strided) {
    problem.layout = has_channels_innermost(problem.x_strides) ? core::Layout::last : core::Layout::first;
    problem.x_strides = problem.w_strides = problem.y_strides = problem.x2_strides = {};
  }
  problem.n = 1;
  problem.pad_end = problem.pad;
  problem.output_pad = {};
  const double side =
      std::pow(kLargeElements / static_cast<double>(std::max(problem.c, problem.k)), 1.0 / problem.rank);
  for (int axis = 3 - problem.rank; axis < 3; ++axis) {
    const Index stride = problem.stride[axis], reach = (problem.filter[axis] - 1) * problem.dilation[axis];
    const Index strides = static_cast<Index>(side) / stride + reach / stride + 2;
    problem.input[axis] = problem.transposed ? strides : strides * stride + remainder;
  }
  validate(problem);
  problem.align = align_of_any_size(problem);
  return problem;
}

}  // namespace

std::string layer_of(core::Problem problem, const core::Gpu& gpu) {
  problem.n = 1;
  problem.input = {1, 1, 1};
  problem.pad_end = problem.pad;
  problem.output_pad = {};
  for (core::Strides* strides : {&problem.x_strides, &problem.y_strides, &problem.x2_strides}) {
    *strides = {0, has_channels_innermost(*strides) ? 1 : 0};
  }
  return fmt::format("{} on {}", to_text(problem), gpu.name);
}

KernelSet::KernelSet(const Choice& choice) { add(choice); }

bool KernelSet::runs(const Choice& choice) const {
  const auto is_here = [&](const cuda::Launch& launch) { return std::ranges::count(kernels_, launch.kernel) > 0; };
  return std::ranges::all_of(choice.recipe.launches, is_here) && std::ranges::all_of(choice.recipe.packing, is_here);
}

KernelSet KernelSet::with(const Choice& choice) const {
  KernelSet more = *this;
  more.add(choice);
  return more;
}

void KernelSet::add(const Choice& choice) {
  for (const auto* launches : {&choice.recipe.packing, &choice.recipe.launches}) {
    for (const cuda::Launch& launch : *launches) {
      if (std::ranges::count(kernels_, launch.kernel) == 0) kernels_.push_back(launch.kernel);
    }
  }
}

std::optional<Offer> offer_on(const KernelSet& kernels, const core::Config& config, const core::Problem& problem,
                              const core::Gpu& gpu, const Constraints& constraints, double cycles) {
  const int least_align = align_of_any_size(problem);
  for (core::Problem promised = problem; promised.align >= least_align; promised.align = next_align(promised)) {
    const core::Candidates candidates = candidates_like(config, promised, gpu);
    const auto is_slow = [&](const core::Estimate& estimate) { return estimate.cycles >= cycles; };
    // With less alignment they would be no faster.
    if (!candidates.estimates.empty() && std::ranges::all_of(candidates.estimates, is_slow)) break;
    for (std::size_t i = 0; i < candidates.estimates.size(); ++i) {
      if (is_slow(candidates.estimates[i])) continue;
      Choice choice = choice_of(promised, gpu, candidates.configs[i]);
      if (static_cast<std::uint64_t>(choice.workspace_bytes) > constraints.workspace_limit) continue;
      if (!kernels.runs(choice)) continue;
      choice.align = promised.align;
      return Offer{std::move(choice), candidates.estimates[i].cycles};
    }
  }
  return std::nullopt;
}

std::vector<HardestSize> hardest_sizes(const core::Problem& problem, const core::Gpu& gpu) {
  std::vector<HardestSize> sizes;
  try {
    for (Index remainder = problem.stride[2] > 1 && !problem.transposed ? 1 : 0; remainder >= 0; --remainder) {
      const core::Problem large = enlarged(problem, remainder);
      sizes.push_back({large, choose(large, gpu, {}, Verdicts::needed)});
      sizes.back().choice.verdicts.clear();
    }
  } catch (const core::Error&) {
    return {};  // The layer has no large size.
  }
  return sizes;
}

Choice choice_for_all(const core::Problem& problem, const HardestSize& hardest, const core::Gpu& gpu) {
  core::Problem promised = problem;
  promised.align = std::min(problem.align, hardest.problem.align);
  const KernelSet own(hardest.choice);
  const Choice best = choose(promised, gpu, {}, Verdicts::needed);
  if (best.config.family != hardest.choice.config.family) return hardest.choice;
  for (const core::Config& config : best.verdicts.back().candidates.configs) {
    Choice choice = choice_of(promised, gpu, config);
    const KernelSet both = own.with(choice);
    if (both.size() > own.size() + 1) continue;
    const std::optional<Offer> offer = offer_on(both, config, hardest.problem, gpu, {});
    if (offer && KernelSet(choice).runs(offer->choice)) return choice;
  }
  return hardest.choice;
}

}  // namespace haloconv::plan
