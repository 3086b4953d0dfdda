// The mma_wgrad family: the weight gradient on any tensor cores from Turing on.

#include "cuda/families/dense/numbers.hpp"
#include "cuda/families/dense/reshape.hpp"
#include "cuda/families/mma/wgrad_design.hpp"
#include "cuda/families/reduction.hpp"
#include "cuda/families/shape.hpp"
#include "cuda/families/transform/family.hpp"

namespace haloconv::cuda {
namespace mma {
namespace {

using core::Convolution;
using core::Index;
using dense::ceil_div;
using kernels::divisor_of;
using kernels::mma::WgradParams;

Launch wgrad_launch(const Convolution& c, const Knobs& knobs, const WgradDesign& design) {
  const kernels::mma::WgradShape shape{design.work.consumers, design.x.intake, design.y.intake, knobs.folded};
  Launch launch{
      .kernel = with_shape(Kernel{"mma/wgrad.cuh", "mma::Wgrad", {}}.with_type("T", core::name(c.operand_type())),
                           "mma::WgradShape", shape),
      .grid = {design.params.dw_tiles.count.value * design.params.dw_tiles.splits, 1, 1},
      .threads = shape.consumers.threads(),
      .shared_bytes = design.work.shared_bytes};
  launch.set_params(design.params);
  add_map(launch, dense::assembled_input(c), design.x, Buffer::image);
  add_map(launch, y_of(c), design.y, Buffer::other);
  return launch;
}

Launch sum_dw_tiles(const Convolution& c, const Knobs& knobs, const WgradParams& p) {
  const kernels::mma::DwTiles& tiles = p.dw_tiles;
  const core::Strides& strides = c.w.strides;
  const Index y_block = y_block_of(knobs), elements = elements_of(tiles, knobs);
  const Index segment = tiles.inner_taps[3].value, overhangs = c.filter()[2] % segment != 0 ? 1 : 0;
  const PartialLayout layout{
      .digits = {{.radix = kWindow, .column_step = 1},
                 {.radix = segment, .stride = strides[4], .tap_step = overhangs},
                 {tiles.inner_taps[2].value, strides[3]},
                 {tiles.inner_taps[1].value, strides[2]},
                 {.radix = tiles.windows, .column_step = kWindow},
                 {y_block, strides[0], 1},
                 {.radix = tiles.outer_taps[3].value, .stride = segment * strides[4], .tap_step = overhangs * segment},
                 {tiles.outer_taps[2].value, strides[3]},
                 {tiles.outer_taps[1].value, strides[2]},
                 {.radix = tiles.x_blocks.value, .column_step = kWindow * tiles.windows},
                 {tiles.y_blocks.value, y_block * strides[0], y_block},
                 {c.groups, p.y.channels * strides[0]}},
      .count = tiles.count.value * elements,
      .first = tiles.first * elements,
      .rows = p.y.channels,
      .columns = p.x.channels,
      .row_taps = c.filter()[2],
      .column_stride = strides[1],
      .wrap = p.x.stored_channels.value,
      .wrap_stride = strides[4],
      .taps = tiles.taps.value,
      .align = c.align};
  return sum_partials(c.dtype, layout, Index{tiles.splits} * tiles.teams);
}

core::Candidates search(const Convolution& convolution, const core::Gpu& gpu, const std::optional<Knobs>& like) {
  if (convolution.pass != core::Pass::weight_gradient) return core::reject("it serves the weight gradient");
  if (std::string reason = rejection(convolution, gpu); !reason.empty()) return core::reject(std::move(reason));
  return wgrad_designs(dense::reshaped(convolution), gpu, like).best("mma_wgrad");
}

core::Candidates candidates(const Convolution& convolution, const core::Gpu& gpu) {
  return search(convolution, gpu, std::nullopt);
}

core::Candidates adapt(const Convolution& convolution, const core::Gpu& gpu, const core::Config& config) {
  return search(convolution, gpu, Knobs::from(config));
}

// A gradient whose dw tiles overflow the scratch is made in several rounds.
Recipe recipe(const Convolution& convolution, const core::Gpu& gpu, const core::Config& config) {
  const Convolution c = dense::reshaped(convolution);
  const Knobs knobs = Knobs::from(config);
  WgradDesign design = design_wgrad(c, dense::assembled_input(c), gpu, knobs).value();
  kernels::mma::DwTiles& dw_tiles = design.params.dw_tiles;
  const Index shares_bytes = scratch_bytes_of(dw_tiles, knobs) * dw_tiles.splits;
  const int rounds = ceil_div(design.dw_tiles, static_cast<int>(kLargestScratch / shares_bytes));
  const int per_round = ceil_div(design.dw_tiles, rounds);
  Recipe recipe{.scratch_bytes = shares_bytes * per_round, .tensor_cores = true};
  for (; dw_tiles.first < design.dw_tiles; dw_tiles.first += per_round) {
    dw_tiles.count = divisor_of(std::min(per_round, design.dw_tiles - dw_tiles.first));
    recipe.launches.push_back(wgrad_launch(c, knobs, design));
    recipe.launches.push_back(sum_dw_tiles(c, knobs, design.params));
  }
  return recipe;
}

constexpr Family kFamily{.name = "mma_wgrad",
                         .candidates = candidates,
                         .recipe = recipe,
                         .fuses = true,
                         .adapt = adapt,
                         .uses_mma_sync = true};

}  // namespace
}  // namespace mma

extern const Family kMmaWgrad = transform::extended<mma::kFamily>();

}  // namespace haloconv::cuda
