#include "common/entry.cuh"
#include "ptx/memory.cuh"

namespace haloconv::kernels {

// A link in a chain of launches that start early: it folds the input into what other blocks of the last link wrote.
// Its first warpgroup gives registers to the other two, as a halo kernel's loaders do.
template <class Spec>
struct GridProbe {
  struct Params {
    int link;
  };
  static constexpr int kThreads = 384, kMinBlocks = 1;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    ptx::release_next_grid();
    if (ptx::thread_index() < 128) {
      ptx::shrink_registers<40>();
      return;
    }
    ptx::grow_registers<232>();
    const int count = ptx::block_count() * 256, index = ptx::here(ptx::block_index() * 256 + ptx::thread_index() - 128);
    const u32 input = ptx::load_common<u32>(static_cast<const u32*>(operands.image) + index);
    u32* const mine = static_cast<u32*>(operands.output) + p.link * count;
    ptx::wait_for_previous_grid();
    const u32 earlier = p.link == 0 ? 0 : ptx::load_global<u32>(mine - 1 - index);
    ptx::store_global(mine + index, 3 * earlier + input);
  }
};

}  // namespace haloconv::kernels
