#pragma once

#include "cuda/recipe.hpp"

namespace haloconv::cuda {

// A real kernel, written into its own Spec: output[i] = factor * image[i] + params, on a block of 32 ints.
inline Kernel probe(int factor = 1) {
  Kernel kernel{"common/entry.cuh", "Spec::Probe", R"(
  template <class Self>
  struct Probe {
    using Params = int;
    static constexpr int kThreads = 32, kMinBlocks = 1;
    HALOCONV_DEVICE static void run(const Operands& operands, const Params& params) {
      ptx::release_next_grid();
      ptx::wait_for_previous_grid();
      const int i = ptx::thread_index();
      const int value = ptx::load_global<int>(static_cast<const int*>(operands.image) + i);
      ptx::store_global(static_cast<int*>(operands.output) + i, Self::kFactor * value + params);
    }
  };
)"};
  return kernel.with("kFactor", factor);
}

inline Launch probe_launch(int params, int factor = 1) {
  Launch launch{.kernel = probe(factor), .threads = 32};
  launch.set_params(params);
  return launch;
}

}  // namespace haloconv::cuda
