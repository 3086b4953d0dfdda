#include "cuda/families/halo/forward_design.hpp"

#include <numeric>

#include "core/norm.hpp"
#include "cuda/families/dense/fusion.hpp"
#include "cuda/families/dense/side_launches.hpp"
#include "cuda/families/halo/common.hpp"
#include "cuda/families/halo/filter_in_place.hpp"
#include "cuda/families/halo/flat.hpp"

namespace haloconv::cuda::halo {
namespace {

using core::Index;
using kernels::divisor_of;
using kernels::halo::Axis;
using kernels::halo::ForwardParams;
using kernels::halo::ForwardShape;
using kernels::halo::Walk;

constexpr int kLargestPatchPixels = 4096, kMostUnrolledProducts = 512, kMostSums = 192;
// Rotating the open planes takes registers too.
constexpr int kMostFoldedSums = 160;
constexpr Index kLargestScratch = Index{32} << 20;

Axis axis_of(const Layer::Axis& axis, int tile, bool outer, bool paired = false) {
  if (paired) return {tile, 1, 1, 1, 2, 1, 0, 1};
  if (outer) return {tile, 1, 1, 1, axis.stride, axis.up, 0};
  return {
      tile, 0, axis.taps, axis.dilation, axis.stride, axis.up, static_cast<int>(core::floor_mod(axis.pad, axis.up))};
}

Walk walk_of(const Layer::Axis& axis, const Axis& tiled, int outputs) {
  const int tiles = ceil_div(outputs, tiled.tile * tiled.spacing());
  if (tiled.paired) return {divisor_of(tiles), kernels::kWinogradTerms, 0, axis.pad};
  if (tiled.outer) return {divisor_of(tiles * axis.up), axis.taps, axis.dilation, axis.pad};
  return {divisor_of(tiles), 1, 1, static_cast<int>(core::floor_div(axis.pad, axis.up))};
}

// Rows that are not aligned pass through shared memory, if a warpgroup has long enough pieces of them.
bool plan_staged_rows(const Tensor& output, ForwardShape& shape) {
  constexpr int kMostChannels = 16, kBytesOfAWarpgroup = 8 << 10;
  const int bytes = output.element_bytes(), vector = 16 / bytes;
  if (output.view.strides[4] != 1 || output.pixel_vector(vector) == vector || shape.row_pixels() % 32 != 0)
    return false;
  const int pixels = shape.pixels() * shape.height.phases() * shape.width.phases() / shape.roles.consumers;
  int& channels = shape.output.staged_channels;
  channels = std::gcd(shape.slice, kMostChannels);
  while (channels > 4 && channels * pixels * bytes > kBytesOfAWarpgroup) channels /= 2;
  shape.staging_bytes = round_up(shape.roles.consumers * channels * kernels::staged_channel_bytes(pixels, bytes), 1024);
  return true;
}

// Vector stores run along the channels if they are adjacent, and else along a row.
void plan_stores(const Tensor& output, const core::OutputFusion& fusion, ForwardShape& shape, int blocks_per_consumer) {
  // Two sets of sums leave registers for four values at a time, and unordered columns give a thread only pairs.
  const bool is_unordered = shape.filter_form == kernels::halo::kOutputsAdjacent && !shape.swapped_operands;
  const int widest = is_unordered               ? 2
                     : shape.sets_of_sums() > 1 ? 4
                                                : 16 / output.element_bytes(),
            values = shape.values();
  shape.output.residual = fusion.residual;
  shape.output.activation = static_cast<int>(fusion.activation.kind);
  shape.output.moments = fusion.moments;
  shape.output.normalises = static_cast<bool>(fusion.norm);
  shape.output.sums = fusion.sums;
  shape.output.summed_through = static_cast<int>(fusion.summed_through.kind);
  shape.interleave = 1;
  shape.output.channel_vector = output.channel_vector(std::min(widest, values & -values));
  shape.output.by_pixel = output.channels_adjacent() && shape.output.channel_vector == 1 &&
                          output.element_bytes() == 2 && shape.slice >= 24 && shape.slice <= 128 &&
                          !shape.swapped_operands && shape.run == 0 && !fusion && !shape.output.scales;
  if (shape.output.by_pixel) {
    shape.output.channel_vector = 2;
    shape.staging_bytes = 4 * shape.roles.consumers * kernels::staging_bytes_per_warp(shape.slice);
  }
  shape.output.pixel_vector = 1;
  shape.output.ragged = output.channels % shape.slice != 0;
  if (output.channels_adjacent() || shape.swapped_operands || shape.run > 0 ||
      (shape.width.outer && shape.width.up > 1) || plan_staged_rows(output, shape))
    return;
  const int phases = shape.width.phases(), vector = output.pixel_vector(8 / output.element_bytes());
  const int most = std::min(blocks_per_consumer, shape.width.tile / (64 / shape.block_rows));
  while (shape.interleave * phases < vector && 2 * shape.interleave <= most) shape.interleave *= 2;
  shape.output.pixel_vector =
      output.pixel_vector(std::min(vector, shape.interleave * phases & -(shape.interleave * phases)));
}

// Gives the rings what shared memory is left. False if that is too little.
bool plan_stages(ForwardDesign& design, int shared_bytes) {
  constexpr int kBarrierRoom = 512, kFilterRingBytes = 48 << 10, kMostStages = 8;
  ForwardShape& shape = design.shape;
  const int room = shared_bytes - kBarrierRoom - shape.staging_bytes - shape.spare_bytes();
  int filter_bytes = design.params.slice_bytes;
  if (design.knobs.streamed) {
    // With one tap a patch, the two rings drain at the same rate.
    const int least = std::clamp(ceil_div(kFilterRingBytes, shape.tap_bytes()), 3, 12);
    const int patches = shape.taps() > 4 ? 2 + (4 * shape.stage_bytes() <= room / 2)
                                         : room / (shape.stage_bytes() + shape.taps() * shape.tap_bytes());
    shape.filter_stages =
        std::clamp((room - std::clamp(patches, 2, kMostStages) * shape.stage_bytes()) / shape.tap_bytes(), least, 16);
    filter_bytes = shape.filter_stages * shape.tap_bytes();
  }
  shape.stages = std::min((room - filter_bytes) / shape.stage_bytes(), kMostStages);
  const bool is_capped = design.knobs.stages > 0;
  if (is_capped) shape.stages = std::min(shape.stages, design.knobs.stages);
  // The filter's ring must hold a whole turn, and what is on its way for the next.
  const auto fits_ring = [&](int taps) { return !design.knobs.streamed || taps + 3 <= shape.filter_stages; };
  shape.turn_taps = fits_ring(shape.taps()) ? shape.taps() : fits_ring(shape.width.taps) ? shape.width.taps : 0;
  design.shared_bytes = shape.stages * shape.stage_bytes() + filter_bytes + shape.staging_bytes + shape.spare_bytes() +
                        shape.barrier_bytes();
  // With more teams than stages, one could be a whole phase ahead of a barrier.
  return shape.stages >= std::max(shape.roles.teams, is_capped ? 1 : 2);
}

// Cuts the depth into segments, so that the last wave of items is as full as the extra planes of each cut allow.
bool plan_items(ForwardDesign& design, const core::Gpu& gpu) {
  ForwardParams& p = design.params;
  const int slices = p.slices.value, fold = design.shape.fold;
  const bool keeps_slice = !design.knobs.streamed || design.shape.output.moments;
  const int most_blocks = keeps_slice ? std::max(gpu.multiprocessors / slices, 1) * slices : gpu.multiprocessors;
  // A stack is the tiles that lie one behind the other in depth.
  const double stacks = 1.0 * slices * p.splits.value * p.width.tiles.value * p.height.tiles.value * p.samples;
  p.depth_tiles = p.depth.tiles.value;
  if (stacks * p.depth_tiles > 1 << 30) return false;
  // The phases of the depth have unequal numbers of taps, so an item takes two.
  p.segment = std::min(design.shape.depth.up, 2);
  if (fold > 1)
    p.segment = best_segment(p.depth_tiles, static_cast<int>(stacks), most_blocks, fold - 1, 1, gpu.multiprocessors);
  p.depth.tiles = divisor_of(ceil_div(p.depth_tiles, p.segment));
  p.items = static_cast<int>(stacks) * p.depth.tiles.value;
  design.multiprocessors = gpu.multiprocessors;
  design.blocks = std::min(p.items, most_blocks);
  return true;
}

// A long kernel runs as several rounds of blocks. The card starts those in order, which brings neighbours back into
// step. Moments need a block to stay.
int items_of_round(const ForwardDesign& design) {
  constexpr double kLeastWaves = 24, kLeastCycles = 64000, kLargestGrid = 65535;
  const int waves = ceil_div(design.params.items, design.blocks);
  if (waves <= kWavesInStep || design.shape.output.moments) return design.params.items;
  const double rounds = std::clamp(std::min(waves / kLeastWaves, design.cost.cycles / kLeastCycles), 1.0, kLargestGrid);
  return ceil_div(waves, static_cast<int>(rounds)) * design.blocks;
}

// False if the warps' shares would take too much scratch.
bool plan_moments(const Layer& layer, ForwardDesign& design) {
  ForwardParams& p = design.params;
  p.items_per_sample = p.items / p.samples;
  p.channels = static_cast<int>(layer.output.view.sizes[1]);
  p.shares = std::min(p.items_per_sample, design.blocks) / p.slices.value * design.shape.warps_of_channel();
  return shares_bytes(layer, p.shares) <= kLargestScratch;
}

// Beside the open sums, a multiplying thread holds any second set, and a mean and a spread for each channel.
int held_registers(const ForwardShape& shape) {
  return shape.sums() * shape.sets_of_sums() + (shape.output.moments ? 2 * shape.values() : 0);
}

// False if the sums of even one patch are too long.
bool plan_fp8(const Layer& layer, const ForwardKnobs& knobs, ForwardShape& shape) {
  double terms = layer.input.channels;
  for (const Layer::Axis& axis : layer.axes) terms *= ceil_div(axis.taps, axis.up);
  shape.promotes = terms > dense::kLongestFp8Sum;
  if (knobs.in_place || knobs.winograd) return false;
  return !shape.promotes ||
         (!knobs.folded && 1.0 * shape.height.taps * shape.width.taps * knobs.chunk_bytes <= dense::kLongestFp8Sum);
}

kernels::PixelNorm pixel_norm_of(const Layer& layer) {
  const core::OutputNorm& norm = layer.on_output.norm;
  const auto [weight, eps, limit] = pixel_scale(norm_of(norm, layer.output.view));
  return {static_cast<float>(weight), static_cast<float>(eps), static_cast<float>(limit),
          static_cast<float>(norm.factor)};
}

bool can_pair(const kernels::Feed& feed) {
  if (uses_tma(feed)) return !feed.assembly.changes_values();
  return feed.access.loader == kernels::kGatherLoader && feed.assembly.is_plain();
}

bool can_fold(const Layer::Axis& depth) {
  return depth.taps > 1 && depth.stride == 1 && depth.up == 1 && depth.dilation == 1;
}

}  // namespace

ForwardKnobs ForwardKnobs::from(const core::Config& config) {
  const auto knob = [&](std::string_view name) { return static_cast<int>(config[name]); };
  return {knob("planes"),
          knob("rows"),
          knob("columns"),
          knob("slice"),
          knob("chunk"),
          knob("folded"),
          knob("streamed"),
          knob("outer"),
          knob("multipliers"),
          knob("splits"),
          config.or_zero("winograd"),
          config.or_zero("sideways"),
          config.or_zero("in_place"),
          config.or_zero("flat"),
          config.or_zero("stages")};
}

core::Config ForwardKnobs::config() const {
  core::Config config{"halo",
                      {{"chunk", chunk_bytes},
                       {"columns", columns},
                       {"folded", folded},
                       {"multipliers", consumers},
                       {"outer", outer},
                       {"planes", planes},
                       {"rows", rows},
                       {"slice", slice},
                       {"splits", splits},
                       {"streamed", streamed}}};
  if (winograd) config.knobs.add("winograd", winograd);
  if (winograd || swapped_operands) config.knobs.add("sideways", swapped_operands);
  if (in_place) config.knobs.add("in_place", in_place);
  if (flat) config.knobs.add("flat", flat);
  if (stages > 0) config.knobs.add("stages", stages);
  return config;
}

std::optional<ForwardDesign> design_forward(const Layer& layer, const core::Gpu& gpu, const ForwardKnobs& knobs) {
  auto [depth, height, width] = layer.axes;
  const int element_bytes = layer.input.element_bytes();
  if (knobs.folded && (!can_fold(depth) || knobs.planes > 1)) return std::nullopt;
  if (knobs.splits > 1 && (layer.on_output || layer.scales == kernels::kBySampleAndChannel)) return std::nullopt;
  if (knobs.swapped_operands && (height.up > 1 || width.up > 1)) return std::nullopt;
  if (layer.on_output.norm && (knobs.swapped_operands || knobs.slice < layer.output.channels)) return std::nullopt;
  if (knobs.flat && (!can_flatten(layer) || knobs.outer > 0 || knobs.winograd)) return std::nullopt;
  ForwardDesign design{knobs};
  ForwardShape& shape = design.shape;
  ForwardParams& p = design.params;

  Stem stem;
  if (width.up == 1 && knobs.outer < 2 && layer.stem_bytes() == knobs.chunk_bytes) {
    stem = {width.taps, width.dilation};
    width.taps = 1;
  }
  shape.fold = knobs.folded ? depth.taps : 1;
  depth.pad -= shape.fold - 1;
  depth.taps /= shape.fold;
  shape.depth = axis_of(depth, knobs.planes, true, knobs.winograd == 1);
  shape.height = axis_of(height, knobs.rows, knobs.outer >= 1, knobs.winograd == 2);
  shape.width = axis_of(width, knobs.columns, knobs.outer >= 2);
  shape.block_rows = knobs.rows >= 8 && !knobs.flat ? 8 : 1;
  const FlatPatch flat = knobs.flat ? flat_patch(layer, knobs) : FlatPatch{shape.height.span(), shape.width.span()};
  shape.run = flat.run;
  shape.slice = knobs.slice;
  shape.roles.consumers = knobs.consumers;
  shape.output.scales = layer.scales;
  shape.swapped_operands = knobs.swapped_operands;
  if (knobs.in_place) shape.filter_form = form_in_place(layer);
  if (layer.in_fp8() && !plan_fp8(layer, knobs, shape)) return std::nullopt;
  const int blocks_per_consumer = knobs.swapped_operands ? shape.strips() : shape.blocks() / knobs.consumers;
  const double sums = 1.0 * shape.pixels() * shape.height.phases() * shape.width.phases() * shape.fold * shape.slice *
                      shape.sets_of_sums() / (128 * knobs.consumers);
  const double products = 1.0 * shape.height.taps * shape.width.taps * blocks_per_consumer * knobs.chunk_bytes / 32;
  if (sums > (knobs.folded ? kMostFoldedSums : kMostSums) || shape.columns() > 256 || products > kMostUnrolledProducts)
    return std::nullopt;
  if (1.0 * knobs.planes * shape.height.span() * shape.width.span() > kLargestPatchPixels) return std::nullopt;

  shape.output.partial = knobs.splits > 1;
  const Tensor output = shape.output.partial ? partial_output(layer) : layer.output;
  if (shape.output.partial && output.view.elements() > kLargestScratch / 4 / knobs.splits) return std::nullopt;
  plan_stores(output, layer.on_output, shape, blocks_per_consumer);

  p.depth = walk_of(depth, shape.depth, output.size(0));
  p.height = walk_of(height, shape.height, output.size(1));
  p.width = walk_of(width, shape.width, output.size(2));
  shape.input = plan_feed(
      layer.input, {.patch = {knobs.chunk_bytes, 1, shape.width.pitch() * shape.interleave, knobs.planes, flat.rows,
                              flat.span, shape.depth.stride, shape.height.load_step(), shape.width.load_step()},
                    .spare_rows = flat.spare_rows,
                    .first_column = shape.width.outer ? std::nullopt : std::optional(-p.width.pad),
                    .stem = stem});
  if (layer.in_fp8() && !uses_tma(shape.input)) return std::nullopt;
  if (knobs.flat && shape.input.patch.boxes > 1) return std::nullopt;
  if (knobs.in_place && !fits_in_place(layer, shape)) return std::nullopt;
  if (!can_assemble(layer.input, shape.input.patch)) return std::nullopt;
  if (shape.paired() && !can_pair(shape.input)) return std::nullopt;

  // A patch with few taps is used up sooner than one team can load and add the next.
  const int pairing_teams = !shape.pairs_in_place() ? 0 : shape.taps() > 4 ? 1 : 3;
  const auto roles = plan_roles({.consumers = knobs.consumers,
                                 .sums = held_registers(shape),
                                 .widest_product_sums = shape.product_columns() / 2,
                                 .least_spare = 40,
                                 .ample_spare = 56,
                                 .all_by_tma = uses_tma(shape.input),
                                 .streams_filter = knobs.streamed != 0,
                                 .activates = shape.input.assembly.changes_values(),
                                 .pairing_teams = pairing_teams});
  if (!roles) return std::nullopt;
  shape.roles = *roles;
  fit_batch(shape.input, element_bytes, shape.roles, shape.paired());

  p.input = layer.input.image();
  p.output = output.image();
  if (!shape.input.assembly.is_plain()) p.assembly = assembly_params(layer.input);
  p.slope =
      static_cast<float>((layer.on_output.sums ? layer.on_output.summed_through : layer.on_output.activation).slope);
  if (layer.on_output.norm) p.norm = pixel_norm_of(layer);
  p.samples = static_cast<int>(output.view.sizes[0]);
  p.inputs_per_group = layer.input.channels;
  p.outputs_per_group = output.channels;
  p.chunks = stem.taps > 0 ? 1 : ceil_div(p.inputs_per_group * element_bytes, knobs.chunk_bytes);
  p.chunks_per_split = ceil_div(p.chunks, knobs.splits);
  if (ceil_div(p.chunks, p.chunks_per_split) != knobs.splits) return std::nullopt;
  p.splits = divisor_of(knobs.splits);
  if (knobs.in_place) p.filter = filter_walk(layer, design);
  p.slices_per_group = divisor_of(ceil_div(p.outputs_per_group, shape.slice));
  p.slices = divisor_of(Index{layer.groups} * p.slices_per_group.value);
  const double slice_bytes =
      1.0 * p.depth.taps * p.height.taps * p.width.taps * p.chunks * shape.taps() * shape.tap_bytes();
  if (slice_bytes > (knobs.streamed ? 1 << 30 : gpu.shared_bytes) || slice_bytes * p.slices.value > 16e9)
    return std::nullopt;
  p.slice_bytes = static_cast<int>(slice_bytes);

  const int room = shared_memory_room(gpu, uses_tma(shape.input), [&](int bytes, int stages) {
    const bool has_slow_patches = knobs.streamed && shape.taps() > 4;
    return plan_stages(design, bytes) && (has_slow_patches ? shape.turn_taps > 0 : shape.stages >= stages);
  });
  if (!plan_stages(design, room) || !plan_items(design, gpu)) return std::nullopt;
  if (shape.output.moments && !plan_moments(layer, design)) return std::nullopt;
  // A tap's phase picks its registers, so it must be known at compile time.
  if (shape.loops_over_taps() && shape.height.phases() * shape.width.phases() > 1) return std::nullopt;
  design.cost = estimate_cost(layer, design);
  p.round_items = items_of_round(design);
  return design;
}

}  // namespace haloconv::cuda::halo
