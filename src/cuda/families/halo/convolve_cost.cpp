// Estimates a design's time from its products, its traffic and its waves.

#include "cuda/families/halo/common.hpp"
#include "cuda/families/halo/convolve_design.hpp"

namespace haloconv::cuda::halo {
namespace {

// Cycles of the L1 data path that one tile's stores take: one for each cache line that an instruction touches.
double store_cycles(const Layer& layer, const kernels::halo::ConvolveShape& shape, double elements) {
  const int vector = shape.output.channel_vector * shape.output.pixel_vector;
  return elements / (32 * vector) * (layer.output.channels_adjacent() ? 8 : 4);
}

}  // namespace

double estimate_cycles(const Layer& layer, const ConvolveDesign& design) {
  const auto& shape = design.shape;
  const auto& p = design.params;
  const bool streamed = design.knobs.streamed != 0;
  const auto outer_taps = [](const kernels::halo::Axis& axis, const kernels::halo::Walk& walk) {
    return axis.outer ? 1.0 * walk.taps / axis.up : 1.0;
  };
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
      products * (16 + shape.columns() / 4.0) + patches * load.shared_cycles + filter_bytes / 128 + stores;
  const double traffic = (patches * load.bytes + filter_bytes + output_bytes) / l2_rate;
  const double loading = patches * load.team_cycles / shape.crew.teams;
  // A ring must hold a memory latency's worth of stages.
  const double latency = patches * 1500 / (shape.stages - 0.5);
  const double epilogue = 250 + std::max(stores, output_bytes / 32);
  const double step =
      overlapped({std::max(tensor, shared), traffic, loading, latency, epilogue}) + patches * 30 +
      (shape.turn_taps > 0
           ? 0.2 * epilogue + 0.5 * std::max(0.0, epilogue - tensor / patches * shape.turn_taps / shape.taps())
           : epilogue * (streamed ? 0.7 : 1.0 / shape.crew.multipliers));

  const double waves = ceil_div(p.items, design.blocks) * std::ceil(design.blocks / 132.0);
  const double steps = waves * (p.segment + (shape.fold - 1) * (p.depth.tiles.value > 1 ? 1 : 0.5));
  const double tensor_bytes =
      (layer.input.view.elements() + layer.output.view.elements()) * layer.input.element_bytes();
  const double start = 2000 + (streamed ? 0 : p.slice_bytes / l2_rate);
  const double finish =
      shape.output.partial ? 4000 + 12.0 * layer.output.view.elements() * p.splits.value / kL2Rate : 0;
  return start + overlapped({steps * step, tensor_bytes / kMemoryRate}) + finish;
}

}  // namespace haloconv::cuda::halo
