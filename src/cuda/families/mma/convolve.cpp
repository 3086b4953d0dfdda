// The mma family: the forward pass and the data gradient on any tensor cores from Turing on.

#include <numeric>

#include "cuda/families/halo/common.hpp"
#include "cuda/families/halo/reshape.hpp"
#include "cuda/families/mma/convolve_design.hpp"
#include "cuda/family.hpp"
#include "halo/pack_filter.h"

namespace haloconv::cuda {
namespace mma {
namespace {

using core::Index;
using halo::ceil_div;
using kernels::divisor_of;

Launch pack_filter(const Layer& layer, const kernels::mma::ConvolveParams& c, int slice) {
  using Pack = kernels::halo::PackFilterParams;
  const auto& [depth, height, width] = layer.axes;
  const int piece = kPieceBytes / layer.input.element_bytes();
  const Index slice_pieces = c.slice_bytes / kPieceBytes;
  const auto tap_pieces = [&](int axis) { return c.phases[axis].filter_hop / kPieceBytes; };
  Pack p{.count = 1,
         .from_first = layer.first_tap,
         .from_strides = {0, 0, 0, layer.group_stride, depth.tap_stride, height.tap_stride, width.tap_stride},
         .input_stride = layer.input_stride,
         .output_stride = layer.output_stride,
         .to_strides = {slice, 1, slice_pieces, slice_pieces * c.slices.value, tap_pieces(1), tap_pieces(2),
                        tap_pieces(3)},
         .chunk_stride = c.filter_step_bytes / kPieceBytes,
         .pieces_per_chunk = divisor_of(2),
         .inputs = layer.input.channels,
         .outputs = layer.output.channels,
         .slice = slice,
         .channel_vector = 2};

  // Threads are numbered in the filter's memory order.
  struct Digit {
    Index stride;
    int size, digit;
  };
  std::array<Digit, Pack::kDigits> digits{
      {{layer.input_stride * piece, 2 * c.chunks * c.chunk_steps.value, Pack::kPiece},
       {layer.output_stride, slice, Pack::kColumn},
       {layer.output_stride * slice, c.slices.value, Pack::kSlice},
       {layer.group_stride, layer.groups, Pack::kGroup},
       {std::abs(depth.tap_stride), depth.taps, Pack::kDepthTap},
       {std::abs(height.tap_stride), height.taps, Pack::kRowTap},
       {std::abs(width.tap_stride), width.taps, Pack::kColumnTap}}};
  std::ranges::stable_sort(digits, {}, &Digit::stride);
  for (const auto& [stride, size, digit] : digits) {
    p.weights[digit] = divisor_of(p.count);
    p.radices[digit] = divisor_of(size);
    p.count *= size;
  }

  const Index misfit = std::accumulate(p.from_strides, p.from_strides + Pack::kDigits, layer.output_stride | p.inputs,
                                       std::bit_or<Index>());
  const bool whole = layer.input_stride == 1 && layer.input.align >= kPieceBytes && misfit % piece == 0;
  Launch launch{.kernel = halo::halo_kernel(layer.input.dtype, "pack_filter.cuh", "PackFilter"),
                .grid = {ceil_div(p.count, Pack::kThreads), 1, 1},
                .threads = Pack::kThreads};
  launch.kernel.with("kWhole", whole).with("kStem", 0);
  launch.set_params(p);
  return launch;
}

Launch convolve(const Layer& layer, const ConvolveDesign& design) {
  const Work& work = design.work;
  Launch launch{.kernel = work.crew.kernel(layer.input.dtype, "convolve.cuh", "Convolve"),
                .grid = {static_cast<Index>(work.blocks), 1, 1},
                .threads = work.crew.threads(),
                .shared_bytes = work.shared_bytes,
                .starts_early = true};
  launch.kernel.with("kReading", design.reading).with("kRun", design.run);
  launch.set_params(design.params);
  return launch;
}

Launch sum_splits(const Layer& layer, int splits) {
  kernels::halo::SumSplitsParams p{.count = static_cast<int>(layer.output.view.elements()), .splits = splits};
  int place = 0;
  for (const int axis : halo::partial_order(layer)) {
    if (axis == 1) p.channel_axis = place;
    p.sizes[place] = divisor_of(layer.output.view.sizes[axis]);
    p.strides[place++] = layer.output.view.strides[axis];
  }
  const int each = p.sizes[0].value % 4 == 0 ? 4 : 1;
  Launch launch{.kernel = halo::halo_kernel(layer.output.dtype, "sum_splits.cuh", "SumSplits").with("kCount", each),
                .grid = {ceil_div(p.count, each * p.kThreads), 1, 1},
                .threads = p.kThreads,
                .starts_early = true};
  launch.set_params(p);
  return launch;
}

core::Candidates candidates(const core::Convolution& convolution, const core::Gpu& gpu) {
  if (convolution.pass != core::Pass::forward && convolution.pass != core::Pass::data_gradient) {
    return core::reject("it serves the forward pass and the data gradient");
  }
  if (std::string reason = rejection(convolution, gpu); !reason.empty()) return core::reject(std::move(reason));
  return best_of(rate_designs(Layer(halo::reshaped(convolution)), gpu), "mma");
}

Recipe recipe(const core::Convolution& convolution, const core::Gpu& gpu, const core::Config& config) {
  const Layer layer(halo::reshaped(convolution));
  const Knobs knobs = Knobs::from(config);
  const ConvolveDesign design = design_convolve(layer, gpu, knobs).value();
  const auto& p = design.params;
  Recipe recipe{.packing = {pack_filter(layer, p, 16 * knobs.crew.columns)},
                .launches = {convolve(layer, design)},
                .packed_filter_bytes = p.slice_bytes * p.slices.value * p.groups.value,
                .scratch_bytes = 4 * p.output.split_stride * knobs.splits,
                .tensor_cores = true};
  if (knobs.splits > 1) recipe.launches.push_back(sum_splits(layer, knobs.splits));
  return recipe;
}

}  // namespace
}  // namespace mma

extern const Family kMma{"mma", mma::candidates, mma::recipe};

}  // namespace haloconv::cuda
