#include "cuda/unfused.hpp"

#include "core/error.hpp"

namespace haloconv::cuda {

Recipe with_passes(const core::Route& route, const core::Gpu& /*gpu*/, Recipe recipe) {
  if (!route.is_direct()) core::fail(core::Failure::unavailable, "a GPU cannot yet run fusions in passes of their own");
  return recipe;
}

}  // namespace haloconv::cuda
