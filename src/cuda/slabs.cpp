#include "cuda/slabs.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "cuda/unfused.hpp"

namespace haloconv::cuda {
namespace {

using core::Index;

bool packs_alike(const Recipe& a, const Recipe& b) {
  return std::ranges::equal(a.packing, b.packing, [](const Launch& left, const Launch& right) {
    return left.kernel == right.kernel && left.params == right.params;
  });
}

}  // namespace

Index slab_bytes(const core::Gpu& gpu, bool only_copies) {
  if (only_copies) return std::min(Index{64} << 20, Index{gpu.multiprocessors} << 19);
  return std::min(Index{160} << 20, gpu.memory_bytes / 64);
}

Recipe in_slabs(const core::Slabs& slabs, const core::Gpu& gpu,
                const std::function<Recipe(const core::Convolution&)>& recipe_of) {
  Recipe all;
  for (Index number = 0; number < slabs.count(); ++number) {
    const core::Slab slab = slabs[number];
    Recipe part = with_passes(slab.route, gpu, recipe_of(slab.route.convolution));
    if (number == 0) {
      all = {part.packing, {}, part.packed_filter_bytes, 0, part.tensor_cores};
    } else if (!packs_alike(all, part)) {
      core::fail(core::Failure::internal, "slab {} needs the filter packed for {} in another way than the first",
                 number, part.launches.back().kernel.name);
    }
    all.scratch_bytes = std::max(all.scratch_bytes, part.scratch_bytes);
    part.launches.front().starts_early = false;  // The slab before it still reads the scratch.
    for (Launch& launch : part.launches) {
      // Those that assemble write to the scratch.
      if (!launch.rebinding.output) launch.rebinding.output = {Buffer::output, slab.output_offset};
      if (slab.route.convolution.on_output.residual) launch.rebinding.residual = {Buffer::residual, slab.output_offset};
      all.launches.push_back(std::move(launch));
    }
  }
  return with_passes(slabs.around(), gpu, std::move(all));
}

}  // namespace haloconv::cuda
