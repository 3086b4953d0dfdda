#include "ptx/tma.cuh"
#include "ptx/wgmma_registers.cuh"

namespace haloconv::kernels {

// Multiplies fragments from the input by a copy of it in shared memory, and writes every accumulator. The last variant
// only rounds the input.
template <class Spec>
struct WgmmaRegistersProbe {
  struct Params {
    u64 b;  // Its start address counts from the start of shared memory.
    int variant, shared_bytes;
  };
  static constexpr int kThreads = 128, kMinBlocks = 1, kWords = 48;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    for (int at = ptx::thread_index() * 16; at < p.shared_bytes; at += kThreads * 16)
      ptx::store_shared(ptx::shared_base() + at, input(operands, at / 16));
    ptx::fence_async_proxy();
    ptx::sync_block();
    switch (p.variant) {
      case 0: return multiply<f16, 96, true>(operands, p);
      case 1: return multiply<bf16, 8, true>(operands, p);
      case 2: return multiply<tf32, 40, false>(operands, p);
      default:
        for (int i = 0; i < kWords; ++i) {
          const u32 word = input(operands, i * kThreads + ptx::thread_index()).at[0];
          write(operands, i, ptx::float_of(ptx::round_to_even_tf32(ptx::float_of(word))));
        }
    }
  }

  HALOCONV_DEVICE static Words4 input(const Operands& operands, int piece) {
    return ptx::load_input<Words4>(static_cast<const Words4*>(operands.image) + piece);
  }

  HALOCONV_DEVICE static void write(const Operands& operands, int i, float value) {
    u32* to = static_cast<u32*>(operands.output) + i * kThreads + ptx::thread_index();
    ptx::store_global(to, value != value ? 0x7fffffffU : ptx::bits_of(value));
  }

  template <class T, int Columns, bool Accumulates>
  HALOCONV_DEVICE static void multiply(const Operands& operands, const Params& p) {
    float sums[kWords];
#pragma unroll
    for (int i = 0; i < kWords; ++i) sums[i] = float(ptx::thread_index() - i);
    const Words4 first = input(operands, ptx::thread_index()), second = input(operands, kThreads + ptx::thread_index());
    const u64 b = p.b + ptx::shared_base() / 16;
    ptx::pin(sums);
    ptx::wgmma_fence();
    ptx::wgmma_from_registers<T, Columns, Accumulates>(sums, first, b);
    ptx::wgmma_from_registers<T, Columns>(sums, second, b + 2);
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
    ptx::pin(sums);
#pragma unroll
    for (int i = 0; i < kWords; ++i) write(operands, i, sums[i]);
  }
};

}  // namespace haloconv::kernels
