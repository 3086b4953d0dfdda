// The mma_wgrad family: the weight gradient on any tensor cores from Turing on.

#include <numeric>

#include "cuda/families/dense/numbers.hpp"
#include "cuda/families/dense/reshape.hpp"
#include "cuda/families/mma/design.hpp"
#include "cuda/families/reduction.hpp"
#include "cuda/families/shape.hpp"
#include "cuda/family.hpp"
#include "reduction/params.h"

namespace haloconv::cuda {
namespace mma {
namespace {

using core::Convolution;
using core::Index;
using dense::ceil_div;
using dense::round_up;
using kernels::divisor_of;
using kernels::mma::WgradParams;

constexpr WarpTiling kWarpTilings[] = {{4, 7, 2}, {4, 7, 3}, {4, 7, 1}, {4, 5, 4},
                                       {4, 5, 2}, {4, 4, 4}, {4, 2, 4}, {4, 2, 2}};
constexpr WarpTiling kFoldedTilings[] = {{12, 9, 1}, {8, 9, 1}};
constexpr int kWindow = kernels::reduction::kLine;  // Channels of x in a unit.
constexpr int kLongestChain = 16 << 10;             // Pixels.

int y_block_of(const Knobs& knobs) { return knobs.folded > 0 ? knobs.slice : 16 * knobs.tiling.columns; }
Index elements_of(const kernels::mma::DwTiles& tiles, const Knobs& knobs) {
  return Index{y_block_of(knobs)} * tiles.windows * tiles.taps.value * kWindow;
}
// Of one block.
Index scratch_bytes_of(const kernels::mma::DwTiles& tiles, const Knobs& knobs) {
  return 4 * elements_of(tiles, knobs) * tiles.teams;
}

Tensor y_of(const Convolution& c) { return {c.y, c.dtype, c.align, static_cast<int>(c.k_per_group())}; }
// A stem has the taps of a row among its channels.
Index taps_of(const Convolution& c, const Knobs& knobs, int axis) {
  return knobs.stem != 0 && axis == kWidth ? 1 : c.filter()[axis - 1];
}
int x_channels_of(const Convolution& c, const Knobs& knobs) {
  return static_cast<int>(c.c_per_group() * c.filter()[2] / taps_of(c, knobs, kWidth));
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

struct Design {
  WgradParams params;
  PatchPlan x, y;
  int dw_tiles;
  Work work;
};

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

std::optional<Design> design_wgrad(const Convolution& c, const Tensor& image, const core::Gpu& gpu,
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
  return Design{p, *x, *y, static_cast<int>(dw_tiles), work};
}

// Tries the numbers of splits that fill the card once, twice, and so on.
// False if the design is so slow that the less promising tiles of its size need no trial.
bool rate_splits(const Convolution& c, const Tensor& x, const core::Gpu& gpu, Knobs knobs, Ranking& ranking) {
  constexpr double kHopeless = 1.2;
  auto design = design_wgrad(c, x, gpu, knobs);
  if (!design) return true;
  Work& work = design->work;
  const int tiles = design->params.tiles;
  const auto split_into = [&](int splits) {
    knobs.splits = splits;
    work.blocks = 1.0 * design->dw_tiles * splits;
    work.stages = ceil_div(tiles, splits);
    return work.blocks * static_cast<double>(scratch_bytes_of(design->params.dw_tiles, knobs));
  };
  double least = kHopeless * ranking.cutoff(knobs.tiling);
  int best = 0;
  for (int each = 0; each <= 4; ++each) {
    const int splits = std::clamp(each * gpu.multiprocessors / design->dw_tiles, 1, tiles);
    if (each > 0 && splits == knobs.splits) continue;
    const double scratch = split_into(splits), summing = summing_cycles(scratch, gpu);
    if (splits > 1 && scratch > kLargestScratch) break;
    const double cycles = ranking.cycles_of(work, least - summing) + summing;
    if (cycles < least) least = cycles, best = splits;
  }
  if (best == 0) return false;
  const double summing = summing_cycles(split_into(best), gpu);
  ranking.add(knobs, work, summing, least);
  return true;
}

// The taps that a patch may serve. Those with more tend to be faster, and a good design found early spares the most
// trials.
std::vector<Knobs> tap_choices(const Convolution& c, const Tensor& x) {
  constexpr int kShortRow = 16;
  const int taps = static_cast<int>(c.filter()[2]);
  std::vector<Knobs> choices;
  for (int stem = suits_stem(x, taps) ? 1 : 0; stem >= 0; --stem) {
    for (Knobs knobs{.inner = kWidth, .splits = 1, .stem = stem}; knobs.inner >= 0; --knobs.inner) {
      if (knobs.inner > 0 && taps_of(c, knobs, kAxes - knobs.inner) == 1) continue;
      choices.push_back(knobs);
      if (knobs.inner != 1 || taps <= kShortRow) continue;
      for (const int most : {28, kShortRow}) {
        const int segment = round_up(ceil_div(taps, ceil_div(taps, most)), 2);
        if (segment < taps && segment != choices.back().segment)
          choices.push_back({.inner = 1, .splits = 1, .segment = segment});
      }
    }
  }
  return choices;
}

// The heights of the strips that suit the layer, if its taps can be folded.
std::vector<int> strips_for(const Tensor& x, const Sweeps& sweeps) {
  const Sweep &height = sweeps[kWidth - 1], &width = sweeps[kWidth];
  if (x.element_bytes() != 2 || height.taps != 3 || width.taps != 3) return {};
  if (height.reach != 1 || height.stride != 1 || width.reach != 1) return {};
  return {height.positions % 7 == 0 && height.positions % 8 != 0 ? 7 : 8, 4};
}

// The ways to share a dw tile among warps.
std::vector<Knobs> dw_tile_choices(const Convolution& c, const Sweeps& sweeps, Knobs knobs) {
  const int windows = ceil_div(x_channels_of(c, knobs), kWindow), columns = ceil_div(y_of(c).channels, 16);
  std::vector<Knobs> choices;
  if (knobs.folded == 0) {
    const Index taps = Index{sweeps[1].taps} * sweeps[2].taps * sweeps[3].taps;
    for (const WarpTiling& tiling : kWarpTilings) {
      const int most = static_cast<int>(std::min<Index>(tiling.warps * tiling.rows / taps, 16));
      if (most == 0 || (tiling.columns > 2 && tiling.columns > columns)) continue;
      knobs.tiling = tiling;
      knobs.chunk = kWindow * ceil_div(windows, ceil_div(windows, most));
      choices.push_back(knobs);
    }
    return choices;
  }
  for (const WarpTiling& tiling : kFoldedTilings) {
    for (int along_x = std::min(windows, 4); along_x > 0; --along_x) {
      for (int along_y = std::min(columns, 4); along_y > 0; --along_y) {
        const int team = along_x * along_y * sweeps[1].taps;
        // Several teams read more for each product, so they serve only where the channels run out.
        if (tiling.warps % team != 0 || (team < tiling.warps && along_x < windows && along_y < columns)) continue;
        knobs.tiling = tiling;
        knobs.chunk = kWindow * along_x;
        knobs.slice = 16 * along_y;
        choices.push_back(knobs);
      }
    }
  }
  return choices;
}

void rate_tiles(const Convolution& c, const Tensor& x, const core::Gpu& gpu, const Knobs& taps,
                const std::optional<Knobs>& like, Ranking& ranking) {
  const Sweeps sweeps = sweeps_of(c, x, taps);
  std::vector<Knobs> choices = dw_tile_choices(c, sweeps, taps);
  std::erase_if(choices, [&](const Knobs& knobs) { return !knobs.tiling.fits(gpu.arch) || !knobs.is_wanted(like); });
  const int rows = std::max(taps.folded, 1), least = taps.folded > 0 ? 128 : 32;
  for (int pixels = least; pixels <= 512 && !choices.empty(); pixels *= 2) {
    const std::vector<Shape> tiles = tiles_for(x, sweeps, pixels, 16 * rows, rows);
    for (Knobs& knobs : choices) {
      for (const Shape& tile : tiles) {
        if (pixels > least && 2 * tile[0] * tile[1] * tile[2] * tile[3] <= pixels) continue;
        knobs.tile = tile;
        if (!rate_splits(c, x, gpu, knobs, ranking)) break;
      }
    }
  }
}

Ranking wgrad_designs(const Convolution& c, const core::Gpu& gpu, const std::optional<Knobs>& like) {
  Ranking ranking(gpu, 1.0 * (c.x.elements() + c.x2.elements() + c.y.elements()) * core::size_of(c.dtype));
  const Tensor x = dense::assembled_input(c);
  for (Knobs knobs : tap_choices(c, x)) {
    std::vector<int> strips = strips_for(x, sweeps_of(c, x, knobs));
    strips.push_back(0);
    for (const int strip : strips) {
      knobs.folded = strip;
      rate_tiles(c, x, gpu, knobs, like, ranking);
    }
  }
  return ranking;
}

Launch wgrad_launch(const Convolution& c, const Knobs& knobs, const Design& design) {
  const kernels::mma::WgradShape shape{design.work.consumers, design.x.intake, design.y.intake, knobs.folded};
  Launch launch{.kernel = with_shape(Kernel{"mma/wgrad.cuh", "mma::Wgrad", {}}.with_type("T", core::name(c.dtype)),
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
  Design design = design_wgrad(c, dense::assembled_input(c), gpu, knobs).value();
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

}  // namespace
}  // namespace mma

extern const Family kMmaWgrad{"mma_wgrad", mma::candidates, mma::recipe, true, mma::adapt};

}  // namespace haloconv::cuda
