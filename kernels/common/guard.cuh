#pragma once

#include "common/entry.cuh"

namespace haloconv::kernels {

// Runs the kernel only if an earlier launch, which has ended, left this verdict. So the device chooses between two
// ways.
template <class Kernel, int Verdict>
struct Guarded {
  using Params = typename Kernel::Params;
  static constexpr int kThreads = Kernel::kThreads, kMinBlocks = Kernel::kMinBlocks;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    if (ptx::load_common<int>(operands.extra[kVerdict]) == Verdict) return Kernel::run(operands, p);
    ptx::wait_for_previous_grid();  // If it started early, it must still not end before the launch in front.
  }
};

}  // namespace haloconv::kernels
