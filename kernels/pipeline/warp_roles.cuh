#pragma once

#include "common/entry.cuh"
#include "pipeline/warp_roles.h"
#include "ptx/tma.cuh"

namespace haloconv::kernels {

// By the second warp, while the first sets up the barriers. One map has no other to wait behind.
template <int Count>
HALOCONV_DEVICE void prefetch_maps(const Operands& operands) {
  if constexpr (Count > 1) {
    if (ptx::thread_index() != 32) return;
#pragma unroll
    for (int map = 0; map < Count; ++map) ptx::prefetch_map(operands.maps[map]);
  }
}

// Calls multiply(warpgroup) or load(thread among the producers), with the registers that the role needs.
template <class Spec, class Multiply, class Load>
HALOCONV_DEVICE void take_roles(Multiply multiply, Load load) {
  constexpr WarpRoles roles = Spec::shape().roles;
  // The shuffle tells the compiler that a whole warp agrees, so descriptors stay in uniform registers.
  const int group = ptx::shuffle(ptx::thread_index() / 128, 0);
  if (group < roles.consumers) {
    if constexpr (roles.rebalances) ptx::grow_registers<roles.consumer_registers>();
    multiply(group);
  } else {
    if constexpr (roles.rebalances) ptx::shrink_registers<roles.producer_registers>();
    load(ptx::thread_index() - 128 * roles.consumers);
  }
}

// Counts stages, and says which of them are this team's.
template <int Teams>
class Turns {
 public:
  HALOCONV_DEVICE explicit Turns(int team) : until_mine_(team) {}

  HALOCONV_DEVICE bool next_is_mine() {
    if constexpr (Teams == 1) return true;
    const bool mine = until_mine_ == 0;
    until_mine_ = mine ? Teams - 1 : until_mine_ - 1;
    return mine;
  }

 private:
  int until_mine_;
};

}  // namespace haloconv::kernels
