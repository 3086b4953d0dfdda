// Estimates a weight gradient's time from its products, its traffic and its last step.

#include "cuda/families/halo/wgrad_design.hpp"

namespace haloconv::cuda::halo {
namespace {

constexpr double kLaunchCycles = 12000, kLeastStepCycles = 33;

double l2_rate(int blocks) { return std::min(kL2RatePerBlock, kL2Rate / blocks); }

// Of one product.
double tensor_cycles(const kernels::halo::WgradShape& shape) { return shape.columns() / 2.0; }
double operand_cycles(const kernels::halo::WgradShape& shape) {
  return 0.85 * (16 * shape.x.patch.parts + shape.columns() / 4.0);
}

// Of the products, those that are not skipped.
double share_multiplied(const WgradLayer& layer, const kernels::halo::WgradShape& shape) {
  const double pad = std::clamp<double>(layer.convolution.pad[0], 0, shape.depth_taps / 2.0);
  return shape.skips_padding() ? std::max(1 - pad * (pad + 1) / shape.depth_taps / layer.y.size(0), 0.5) : 1;
}

double memory_cycles(const WgradLayer& layer) {
  return (layer.x.stored_bytes() + layer.y.stored_bytes()) / kMemoryRate;
}

double finish_cycles(const WgradDesign& design, int blocks) {
  const int rounds = ceil_div(design.dw_tiles, design.params.dw_tiles.count.value);
  if (design.knobs.in_place) return 2.0 * design.shape.dw_tile() * design.dw_tiles / kMemoryRate;
  // With x and y swapped, only taps can be adjacent both in a dw tile and in the gradient.
  const int run = design.params.gradient.y_stride == 1 ? 1 : design.shape.taps();
  const double scattering = design.knobs.swapped * 0.03 * design.shape.dw_tile() * design.dw_tiles / run;
  return rounds * (kLaunchCycles + 7.0 * design.shape.dw_tile() * blocks / kMemoryRate) + scattering;
}

}  // namespace

double least_cycles(const WgradLayer& layer, const WgradDesign& design) {
  const auto& shape = design.shape;
  constexpr int kLargestTile = 256;
  // Tiles walk the rows of x or of y, and an item takes one stack of them at most.
  const double face = 1.0 * layer.y.view.sizes[0] * std::min(layer.x.size(1), layer.y.size(1)) * layer.y.size(2);
  const int dw_tiles = design.params.dw_tiles.count.value;
  const int most_splits = design.multiprocessors / dw_tiles;
  const int blocks = dw_tiles * static_cast<int>(std::clamp<double>(face / kLargestTile, 1, most_splits));
  const int channels = std::min(shape.x_channels(), layer.x.channels) + std::min(shape.y_channels(), layer.y.channels);
  const double pixel = overlapped({share_multiplied(layer, shape) * shape.products() / 16.0 *
                                       std::max(tensor_cycles(shape), operand_cycles(shape)),
                                   2 * channels / l2_rate(blocks)}) +
                       kLeastStepCycles / kLargestTile;
  const double pixels = face * layer.y.size(0) * design.dw_tiles / design.multiprocessors;
  return kLaunchCycles + overlapped({pixels * pixel, memory_cycles(layer)}) + finish_cycles(design, blocks);
}

Cost estimate_cost(const WgradLayer& layer, const WgradDesign& design) {
  const auto& shape = design.shape;
  const auto& p = design.params;
  const LoadCost x = load_cost(layer.x, shape.x, shape.roles), y = load_cost(layer.y, shape.y, shape.roles);
  const int blocks = p.dw_tiles.count.value * p.splits, rounds = ceil_div(design.dw_tiles, p.dw_tiles.count.value);

  // Of one step.
  const double products =
      share_multiplied(layer, shape) * shape.products() * design.knobs.rows * design.knobs.columns / 16.0;
  const double tensor = products * tensor_cycles(shape);
  const double shared = products * operand_cycles(shape) + x.shared_cycles + y.shared_cycles;
  const double traffic = (x.bytes + y.bytes) / l2_rate(blocks);
  const int free_stages = shape.stages - shape.depth_taps;
  const double team_cycles =
      uses_tma(shape.x) == uses_tma(shape.y) ? x.team_cycles + y.team_cycles : std::max(x.team_cycles, y.team_cycles);
  const double loading = std::max(team_cycles / std::min<double>(shape.roles.teams, free_stages + 0.1),
                                  l1_cycles(x.lines + y.lines, design.shared_bytes));
  const double latency = 930 / (free_stages + 0.25);
  const double step = overlapped({std::max(tensor, shared), traffic, loading, latency}) +
                      (shape.roles.consumers > 1 ? kLeastStepCycles : 260) + x.stolen_cycles;

  const double items = ceil_div(p.items, p.splits);
  const double busy = 1.0 * p.items * p.dw_tiles.count.value / (items * design.multiprocessors);
  const double all_steps =
      rounds * items * (p.segment + (shape.skips_padding() ? 0.15 : 0.52) * (shape.depth_taps - 1));
  const double steps = all_steps * pace_when_idle(busy, all_steps * step);
  const double memory = memory_cycles(layer), finish = finish_cycles(design, blocks);
  return cost_of(
      kLaunchCycles + overlapped({steps * step, memory}) + finish,
      {steps * tensor, steps * shared, steps * traffic, steps * loading, steps * latency, memory, finish, steps, busy,
       1.0 * rounds, 1.0 * p.splits, 1.0 * free_stages, 1.0 * shape.columns(), 1.0 * shape.roles.teams,
       1.0 * shape.x.access.loader, 1.0 * shape.y.access.loader, steps * step, 1.0 * shape.x.patch.pixel_bytes});
}

}  // namespace haloconv::cuda::halo
