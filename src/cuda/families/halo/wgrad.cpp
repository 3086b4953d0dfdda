// The halo_wgrad family: the weight gradient on Hopper's tensor cores.

#include "cuda/families/dense/fusion.hpp"
#include "cuda/families/dense/reshape.hpp"
#include "cuda/families/halo/common.hpp"
#include "cuda/families/halo/wgrad_design.hpp"
#include "cuda/families/reduction.hpp"
#include "cuda/families/transform/family.hpp"

namespace haloconv::cuda {
namespace halo {
namespace {

using kernels::divisor_of;
using kernels::halo::WgradParams;

Launch wgrad_launch(const WgradLayer& layer, const WgradDesign& design, const WgradParams& p) {
  const auto& shape = design.shape;
  Launch launch{.kernel = with_shape(halo_kernel(layer.x.dtype, "wgrad.cuh", "Wgrad"), "halo::WgradShape", shape),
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
  using kernels::halo::kWindow;
  const auto& shape = design.shape;
  const auto& tiles = round.dw_tiles;
  const auto& [first_tap, group_stride, y_stride, x_stride, tap_strides] = round.gradient;
  // With the stem loader, x's channels count taps by channels.
  const int stem_taps = std::max(shape.x.access.stem_taps, 1);
  const core::Index taps = layer.convolution.filter()[2], segment = shape.width.taps,
                    overhangs = taps % segment != 0 ? 1 : 0;
  const PartialLayout layout{.digits = {{.radix = kWindow, .column_step = 1},
                                        {.radix = segment, .stride = tap_strides[2], .tap_step = overhangs},
                                        {shape.height.taps, tap_strides[1]},
                                        {shape.depth_taps, tap_strides[0]},
                                        {shape.y_channels(), y_stride, 1},
                                        {.radix = shape.x_channels() / kWindow, .column_step = kWindow},
                                        {.radix = tiles.column_taps.value,
                                         .stride = segment * tap_strides[2],
                                         .tap_step = overhangs * segment},
                                        {tiles.row_taps.value, tap_strides[1]},
                                        {tiles.depth_taps.value, tap_strides[0]},
                                        {.radix = tiles.x_blocks.value, .column_step = shape.x_channels()},
                                        {tiles.y_blocks.value, shape.y_channels() * y_stride, shape.y_channels()},
                                        {layer.convolution.groups, group_stride}},
                             .count = core::Index{tiles.count.value} * shape.dw_tile(),
                             .first = core::Index{tiles.first} * shape.dw_tile(),
                             .origin = first_tap,
                             .rows = layer.y.channels,
                             .columns = layer.x.channels * stem_taps,
                             .row_taps = taps,
                             .column_stride = x_stride,
                             .wrap = layer.x.channels,
                             .wrap_stride = tap_strides[2],
                             .taps = shape.taps(),
                             .align = layer.x.align};
  return sum_partials(layer.convolution.dtype, layout, round.splits);
}

std::string rejection(const core::Convolution& convolution, const core::Gpu& gpu) {
  if (convolution.pass != core::Pass::weight_gradient) return "it serves the weight gradient";
  if (std::string reason = common_rejection(convolution, gpu); !reason.empty()) return reason;
  return convolution.operand_type() == core::DType::tf32 ? "wgmma transposes only 16-bit operands"
                                                         : dense::fusion_rejection(convolution);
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

constexpr Family kFamily{
    .name = "halo_wgrad", .candidates = candidates, .recipe = recipe, .fuses = true, .adapt = adapt};

}  // namespace
}  // namespace halo

extern const Family kHaloWgrad = transform::extended<halo::kFamily>();

}  // namespace haloconv::cuda
