#pragma once

#include "cuda/families/dense/layer.hpp"
#include "cuda/recipe.hpp"
#include "packing/pack_filter.h"

// The small launches before and after a forward pass or data gradient.
namespace haloconv::cuda::dense {

// Where a main loop wants each 16-byte piece of the filter.
struct PackedLayout {
  std::array<core::Index, kernels::packing::PackFilterParams::kDigits> strides;  // In pieces, within a chunk.
  core::Index chunk_stride;
  int chunks, pieces_per_chunk;
  int slices, slice;   // Of a group, and the channels of each.
  int channel_vector;  // Of the epilogue.
  bool is_stem = false, reverses_depth = false;
  int paired_axis = -1;  // The spatial axis whose three taps become Winograd's terms.
};

Launch pack_filter(const Layer& layer, const PackedLayout& layout);
// A plain copy to other strides, by the same kernel. Axis 1 becomes adjacent, in whole sectors of 32 bytes.
Launch pack_lines(core::DType dtype, const core::View& filter, const core::Strides& packed);

// Ends split-K, whose partial sums lie in the scratch as partial_output describes.
void add_sum_of_splits(Recipe& recipe, const Layer& layer, int splits);

// Ends a recipe whose warps leave so many shares of the moments of each sample's each channel in the scratch.
void add_merge_of_moments(Recipe& recipe, const Layer& layer, int shares);
double shares_bytes(const Layer& layer, int shares);

}  // namespace haloconv::cuda::dense
