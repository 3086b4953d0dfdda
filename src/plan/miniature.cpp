#include "plan/miniature.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include "core/error.hpp"
#include "core/rank.hpp"
#include "plan/only_recipe.hpp"
#include "plan/routes.hpp"

namespace haloconv::plan {
namespace {

using core::Index;

// What is worth keeping of each kind of extent. The one that is furthest above it is halved first.
constexpr double kSamples = 1, kPixels = 8, kChannels = 32, kGroups = 16;

constexpr double kMostCost = 64;

// Keeps the remainder by 16 where it can, or else an odd size odd, since alignment picks kernels.
Index halved(Index size) {
  if (size >= 32) return size - size / 32 * 16;
  return size > 3 && size % 2 == 1 ? size / 2 | 1 : (size + 1) / 2;
}

// For other sizes: the axes keep their order, and a gap after one stays a gap of the same alignment.
core::Strides restrided(const core::View& old, const core::View& resized) {
  constexpr Index kAlignment = 64;
  std::array<int, 5> order{};
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int axis) { return old.strides[axis]; });
  core::Strides strides = old.strides;
  Index old_extent = 1, extent = 1;
  for (const int axis : order) {
    if (old.sizes[axis] <= 1 || old.strides[axis] == 0) continue;
    const Index gap = old.strides[axis] - old_extent;
    if (gap >= 0) strides[axis] = extent + std::min(gap, kAlignment + gap % kAlignment);
    old_extent = old.strides[axis] * old.sizes[axis];
    extent = strides[axis] * resized.sizes[axis];
  }
  return strides;
}

// One way to make an operation smaller. The result may be invalid.
template <class Kind>
struct Cut {
  double excess;
  std::function<void(Kind&)> apply;
};

template <class Kind>
Cut<Kind> cut(Index size, double worth_keeping, std::type_identity_t<std::function<void(Kind&)>> apply) {
  return {size > 1 ? static_cast<double>(size) / worth_keeping : 0, std::move(apply)};
}

std::vector<Cut<core::Problem>> cuts_of(const core::Problem& problem) {
  using core::Problem;
  const auto halve_channels = [](Index& channels, Index groups) { channels = halved(channels / groups) * groups; };
  const auto halve_groups = [](Problem& p) {
    const Index groups = halved(p.groups);
    for (Index* channels : {&p.c, &p.k, &p.on_input.join_channels}) *channels = *channels / p.groups * groups;
    p.groups = groups;
  };
  const auto halve_inputs = [=](Problem& p) {
    p.c -= p.on_input.join_channels;
    halve_channels(p.c, p.groups);
    halve_channels(p.on_input.join_channels, p.groups);
    p.c += p.on_input.join_channels;
  };
  std::vector cuts{
      cut<Problem>(problem.n, kSamples, [](Problem& p) { p.n = halved(p.n); }),
      cut<Problem>(problem.groups, kGroups, halve_groups),
      cut<Problem>(problem.c / problem.groups, kChannels, halve_inputs),
      cut<Problem>(problem.k / problem.groups, kChannels, [=](Problem& p) { halve_channels(p.k, p.groups); })};
  // Half may be too few for a route, or no longer fill the same tiles.
  for (Index Problem::*const channels : {&Problem::c, &Problem::k}) {
    for (const Index fewer : {192, 64}) {
      cuts.push_back(cut<Problem>(problem.*channels / problem.groups - fewer, 4 * kChannels,
                                  [=](Problem& p) { p.*channels -= fewer * p.groups; }));
    }
  }
  for (int axis = 0; axis < 3; ++axis) {
    cuts.push_back(
        cut<Problem>(problem.input[axis], kPixels, [=](Problem& p) { p.input[axis] = halved(p.input[axis]); }));
  }
  return cuts;
}

void restride(const core::Problem& old, core::Problem& problem) {
  if (problem.layout != core::Layout::strided) return;
  core::Problem dense = problem;
  dense.layout = core::Layout::first;
  validate(dense);
  for (const core::Tensor tensor : tensors_of(problem)) {
    problem.*strides_member(tensor) = restrided(view_of(old, tensor), view_of(dense, tensor));
  }
}

std::vector<Cut<core::Norm>> cuts_of(const core::Norm& norm) {
  using core::Norm;
  const auto halve = [](int axis) { return [=](Norm& n) { n.sizes[axis] = halved(n.sizes[axis]); }; };
  const auto halve_groups = [](Norm& n) {
    n.sizes[1] = n.group_channels() * halved(n.groups);
    n.groups = halved(n.groups);
  };
  std::vector cuts{cut<Norm>(norm.samples(), kSamples, halve(0)),
                   norm.kind == core::NormKind::group ? cut<Norm>(norm.groups, kSamples, halve_groups)
                                                      : cut<Norm>(norm.channels(), kChannels, halve(1))};
  for (int axis = 2; axis < 5; ++axis) cuts.push_back(cut<Norm>(norm.sizes[axis], kPixels, halve(axis)));
  return cuts;
}

void restride(const core::Norm& old, core::Norm& norm) {
  for (core::Strides& strides : norm.strides) strides = restrided({old.sizes, strides}, {norm.sizes, {}});
}

std::vector<Cut<core::Copy>> cuts_of(const core::Copy& copy) {
  std::vector<Cut<core::Copy>> cuts;
  cuts.reserve(copy.axes.size());
  for (std::size_t index = 0; index < copy.axes.size(); ++index) {
    cuts.push_back(cut<core::Copy>(copy.axes[index].y_size, kPixels, [=](core::Copy& c) {
      core::CopyAxis& axis = c.axes[index];
      Index &source = c.gradient ? axis.y_size : axis.x_size, &result = c.gradient ? axis.x_size : axis.y_size;
      const bool resamples = c.mapping == core::Mapping::nearest || c.mapping == core::Mapping::linear;
      result = resamples ? result * halved(source) / source : result - source + halved(source);
      source = halved(source);
    }));
  }
  return cuts;
}

void restride(const core::Copy& old, core::Copy& copy) {
  using core::CopyAxis, core::Tensor;
  for (const auto& [tensor, member] : {std::pair{Tensor::x, &CopyAxis::x_stride},
                                       {Tensor::x2, &CopyAxis::x2_stride},
                                       {Tensor::y, &CopyAxis::y_stride}}) {
    const core::Strides strides = restrided(old.view(tensor), copy.view(tensor));
    for (std::size_t index = 0; index < copy.axes.size(); ++index) copy.axes[index].*member = strides.rbegin()[index];
  }
}

std::vector<Cut<core::Pool>> cuts_of(const core::Pool& pool) {
  using core::Pool;
  std::vector cuts{cut<Pool>(pool.n, kSamples, [](Pool& p) { p.n = halved(p.n); }),
                   cut<Pool>(pool.c, kChannels, [](Pool& p) { p.c = halved(p.c); })};
  for (int axis = 0; axis < 3; ++axis)
    cuts.push_back(cut<Pool>(pool.input[axis], kPixels, [=](Pool& p) { p.input[axis] = halved(p.input[axis]); }));
  return cuts;
}

void restride(const core::Pool& /*old*/, core::Pool& /*dense*/) {}

class Shrinker {
 public:
  // With no wanted kernels, any of the family will do.
  Shrinker(const Choice& choice, const core::Gpu& gpu, std::span<const cuda::Kernel> wanted)
      : choice_(choice), gpu_(gpu), wanted_(wanted), compiled_(distinct_kernels(choice.recipe)) {}

  template <class Kind>
  Miniature shrink(Kind operation) const {
    Choice choice = choice_;
    std::vector<bool> is_stuck(cuts_of(operation).size());
    for (double cost = cost_to_check(operation); cost > 1;) {
      std::vector<Cut<Kind>> cuts = cuts_of(operation);
      for (std::size_t index = 0; index < cuts.size(); ++index) cuts[index].excess *= is_stuck[index] ? 0 : 1;
      const auto best = std::ranges::max_element(cuts, {}, &Cut<Kind>::excess);
      if (best->excess == 0) break;
      Kind smaller = operation;
      best->apply(smaller);
      if (std::optional<Choice> alike = try_choice(operation, smaller)) {
        operation = std::move(smaller);
        choice = std::move(*alike);
        cost = cost_to_check(operation);
      } else {
        is_stuck[best - cuts.begin()] = true;
      }
    }
    return {std::move(operation), std::move(choice)};
  }

 private:
  template <class Kind>
  std::optional<Choice> try_choice(const Kind& old, Kind& smaller) const {
    try {
      restride(old, smaller);
      validate(smaller);
      if (cost_to_check(smaller) >= cost_to_check(old)) return std::nullopt;
      return choice_like(smaller);
    } catch (const core::Error&) {
      return std::nullopt;  // Such as an input that is now smaller than the filter.
    }
  }

  std::optional<Choice> choice_like(const core::Problem& problem) const {
    const cuda::Family& family = cuda::family_of(choice_.config);
    for (const bool in_halves : {false, true}) {
      if (in_halves && !input_fusion(problem)) break;
      const Routes routes(problem, gpu_, in_halves);
      for (const core::Config& config : candidates_like(choice_.config, family, routes, gpu_).configs) {
        if (auto choice = if_alike(config, recipe_of(family, routes, gpu_, config))) return choice;
      }
    }
    return std::nullopt;
  }
  std::optional<Choice> choice_like(const auto& operation) const {
    return if_alike(choice_.config, only_recipe(operation, gpu_));
  }

  std::optional<Choice> if_alike(const core::Config& config, cuda::Recipe recipe) const {
    const std::vector<cuda::Kernel> kernels = distinct_kernels(recipe);
    const auto all_within = [](std::span<const cuda::Kernel> some, std::span<const cuda::Kernel> all) {
      return std::ranges::all_of(some, [&](const cuda::Kernel& kernel) { return std::ranges::count(all, kernel) > 0; });
    };
    if (!wanted_.empty() && !(all_within(wanted_, kernels) && all_within(kernels, compiled_))) return std::nullopt;
    return Choice{config, recipe.tensor_cores, recipe.workspace_bytes(), {}, std::move(recipe)};
  }

  const Choice& choice_;
  const core::Gpu& gpu_;
  std::span<const cuda::Kernel> wanted_;
  std::vector<cuda::Kernel> compiled_;
};

}  // namespace

double cost_to_check(const core::Operation& operation) {
  constexpr double kElements = 1 << 18, kFlops = 1 << 27;
  const core::Signature signature = signature_of(operation);
  double elements = 0;
  for (const auto* parameters : {&signature.inputs, &signature.outputs}) {
    for (const core::Parameter& parameter : *parameters) elements += static_cast<double>(parameter.view.span());
  }
  const auto* problem = std::get_if<core::Problem>(&operation);
  return elements / kElements + (problem != nullptr ? flops(*problem) / kFlops : 0);
}

Miniature miniature_of(const core::Operation& operation, const Choice& choice, const core::Gpu& gpu,
                       std::span<const cuda::Kernel> wanted) {
  core::Operation given = operation;
  if (choice.align != 0) std::get<core::Problem>(given).align = choice.align;
  const auto shrunk = [&](std::span<const cuda::Kernel> kernels) {
    return std::visit([&](const auto& kind) { return Shrinker(choice, gpu, kernels).shrink(kind); }, given);
  };
  Miniature small = shrunk(wanted);
  return cost_to_check(small.operation) <= kMostCost ? std::move(small) : shrunk({});
}

std::vector<cuda::Kernel> distinct_kernels(const cuda::Recipe& recipe) {
  std::vector<cuda::Kernel> kernels;
  for (const auto* launches : {&recipe.packing, &recipe.launches}) {
    for (const cuda::Launch& launch : *launches) {
      if (std::ranges::count(kernels, launch.kernel) == 0) kernels.push_back(launch.kernel);
    }
  }
  return kernels;
}

}  // namespace haloconv::plan
