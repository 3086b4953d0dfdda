// The halo_wgrad family: the weight gradient on Hopper's tensor cores.

#include "cuda/families/dense/reshape.hpp"
#include "cuda/families/halo/common.hpp"
#include "cuda/families/halo/fusion.hpp"
#include "cuda/families/halo/wgrad_design.hpp"
#include "cuda/family.hpp"

namespace haloconv::cuda {
namespace halo {
namespace {

using kernels::divisor_of;
using kernels::halo::WgradParams;

Launch wgrad_launch(const WgradLayer& layer, const WgradDesign& design, const WgradParams& p) {
  const auto& shape = design.shape;
  Launch launch{.kernel = with_shape(halo_kernel(layer.x.dtype, "wgrad.cuh", "Wgrad"), "WgradShape", shape),
                .grid = {p.dw_tiles.count.value * p.splits, 1, 1},
                .threads = shape.roles.threads(),
                .shared_bytes = design.shared_bytes};
  launch.set_params(p);
  launch.maps = tensor_maps(layer.x, shape.x, layer.swapped ? Buffer::other : Buffer::image);
  for (const TensorMap& map : tensor_maps(layer.y, shape.y, layer.swapped ? Buffer::image : Buffer::other))
    launch.maps.push_back(map);
  return launch;
}

Launch sum_dw_tiles(const WgradLayer& layer, const WgradDesign& design, const WgradParams& round) {
  using Params = kernels::halo::SumDwTilesParams;
  const auto& shape = design.shape;
  constexpr int kWindow = kernels::halo::kWindow, kEnoughBlocks = 256, kMostLines = 512;
  constexpr int kMostSplitsStraight = 8;  // The other path has more splits' loads in flight.
  const int windows = shape.x_channels() / kWindow,
            all_rows = round.dw_tiles.count.value * windows * shape.y_channels();
  int rows = 1;
  while (rows < shape.y_channels() && all_rows >= 2 * rows * kEnoughBlocks && 2 * rows * shape.taps() <= kMostLines)
    rows *= 2;
  const int lines = rows * shape.taps();
  const int teams = std::clamp(Params::kThreads / (4 * lines), 1, std::min(ceil_div(round.splits, 4), 16));
  const Params p{.dw_tiles = round.dw_tiles,
                 .splits = round.splits,
                 .teams = teams,
                 .windows = divisor_of(windows),
                 .row_blocks = divisor_of(shape.y_channels() / rows),
                 .rows = rows,
                 .row_sets = std::clamp(Params::kThreads / (shape.taps() * kWindow), 1, rows),
                 .lines = divisor_of(lines),
                 .taps = divisor_of(shape.taps()),
                 .row_taps = divisor_of(shape.height.taps),
                 .column_taps = divisor_of(shape.width.taps),
                 .stem_channels = divisor_of(layer.x.channels),
                 .x_count = layer.x.channels * std::max(shape.x.access.stem_taps, 1),
                 .taps_fastest = round.gradient.x_stride != 1,
                 .goes_straight = teams == 1 && round.splits <= kMostSplitsStraight && can_store_windows(layer, design),
                 .gradient = round.gradient};
  Launch launch{.kernel = halo_kernel(layer.x.dtype, "sum_dw_tiles.cuh", "SumDwTiles"),
                .grid = {all_rows / rows, 1, 1},
                .threads = Params::kThreads,
                .shared_bytes = p.goes_straight ? 0 : 4 * p.teams * lines * Params::kLineFloats,
                .starts_early = true};
  launch.set_params(p);
  return launch;
}

std::string rejection(const core::Convolution& convolution, const core::Gpu& gpu) {
  if (convolution.pass != core::Pass::weight_gradient) return "it serves the weight gradient";
  if (std::string reason = common_rejection(convolution, gpu); !reason.empty()) return reason;
  return convolution.dtype == core::DType::tf32 ? "wgmma transposes only 16-bit operands"
                                                : fusion_rejection(convolution);
}

core::Candidates adapt(const core::Convolution& convolution, const core::Gpu& gpu, const core::Config& config) {
  if (std::string reason = rejection(convolution, gpu); !reason.empty()) return core::reject(std::move(reason));
  return best_of(adapted_designs(reshaped(convolution), gpu, WgradKnobs::from(config)));
}

core::Candidates candidates(const core::Convolution& convolution, const core::Gpu& gpu) {
  if (std::string reason = rejection(convolution, gpu); !reason.empty()) return core::reject(std::move(reason));
  const core::Convolution c = reshaped(convolution);
  core::Candidates all = best_of(wgrad_designs(c, gpu));
  if (!all.configs.empty()) add_in_order(all, best_of(designs_in_place(c, gpu, all.configs)));
  return all;
}

Recipe recipe(const core::Convolution& convolution, const core::Gpu& gpu, const core::Config& config) {
  const WgradKnobs knobs = WgradKnobs::from(config);
  const WgradLayer layer(reshaped(convolution), knobs.swapped != 0);
  const WgradDesign design = design_wgrad(layer, gpu, knobs).value();
  WgradParams p = design.params;
  if (knobs.in_place) {
    p.dw_tiles.count = divisor_of(design.dw_tiles);
    return {.launches = {wgrad_launch(layer, design, p)}, .tensor_cores = true};
  }
  const int per_round = p.dw_tiles.count.value;
  Recipe recipe{.scratch_bytes = core::Index{4} * design.shape.dw_tile() * per_round * p.splits, .tensor_cores = true};
  for (; p.dw_tiles.first < design.dw_tiles; p.dw_tiles.first += per_round) {
    p.dw_tiles.count = divisor_of(std::min(per_round, design.dw_tiles - p.dw_tiles.first));
    recipe.launches.push_back(wgrad_launch(layer, design, p));
    recipe.launches.push_back(sum_dw_tiles(layer, design, p));
  }
  return recipe;
}

}  // namespace
}  // namespace halo

extern const Family kHaloWgrad{"halo_wgrad", halo::candidates, halo::recipe, true, halo::adapt};

}  // namespace haloconv::cuda
