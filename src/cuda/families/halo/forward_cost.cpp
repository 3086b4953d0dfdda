// Estimates a design's time from its products, its traffic and its waves.

#include <numeric>

#include "cuda/families/dense/fusion.hpp"
#include "cuda/families/halo/common.hpp"
#include "cuda/families/halo/forward_design.hpp"
#include "cuda/rates.hpp"

namespace haloconv::cuda::halo {
namespace {

// Cycles of the whole card, for each run of adjacent bytes in a store that starts within a sector.
constexpr double kSplitStore = 0.024;

// Cycles of the L1 data path that one tile's stores take: one for each cache line that an instruction touches.
double store_cycles(const Layer& layer, const kernels::halo::ForwardShape& shape, double elements) {
  if (shape.output.by_pixel) return elements / 32 * 4;
  if (shape.output.staged_channels > 0) return elements / 32 * 3;
  const int vector = shape.output.channel_vector * shape.output.pixel_vector;
  return elements / (32 * vector) * (layer.output.channels_adjacent() ? 12 : 5);
}

// A channels-first tile writes one short run for each channel and row. Two blocks that share a sector cost L2 far more
// than whole sectors do. Those that share only a line cost as much once they have drifted apart, over many waves.
double scatter_cycles(const Layer& layer, const ForwardDesign& design, double waves) {
  constexpr double kSharedSector = 0.28, kSharedLine = 0.07, kWavesToDrift = 400, kStagedEnds = 0.11;
  const Tensor& output = layer.output;
  const kernels::Stores& stores = design.shape.output;
  if (output.channels_adjacent() || stores.partial) return 0;
  const bool is_staged = stores.staged_channels > 0;
  const double unaligned = 1 - std::gcd(output.size(2) * output.element_bytes(), 32) / 32.0;
  // Straight from the accumulators, each store's eight lanes share sectors too.
  const bool splits_stores = !is_staged && unaligned > 0.5;
  const double of_stores = splits_stores * kSplitStore * unaligned * output.view.elements() / (8 * stores.pixel_vector);
  const int columns = is_staged ? design.shape.row_pixels() : design.shape.width.tile * design.shape.width.up;
  const int across = ceil_div(output.size(2), columns);
  if (across == 1 && !is_staged) return of_stores;
  const double run_bytes = columns * output.element_bytes();
  const double runs = 1.0 * output.view.elements() / output.size(2) * across;
  const double shared = run_bytes < 32 ? 1 : unaligned;
  const double drift = std::clamp((waves - kWavesInStep) / kWavesToDrift, 0.0, 1.0);
  const double of_ends =
      (is_staged ? kStagedEnds : kSharedSector) * shared * shared * std::clamp(run_bytes / 64, 0.5, 1.0);
  return std::max(runs * of_ends, of_stores) + runs * kSharedLine * std::max(1 - run_bytes / 128, 0.0) * drift;
}

// Channels last, stores share sectors if pixels start within one, and narrow slices write parts of lines.
double pixel_cycles(const Layer& layer, const kernels::halo::ForwardShape& shape) {
  constexpr double kPartOfALine = 0.018;
  const Tensor& output = layer.output;
  if (!output.channels_adjacent() || shape.output.partial || shape.output.by_pixel) return 0;
  const int pixel_bytes = output.channels * output.element_bytes(), slice_bytes = shape.slice * output.element_bytes();
  const double stores = 1.0 * output.view.elements() / (4 * shape.output.channel_vector);
  const double split = pixel_bytes > 128 ? 1 - std::gcd(pixel_bytes, 32) / 32.0 : 0;
  const bool parts_lines = shape.slice < output.channels && slice_bytes < 128 && pixel_bytes % 64 != 0;
  return kSplitStore * split * stores + kPartOfALine * parts_lines * output.view.elements() / shape.slice;
}

// Where a channels-first store has only some phases of a row, it writes a few elements to every sector.
double phase_cycles(const Layer& layer, const kernels::halo::ForwardShape& shape) {
  constexpr double kSector = 0.026;
  const Tensor& output = layer.output;
  if (output.channels_adjacent() || shape.output.partial) return 0;
  const int up = shape.output.staged_channels > 0 ? 1 : std::max(shape.width.up / shape.output.pixel_vector, 1);
  // Rows of different phases also share the sectors at their ends.
  const bool parts_rows =
      shape.height.outer && shape.height.up > 1 && output.size(2) * output.element_bytes() % 32 != 0;
  return kSector * (1 - 1.0 / up) * std::min(up * output.element_bytes() / 32.0, 1.0) * output.view.elements() +
         dense::split_sector_bytes(output.view, output.element_bytes(), parts_rows ? 0.55 : 0) / kMemoryRate;
}

// What a warpgroup spends on the fusions of one tile. It waits for the residual once for each batch of stores.
double fusion_cycles(const kernels::halo::ForwardShape& shape, double elements) {
  constexpr double kMemoryLatency = 800;
  const kernels::Stores& stores = shape.output;
  const int instructions = 2 * stores.residual + dense::activation_instructions(stores.activation) +
                           5 * stores.moments + 8 * stores.normalises +
                           stores.sums * (2 + dense::activation_instructions(stores.summed_through));
  const int batches =
      shape.values() / stores.channel_vector * (shape.swapped_operands ? ceil_div(shape.pixels(), 32) : 1);
  return (instructions + 4 * shape.swapped_operands) * elements / 128 / shape.roles.consumers +
         (stores.residual + stores.sums) * batches * kMemoryLatency;
}

}  // namespace

Cost estimate_cost(const Layer& layer, const ForwardDesign& design) {
  const auto& shape = design.shape;
  const auto& p = design.params;
  const bool streamed = design.knobs.streamed != 0;
  const auto outer_taps = [](const kernels::halo::Axis& axis, const kernels::halo::Walk& walk) {
    return axis.outer ? 1.0 * walk.taps / axis.up : 1.0;
  };
  // An odd last plane lacks one of the four terms.
  const double terms_done = shape.depth.paired ? 1 - 0.25 * (p.output.planes % 2) / p.depth_tiles : 1;
  // Of one step, or of all Winograd's terms of a pair of tiles.
  const double patches = outer_taps(shape.depth, p.depth) * outer_taps(shape.height, p.height) *
                         outer_taps(shape.width, p.width) * p.chunks_per_split * terms_done;
  const double products = patches * shape.taps() * shape.products() * shape.input.patch.pixel_bytes / 32;
  const double filter_bytes = streamed ? patches * shape.taps() * shape.tap_bytes() : 0;
  const double outputs =
      (shape.paired() ? 2.0 : 1.0) * shape.pixels() * shape.height.phases() * shape.width.phases() * shape.slice;
  const int output_passes = 1 + shape.output.residual + shape.output.sums;
  const double output_bytes = output_passes * outputs * (shape.output.partial ? 4 : layer.output.element_bytes());
  const LoadCost load = load_cost(layer.input, shape.input, shape.roles, shape.paired());
  const double stores = store_cycles(layer, shape, outputs);
  const double l2_rate = std::min(kL2RatePerBlock, kL2Rate / design.blocks);

  const double tensor = products * shape.product_columns() / 2;
  const double shared = 0.85 * products * (16 + shape.product_columns() / 4.0) + patches * load.shared_cycles +
                        filter_bytes / 128 + stores;
  const double traffic = 0.8 * (patches * load.bytes + filter_bytes + output_bytes) / l2_rate;
  // Teams overlap fully only if each has a stage to itself while another is being multiplied.
  const double patch_loading = std::max(load.team_cycles / std::min<double>(shape.roles.teams, shape.stages - 0.6),
                                        l1_cycles(load.lines, design.shared_bytes));
  // In place, TMA brings the filter one short row at a time.
  const double row_cycles = design.knobs.in_place ? 3.0 / shape.filter_width_bytes() : 0;
  const double loading = patches * patch_loading + filter_bytes * row_cycles;
  // A ring must hold a memory latency's worth of stages.
  const double latency = patches * 1300 / (shape.stages - 0.5);
  // What one warpgroup does in turn, and no other can hide.
  const double epilogue = 230 + std::max(stores, output_bytes / 32) +
                          0.009 * outputs * shape.fold / shape.roles.consumers + fusion_cycles(shape, outputs);
  const double serial = tensor / shape.roles.consumers + epilogue +
                        patches * (290 + streamed * shape.taps() * 90 + shape.promotes * 3 * shape.sums());
  const double step = overlapped({std::max(tensor, shared), traffic, loading, latency, serial}) +
                      epilogue * (streamed ? 0.55 : 0.12) + patches * load.stolen_cycles;

  const double waves = ceil_div(p.items, design.blocks) * std::max(1.0, 1.0 * design.blocks / design.multiprocessors);
  const double busy = 1.0 * p.items / (waves * design.multiprocessors);
  const double all_steps = waves * (p.segment + (shape.fold - 1) * (p.depth.tiles.value > 1 ? 1 : 0.5));
  const double steps = all_steps * pace_when_idle(busy, all_steps * step);
  const double memory = (layer.input.stored_bytes() + output_passes * layer.output.stored_bytes()) / kMemoryRate;
  const double scatter = scatter_cycles(layer, design, waves) + pixel_cycles(layer, shape);
  // Nothing overlaps the first patch or the last tile's stores.
  const double uncovered = (load.bytes + output_bytes) * design.blocks / kMemoryRate;
  const double filter_reading = 1.0 * p.slice_bytes * p.slices.value / kMemoryRate;
  const double in_place = (shape.filter_width_bytes() < 128 ? 1.8 : 0.5) * filter_reading;
  // A large packed filter leaves L2, and is read from memory again.
  const double evicted = std::min(filter_reading * kMemoryRate / (32 << 20), 1.0);
  const double packing = design.knobs.in_place ? in_place : 3500 + (1.6 + 1.6 * evicted) * filter_reading;
  const double clearing = shape.run > 0 ? 600 : 0;  // Of the zeros behind each patch.
  const double start =
      10500 + packing + clearing + (streamed ? 0 : p.slice_bytes * (1 / l2_rate + row_cycles)) + uncovered;
  const double finish = shape.output.partial ? 3300 + 17 * layer.output.view.elements() * p.splits.value / kL2Rate
                                             : 3300 * shape.output.moments;
  return cost_of(start +
                     overlapped({steps * step * (shape.paired() ? kPaceOfFewerProducts : 1),
                                 memory + scatter + phase_cycles(layer, shape)}) +
                     finish,
                 {steps * tensor, steps * shared, steps * traffic, steps * loading, steps * latency, steps * epilogue,
                  steps * serial, memory, start, finish, steps, busy, 1.0 * shape.stages, 1.0 * shape.product_columns(),
                  1.0 * shape.input.access.loader, 1.0 * shape.output.channel_vector * shape.output.pixel_vector,
                  scatter, packing});
}

}  // namespace haloconv::cuda::halo
