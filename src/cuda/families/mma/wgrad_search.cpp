// Lists the weight gradient's designs that are worth rating.

#include "cuda/families/dense/numbers.hpp"
#include "cuda/families/mma/wgrad_design.hpp"

namespace haloconv::cuda::mma {
namespace {

using core::Convolution;
using core::Index;
using dense::ceil_div;
using dense::round_up;

constexpr WarpTiling kWarpTilings[] = {{4, 7, 2}, {4, 7, 3}, {4, 7, 1}, {4, 5, 4},
                                       {4, 5, 2}, {4, 4, 4}, {4, 2, 4}, {4, 2, 2}};
constexpr WarpTiling kFoldedTilings[] = {{12, 9, 1}, {8, 9, 1}};

int x_channels_of(const Convolution& c, const Knobs& knobs) {
  return static_cast<int>(c.c_per_group() * c.filter()[2] / taps_of(c, knobs, kWidth));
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
  for (int stem = can_be_stem(x, taps) ? 1 : 0; stem >= 0; --stem) {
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

}  // namespace

Ranking wgrad_designs(const Convolution& c, const core::Gpu& gpu, const std::optional<Knobs>& like) {
  Ranking ranking(gpu, 1.0 * (c.x.elements() + c.x2.elements() + c.y.elements()) * core::size_of(c.operand_type()));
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

}  // namespace haloconv::cuda::mma
