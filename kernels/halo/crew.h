#pragma once

namespace haloconv::kernels::halo {

// The threads of a block: warpgroups that multiply, then warpgroups that load.
struct Crew {
  int multipliers, loaders;
  int teams, team_threads;  // Teams of loaders take stages in turn.
  int multiplier_registers, loader_registers;
  int rebalances;  // Whether those differ from what every thread is launched with.

  constexpr int threads() const { return 128 * (multipliers + loaders); }
};

}  // namespace haloconv::kernels::halo
