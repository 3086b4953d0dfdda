#include "cuda/families/mma/wgrad_design.hpp"

#include <numeric>

#include "cuda/families/dense/numbers.hpp"
#include "cuda/families/reduction.hpp"

namespace haloconv::cuda::mma {
namespace {

using core::Convolution;
using core::Index;
using dense::ceil_div;
using dense::round_up;
using kernels::divisor_of;
using kernels::mma::WgradParams;

constexpr int kLongestChain = 16 << 10;  // Pixels.

// Returns how many dw tiles there are.
double plan_dw_tiles(const Convolution& c, const Knobs& knobs, const Sweeps& sweeps, WgradParams& p) {
  kernels::mma::DwTiles& dw_tiles = p.dw_tiles;
  dw_tiles.x_blocks = divisor_of(ceil_div(p.x.channels, knobs.chunk));
  dw_tiles.y_blocks = divisor_of(ceil_div(p.y.channels, y_block_of(knobs)));
  dw_tiles.taps = divisor_of(sweeps[1].taps * sweeps[2].taps * sweeps[3].taps);
  dw_tiles.windows = knobs.chunk / kWindow;
  dw_tiles.splits = knobs.splits;
  dw_tiles.unit_warps = divisor_of(knobs.folded > 0 ? dw_tiles.windows * sweeps[1].taps : knobs.tiling.warps);
  dw_tiles.channel_warps = divisor_of(y_block_of(knobs) / 16 / knobs.tiling.columns);
  dw_tiles.teams = knobs.tiling.warps / dw_tiles.unit_warps.value / dw_tiles.channel_warps.value;
  double count = static_cast<double>(c.groups) * dw_tiles.x_blocks.value * dw_tiles.y_blocks.value;
  for (int axis = 1; axis < kAxes; ++axis) {
    dw_tiles.inner_taps[axis] = divisor_of(sweeps[axis].taps);
    dw_tiles.outer_taps[axis] = divisor_of(core::ceil_div(taps_of(c, knobs, axis), sweeps[axis].taps));
    p.tile.axes[axis].pad = static_cast<int>(c.pad[axis - 1]);
    p.tile.axes[axis].dilation = sweeps[axis].reach * sweeps[axis].taps;  // From one dw tile to the next.
    count *= dw_tiles.outer_taps[axis].value;
  }
  return count;
}

double least_stage_elements(const Knobs& knobs, const Sweeps& sweeps) {
  double x = knobs.chunk, y = y_block_of(knobs);
  for (int axis = 0; axis < kAxes; ++axis) {
    x *= static_cast<double>(sweeps[axis].span(knobs.tile[axis]));
    y *= knobs.tile[axis];
  }
  return x + y;
}

void count_products(Work& work, const Knobs& knobs, const WgradParams& p, int pitch, int element_bytes) {
  const auto& [warps, rows, columns] = knobs.tiling;
  const double conflicts = std::gcd(pitch, 8);
  if (knobs.folded > 0) {
    const int strips = ceil_div(p.tile.pixels / 16 / knobs.folded, p.dw_tiles.teams);
    work.products = 2.0 * strips * knobs.folded * rows;
    work.reads = strips * (3 * (knobs.folded + 2) * conflicts + knobs.folded);
    work.instructions = strips * (2.0 * knobs.folded + 12);
  } else {
    const int steps = p.tile.pixels * element_bytes / 32;
    work.products = 2.0 * steps * rows * columns;
    work.reads = steps * (rows * conflicts + columns + 0.5);
    work.instructions = steps * ((rows + 2.0) * (element_bytes == 4 ? 3 : 1) + 2);
    work.load_instructions += 10 * ceil_div(p.tile.pixels, kernels::mma::kProducers);
  }
  work.store_instructions = 4 * knobs.tiling.sums();
}

}  // namespace

int y_block_of(const Knobs& knobs) { return knobs.folded > 0 ? knobs.slice : 16 * knobs.tiling.columns; }
Index elements_of(const kernels::mma::DwTiles& tiles, const Knobs& knobs) {
  return Index{y_block_of(knobs)} * tiles.windows * tiles.taps.value * kWindow;
}
Index scratch_bytes_of(const kernels::mma::DwTiles& tiles, const Knobs& knobs) {
  return 4 * elements_of(tiles, knobs) * tiles.teams;
}

Tensor y_of(const Convolution& c) { return {c.y, c.operand_type(), c.align, static_cast<int>(c.k_per_group())}; }
Index taps_of(const Convolution& c, const Knobs& knobs, int axis) {
  return knobs.stem != 0 && axis == kWidth ? 1 : c.filter()[axis - 1];
}
Sweeps sweeps_of(const Convolution& c, const Tensor& x, const Knobs& knobs) {
  Sweeps sweeps;
  for (int axis = 1; axis < kAxes; ++axis) {
    sweeps[axis] = {.positions = static_cast<int>(c.y.spatial()[axis - 1]),
                    .taps = knobs.is_inner(axis) ? static_cast<int>(taps_of(c, knobs, axis)) : 1,
                    .reach = static_cast<int>(c.dilation[axis - 1]),
                    .stride = static_cast<int>(c.stride[axis - 1])};
  }
  if (knobs.segment > 0) sweeps[kWidth].taps = knobs.segment;
  return with_samples(sweeps, x, knobs.stem != 0);
}

std::optional<WgradDesign> design_wgrad(const Convolution& c, const Tensor& image, const core::Gpu& gpu,
                                        const Knobs& knobs) {
  const Sweeps sweeps = sweeps_of(c, image, knobs);
  const int element_bytes = image.element_bytes(), piece = kPieceBytes / element_bytes;
  if (2 * least_stage_elements(knobs, sweeps) * element_bytes > gpu.shared_bytes) return std::nullopt;
  const bool even = knobs.tile[kWidth] % 2 == 0;
  PatchRequest request{.tile = knobs.tile,
                       .pieces = y_block_of(knobs) / piece,
                       .consumers = knobs.tiling.consumers(gpu.arch),
                       .even_corners = even,
                       .may_lead = false,
                       .read_by_words = element_bytes == 4,
                       .may_be_planar = true};
  const auto y = plan_patch(y_of(c), request, gpu.arch);
  request.sweeps = sweeps;
  request.pieces = knobs.chunk / piece;
  request.even_corners =
      even && c.pad[2] % 2 == 0 && (sweeps[kWidth].taps == c.filter()[2] || sweeps[kWidth].taps % 2 == 0);
  request.may_lead = true;
  request.may_be_planar = false;
  request.stem_taps = knobs.stem != 0 ? static_cast<int>(c.filter()[2]) : 0;
  request.stem_dilation = static_cast<int>(c.dilation[2]);
  const auto x = plan_patch(image, request, gpu.arch);
  if (!x || !y) return std::nullopt;

  WgradParams p{.x = x->patch, .y = y->patch, .tile = tile_over(x->patch, sweeps, knobs.tile)};
  const double dw_tiles = plan_dw_tiles(c, knobs, sweeps, p), tiles = count_tiles(sweeps, knobs.tile);
  if (dw_tiles * static_cast<double>(elements_of(p.dw_tiles, knobs)) > PartialLayout::kMostElements || tiles > 0x1p30)
    return std::nullopt;
  p.tiles = static_cast<int>(tiles);
  p.chain = kLongestChain / p.tile.pixels;

  p.x.table = kernels::mma::kFirstTable;
  p.y.table = p.x.table + x->table_bytes;
  p.zeros = p.y.table + y->table_bytes;
  p.pixel_table = p.zeros + kPieceBytes;
  p.y.offset = round_up(p.x.bytes, 128);
  p.places = p.y.offset + p.y.bytes;
  const int stage_bytes = p.places + (knobs.folded > 0 ? 0 : 8 * (p.tile.pixels + 16));
  const auto stages = plan_stages(p.pixel_table + 4 * p.tile.pixels, stage_bytes, tiles, request.consumers, gpu);
  if (!stages) return std::nullopt;
  p.stages = *stages;

  Work work{.consumers = request.consumers,
            .shared_bytes = stages->first + stages->slots * stages->bytes,
            .blocks = dw_tiles * knobs.splits,
            .stages = 1.0 * ceil_div(p.tiles, knobs.splits)};
  work.add(*x);
  work.add(*y);
  count_products(work, knobs, p, sweeps[kWidth].pitch(), element_bytes);
  return WgradDesign{p, *x, *y, static_cast<int>(dw_tiles), work};
}

}  // namespace haloconv::cuda::mma
