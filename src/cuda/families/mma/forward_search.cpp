// Lists the forward designs that are worth rating.

#include "cuda/families/dense/numbers.hpp"
#include "cuda/families/mma/forward_design.hpp"

namespace haloconv::cuda::mma {
namespace {

using dense::ceil_div;

constexpr WarpTiling kWarpTilings[] = {{4, 4, 4}, {4, 4, 6}, {4, 6, 4}, {4, 8, 2}, {4, 4, 3},
                                       {4, 4, 2}, {4, 8, 1}, {4, 2, 4}, {4, 2, 1}};

int inputs_of(const Layer& layer, const Knobs& knobs) {
  return layer.input.channels * (knobs.stem != 0 ? layer.axes[2].taps : 1);
}

// A warp holds the weights of a whole column of taps.
bool can_fold(const Layer& layer, const Knobs& knobs, core::Math math) {
  const WarpTiling& tiling = knobs.tiling;
  const Sweep height = sweeps_of(layer, knobs)[kWidth - 1];
  if (layer.in_fp8() || phases_of(layer) > 1 || tiling.rows < 4 || height.reach != 1 || height.stride != 1)
    return false;
  if (knobs.winograd != 0)
    return math == core::Math::fast && layer.input.element_bytes() == 2 && height.taps == 3 && tiling.sums() == 64;
  // Where the channels take several warps, a wider tiling reads as little and loads each patch less often.
  return layer.output.channels <= 16 * tiling.columns && (height.taps == 3 || height.taps == 5) &&
         height.taps * tiling.columns <= (tiling.sums() > 64 ? 10 : 6);
}

// Shares that fill the card once or twice, where whole sums would not.
std::vector<int> splits_for(const kernels::mma::ForwardParams& whole, const core::Gpu& gpu) {
  std::vector<int> splits;
  for (int each = 1; each <= 4; ++each) {
    const int wanted = std::min(each * gpu.multiprocessors / whole.items, 64);
    const int count = ceil_div(whole.chunks, ceil_div(whole.chunks, std::max(wanted, 1)));
    if (count > 1 && std::ranges::count(splits, count) == 0) splits.push_back(count);
  }
  return splits;
}

void rate_splits(const Layer& layer, const core::Gpu& gpu, Knobs knobs, bool may_split, Ranking& ranking) {
  const auto rate = [&](const Work& work, double summing) {
    ranking.add(knobs, work, summing, ranking.cycles_of(work, ranking.cutoff(knobs.tiling) - summing) + summing);
  };
  const auto whole = design_forward(layer, gpu, knobs);
  if (!whole) return;
  rate(whole->work, layer.on_output.moments ? summing_cycles(0, gpu) : 0);
  if (!may_split || layer.on_output.moments) return;
  for (const int splits : splits_for(whole->params, gpu)) {
    knobs.splits = splits;
    if (const auto split = design_forward(layer, gpu, knobs))
      rate(split->work, summing_cycles(splits * static_cast<double>(split->params.output.split_bytes), gpu));
  }
}

void rate_tiles(const Layer& layer, const core::Gpu& gpu, Knobs knobs, bool may_split, Ranking& ranking) {
  const WarpTiling& tiling = knobs.tiling;
  const int step = kStepBytes / layer.input.element_bytes(), pixels = 16 * tiling.rows * tiling.warps;
  for (const Shape& tile : tiles_for(layer.input, sweeps_of(layer, knobs), pixels, 1, knobs.folded ? tiling.rows : 1)) {
    knobs.tile = tile;
    for (knobs.chunk = step; knobs.chunk <= 8 * step; knobs.chunk *= 2) {
      rate_splits(layer, gpu, knobs, may_split, ranking);
      if (knobs.chunk >= inputs_of(layer, knobs)) break;
    }
  }
}

bool suits(const Layer& layer, const WarpTiling& tiling) {
  // The larger tilings leave no registers for the promoted sums of fp8, or for moments or scales.
  if (layer.in_fp8() && tiling.sums() > 64) return false;
  if ((layer.on_output.moments || layer.scales != kernels::kUnscaled) && tiling.sums() > 128) return false;
  return tiling.columns == 1 || 16 * (tiling.columns - 1) < layer.output.channels;
}

}  // namespace

Ranking rate_designs(const Layer& layer, core::Math math, const core::Gpu& gpu, const std::optional<Knobs>& like) {
  // Tiles have only one phase of a row, and share sectors where rows are not aligned.
  const Tensor& output = layer.output;
  const double splits = (layer.axes[2].up > 1 ? 1 : 0) + (output.size(2) * output.element_bytes() % 16 != 0 ? 0.75 : 0);
  const double split = dense::split_sector_bytes(output.view, output.element_bytes(), splits);
  Ranking ranking(gpu, layer.input.stored_bytes() + layer.output.stored_bytes() + split);
  const bool has_stem = layer.axes[2].up == 1 && can_be_stem(layer.input, layer.axes[2].taps);
  for (const WarpTiling& tiling : kWarpTilings) {
    for (int stem = has_stem ? 1 : 0; stem >= 0 && tiling.fits(gpu.arch) && suits(layer, tiling); --stem) {
      for (Knobs knobs{.tiling = tiling, .splits = 1, .stem = stem}; knobs.inner < kAxes; ++knobs.inner) {
        if (knobs.inner > 0 && axis_of(layer, knobs, kAxes - knobs.inner).taps == 1) continue;
        // Folding only saves reads, but few tiles may have a height that suits it.
        for (const auto& [folded, winograd] : {std::pair{1, 2}, {1, 0}, {0, 0}}) {
          knobs.folded = folded;
          knobs.winograd = winograd;
          if (knobs.is_wanted(like) && (folded == 0 || can_fold(layer, knobs, math)))
            rate_tiles(layer, gpu, knobs, !like || like->splits > 1, ranking);
        }
      }
    }
  }
  return ranking;
}

}  // namespace haloconv::cuda::mma
