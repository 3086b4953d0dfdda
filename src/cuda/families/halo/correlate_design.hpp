#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/config.hpp"
#include "core/convolution.hpp"
#include "core/device.hpp"
#include "cuda/families/halo/common.hpp"
#include "cuda/families/halo/feed.hpp"
#include "halo/correlate.h"

namespace haloconv::cuda::halo {

// A weight gradient.
struct Correlation {
  core::Convolution convolution;
  Tensor x, y;
  bool swapped;
  core::Index first_tap = 0;  // In the gradient.

  // With no stride, x and y can change places: the gradient is then transposed and flipped.
  Correlation(const core::Convolution& original, bool swapped);
};

struct CorrelateKnobs {
  int rows, columns;           // Of a tile.
  int x_channels, y_channels;  // Of a brick.
  int x_chunk;                 // Channels.
  int outer;                   // 0: a brick has all taps; 1: those of a plane; 2: of a row; 3: one.
  int multipliers;
  int swapped;
  int in_place;  // Whether sums go straight to the gradient.

  static CorrelateKnobs from(const core::Config& config);
  core::Config config() const;
};

struct CorrelateDesign {
  CorrelateKnobs knobs;
  kernels::halo::CorrelateShape shape;
  kernels::halo::CorrelateParams params;  // Of the first round.
  int bricks;                             // Taken in rounds of params.bricks.count, which bounds the scratch.
  int shared_bytes, multiprocessors;
  Cost cost;
};

struct RatedKnobs {
  CorrelateKnobs knobs;
  Cost cost;
};

// Whether a thread can store four adjacent channels of the gradient at once.
bool can_store_windows(const Correlation& layer, const CorrelateDesign& design);
// Whether the multipliers can share a brick's sums. The tile does not matter.
bool can_share_sums(const Correlation& layer, const CorrelateKnobs& knobs);
// Nothing if the knobs do not fit the layer or the card.
std::optional<CorrelateDesign> design_correlate(const Correlation& layer, const core::Gpu& gpu,
                                                const CorrelateKnobs& knobs);
// The same with the first of `multipliers` that fits. All of them must be able to share the sums.
std::optional<CorrelateDesign> design_with_first_crew(const Correlation& layer, const core::Gpu& gpu,
                                                      const CorrelateKnobs& knobs, std::span<const int> multipliers);
std::vector<RatedKnobs> correlate_designs(const core::Convolution& convolution, const core::Gpu& gpu);
// The first few of `ranked`, with their sums going straight to the gradient.
std::vector<RatedKnobs> designs_in_place(const core::Convolution& convolution, const core::Gpu& gpu,
                                         std::span<const core::Config> ranked);
// The design that has these knobs, if the search tries them at some size of the layer.
std::vector<RatedKnobs> adapted_designs(const core::Convolution& convolution, const core::Gpu& gpu,
                                        const CorrelateKnobs& knobs);
Cost estimate_cost(const Correlation& layer, const CorrelateDesign& design);
// No tile and no crew gives this design's bricks a lower estimate.
double least_cycles(const Correlation& layer, const CorrelateDesign& design);

}  // namespace haloconv::cuda::halo
