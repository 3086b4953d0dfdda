// Lists variants of a layer's best designs: sideways tiles, and the filter read in place.

#include "cuda/families/halo/convolve_design.hpp"
#include "cuda/families/halo/filter_in_place.hpp"

namespace haloconv::cuda::halo {
namespace {

// These fit images whose height is no multiple of 8. They store well only where channels are adjacent.
std::vector<ConvolveKnobs> sideways_tiles(const Layer& layer, ConvolveKnobs knobs) {
  constexpr int kLeastRows = 12;  // With fewer, a product waits on shared memory.
  if (!layer.output.channels_adjacent() || layer.output.channels < 96 || layer.output.size(1) < kLeastRows) return {};
  knobs.planes = knobs.streamed = knobs.splits = knobs.sideways = 1;
  knobs.folded = 0;
  knobs.multipliers = 2;
  knobs.slice = kSidewaysSlice;
  std::vector<ConvolveKnobs> tiles;
  // Any larger tile spills registers.
  for (const auto& [columns, most_rows] : {std::pair{8, 32}, {16, 22}}) {
    knobs.rows = even_part(layer.output.size(1), most_rows, 1);
    knobs.columns = columns;
    tiles.push_back(knobs);
  }
  return tiles;
}

}  // namespace

std::vector<ConvolveDesign> variant_designs(const Layer& layer, const core::Gpu& gpu,
                                            std::span<const core::Config> ranked) {
  constexpr std::size_t kVaried = 8;
  std::vector<ConvolveDesign> designs;
  const auto add = [&](const ConvolveKnobs& knobs) {
    if (const auto design = design_convolve(layer, gpu, knobs)) designs.push_back(*design);
  };
  std::vector<ConvolveKnobs> tiles = sideways_tiles(layer, ConvolveKnobs::from(ranked.front()));
  for (const ConvolveKnobs& knobs : tiles) add(knobs);
  if (form_in_place(layer) == kernels::halo::kPacked) return designs;
  for (const core::Config& config : ranked.first(std::min(ranked.size(), kVaried)))
    tiles.push_back(ConvolveKnobs::from(config));
  for (ConvolveKnobs knobs : tiles) {
    knobs.in_place = 1;
    add(knobs);
  }
  return designs;
}

}  // namespace haloconv::cuda::halo
