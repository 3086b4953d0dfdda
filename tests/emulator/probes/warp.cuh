#include "common/entry.cuh"
#include "ptx/barrier.cuh"
#include "ptx/mma.cuh"

namespace haloconv::kernels {

// Each thread reads eight words, puts them through one group of instructions, and writes eight words.
template <class Spec>
struct WarpProbe {
  struct Params {
    int group;
  };
  static constexpr int kThreads = 96, kMinBlocks = 1, kStoreSome = 11;
  struct Words {
    Words4 low, high;
  };

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const int index = 2 * (ptx::block_index() * kThreads + ptx::thread_index());
    const Words4* from = static_cast<const Words4*>(operands.image) + index;
    Words4* to = static_cast<Words4*>(operands.output) + index;
    const Words in{ptx::load_input<Words4>(from), ptx::load_global<Words4>(from + 1)};
    if (p.group == kStoreSome) return store_some(in, to);
    const Words out = apply(p.group, in, from);
    ptx::store_global(to, out.low);
    ptx::store_global(to + 1, out.high);
  }

  HALOCONV_DEVICE static Words apply(int group, const Words& in, const Words4* from) {
    switch (group) {
      case 0: return multiply(in, f16{});
      case 1: return multiply(in, bf16{});
      case 2: return multiply(in, tf32{});
      case 3: return load_matrices(in);
      case 4: return store_matrices(in);
      case 5: return exchange(in);
      case 6: return copy(in, from);
      case 7: return convert(in);
      case 8: return compute(in);
      case 9: return load_some(in.low.at[0], from);
      case 10: return {add_pairs(in, f16{}), add_pairs(in, bf16{})};
      default: return copy_on_barrier(in, from);
    }
  }

  HALOCONV_DEVICE static u32 plain_nan(float value) { return value != value ? 0x7fffffffU : ptx::bits_of(value); }
  HALOCONV_DEVICE static u32 slot(int thread) { return ptx::shared_base() + thread % kThreads * 16; }

  template <class T>
  HALOCONV_DEVICE static Words multiply(const Words& in, T type) {
    float sums[4] = {1, -2, 3, float(ptx::thread_index())};
    Words out;
    ptx::mma(sums, in.low, in.high.at[0], in.high.at[1], type);
    for (int i = 0; i < 4; ++i) out.low.at[i] = plain_nan(sums[i]);
    ptx::mma(sums, in.high, in.low.at[3], in.low.at[1], type);
    for (int i = 0; i < 4; ++i) out.high.at[i] = plain_nan(sums[i]);
    return out;
  }

  HALOCONV_DEVICE static Words load_matrices(const Words& in) {
    ptx::store_shared(slot(ptx::thread_index()), in.low);
    ptx::sync_block();
    return {ptx::load_matrices<false>(slot(in.high.at[0] & 0xfff)),
            ptx::load_matrices<true>(slot(in.high.at[1] & 0xfff))};
  }

  HALOCONV_DEVICE static Words store_matrices(const Words& in) {
    const int thread = ptx::thread_index();
    ptx::store_matrices<false>(slot(thread * 7), in.low);
    ptx::store_matrices<true>(slot(thread * 11) + kThreads * 16, in.high);
    ptx::sync_named(3, kThreads);
    return {ptx::load_shared<Words4>(slot(thread)), ptx::load_shared<Words4>(slot(thread) + kThreads * 16)};
  }

  HALOCONV_DEVICE static Words exchange(const Words& in) {
    const u32* x = in.low.at;
    const Words2 wide = ptx::bit_cast<Words2>(ptx::shuffle_xor(ptx::bit_cast<double>(Words2{{x[0], x[1] >> 2}}), 5));
    return {{{ptx::transpose_matrix(x[0]), ptx::shuffle(x[1], int(x[2] % 64)), ptx::shuffle(x[2], 0), wide.at[0]}},
            {{wide.at[1], ptx::shuffle_xor(x[3], 16), ptx::shuffle_xor(x[3], 3), u32(ptx::block_count())}}};
  }

  HALOCONV_DEVICE static Words copy(const Words& in, const Words4* from) {
    const u32 first = slot(ptx::thread_index()), second = first + kThreads * 16;
    ptx::store_shared(second, in.low);
    ptx::copy_async<16>(first, from + 1, in.low.at[0] % 3 != 0);
    ptx::commit_copies();
    ptx::copy_async<8>(second, &from[1].at[2], in.low.at[1] % 3 != 0);
    ptx::copy_async<4>(second + 12, &from[1].at[1], in.low.at[2] % 3 != 0);
    ptx::commit_copies();
    ptx::wait_for_copies<1>();
    const Words4 early = ptx::load_shared<Words4>(first);
    ptx::wait_for_copies<0>();
    return {early, ptx::load_shared<Words4>(second)};
  }

  // Each thread reads what another warp copied.
  HALOCONV_DEVICE static Words copy_on_barrier(const Words& in, const Words4* from) {
    const int thread = ptx::thread_index();
    const u32 barrier = slot(0) + kThreads * 16;
    if (thread == 0) ptx::init_barrier(barrier, kThreads);
    ptx::sync_block();
    ptx::copy_async<16, /*ThroughL1=*/true>(slot(thread), from + 1, in.low.at[0] % 3 != 0);
    ptx::arrive_after_copies(barrier);
    ptx::wait(barrier, 0);
    return {ptx::load_shared<Words4>(slot(thread + 37)), in.low};
  }

  HALOCONV_DEVICE static Words load_some(u32 wanted, const Words4* from) {
    const Words2 pair = ptx::load_input_if<8>((wanted & 1) != 0, from);
    return {ptx::load_input_if<16>((wanted & 2) != 0, from + 1),
            {{pair.at[0], pair.at[1], ptx::load_input_if<4>((wanted & 4) != 0, from).at[0],
              ptx::load_input_if<2>((wanted & 8) != 0, from).at[0]}}};
  }

  // The values come from the next lane, through shared memory.
  HALOCONV_DEVICE static void store_some(const Words& in, Words4* to) {
    ptx::store_shared(slot(ptx::thread_index()), in.high);
    ptx::sync_warp();
    const Words4 values = ptx::load_shared<Words4>(slot(ptx::thread_index() ^ 1));
    const u32 wanted = in.low.at[0];
    ptx::store_global_if((wanted & 1) != 0, to, values);
    ptx::store_global_if((wanted & 2) != 0, to + 1, Words2{{values.at[3], values.at[0]}});
    ptx::store_global_if((wanted & 4) != 0, &to[1].at[2], Vector<u32, 1>{{values.at[1]}});
    ptx::store_global_if((wanted & 8) != 0, &to[1].at[3], f16{u16(values.at[2])});
  }

  // With factors of 1 and -1: for others, the model rounds twice.
  template <class T>
  HALOCONV_DEVICE static Words4 add_pairs(const Words& in, T type) {
    Words4 sums;
    for (int i = 0; i < 4; ++i) {
      const u32 signs = ptx::narrow_pair(i % 2 == 0 ? 1.f : -1.f, i < 2 ? 1.f : -1.f, type);
      sums.at[i] = ptx::fma_pairs(in.low.at[i], signs, in.high.at[i], type);
    }
    return sums;
  }

  HALOCONV_DEVICE static Words convert(const Words& in) {
    const float x = ptx::float_of(in.low.at[0]), y = ptx::float_of(in.low.at[1]);
    const u16 half = u16(in.low.at[2] >> 16);
    return {{{ptx::narrow(x, f16{}).bits, ptx::narrow(x, bf16{}).bits, ptx::narrow_pair(x, y, f16{}),
              ptx::narrow_pair(x, y, bf16{})}},
            {{ptx::round_to_tf32(x), ptx::bits_of(ptx::widen(f16{half})), ptx::bits_of(ptx::widen(bf16{half})), 0}}};
  }

  HALOCONV_DEVICE static Words compute(const Words& in) {
    const u32* x = in.low.at;
    const float a = ptx::float_of(x[0]), b = ptx::float_of(x[1]), c = ptx::float_of(x[2]);
    const double wide = ptx::fma(double(a) / 3, double(b), double(c));
    const Words2 halves = ptx::bit_cast<Words2>(wide != wide ? 0 : wide);
    return {{{plain_nan(ptx::fma(a, b, c)), ptx::multiply_high(x[0], x[1]), halves.at[0], halves.at[1]}},
            {{ptx::permute_bytes(x[0], x[1], x[2] >> 12 & 0x7777), 0, 0, 0}}};
  }
};

}  // namespace haloconv::kernels
