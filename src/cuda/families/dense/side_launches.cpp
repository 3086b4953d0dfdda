#include "cuda/families/dense/side_launches.hpp"

#include <algorithm>
#include <numeric>

#include "cuda/families/dense/numbers.hpp"
#include "cuda/families/reduction.hpp"
#include "epilogues/moments.h"

namespace haloconv::cuda::dense {
namespace {

using core::Index;
using kernels::divisor_of;
using Pack = kernels::packing::PackFilterParams;
static_assert(std::has_unique_object_representations_v<Pack>, "slabs compare its bytes, so it may have no padding");

// Numbers the packing threads in the filter's memory order. The size of `adjacent` is even.
void order_by_memory(Pack& p, std::array<Index, Pack::kDigits> sizes, int piece_channels, Pack::Digit adjacent) {
  p.in_twos = p.whole ? 0 : 1;
  p.adjacent_digit = adjacent;
  sizes.at(adjacent) >>= p.in_twos;
  std::array<Index, Pack::kDigits> strides{};
  for (int digit = 0; digit < Pack::kDigits; ++digit) strides[digit] = std::abs(p.from_strides[digit]);
  strides[Pack::kPiece] = p.input_stride * piece_channels;
  strides[Pack::kColumn] = p.output_stride;
  strides[Pack::kSlice] = p.output_stride * p.slice;
  // A piece that is read whole fills half a sector wherever it lies, so its threads follow the packed order instead.
  if (p.whole) strides[Pack::kColumn] = 0;
  std::array<int, Pack::kDigits> order{};
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return strides[a] < strides[b]; });
  p.count = 1;
  for (const int digit : order) {
    p.weights[digit] = divisor_of(p.count);
    p.radices[digit] = divisor_of(sizes[digit]);
    p.count *= static_cast<int>(sizes[digit]);
  }
  p.count <<= p.in_twos;
}

Launch packing(core::DType dtype, const Pack& p, bool is_stem, bool is_paired) {
  Launch launch{.kernel = Kernel{"packing/pack_filter.cuh", "packing::PackFilter", {}}
                              .with_type("T", core::name(dtype))
                              .with("kStem", is_stem)
                              .with("kPaired", is_paired),
                .grid = {ceil_div(p.count, Pack::kThreads), 1, 1},
                .threads = Pack::kThreads};
  launch.set_params(p);
  return launch;
}

}  // namespace

Launch pack_filter(const Layer& layer, const PackedLayout& layout) {
  const auto& [depth, height, width] = layer.axes;
  const int piece_channels = 16 / layer.input.element_bytes();
  Pack p{.from_first = layer.first_tap,
         .from_strides = {0, 0, 0, layer.group_stride, depth.tap_stride, height.tap_stride, width.tap_stride},
         .input_stride = layer.input_stride,
         .output_stride = layer.output_stride,
         .chunk_stride = layout.chunk_stride,
         .pieces_per_chunk = divisor_of(layout.pieces_per_chunk),
         .inputs = layer.input.channels * (layout.is_stem ? width.taps : 1),
         .outputs = layer.output.channels,
         .slice = layout.slice,
         .channel_vector = layout.channel_vector,
         .stem_channels = divisor_of(layer.input.channels),
         .stem_tap_stride = width.tap_stride};
  std::ranges::copy(layout.strides, p.to_strides);
  if (layout.reverses_depth) {
    p.from_first += (depth.taps - 1) * depth.tap_stride;
    p.from_strides[Pack::kDepthTap] = -depth.tap_stride;
  }
  std::array<Index, Pack::kDigits> sizes{
      layout.chunks * layout.pieces_per_chunk, layout.slice, layout.slices, layer.groups, depth.taps, height.taps,
      layout.is_stem ? 1 : width.taps};
  if (layout.paired_axis >= 0) {
    const int digit = Pack::kDepthTap + layout.paired_axis;
    p.paired_stride = p.from_strides[digit];
    p.term_stride = p.to_strides[digit];
    sizes[digit] = 1;
  }

  const Index misfit = layer.group_stride | layer.output_stride | depth.tap_stride | height.tap_stride |
                       width.tap_stride | layer.input.channels;
  // A stem's channels run on through the taps of a row, so those must follow each other too.
  const bool adjacent = layer.input_stride == 1 && (!layout.is_stem || width.tap_stride == layer.input.channels);
  p.whole = adjacent && layer.input.align >= 16 && misfit % piece_channels == 0;
  order_by_memory(p, sizes, piece_channels, Pack::kColumn);
  return packing(layer.input.dtype, p, layout.is_stem, layout.paired_axis >= 0);
}

Launch pack_lines(core::DType dtype, const core::View& filter, const core::Strides& packed) {
  const auto piece_channels = static_cast<int>(16 / core::size_of(dtype));
  const Index pieces = core::round_up(core::ceil_div(filter.sizes[1], piece_channels), 2);
  const auto in_pieces = [&](int axis) { return packed[axis] / piece_channels; };
  Pack p{.from_strides = {0, 0, 0, 0, filter.strides[2], filter.strides[3], filter.strides[4]},
         .input_stride = filter.strides[1],
         .output_stride = filter.strides[0],
         .to_strides = {1, in_pieces(0), 0, 0, in_pieces(2), in_pieces(3), in_pieces(4)},
         .pieces_per_chunk = divisor_of(pieces),
         .inputs = static_cast<int>(filter.sizes[1]),
         .outputs = static_cast<int>(filter.sizes[0]),
         .slice = static_cast<int>(filter.sizes[0]),
         .channel_vector = 2};  // Which leaves the channels in their order.
  order_by_memory(p, {pieces, filter.sizes[0], 1, 1, filter.sizes[2], filter.sizes[3], filter.sizes[4]}, piece_channels,
                  Pack::kPiece);
  return packing(dtype, p, false, false);
}

void add_sum_of_splits(Recipe& recipe, const Layer& layer, int splits) {
  const Tensor& output = layer.output;
  add_sum_of_partials(recipe, output.dtype, output.view, partial_order(layer), splits, output.align, layer.on_output);
}

double shares_bytes(const Layer& layer, int shares) {
  const core::Strides& sizes = layer.output.view.sizes;
  return 1.0 * sizes[0] * sizes[1] * shares * kernels::epilogues::MergeMomentsParams::kShareBytes;
}

void add_merge_of_moments(Recipe& recipe, const Layer& layer, int shares) {
  using Params = kernels::epilogues::MergeMomentsParams;
  const auto channels = static_cast<int>(layer.output.view.sizes[0] * layer.output.view.sizes[1]);
  Launch launch{.kernel = Kernel{"epilogues/merge_moments.cuh", "epilogues::MergeMoments", {}}.with_type(
                    "Share", layer.on_output.sums ? "epilogues::GradientShare" : "epilogues::Summary"),
                .grid = {ceil_div(channels, Params::kThreads / 32), 1, 1},
                .threads = Params::kThreads,
                .starts_early = true};
  launch.set_params(Params{channels, shares});
  recipe.launches.push_back(std::move(launch));
  recipe.scratch_bytes = static_cast<Index>(shares_bytes(layer, shares));
}

}  // namespace haloconv::cuda::dense
