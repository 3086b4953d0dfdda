// Lists variants of a layer's best designs: tiles with swapped operands, and the filter read in place.

#include "cuda/families/halo/filter_in_place.hpp"
#include "cuda/families/halo/flat.hpp"
#include "cuda/families/halo/forward_design.hpp"

namespace haloconv::cuda::halo {
namespace {

// These fit images whose height is no multiple of 8. They store well only where channels are adjacent.
std::vector<ForwardKnobs> swapped_tiles(const Layer& layer, const ForwardKnobs& best) {
  if (!layer.output.channels_adjacent() || layer.output.channels < 96) return {};
  std::vector<ForwardKnobs> tiles;
  const int height = layer.output.size(1);
  // In fp8 there may be two sets of sums.
  for (const auto& [columns, most_rows] : {std::pair{8, layer.in_fp8() ? 24 : 32}, {16, kMostSwappedPixels / 16}}) {
    if (8 * height < kLeastSwappedPixels) break;
    tiles.push_back({.planes = 1, .rows = even_part(height, most_rows, 1), .columns = columns, .outer = best.outer});
  }
  if (best.outer == 0) std::ranges::copy(flat_tiles(layer, true), std::back_inserter(tiles));
  for (ForwardKnobs& knobs : tiles) {
    knobs.streamed = knobs.splits = knobs.swapped_operands = 1;
    knobs.consumers = 2;
    knobs.slice = kSwappedSlice;
    knobs.chunk_bytes = best.chunk_bytes;
  }
  return tiles;
}

}  // namespace

std::vector<ForwardDesign> variant_designs(const Layer& layer, const core::Gpu& gpu,
                                           std::span<const core::Config> ranked) {
  constexpr std::size_t kVaried = 8;
  std::vector<ForwardDesign> designs;
  const auto add = [&](const ForwardKnobs& knobs) {
    const auto design = design_forward(layer, gpu, knobs);
    if (design) designs.push_back(*design);
    return design.has_value();
  };
  for (ForwardKnobs knobs : swapped_tiles(layer, ForwardKnobs::from(ranked.front()))) {
    if (!add(knobs)) continue;
    knobs.splits = splits_for(designs.back(), gpu);
    if (knobs.splits > 1) add(knobs);
  }
  if (form_in_place(layer) == kernels::halo::kPacked) return designs;
  std::vector<ForwardKnobs> tiles;
  std::ranges::transform(designs, std::back_inserter(tiles), &ForwardDesign::knobs);
  for (const core::Config& config : ranked.first(std::min(ranked.size(), kVaried)))
    tiles.push_back(ForwardKnobs::from(config));
  for (ForwardKnobs knobs : tiles) {
    knobs.in_place = 1;
    add(knobs);
  }
  return designs;
}

}  // namespace haloconv::cuda::halo
