#include "common/entry.cuh"
#include "ptx/tma.cuh"

namespace haloconv::kernels {

// Numbers the words of shared memory, then makes one transfer. After a load, it writes out all of shared memory.
template <class Spec>
struct TmaProbe {
  enum Transfer { kLoadBox, kStoreBox, kLoadBytes, kLoadPixels };
  struct Params {
    int transfer, offset, bytes;
    int at[5];
    int axes, offsets[3];  // Of im2col.
  };
  static constexpr int kThreads = 64, kMinBlocks = 1, kWords = 4096;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const int thread = ptx::thread_index();
    const u32 data = ptx::shared_base(), barrier = data + 4 * kWords;
    for (int i = thread; i < kWords; i += kThreads) ptx::store_shared(data + 4 * i, u32(i) * 0x20002 + 0x10000);
    if (thread == 0) ptx::init_barrier(barrier, 2);
    if (thread == 0 && p.transfer != kLoadBytes) ptx::prefetch_map(operands.maps[0]);
    ptx::fence_async_proxy();
    ptx::sync_block();
    if (p.transfer == kStoreBox) {
      if (thread != 0) return;
      ptx::store_box(operands.maps[0], p.at[0], p.at[1], p.at[2], p.at[3], p.at[4], data + p.offset);
      ptx::commit_stores();
      return ptx::wait_for_stores<0>();
    }
    ptx::wait(barrier, 1);
    ptx::sync_block();
    if (thread == 32) ptx::arrive(barrier);
    if (thread == 0) {
      ptx::arrive_expecting(barrier, p.bytes);
      // Zero, so that the coordinates are computed: see load_box.
      const int zero = ptx::block_index();
      if (p.transfer == kLoadPixels) {
        ptx::load_pixels(data + p.offset, operands.maps[0], p.axes, p.at[0] + zero,
                         {p.at[1] + zero, p.at[2] + zero, p.at[3] + zero}, p.at[4] + zero, p.offsets, barrier);
      } else if (p.transfer == kLoadBox) {
        ptx::load_box(data + p.offset, operands.maps[0], p.at[0] + zero, p.at[1] + zero, p.at[2] + zero, p.at[3] + zero,
                      p.at[4] + zero, barrier);
      } else {
        ptx::load_bytes(data + p.offset, static_cast<const char*>(operands.image) + p.at[0], p.bytes, barrier);
      }
    }
    ptx::wait(barrier, 0);
    for (int i = thread; i < kWords; i += kThreads) {
      ptx::store_global(static_cast<u32*>(operands.output) + i, ptx::load_shared<u32>(data + 4 * i));
    }
  }
};

}  // namespace haloconv::kernels
