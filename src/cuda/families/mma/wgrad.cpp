// The mma_wgrad family: the weight gradient on any tensor cores from Turing on.

#include <numeric>

#include "cuda/families/dense/numbers.hpp"
#include "cuda/families/dense/reshape.hpp"
#include "cuda/families/mma/design.hpp"
#include "cuda/families/reduction.hpp"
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

constexpr WarpTiling kWarpTilings[] = {{4, 7, 2}, {8, 7, 2}, {4, 7, 1}, {4, 5, 2}, {8, 5, 2}, {4, 4, 4}, {4, 2, 2}};
constexpr int kWindow = kernels::reduction::kLine;  // Channels of x in a unit.
constexpr int kLongestChain = 16 << 10;             // Pixels.

int units_of(const WarpTiling& tiling) { return 4 * tiling.rows; }
int y_block_of(const WarpTiling& tiling) { return tiling.warps / 4 * 16 * tiling.columns; }
Index dw_tile_bytes(const WarpTiling& tiling) { return 4 * tiling.sums() * tiling.threads(); }
Index elements_of(const kernels::mma::DwTiles& tiles, const WarpTiling& tiling) {
  return Index{y_block_of(tiling)} * tiles.windows * tiles.taps.value * kWindow;
}

Tensor x_of(const Convolution& c) { return {c.x, c.dtype, c.align, static_cast<int>(c.c_per_group())}; }
Tensor y_of(const Convolution& c) { return {c.y, c.dtype, c.align, static_cast<int>(c.k_per_group())}; }

Sweeps sweeps_of(const Convolution& c, const Knobs& knobs) {
  Sweeps sweeps{{{.positions = static_cast<int>(c.batch())}}};
  for (int axis = 1; axis < kAxes; ++axis) {
    sweeps[axis] = {.positions = static_cast<int>(c.y.spatial()[axis - 1]),
                    .taps = knobs.is_inner(axis) ? static_cast<int>(c.filter()[axis - 1]) : 1,
                    .reach = static_cast<int>(c.dilation[axis - 1]),
                    .stride = static_cast<int>(c.stride[axis - 1])};
  }
  if (knobs.segment > 0) sweeps[kWidth].taps = knobs.segment;
  return sweeps;
}

struct Design {
  WgradParams params;
  kernels::mma::Reading reading_x, reading_y;
  int dw_tiles;
  Work work;
};

// Returns how many dw tiles there are.
double plan_dw_tiles(const Convolution& c, const Knobs& knobs, const Sweeps& sweeps, WgradParams& p) {
  kernels::mma::DwTiles& dw_tiles = p.dw_tiles;
  dw_tiles.x_channels = x_of(c).channels;
  dw_tiles.y_channels = y_of(c).channels;
  dw_tiles.x_blocks = divisor_of(ceil_div(dw_tiles.x_channels, knobs.chunk));
  dw_tiles.y_blocks = divisor_of(ceil_div(dw_tiles.y_channels, y_block_of(knobs.tiling)));
  dw_tiles.taps = divisor_of(sweeps[1].taps * sweeps[2].taps * sweeps[3].taps);
  dw_tiles.windows = knobs.chunk / kWindow;
  dw_tiles.splits = knobs.splits;
  double count = static_cast<double>(c.groups) * dw_tiles.x_blocks.value * dw_tiles.y_blocks.value;
  for (int axis = 1; axis < kAxes; ++axis) {
    dw_tiles.inner_taps[axis] = divisor_of(sweeps[axis].taps);
    dw_tiles.outer_taps[axis] = divisor_of(core::ceil_div(c.filter()[axis - 1], sweeps[axis].taps));
    p.tile.axes[axis].pad = static_cast<int>(c.pad[axis - 1]);
    p.tile.axes[axis].dilation = sweeps[axis].reach * sweeps[axis].taps;  // From one dw tile to the next.
    count *= dw_tiles.outer_taps[axis].value;
  }
  return count;
}

double least_stage_elements(const Knobs& knobs, const Sweeps& sweeps) {
  double x = knobs.chunk, y = y_block_of(knobs.tiling);
  for (int axis = 0; axis < kAxes; ++axis) {
    x *= static_cast<double>(sweeps[axis].span(knobs.tile[axis]));
    y *= knobs.tile[axis];
  }
  return x + y;
}

std::optional<Design> design_wgrad(const Convolution& c, const core::Gpu& gpu, const Knobs& knobs) {
  const WarpTiling& tiling = knobs.tiling;
  const Sweeps sweeps = sweeps_of(c, knobs);
  const int element_bytes = x_of(c).element_bytes(), piece = kPieceBytes / element_bytes;
  if (2 * least_stage_elements(knobs, sweeps) * element_bytes > gpu.shared_bytes) return std::nullopt;
  const bool even = knobs.tile[kWidth] % 2 == 0;
  PatchRequest request{.tile = knobs.tile,
                       .pieces = y_block_of(tiling) / piece,
                       .threads = tiling.threads(),
                       .registers = tiling.held_registers(gpu.arch),
                       .even_corners = even,
                       .may_lead = false,
                       .read_by_words = element_bytes == 4};
  const auto y = plan_patch(y_of(c), request, gpu.arch);
  request.sweeps = sweeps;
  request.pieces = knobs.chunk / piece;
  request.even_corners =
      even && c.pad[2] % 2 == 0 && (sweeps[kWidth].taps == c.filter()[2] || sweeps[kWidth].taps % 2 == 0);
  request.may_lead = true;
  const auto x = plan_patch(x_of(c), request, gpu.arch);
  if (!x || !y) return std::nullopt;

  WgradParams p{.x = x->patch, .y = y->patch, .tile = tile_over(x->patch, sweeps, knobs.tile)};
  const double dw_tiles = plan_dw_tiles(c, knobs, sweeps, p), tiles = count_tiles(sweeps, knobs.tile);
  if (dw_tiles * static_cast<double>(elements_of(p.dw_tiles, tiling)) > PartialLayout::kMostElements || tiles > 0x1p30)
    return std::nullopt;
  p.tiles = static_cast<int>(tiles);
  p.chain = kLongestChain / p.tile.pixels;

  const int steps = p.tile.pixels * element_bytes / 32;
  Work work{.tiling = tiling,
            .blocks = dw_tiles * knobs.splits,
            .stages = 1.0 * ceil_div(p.tiles, knobs.splits),
            .steps = 1.0 * steps,
            .row_conflicts = 1.0 * std::gcd(sweeps[kWidth].pitch(), 8),
            .other_instructions = 500.0 + 4 * tiling.sums()};
  work.add(*x);
  work.add(*y);

  work.step_instructions = (tiling.rows + 2) * (element_bytes == 4 ? 3 : 1) + 2;

  p.y.table = x->table_bytes;
  p.zeros = p.y.table + y->table_bytes;
  p.pixel_table = p.zeros + kPieceBytes;
  p.y.offset = round_up(x->bytes(), 128);
  p.places = p.y.offset + y->bytes();
  p.stages = plan_stages(p.pixel_table + 4 * p.tile.pixels, p.places + 8 * (p.tile.pixels + 16), steps, work.rounds);
  work.shared_bytes = p.stages.first + 2 * p.stages.bytes;
  if (work.shared_bytes > gpu.shared_bytes) return std::nullopt;
  return Design{p, x->reading, y->reading, static_cast<int>(dw_tiles), work};
}

// Tries the numbers of splits that fill the card once, twice, and so on.
// False if the design is so slow that the less promising tiles of its size need no trial.
bool rate_splits(const Convolution& c, const core::Gpu& gpu, Knobs knobs, Ranking& ranking) {
  constexpr double kHopeless = 1.2;
  auto design = design_wgrad(c, gpu, knobs);
  if (!design) return true;
  Work& work = design->work;
  const int tiles = design->params.tiles;
  const auto split_into = [&](int splits) {
    knobs.splits = splits;
    work.blocks = 1.0 * design->dw_tiles * splits;
    work.stages = ceil_div(tiles, splits);
    return work.blocks * static_cast<double>(dw_tile_bytes(knobs.tiling));
  };
  double least = kHopeless * ranking.cutoff(knobs.tiling);
  int best = 0;
  for (int each = 0; each <= 6; ++each) {
    const int splits = std::clamp(each * gpu.multiprocessors / design->dw_tiles, 1, tiles);
    if (each > 0 && splits == knobs.splits) continue;
    const double scratch = split_into(splits), summing = summing_cycles(scratch, gpu);
    if (splits > 1 && scratch > kLargestScratch) break;
    const double cycles = estimate_cycles(work, gpu, least - summing) + summing;
    if (cycles < least) least = cycles, best = splits;
  }
  if (best == 0) return false;
  const double summing = summing_cycles(split_into(best), gpu);
  ranking.add(knobs, work, summing, least);
  return true;
}

// The taps that a patch may serve. Those with more tend to be faster, and a good design found early spares the most
// trials.
std::vector<Knobs> tap_choices(const Convolution& c) {
  constexpr int kShortRow = 16;
  const int taps = static_cast<int>(c.filter()[2]);
  std::vector<Knobs> choices;
  for (int inner = kWidth; inner >= 0; --inner) {
    if (inner > 0 && c.filter()[kWidth - inner] == 1) continue;
    choices.push_back({.inner = inner, .splits = 1});
    if (inner != 1 || taps <= kShortRow) continue;
    for (const int most : {28, kShortRow}) {
      const int segment = round_up(ceil_div(taps, ceil_div(taps, most)), 2);
      if (segment < taps && segment != choices.back().segment)
        choices.push_back({.inner = 1, .splits = 1, .segment = segment});
    }
  }
  return choices;
}

// With `like`, only the designs that may share its kernels.
Ranking wgrad_designs(const Convolution& c, const core::Gpu& gpu, const std::optional<Knobs>& like) {
  Ranking ranking;
  const int windows = ceil_div(x_of(c).channels, kWindow);
  for (Knobs knobs : tap_choices(c)) {
    if (like && like->inner != knobs.inner) continue;
    const Sweeps sweeps = sweeps_of(c, knobs);
    const Index taps = Index{sweeps[1].taps} * sweeps[2].taps * sweeps[3].taps;
    for (int pixels = 32; pixels <= 512; pixels *= 2) {
      const std::vector<Shape> tiles = tiles_for(x_of(c), sweeps, pixels, 16);
      for (const WarpTiling& tiling : kWarpTilings) {
        if (like && like->tiling != tiling) continue;
        const int most = static_cast<int>(std::min<Index>(units_of(tiling) / taps, 16));
        if (most == 0 || (tiling.warps > 4 && y_block_of(tiling) / 2 >= y_of(c).channels)) continue;
        knobs.tiling = tiling;
        knobs.chunk = kWindow * ceil_div(windows, ceil_div(windows, most));
        for (const Shape& tile : tiles) {
          if (pixels > 32 && 2 * tile[0] * tile[1] * tile[2] * tile[3] <= pixels) continue;
          knobs.tile = tile;
          if (!rate_splits(c, gpu, knobs, ranking)) break;
        }
      }
    }
  }
  return ranking;
}

Launch wgrad_launch(const Convolution& c, const Design& design) {
  const WarpTiling& tiling = design.work.tiling;
  Launch launch{.kernel = tiling.kernel(c.dtype, "wgrad.cuh", "Wgrad"),
                .grid = {design.params.dw_tiles.count.value * design.params.dw_tiles.splits, 1, 1},
                .threads = tiling.threads(),
                .shared_bytes = design.work.shared_bytes};
  launch.kernel.with("kReadingX", design.reading_x).with("kReadingY", design.reading_y);
  launch.set_params(design.params);
  return launch;
}

Launch sum_dw_tiles(const Convolution& c, const Design& design) {
  const kernels::mma::DwTiles& tiles = design.params.dw_tiles;
  const core::Strides& strides = c.w.strides;
  const Index y_block = y_block_of(design.work.tiling), elements = elements_of(tiles, design.work.tiling);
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
                 {c.groups, tiles.y_channels * strides[0]}},
      .count = tiles.count.value * elements,
      .first = tiles.first * elements,
      .rows = tiles.y_channels,
      .columns = tiles.x_channels,
      .row_taps = c.filter()[2],
      .column_stride = strides[1],
      .taps = tiles.taps.value,
      .align = c.align};
  return sum_partials(c.dtype, layout, tiles.splits);
}

core::Candidates search(const Convolution& convolution, const core::Gpu& gpu, const std::optional<Knobs>& like) {
  if (convolution.pass != core::Pass::weight_gradient) return core::reject("it serves the weight gradient");
  if (std::string reason = rejection(convolution, gpu); !reason.empty()) return core::reject(std::move(reason));
  return wgrad_designs(dense::reshaped(convolution), gpu, like).best("mma_wgrad", gpu);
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
  Design design = design_wgrad(c, gpu, Knobs::from(config)).value();
  kernels::mma::DwTiles& dw_tiles = design.params.dw_tiles;
  const Index shares_bytes = dw_tile_bytes(design.work.tiling) * dw_tiles.splits;
  const int rounds = ceil_div(design.dw_tiles, static_cast<int>(kLargestScratch / shares_bytes));
  const int per_round = ceil_div(design.dw_tiles, rounds);
  Recipe recipe{.scratch_bytes = shares_bytes * per_round, .tensor_cores = true};
  for (; dw_tiles.first < design.dw_tiles; dw_tiles.first += per_round) {
    dw_tiles.count = divisor_of(std::min(per_round, design.dw_tiles - dw_tiles.first));
    recipe.launches.push_back(wgrad_launch(c, design));
    recipe.launches.push_back(sum_dw_tiles(c, design));
  }
  return recipe;
}

}  // namespace
}  // namespace mma

extern const Family kMmaWgrad{"mma_wgrad", mma::candidates, mma::recipe, false, mma::adapt};

}  // namespace haloconv::cuda
