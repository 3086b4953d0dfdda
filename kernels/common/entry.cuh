#pragma once

// Every kernel includes this. A kernel is a template over a struct of constants, and provides:
//   using Params = ...;                          plain data, filled in by its family
//   static constexpr int kThreads, kMinBlocks;   launch bounds
//   HALOCONV_DEVICE static void run(const Operands&, const Params&);
// It reaches threads and memory only through ptx/, so that it also runs on that layer's host twin.

#include "common/types.h"
#include "ptx/memory.cuh"
#include "ptx/numbers.cuh"
#include "ptx/threads.cuh"

namespace haloconv::kernels {

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;

template <bool Condition, class Then, class Else>
struct Choose {
  using Type = Then;
};
template <class Then, class Else>
struct Choose<false, Then, Else> {
  using Type = Else;
};
template <bool Condition, class Then, class Else>
using If = typename Choose<Condition, Then, Else>::Type;

template <class T>
using Accumulator = If<kSame<T, f64>, f64, f32>;

template <class T>
HALOCONV_DEVICE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}
template <class T>
HALOCONV_DEVICE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}
template <class T>
HALOCONV_DEVICE constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}
template <class T>
HALOCONV_DEVICE constexpr T round_up(T a, T b) {
  return ceil_div(a, b) * b;
}

// 0 <= value < end, in one comparison.
HALOCONV_DEVICE constexpr bool within(int value, int end) { return u32(value) < u32(end); }
HALOCONV_DEVICE constexpr bool within(i64 value, i64 end) { return u64(value) < u64(end); }

// The same address, but the compiler keeps it whole instead of adding its parts up again at each use.
template <class T>
HALOCONV_DEVICE T* pinned(T* address) {
  const Words2 halves = ptx::bit_cast<Words2>(address);
  return ptx::bit_cast<T*>(Words2{u32(ptx::here(halves.at[0])), u32(ptx::here(halves.at[1]))});
}

}  // namespace haloconv::kernels
