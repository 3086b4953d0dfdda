#include "ptx/tma.cuh"
#include "ptx/wgmma.cuh"

namespace haloconv::kernels {

// Copies the input into shared memory, multiplies through the given descriptors, and writes every accumulator.
template <class Spec>
struct WgmmaProbe {
  struct Params {
    u64 a, b;  // Their start addresses count from the start of shared memory.
    int variant, accumulate, shared_bytes;
  };
  static constexpr int kThreads = 128, kMinBlocks = 1;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    for (int at = ptx::thread_index() * 16; at < p.shared_bytes; at += kThreads * 16) {
      ptx::store_shared(ptx::shared_base() + at,
                        ptx::load_input<Words4>(static_cast<const char*>(operands.image) + at));
    }
    ptx::fence_async_proxy();
    ptx::sync_block();
    switch (p.variant) {
      case 0: return multiply<f16, 96, false, false>(operands, p);
      case 1: return multiply<f16, 96, true, true>(operands, p);
      case 2: return multiply<f16, 24, true, false>(operands, p);
      case 3: return multiply<bf16, 200, false, true>(operands, p);
      default: return multiply<tf32, 40, false, false>(operands, p);
    }
  }

  // The second product chains on the first, and the third on a part of it.
  template <class T, int Columns, bool TransposeA, bool TransposeB>
  HALOCONV_DEVICE static void multiply(const Operands& operands, const Params& p) {
    float sums[Columns / 2 + 8];
#pragma unroll
    for (int i = 0; i < Columns / 2 + 8; ++i) sums[i] = float(ptx::thread_index() - i);
    const u64 a = p.a + ptx::shared_base() / 16, b = p.b + ptx::shared_base() / 16;
    ptx::pin(sums);
    ptx::wgmma_fence();
    ptx::wgmma<T, Columns, TransposeA, TransposeB>(sums + 4, a, b, p.accumulate != 0);
    ptx::wgmma<T, Columns, TransposeA, TransposeB>(sums + 4, a + 8, b + 24);
    ptx::wgmma_commit();
    ptx::wgmma_fence();
    ptx::wgmma<T, 16, TransposeA, TransposeB>(sums + 12, a + 16, b);
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
    ptx::pin(sums);
#pragma unroll
    for (int i = 0; i < Columns / 2 + 8; ++i) {
      u32* to = static_cast<u32*>(operands.output) + i * kThreads + ptx::thread_index();
      ptx::store_global(to, sums[i] != sums[i] ? 0x7fffffffU : ptx::bits_of(sums[i]));
    }
  }
};

}  // namespace haloconv::kernels
