#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/config.hpp"
#include "core/convolution.hpp"
#include "core/device.hpp"
#include "cuda/families/halo/common.hpp"
#include "cuda/families/halo/feed.hpp"
#include "halo/convolve.h"

namespace haloconv::cuda::halo {

// A forward pass or a data gradient, in the one form of kernels::halo::Axis.
struct Layer {
  struct Axis {
    int taps, dilation, stride, up, pad;
    core::Index tap_stride;  // In the filter; negative if it is flipped.
  };

  Tensor input, output;
  int groups;
  std::array<Axis, 3> axes;
  core::Index first_tap, group_stride, input_stride, output_stride;  // In the filter.
  core::OutputFusion on_output;

  explicit Layer(const core::Convolution& convolution);
  int stem_bytes() const;  // Of a pixel, or 0 if the layer is no stem.
};

constexpr int kSidewaysSlice = 128;
// With fewer, a product waits on shared memory. With more, the tile spills registers.
constexpr int kLeastSidewaysPixels = 96, kMostSidewaysPixels = 352;

// Over more waves of items than this, blocks drift apart, and neighbours no longer meet in L2.
constexpr int kWavesInStep = 64;

// The part that covers `size` most evenly, if none is above `most`.
inline int even_part(int size, int most, int multiple) {
  return round_up(ceil_div(size, ceil_div(size, most)), multiple);
}

struct ConvolveKnobs {
  int planes, rows, columns;  // Of a tile.
  int slice, chunk_bytes;
  int folded, streamed;
  int outer;  // 0: patches cover the taps of rows and columns; 1: of columns only; 2: of neither.
  int multipliers, splits;
  int winograd;  // 0: direct; 1: planes come in pairs; 2: rows do.
  int sideways;
  int in_place;  // Whether the filter is read where it lies.
  int flat;      // Whether products run on across the ends of rows. See ConvolveShape::run.
  int stages;    // If positive, the most in the ring of patches. No search sets it: it is for measuring the overlap.

  bool operator==(const ConvolveKnobs&) const = default;
  static ConvolveKnobs from(const core::Config& config);
  core::Config config() const;
};

struct ConvolveDesign {
  ConvolveKnobs knobs;
  kernels::halo::ConvolveShape shape;
  kernels::halo::ConvolveParams params;
  int blocks, shared_bytes, multiprocessors;
  Cost cost;
};

// Nothing if the knobs do not fit the layer or the card.
std::optional<ConvolveDesign> design_convolve(const Layer& layer, const core::Gpu& gpu, const ConvolveKnobs& knobs);
// As many as fill the card; 1 if there is no room for two.
int splits_for(const ConvolveDesign& whole, const core::Gpu& gpu);
std::vector<ConvolveDesign> convolve_designs(const Layer& layer, const core::Gpu& gpu);
std::vector<ConvolveDesign> variant_designs(const Layer& layer, const core::Gpu& gpu,
                                            std::span<const core::Config> ranked);
std::vector<ConvolveDesign> winograd_designs(const Layer& layer, const core::Gpu& gpu);
// Whether winograd_designs tries these knobs at some size of the layer.
bool is_ever_paired(const Layer& layer, const ConvolveKnobs& knobs);
// The design that has these knobs but for the number of splits, if the search tries them at some size of the layer.
std::vector<ConvolveDesign> adapted_designs(const Layer& layer, const core::Gpu& gpu, ConvolveKnobs knobs);
Cost estimate_cost(const Layer& layer, const ConvolveDesign& design);

// The shares of a split reduction are dense and f32, with their axes in this order, the fastest first.
std::array<int, 5> partial_order(const Layer& layer);
Tensor partial_output(const Layer& layer);

}  // namespace haloconv::cuda::halo
