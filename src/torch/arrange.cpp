#include "core/rank.hpp"
#include "torch/layer.hpp"

// PyTorch copies every tensor that is not dense. Here a slice or an offset view stays where it is, if that keeps the
// kernel which dense tensors would get. A range of channels, such as a part of a concatenation's gradient, stays if it
// keeps the family.
namespace haloconv::torch {
namespace {

using core::Pass;
using core::Problem;
using Set = std::array<bool, 4>;

constexpr Index kLeastRangeBytes = 64;
constexpr int kFilter = static_cast<int>(core::Tensor::w);

// Whether it has the order of the dense view's axes, with adjacent elements along the innermost.
bool is_slice(const core::View& dense, const Placement& placement) {
  std::vector<std::pair<Index, Index>> axes;
  for (int axis = 0; axis < 5; ++axis) {
    if (dense.sizes[axis] > 1) axes.emplace_back(dense.strides[axis], placement.strides[axis]);
  }
  std::ranges::sort(axes);
  return axes.empty() || (axes[0].second == 1 && std::ranges::is_sorted(axes, {}, &std::pair<Index, Index>::second));
}

// Of a dense channels-last tensor, and wide and aligned enough to be read at full rate.
bool is_range_of_channels(const Problem& problem, const core::View& dense, const Placement& placement) {
  const Index channels = dense.sizes[1], pixel = placement.strides[4], bytes = size_of(problem.dtype);
  if (problem.layout != core::Layout::last || pixel <= channels || channels * bytes < kLeastRangeBytes) return false;
  auto sizes = dense.sizes;
  sizes[1] = pixel;
  const core::Strides whole = core::dense_strides(sizes, core::Layout::last);
  for (int axis = 0; axis < 5; ++axis) {
    if (dense.sizes[axis] > 1 && whole[axis] != placement.strides[axis]) return false;
  }
  return (placement.align | pixel * bytes | channels * bytes) % kFullAlignment == 0;
}

Problem placed(const Problem& dense, const Placements& placements, const Set& copied) {
  Problem problem = dense;
  for (const core::Tensor tensor : tensors_of(dense)) {
    const std::optional<Placement>& placement = placements[static_cast<int>(tensor)];
    core::Strides& strides = problem.*strides_member(tensor);
    strides = core::to_strides(core::in_rank(view_of(dense, tensor).strides, dense.rank));
    if (!placement || copied[static_cast<int>(tensor)] || !reads(dense.pass, tensor)) continue;
    strides = placement->strides;
    problem.layout = core::Layout::strided;
    problem.align = std::min(problem.align, placement->align);
  }
  return problem.layout == core::Layout::strided ? problem : dense;
}

}  // namespace

Arrangement arrange(const Layer& layer, const Placements& placements, const std::vector<Pass>& passes,
                    const Chooser& choose) {
  Set irregular{}, reordered{}, beyond_ranges{};
  for (const core::Tensor tensor : tensors_of(layer.problem)) {
    const int i = static_cast<int>(tensor);
    const std::optional<Placement>& placement = placements[i];
    if (!placement || std::ranges::none_of(passes, [&](Pass pass) { return reads(pass, tensor); })) continue;
    const core::View dense = view_of(layer.problem, tensor);
    irregular[i] = true;
    reordered[i] = i != kFilter && !is_slice(dense, *placement);
    beyond_ranges[i] = i == kFilter || !is_range_of_channels(layer.problem, dense, *placement);
  }
  const auto arranged = [&](const Set& copied) {
    Arrangement arrangement{copied, {}};
    for (const Pass pass : passes) arrangement.problems.push_back(placed(layer.dense_pass(pass), placements, copied));
    return arrangement;
  };
  const auto kernels = [&](const Set& copied, bool families_only) {
    std::vector<std::string> texts;
    for (const Problem& problem : arranged(copied).problems) {
      const core::Config config = choose(problem);
      texts.push_back(families_only ? config.family : to_text(config));
    }
    return texts;
  };
  const bool keeps_ranges = beyond_ranges != irregular && kernels(beyond_ranges, true) == kernels(irregular, true);
  const Set most = keeps_ranges ? beyond_ranges : irregular;
  Set with_filter = reordered;
  with_filter[kFilter] = irregular[kFilter];
  for (const Set& fewer : {reordered, with_filter}) {
    if (fewer == most || kernels(fewer, false) == kernels(most, false)) return arranged(fewer);
  }
  return arranged(most);
}

}  // namespace haloconv::torch
