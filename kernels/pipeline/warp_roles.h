#pragma once

namespace haloconv::kernels {

// The threads of a block: consumer warpgroups, which multiply, then producer warpgroups, which load.
struct WarpRoles {
  int consumers, producers;
  int teams, team_threads;  // Teams of producers take stages in turn.
  int consumer_registers, producer_registers;
  int rebalances;  // Whether those differ from what every thread is launched with.

  constexpr int threads() const { return 128 * (consumers + producers); }
};

}  // namespace haloconv::kernels
