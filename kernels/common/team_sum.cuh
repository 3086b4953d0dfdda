#pragma once

#include "common/entry.cuh"
#include "common/team.h"

namespace haloconv::kernels {

// A thread's place when a block is divided into Teams.
struct Member {
  int team, rank;

  HALOCONV_DEVICE explicit Member(const Teams& teams) {
    const int thread = ptx::thread_index();
    team = teams.interleaved ? thread % teams.count : thread / teams.size;
    rank = teams.interleaved ? thread / teams.count : thread % teams.size;
  }
};

// Adds a team's values in a fixed order; rank 0 gets the total. The whole block calls it, with shared memory for one
// value a thread.
template <class Sum>
HALOCONV_DEVICE Sum team_sum(Sum value, const Teams& teams, const Member& member) {
  const u32 slot = ptx::shared_base() + ptx::thread_index() * sizeof(Sum);
  const int step = (teams.interleaved ? teams.count : 1) * int(sizeof(Sum));
  for (int half = teams.size / 2; half > 0; half /= 2) {
    if (within(member.rank - half, half)) ptx::store_shared(slot, value);
    ptx::sync_block();
    if (member.rank < half) value += ptx::load_shared<Sum>(slot + half * step);
  }
  ptx::sync_block();
  return value;
}

}  // namespace haloconv::kernels
