#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/config.hpp"
#include "core/convolution.hpp"
#include "core/device.hpp"
#include "cuda/families/halo/common.hpp"
#include "cuda/families/halo/feed.hpp"
#include "halo/forward.h"

namespace haloconv::cuda::halo {

constexpr int kSwappedSlice = 128;
// With fewer, a product waits on shared memory. With more, the tile spills registers.
constexpr int kLeastSwappedPixels = 96, kMostSwappedPixels = 352;

// Over more waves of items than this, blocks drift apart, and neighbours no longer meet in L2.
constexpr int kWavesInStep = 64;

// The part that covers `size` most evenly, if none is above `most`.
inline int even_part(int size, int most, int multiple) {
  return round_up(ceil_div(size, ceil_div(size, most)), multiple);
}

struct ForwardKnobs {
  int planes, rows, columns;  // Of a tile.
  int slice, chunk_bytes;
  int folded, streamed;
  int outer;  // 0: patches cover the taps of rows and columns; 1: of columns only; 2: of neither.
  int consumers, splits;
  int winograd;  // 0: direct; 1: planes come in pairs; 2: rows do.
  int swapped_operands;
  int in_place;  // Whether the filter is read where it lies.
  int flat;      // Whether products run on across the ends of rows. See ForwardShape::run.
  int stages;    // If positive, the most in the ring of patches. No search sets it: it is for measuring the overlap.

  bool operator==(const ForwardKnobs&) const = default;
  static ForwardKnobs from(const core::Config& config);
  core::Config config() const;
};

struct ForwardDesign {
  ForwardKnobs knobs;
  kernels::halo::ForwardShape shape;
  kernels::halo::ForwardParams params;
  int blocks, shared_bytes, multiprocessors;
  Cost cost;
};

// Nothing if the knobs do not fit the layer or the card.
std::optional<ForwardDesign> design_forward(const Layer& layer, const core::Gpu& gpu, const ForwardKnobs& knobs);
// As many as fill the card; 1 if there is no room for two.
int splits_for(const ForwardDesign& whole, const core::Gpu& gpu);
std::vector<ForwardDesign> forward_designs(const Layer& layer, const core::Gpu& gpu);
std::vector<ForwardDesign> variant_designs(const Layer& layer, const core::Gpu& gpu,
                                           std::span<const core::Config> ranked);
std::vector<ForwardDesign> winograd_designs(const Layer& layer, const core::Gpu& gpu);
// Whether winograd_designs tries these knobs at some size of the layer.
bool is_ever_paired(const Layer& layer, const ForwardKnobs& knobs);
// The design that has these knobs but for the number of splits, if the search tries them at some size of the layer.
std::vector<ForwardDesign> adapted_designs(const Layer& layer, const core::Gpu& gpu, ForwardKnobs knobs);
Cost estimate_cost(const Layer& layer, const ForwardDesign& design);

}  // namespace haloconv::cuda::halo
