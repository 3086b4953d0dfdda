// Estimates a design's time from its products, its traffic and its waves.

#include "cuda/families/halo/common.hpp"
#include "cuda/families/halo/convolve_design.hpp"

namespace haloconv::cuda::halo {
namespace {

// Cycles of the L1 data path that one tile's stores take: one for each cache line that an instruction touches.
double store_cycles(const Layer& layer, const kernels::halo::ConvolveShape& shape, double elements) {
  if (shape.output.by_pixel) return elements / 32 * 4;
  const int vector = shape.output.channel_vector * shape.output.pixel_vector;
  return elements / (32 * vector) * (layer.output.channels_adjacent() ? 12 : 5);
}

}  // namespace

Cost estimate_cost(const Layer& layer, const ConvolveDesign& design) {
  const auto& shape = design.shape;
  const auto& p = design.params;
  const bool streamed = design.knobs.streamed != 0;
  const auto outer_taps = [](const kernels::halo::Axis& axis, const kernels::halo::Walk& walk) {
    return axis.outer ? 1.0 * walk.taps / axis.up : 1.0;
  };
  // Of one step.
  const double patches = outer_taps(shape.depth, p.depth) * outer_taps(shape.height, p.height) *
                         outer_taps(shape.width, p.width) * p.chunks_per_split;
  const double products = patches * shape.taps() * shape.blocks() * shape.input.patch.pixel_bytes / 32;
  const double filter_bytes = streamed ? patches * shape.taps() * shape.tap_bytes() : 0;
  const double outputs = 64.0 * shape.blocks() * shape.height.phases() * shape.width.phases() * shape.slice;
  const double output_bytes = outputs * (shape.output.partial ? 4 : layer.output.element_bytes());
  const LoadCost load = load_cost(layer.input, shape.input, shape.crew);
  const double stores = store_cycles(layer, shape, outputs);
  const double l2_rate = std::min(kL2RatePerBlock, kL2Rate / design.blocks);

  const double tensor = products * shape.columns() / 2;
  const double shared =
      0.85 * products * (16 + shape.columns() / 4.0) + patches * load.shared_cycles + filter_bytes / 128 + stores;
  const double traffic = 0.8 * (patches * load.bytes + filter_bytes + output_bytes) / l2_rate;
  // Teams overlap fully only if each has a stage to itself while another is being multiplied.
  const double loading = patches * std::max(load.team_cycles / std::min<double>(shape.crew.teams, shape.stages - 0.6),
                                            l1_cycles(load.lines, design.shared_bytes));
  // A ring must hold a memory latency's worth of stages.
  const double latency = patches * 1300 / (shape.stages - 0.5);
  // What one warpgroup does in turn, and no other can hide.
  const double epilogue =
      230 + std::max(stores, output_bytes / 32) + 0.009 * outputs * shape.fold / shape.crew.multipliers;
  const double serial = tensor / shape.crew.multipliers + epilogue + patches * (290 + streamed * shape.taps() * 60);
  const double step =
      overlapped({std::max(tensor, shared), traffic, loading, latency, serial}) + epilogue * (streamed ? 0.55 : 0.12);

  const double waves = ceil_div(p.items, design.blocks) * std::max(1.0, 1.0 * design.blocks / design.multiprocessors);
  // Under its power limit, the card runs faster while some multiprocessors idle.
  const double busy = 1.0 * p.items / (waves * design.multiprocessors);
  const double steps =
      waves * (p.segment + (shape.fold - 1) * (p.depth.tiles.value > 1 ? 1 : 0.5)) * (1 - 0.2 * (1 - busy));
  const double memory =
      (layer.input.view.elements() + layer.output.view.elements()) * layer.input.element_bytes() / kMemoryRate;
  // Nothing overlaps the first patch or the last tile's stores.
  const double uncovered = (load.bytes + output_bytes) * design.blocks / kMemoryRate;
  const double start =
      14000 + (streamed ? 0 : p.slice_bytes / l2_rate) + uncovered + 1.6 * p.slice_bytes * p.slices.value / kMemoryRate;
  const double finish = shape.output.partial ? 3300 + 17 * layer.output.view.elements() * p.splits.value / kL2Rate : 0;
  return cost_of(start + overlapped({steps * step, memory}) + finish,
                 {steps * tensor, steps * shared, steps * traffic, steps * loading, steps * latency, steps * epilogue,
                  steps * serial, memory, start, finish, steps, busy, 1.0 * shape.stages, 1.0 * shape.columns(),
                  1.0 * shape.input.access.loader, 1.0 * shape.output.channel_vector * shape.output.pixel_vector});
}

}  // namespace haloconv::cuda::halo
