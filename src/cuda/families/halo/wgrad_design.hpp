#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/config.hpp"
#include "core/convolution.hpp"
#include "core/device.hpp"
#include "cuda/families/halo/common.hpp"
#include "cuda/families/halo/feed.hpp"
#include "halo/wgrad.h"

namespace haloconv::cuda::halo {

// A weight gradient.
struct WgradLayer {
  core::Convolution convolution;
  Tensor x, y;
  bool swapped;
  core::Index first_tap = 0;  // In the gradient.

  // With no stride, x and y can change places: the gradient is then transposed and flipped.
  WgradLayer(const core::Convolution& original, bool swapped);
};

struct WgradKnobs {
  int rows, columns;           // Of a tile.
  int x_channels, y_channels;  // Of a dw tile.
  int x_chunk;                 // Channels.
  int outer;                   // 0: a dw tile has all taps; 1: those of a plane; 2: of a row; 3: one.
  int consumers;
  int swapped;
  int in_place;  // Whether sums go straight to the gradient.
  int segment;   // If not 0, a dw tile has only so many taps of a long filter row.

  static WgradKnobs from(const core::Config& config);
  core::Config config() const;
};

struct WgradDesign {
  WgradKnobs knobs;
  kernels::halo::WgradShape shape;
  kernels::halo::WgradParams params;  // Of the first round.
  int dw_tiles;                       // Taken in rounds of params.dw tiles.count, which bounds the scratch.
  int shared_bytes, multiprocessors;
  Cost cost;
};

struct RatedKnobs {
  WgradKnobs knobs;
  Cost cost;
};

// Whether the consumers can share a dw tile's sums. The tile does not matter.
bool can_share_sums(const WgradLayer& layer, const WgradKnobs& knobs);
// Nothing if the knobs do not fit the layer or the card.
std::optional<WgradDesign> design_wgrad(const WgradLayer& layer, const core::Gpu& gpu, const WgradKnobs& knobs);
// The same with the first of `consumers` that fits. All of them must be able to share the sums.
std::optional<WgradDesign> design_with_first_roles(const WgradLayer& layer, const core::Gpu& gpu,
                                                   const WgradKnobs& knobs, std::span<const int> consumers);
std::vector<RatedKnobs> wgrad_designs(const core::Convolution& convolution, const core::Gpu& gpu);
// The first few of `ranked`, with their sums going straight to the gradient.
std::vector<RatedKnobs> designs_in_place(const core::Convolution& convolution, const core::Gpu& gpu,
                                         std::span<const core::Config> ranked);
// The design that has these knobs, if the search tries them at some size of the layer.
std::vector<RatedKnobs> adapted_designs(const core::Convolution& convolution, const core::Gpu& gpu,
                                        const WgradKnobs& knobs);
Cost estimate_cost(const WgradLayer& layer, const WgradDesign& design);
// No tile and no warp roles give this design's dw tiles a lower estimate.
double least_cycles(const WgradLayer& layer, const WgradDesign& design);

}  // namespace haloconv::cuda::halo
