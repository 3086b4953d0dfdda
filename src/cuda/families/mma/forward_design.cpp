#include "cuda/families/mma/forward_design.hpp"

#include <numeric>

#include "cuda/families/dense/fusion.hpp"
#include "cuda/families/dense/numbers.hpp"
#include "cuda/families/dense/side_launches.hpp"
#include "winograd/f23.h"

namespace haloconv::cuda::mma {
namespace {

using core::Index;
using dense::ceil_div;
using dense::round_up;
using kernels::divisor_of;
using kernels::mma::ForwardParams;
using kernels::mma::ForwardShape;

int period_of(const Layer::Axis& axis) { return axis.up / std::gcd(axis.up, axis.dilation); }

// Unrolled taps save most of the main loop's address arithmetic, where there are registers for them.
void plan_run(const Layer& layer, const Knobs& knobs, const Sweeps& sweeps, ForwardShape& shape) {
  const Sweep &height = sweeps[kWidth - 1], &width = sweeps[kWidth];
  const bool has_three = phases_of(layer) == 1 && !is_small(knobs.tiling) && width.taps == 3 && width.reach == 1;
  const bool has_room = shape.consumers.blocks == 1 && knobs.tiling.sums() <= 128;
  if (knobs.folded != 0) {
    shape.run_rows = knobs.winograd != 0 ? kernels::kWinogradTerms : height.taps;
    shape.run_columns = has_three && has_room ? 3 : 1;
  } else {
    const bool would_spill = knobs.tiling == WarpTiling{4, 4, 6} || knobs.tiling == WarpTiling{4, 8, 1};
    shape.run_columns = has_three && !would_spill ? 3 : 1;
    shape.run_rows = shape.run_columns == 3 && has_room && height.taps == 3 ? 3 : 1;
  }
}

kernels::Stores stores_of(const Layer& layer, const Knobs& knobs, const Tensor& tensor) {
  const bool whole = knobs.splits == 1, small = is_small(knobs.tiling);
  const int most = std::min(kPieceBytes / tensor.element_bytes(), knobs.tiling.columns % 2 == 0 ? 8 : 4);
  const bool pairs = tensor.pixel_vector(2) == 2 && layer.axes[2].up == 1 && knobs.tile[kWidth] % 2 == 0;
  return {.channel_vector = small ? 1 : tensor.channel_vector(most),
          .pixel_vector = pairs && !small && !tensor.channels_adjacent() ? 2 : 1,
          .ragged = small || tensor.channels % (16 * knobs.tiling.columns) != 0,
          .partial = !whole,
          .residual = whole && layer.on_output.residual,
          .activation = whole ? static_cast<int>(layer.on_output.activation.kind) : 0,
          .moments = layer.on_output.moments,
          .scales = layer.scales};
}

// False if a tile spans more bytes than 32 bits count, or the shares of a split sum overflow the scratch.
bool plan_output(const Layer& layer, const Knobs& knobs, const Tensor& tensor, kernels::mma::Output& output) {
  double extent = 0;
  for (int axis = 0; axis < kAxes; ++axis) {
    output.bytes[axis] = tensor.view.strides[view_axis(axis)] * tensor.element_bytes();
    const double hop =
        knobs.tile[axis] > 1 ? static_cast<double>(output.bytes[axis]) * axis_of(layer, knobs, axis).up : 0;
    extent += hop * (knobs.tile[axis] - 1);
    if (extent >= 0x1p32) return false;
    output.hops[axis] = static_cast<kernels::u32>(hop);
  }
  output.channel_bytes = tensor.image().channel_bytes;
  output.channels = tensor.channels;
  output.samples = static_cast<int>(tensor.view.sizes[0]);
  output.slope = static_cast<float>(layer.on_output.activation.slope);
  if (knobs.splits == 1) return true;
  if (tensor.view.elements() > kLargestScratch / 4 / knobs.splits) return false;
  output.split_bytes = 4 * tensor.view.elements();
  return true;
}

// False if a slice of the packed filter is too large for 32-bit offsets, or all of it for the packing kernel.
bool plan_taps(const Layer& layer, const Knobs& knobs, const Sweeps& sweeps, ForwardParams& p) {
  Index bytes = 16 * knobs.tiling.columns * kStepBytes, stages = p.chunks_per_split;
  p.run_tables = 1;
  for (int digit = 0; digit < kAxes; ++digit) {
    const int axis = kernels::mma::tap_axis(digit, knobs.folded != 0);
    Layer::Axis a = axis_of(layer, knobs, axis);
    if (knobs.winograd != 0 && axis == kWidth - 1) a.taps = kernels::kWinogradTerms;
    const int shift = static_cast<int>(core::floor_mod(-a.pad, a.up)), most = ceil_div(a.taps, period_of(a));
    p.phases[axis] = {.up = divisor_of(a.up),
                      .period = divisor_of(period_of(a)),
                      .shift = shift,
                      .taps = a.taps,
                      .reach = sweeps[axis].reach,
                      .inner_taps = knobs.is_inner(axis) ? most : 1,
                      .outputs = static_cast<int>(layer.output.view.sizes[view_axis(axis)]),
                      .filter_hop = static_cast<int>(bytes)};
    p.tile.axes[axis].inner = knobs.is_inner(axis);
    p.tile.axes[axis].pad = (a.pad + shift) / a.up;
    p.tile.axes[axis].dilation = a.dilation;
    if (p.phases[axis].inner_taps > 1 && a.taps % period_of(a) != 0) p.run_tables = 8;
    stages *= knobs.is_inner(axis) ? 1 : most;
    bytes *= a.taps;
    if (bytes > 1 << 30) return false;
  }
  p.filter_step_bytes = static_cast<int>(bytes);
  p.slice_bytes = bytes * p.chunks * p.chunk_steps.value;
  if (p.slice_bytes > 1 << 30) return false;
  p.item_stages = divisor_of(stages);
  return p.slice_bytes * p.slices.value * p.groups.value <= Index{1} << 34;
}

// Blocks are persistent. Phases differ in their work, so each block must get all of them in turn. A block that keeps
// to one slice can keep its moments, and its weights if they take no more stages than the ring has.
int plan_blocks(const Layer& layer, int places, ForwardParams& p) {
  const int slices = p.slices.value * p.groups.value, stages = p.item_stages.value;
  const int aligned = std::clamp(places / slices * slices, slices, p.items);
  int blocks = std::min(places, p.items);
  if (phases_of(layer) > 1) {
    while (blocks < p.items && std::gcd(blocks, static_cast<int>(phases_of(layer))) > 1) --blocks;
    return blocks;
  }
  const bool is_free = aligned <= places && ceil_div(p.items, aligned) == ceil_div(p.items, blocks);
  p.filter_stays = is_free && p.splits.value == 1 && stages <= p.stages.slots;
  if (p.filter_stays) p.stages.slots -= p.stages.slots % stages;
  return p.filter_stays || layer.on_output.moments ? aligned : blocks;
}

double store_instructions(const ForwardShape& shape) {
  const kernels::Stores& stores = shape.output;
  const int lines = 2 * shape.consumers.rows / stores.pixel_vector, count = stores.channel_vector * stores.pixel_vector;
  const double each = 1.5 + (stores.pixel_vector - 1) + (stores.channel_vector > 1 ? 2.0 : 4.0) / count +
                      2 * stores.residual + 7 * stores.moments + dense::activation_instructions(stores.activation) +
                      2 * (shape.folding == kernels::mma::kWinograd);
  return 60 + 8 * lines + 8 * shape.consumers.rows * shape.consumers.columns * (each + 0.5) + 500 * stores.residual;
}

Work work_of(const Layer& layer, const Knobs& knobs, const Sweeps& sweeps, const ForwardDesign& design, int blocks,
             int arch) {
  const auto& [p, shape, load, unused] = design;
  const auto& [warps, rows, columns] = knobs.tiling;
  const double items = ceil_div(p.items, blocks);
  Work work{.consumers = shape.consumers, .blocks = 1.0 * blocks, .stages = items * p.chunks_per_split};
  double steps = p.chunk_steps.value;
  for (int axis = 1; axis < kAxes; ++axis)
    (knobs.is_inner(axis) ? steps : work.stages) *= 1.0 * p.phases[axis].taps / p.phases[axis].up.value;
  work.stages = std::max(work.stages, items);
  const double runs = steps / shape.run(), conflicts = std::gcd(sweeps[kWidth].pitch(), 8);
  const int patch_rows = knobs.folded != 0 ? rows + sweeps[kWidth - 1].taps - 1 : rows * shape.run_rows;
  work.products = steps * rows * columns * (knobs.winograd != 0 ? 1 : 2);
  work.reads = runs * patch_rows * shape.run_columns * conflicts + steps * columns;
  work.instructions = runs * (patch_rows + 16 + (knobs.winograd != 0 ? 8 * rows * shape.run_columns : 0));
  work.add(load);
  if (!p.filter_stays) {
    const double bytes = steps * 16 * columns * kStepBytes, copies = bytes / kPieceBytes / kernels::mma::kProducers;
    work.l2_bytes += bytes;
    work.shared_cycles += bytes / 64;
    work.load_instructions += 2 * runs + copies * (arch >= 80 ? 1 : 10);
    if (arch < 80) work.rounds += static_cast<int>(std::ceil(copies / 16));
  }
  // Stores write whole sectors unless phases or odd channels part them.
  const int run_bytes =
      layer.output.element_bytes() *
      (layer.output.channels_adjacent() ? 4 * shape.output.channel_vector : 8 * shape.output.pixel_vector);
  const double parts = std::max(32.0 / run_bytes, 1.0) * (layer.output.channels_adjacent() ? 1 : layer.axes[2].up);
  work.l2_bytes += items / work.stages * p.tile.pixels * std::min(16 * columns, layer.output.channels) *
                   (knobs.splits > 1 ? 4 : layer.output.element_bytes()) * parts;
  work.store_instructions = items * store_instructions(shape);
  return work;
}

}  // namespace

Layer::Axis axis_of(const Layer& layer, const Knobs& knobs, int axis) {
  Layer::Axis a = axis == 0 ? Layer::Axis{1, 1, 1, 1, 0, 0} : layer.axes[axis - 1];
  if (knobs.stem != 0 && axis == kWidth) a.taps = 1;
  return a;
}
double phases_of(const Layer& layer) { return 1.0 * layer.axes[0].up * layer.axes[1].up * layer.axes[2].up; }

Sweeps sweeps_of(const Layer& layer, const Knobs& knobs) {
  Sweeps sweeps;
  if (layer.on_output.moments || layer.scales == kernels::kBySampleAndChannel) sweeps[0].most = 1;
  for (int axis = 1; axis < kAxes; ++axis) {
    const Layer::Axis a = axis_of(layer, knobs, axis);
    sweeps[axis] = {.positions = ceil_div(static_cast<int>(layer.output.view.sizes[view_axis(axis)]), a.up),
                    .taps = knobs.is_inner(axis) ? ceil_div(a.taps, period_of(a)) : 1,
                    .reach = a.dilation / std::gcd(a.up, a.dilation),
                    .stride = a.stride};
  }
  return with_samples(sweeps, layer.input, knobs.stem != 0);
}

std::optional<ForwardDesign> design_forward(const Layer& layer, const core::Gpu& gpu, const Knobs& knobs) {
  const Sweeps sweeps = sweeps_of(layer, knobs);
  const Layer::Axis& width = layer.axes[2];
  const int chunk_steps = knobs.chunk * layer.input.element_bytes() / kStepBytes, slice = 16 * knobs.tiling.columns;
  const bool has_more_sums = knobs.winograd != 0 || layer.in_fp8() || layer.on_output.moments;
  const PatchRequest request{.sweeps = sweeps,
                             .tile = knobs.tile,
                             .pieces = 2 * chunk_steps,
                             .consumers = knobs.tiling.consumers(gpu.arch, has_more_sums ? 2 : 1),
                             .even_corners = width.up == 1 && width.pad % 2 == 0 && knobs.tile[kWidth] % 2 == 0 &&
                                             (knobs.is_inner(kWidth) || width.taps == 1),
                             .stem_taps = knobs.stem != 0 ? width.taps : 0,
                             .stem_dilation = width.dilation};
  const auto load = plan_patch(layer.input, request, gpu.arch);
  if (!load) return std::nullopt;

  const Tensor output = knobs.splits > 1 ? dense::partial_output(layer) : layer.output;
  ForwardDesign design{.params = {.patch = load->patch,
                                  .tile = tile_over(load->patch, sweeps, knobs.tile),
                                  .slices = divisor_of(ceil_div(output.channels, slice)),
                                  .groups = divisor_of(layer.groups),
                                  .splits = divisor_of(knobs.splits),
                                  .chunk_steps = divisor_of(chunk_steps),
                                  .chunks = ceil_div(load->patch.channels, knobs.chunk)},
                       .shape = {.consumers = request.consumers,
                                 .input = load->intake,
                                 .folding = knobs.winograd != 0 ? kernels::mma::kWinograd : knobs.folded,
                                 .output = stores_of(layer, knobs, output)},
                       .load = *load};
  // The largest tilings have no registers for an address of each element, or of each pair in tf32.
  const kernels::Stores& stores = design.shape.output;
  const bool has_vectors = stores.channel_vector > 1 || (stores.pixel_vector > 1 && layer.input.element_bytes() <= 2);
  if (knobs.tiling.sums() > 128 && !has_vectors) return std::nullopt;
  plan_run(layer, knobs, sweeps, design.shape);
  ForwardParams& p = design.params;
  p.chunks_per_split = ceil_div(p.chunks, knobs.splits);
  if (!plan_taps(layer, knobs, sweeps, p) || !plan_output(layer, knobs, output, p.output)) return std::nullopt;

  const double items =
      count_tiles(sweeps, knobs.tile) * phases_of(layer) * p.slices.value * layer.groups * knobs.splits;
  const Index steps = Index{chunk_steps} * p.phases[1].inner_taps * p.phases[2].inner_taps * p.phases[3].inner_taps;
  if (items >= 0x1p30 || steps * slice * kStepBytes > gpu.shared_bytes) return std::nullopt;
  if (layer.in_fp8() && steps * kStepBytes > dense::kLongestFp8Sum) return std::nullopt;
  p.items = static_cast<int>(items);

  p.patch.table = kernels::mma::kFirstTable;
  p.output.table = p.patch.table + load->table_bytes;
  p.run_table = p.output.table + 8 * 16 * knobs.tiling.rows * knobs.tiling.warps;
  p.run_table_bytes = 8 * (static_cast<int>(steps) / design.shape.run() + 1);
  p.filter_offset = round_up(p.patch.bytes, 128);
  const auto stages = plan_stages(p.run_table + p.run_tables * p.run_table_bytes,
                                  p.filter_offset + static_cast<int>(steps) * slice * kStepBytes,
                                  std::ceil(items / gpu.multiprocessors) * p.item_stages.value, request.consumers, gpu);
  if (!stages) return std::nullopt;
  p.stages = *stages;
  const auto shared_bytes = [&] { return p.stages.first + p.stages.slots * p.stages.bytes; };
  const int blocks =
      plan_blocks(layer, gpu.multiprocessors * resident_blocks(request.consumers, shared_bytes(), gpu), p);
  if (layer.on_output.moments) {
    p.output.shares = blocks / (p.slices.value * layer.groups) * knobs.tiling.warps;
    if (shares_bytes(layer, p.output.shares) > kLargestScratch) return std::nullopt;
  }
  design.work = work_of(layer, knobs, sweeps, design, blocks, gpu.arch);
  design.work.shared_bytes = shared_bytes();
  return design;
}

}  // namespace haloconv::cuda::mma
