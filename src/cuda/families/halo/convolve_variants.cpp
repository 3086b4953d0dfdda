// Lists variants of a layer's best designs: sideways tiles, and the filter read in place.

#include "cuda/families/halo/convolve_design.hpp"
#include "cuda/families/halo/filter_in_place.hpp"
#include "cuda/families/halo/flat.hpp"

namespace haloconv::cuda::halo {
namespace {

// These fit images whose height is no multiple of 8. They store well only where channels are adjacent.
std::vector<ConvolveKnobs> sideways_tiles(const Layer& layer, const ConvolveKnobs& best) {
  if (!layer.output.channels_adjacent() || layer.output.channels < 96) return {};
  std::vector<ConvolveKnobs> tiles;
  const int height = layer.output.size(1);
  for (const auto& [columns, most_rows] : {std::pair{8, 32}, {16, kMostSidewaysPixels / 16}}) {
    if (8 * height < kLeastSidewaysPixels) break;
    tiles.push_back({.planes = 1, .rows = even_part(height, most_rows, 1), .columns = columns, .outer = best.outer});
  }
  if (best.outer == 0) std::ranges::copy(flat_tiles(layer, true), std::back_inserter(tiles));
  for (ConvolveKnobs& knobs : tiles) {
    knobs.streamed = knobs.splits = knobs.sideways = 1;
    knobs.multipliers = 2;
    knobs.slice = kSidewaysSlice;
    knobs.chunk_bytes = best.chunk_bytes;
  }
  return tiles;
}

}  // namespace

std::vector<ConvolveDesign> variant_designs(const Layer& layer, const core::Gpu& gpu,
                                            std::span<const core::Config> ranked) {
  constexpr std::size_t kVaried = 8;
  std::vector<ConvolveDesign> designs;
  const auto add = [&](const ConvolveKnobs& knobs) {
    const auto design = design_convolve(layer, gpu, knobs);
    if (design) designs.push_back(*design);
    return design.has_value();
  };
  for (ConvolveKnobs knobs : sideways_tiles(layer, ConvolveKnobs::from(ranked.front()))) {
    if (!add(knobs)) continue;
    knobs.splits = splits_for(designs.back(), gpu);
    if (knobs.splits > 1) add(knobs);
  }
  if (form_in_place(layer) == kernels::halo::kPacked) return designs;
  std::vector<ConvolveKnobs> tiles;
  std::ranges::transform(designs, std::back_inserter(tiles), &ConvolveDesign::knobs);
  for (const core::Config& config : ranked.first(std::min(ranked.size(), kVaried)))
    tiles.push_back(ConvolveKnobs::from(config));
  for (ConvolveKnobs knobs : tiles) {
    knobs.in_place = 1;
    add(knobs);
  }
  return designs;
}

}  // namespace haloconv::cuda::halo
