// Estimates a weight gradient's time from its products, its traffic and its last step.

#include "cuda/families/halo/correlate_design.hpp"

namespace haloconv::cuda::halo {

Cost estimate_cost(const Correlation& layer, const CorrelateDesign& design) {
  const auto& shape = design.shape;
  const auto& p = design.params;
  const LoadCost x = load_cost(layer.x, shape.x, shape.crew), y = load_cost(layer.y, shape.y, shape.crew);
  const int blocks = p.bricks.count.value * p.workers, rounds = ceil_div(design.bricks, p.bricks.count.value);
  const double l2_rate = std::min(kL2RatePerBlock, kL2Rate / blocks);

  // Of one step.
  const double products = shape.products() * design.knobs.rows * design.knobs.columns / 16.0;
  const double tensor = products * shape.columns() / 2;
  const double shared =
      0.85 * products * (16 * shape.x.patch.parts + shape.columns() / 4.0) + x.shared_cycles + y.shared_cycles;
  const double traffic = (x.bytes + y.bytes) / l2_rate;
  const int free_stages = shape.stages - shape.depth_taps;
  const double team_cycles =
      uses_tma(shape.x) == uses_tma(shape.y) ? x.team_cycles + y.team_cycles : std::max(x.team_cycles, y.team_cycles);
  const double loading = std::max(team_cycles / std::min<double>(shape.crew.teams, free_stages + 0.1),
                                  l1_cycles(x.lines + y.lines, design.shared_bytes));
  const double latency = 930 / (free_stages + 0.25);
  const double step =
      overlapped({std::max(tensor, shared), traffic, loading, latency}) + (shape.crew.multipliers > 1 ? 33 : 260);

  const double items = ceil_div(p.items, p.workers);
  // Under its power limit, the card runs faster while some multiprocessors idle.
  const double busy = 1.0 * p.items * p.bricks.count.value / (items * design.multiprocessors);
  const double steps = rounds * items * (p.segment + 0.52 * (shape.depth_taps - 1)) * (1 - 0.23 * (1 - busy));
  const double memory = 2.0 * (layer.x.view.elements() + layer.y.view.elements()) / kMemoryRate;
  const double finish = rounds * (12000 + 4.8 * shape.brick() * blocks / kMemoryRate);
  return cost_of(12000 + overlapped({steps * step, memory}) + finish,
                 {steps * tensor, steps * shared, steps * traffic, steps * loading, steps * latency, memory, finish,
                  steps, busy, 1.0 * rounds, 1.0 * p.workers, 1.0 * free_stages, 1.0 * shape.columns(),
                  1.0 * shape.crew.teams, 1.0 * shape.x.access.loader, 1.0 * shape.y.access.loader});
}

}  // namespace haloconv::cuda::halo
