// The halo family: the forward pass and the data gradient on Hopper's tensor cores.

#include <numeric>

#include "cuda/families/halo/common.hpp"
#include "cuda/families/halo/convolve_design.hpp"
#include "cuda/families/halo/reshape.hpp"
#include "cuda/family.hpp"
#include "halo/pack_filter.h"

namespace haloconv::cuda {
namespace halo {
namespace {

using core::Index;
using kernels::divisor_of;
using Pack = kernels::halo::PackFilterParams;

// Numbers the packing threads in the filter's memory order.
void order_by_memory(Pack& p, const std::array<Index, Pack::kDigits>& sizes, int piece_channels) {
  std::array<Index, Pack::kDigits> strides{};
  for (int digit = 0; digit < Pack::kDigits; ++digit) strides[digit] = std::abs(p.from_strides[digit]);
  strides[Pack::kPiece] = p.input_stride * piece_channels;
  strides[Pack::kColumn] = p.output_stride;
  strides[Pack::kSlice] = p.output_stride * p.slice;
  std::array<int, Pack::kDigits> order{};
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return strides[a] < strides[b]; });
  p.count = 1;
  for (const int digit : order) {
    p.weights[digit] = divisor_of(p.count);
    p.radices[digit] = divisor_of(sizes[digit]);
    p.count *= static_cast<int>(sizes[digit]);
  }
}

Launch pack_filter(const Layer& layer, const ConvolveDesign& design) {
  const auto& shape = design.shape;
  const auto& c = design.params;
  const auto& [depth, height, width] = layer.axes;
  const int stem_taps = shape.input.access.stem_taps, piece_channels = 16 / layer.input.element_bytes();
  const int pieces_per_chunk = shape.input.patch.pixel_bytes / 16;
  Pack p{.from_first = layer.first_tap,
         .from_strides = {0, 0, 0, layer.group_stride, depth.tap_stride, height.tap_stride, width.tap_stride},
         .input_stride = layer.input_stride,
         .output_stride = layer.output_stride,
         .pieces_per_chunk = divisor_of(pieces_per_chunk),
         .inputs = layer.input.channels * std::max(stem_taps, 1),
         .outputs = layer.output.channels,
         .slice = shape.slice,
         .channel_vector = shape.output.channel_vector,
         .stem_channels = divisor_of(layer.input.channels),
         .stem_tap_stride = width.tap_stride};

  const Index tap = shape.tap_bytes() / 16;
  p.chunk_stride = shape.taps() * tap;
  const Index outer_tap = c.chunks * p.chunk_stride;
  p.to_strides[Pack::kPiece] = shape.columns();
  p.to_strides[Pack::kColumn] = 1;
  p.to_strides[Pack::kSlice] = c.slice_bytes / 16;
  p.to_strides[Pack::kGroup] = p.to_strides[Pack::kSlice] * c.slices_per_group.value;
  p.to_strides[Pack::kColumnTap] = shape.width.outer ? outer_tap : tap;
  p.to_strides[Pack::kRowTap] = shape.height.outer ? c.width.taps * outer_tap : shape.width.taps * tap;
  p.to_strides[Pack::kDepthTap] = shape.fold > 1 ? shape.slice : outer_tap * c.height.taps * c.width.taps;
  if (shape.fold > 1) {
    // The oldest open plane comes first, and it lacks only the last tap.
    p.from_first += (depth.taps - 1) * depth.tap_stride;
    p.from_strides[Pack::kDepthTap] = -depth.tap_stride;
  }
  order_by_memory(p,
                  {c.chunks * pieces_per_chunk, shape.slice, c.slices_per_group.value, layer.groups, depth.taps,
                   height.taps, stem_taps > 0 ? 1 : width.taps},
                  piece_channels);

  const Index misfit = layer.group_stride | layer.output_stride | depth.tap_stride | height.tap_stride |
                       width.tap_stride | layer.input.channels;
  // A stem's channels run on through the taps of a row, so those must follow each other too.
  const bool adjacent = layer.input_stride == 1 && (stem_taps == 0 || width.tap_stride == layer.input.channels);
  const bool whole = adjacent && layer.input.align >= 16 && misfit % piece_channels == 0;
  Launch launch{.kernel = halo_kernel(layer.input.dtype, "pack_filter.cuh", "PackFilter")
                              .with("kWhole", whole)
                              .with("kStem", stem_taps > 0),
                .grid = {ceil_div(p.count, Pack::kThreads), 1, 1},
                .threads = Pack::kThreads};
  launch.set_params(p);
  return launch;
}

Launch convolve(const Layer& layer, const ConvolveDesign& design) {
  Launch launch{
      .kernel = with_shape(halo_kernel(layer.input.dtype, "convolve.cuh", "Convolve"), "ConvolveShape", design.shape),
      .grid = {design.blocks, 1, 1},
      .threads = design.shape.crew.threads(),
      .shared_bytes = design.shared_bytes,
      .starts_early = true};
  launch.set_params(design.params);
  if (uses_tma(design.shape.input)) launch.maps = {tensor_map(layer.input, design.shape.input, Buffer::image)};
  return launch;
}

Launch sum_splits(const Layer& layer, int splits) {
  using Params = kernels::halo::SumSplitsParams;
  const core::View& output = layer.output.view;
  Params p{.count = static_cast<int>(output.elements()), .splits = splits};
  const std::array<int, 5> order = partial_order(layer);
  for (int i = 0; i < 5; ++i) {
    p.sizes[i] = divisor_of(output.sizes[order[i]]);
    p.strides[i] = output.strides[order[i]];
    if (order[i] == 1) p.channel_axis = i;
  }
  const int count = p.sizes[0].value % 4 == 0 ? 4 : 1;
  Launch launch{.kernel = halo_kernel(layer.output.dtype, "sum_splits.cuh", "SumSplits").with("kCount", count),
                .grid = {ceil_div(p.count / count, Params::kThreads), 1, 1},
                .threads = Params::kThreads,
                .starts_early = true};
  launch.set_params(p);
  return launch;
}

core::Candidates candidates(const core::Convolution& convolution, const core::Gpu& gpu) {
  if (convolution.pass != core::Pass::forward && convolution.pass != core::Pass::data_gradient) {
    return core::reject("it serves the forward pass and the data gradient");
  }
  if (std::string reason = common_rejection(convolution, gpu); !reason.empty()) return core::reject(std::move(reason));
  return best_of(convolve_designs(Layer(reshaped(convolution)), gpu));
}

Recipe recipe(const core::Convolution& convolution, const core::Gpu& gpu, const core::Config& config) {
  const Layer layer(reshaped(convolution));
  const ConvolveDesign design = design_convolve(layer, gpu, ConvolveKnobs::from(config)).value();
  Recipe recipe{.packing = {pack_filter(layer, design)},
                .launches = {convolve(layer, design)},
                .packed_filter_bytes = Index{design.params.slice_bytes} * design.params.slices.value,
                .tensor_cores = true};
  if (design.knobs.splits > 1) {
    recipe.launches.push_back(sum_splits(layer, design.knobs.splits));
    recipe.scratch_bytes = 4 * layer.output.view.elements() * design.knobs.splits;
  }
  return recipe;
}

}  // namespace
}  // namespace halo

extern const Family kHalo{"halo", halo::candidates, halo::recipe};

}  // namespace haloconv::cuda
