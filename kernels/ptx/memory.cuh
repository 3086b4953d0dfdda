#pragma once

#include "ptx/threads.cuh"

// T is an element or a Vector, of 2, 4, 8 or 16 bytes, and addresses are aligned to its size.
namespace haloconv::kernels::ptx {

namespace detail {

// The compiler splits a struct into its members, but keeps these whole.
template <int Bytes>
struct Access;
template <>
struct Access<1> {
  using Type = u8;
};
template <>
struct Access<2> {
  using Type = u16;
};
template <>
struct Access<4> {
  using Type = u32;
};
template <>
struct Access<8> {
  using Type = uint2;
};
template <>
struct Access<16> {
  using Type = uint4;
};
template <class T>
using Whole = typename Access<sizeof(T)>::Type;

}  // namespace detail

// By value: copying from a reference into shared memory compiles to a load for each byte.
template <class To, class From>
HALOCONV_DEVICE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// For memory that nothing writes while this launch lives. A launch that `starts_early` lives before its wait too, so
// it reads what the launch before it wrote with load_global or load_common.
template <class T>
HALOCONV_DEVICE T load_input(const void* from) {
  return bit_cast<T>(__ldg(static_cast<const detail::Whole<T>*>(from)));
}
// The same, widened to whole words, or zeros if `wanted` is false. Under a branch, the compiler would repeat the
// arithmetic of each address.
template <int Bytes>
HALOCONV_DEVICE Vector<u32, (Bytes + 3) / 4> load_input_if(bool wanted, const void* from) {
  Vector<u32, (Bytes + 3) / 4> v{};
#define HALOCONV_LOAD(form, ...) \
  asm volatile("{.reg .pred on; setp.ne.b32 on, " form ";}" : __VA_ARGS__ : "r"(int(wanted)), "l"(from))
  if constexpr (Bytes == 1) {
    HALOCONV_LOAD("%1, 0; @on ld.global.nc.u8 %0, [%2]", "+r"(v.at[0]));
  } else if constexpr (Bytes == 2) {
    HALOCONV_LOAD("%1, 0; @on ld.global.nc.u16 %0, [%2]", "+r"(v.at[0]));
  } else if constexpr (Bytes == 4) {
    HALOCONV_LOAD("%1, 0; @on ld.global.nc.b32 %0, [%2]", "+r"(v.at[0]));
  } else if constexpr (Bytes == 8) {
    HALOCONV_LOAD("%2, 0; @on ld.global.nc.v2.b32 {%0,%1}, [%3]", "+r"(v.at[0]), "+r"(v.at[1]));
  } else {
    HALOCONV_LOAD("%4, 0; @on ld.global.nc.v4.b32 {%0,%1,%2,%3}, [%5]", "+r"(v.at[0]), "+r"(v.at[1]), "+r"(v.at[2]),
                  "+r"(v.at[3]));
  }
#undef HALOCONV_LOAD
  return v;
}
// Starts bringing a sector into L2.
HALOCONV_DEVICE void prefetch_if(bool wanted, const void* from) {
  asm volatile("{.reg .pred on; setp.ne.b32 on, %0, 0; @on prefetch.global.L2 [%1];}" ::"r"(int(wanted)), "l"(from));
}
template <class T>
HALOCONV_DEVICE T load_global(const void* from) {
  return bit_cast<T>(__ldcg(static_cast<const detail::Whole<T>*>(from)));
}
// For the few values that many threads read. Without L1, they would queue at the same lines of L2.
template <class T>
HALOCONV_DEVICE T load_common(const void* from) {
  return bit_cast<T>(__ldca(static_cast<const detail::Whole<T>*>(from)));
}
template <class T>
HALOCONV_DEVICE void store_global(void* to, const T& value) {
  __builtin_assume(__isGlobal(to));
  *static_cast<detail::Whole<T>*>(to) = bit_cast<detail::Whole<T>>(value);
}

// T is a 16-bit element or a Vector of words. A predicate instead of a branch, as in load_input_if.
template <class T>
HALOCONV_DEVICE void store_global_if(bool wanted, void* to, const T& v) {
#define HALOCONV_STORE(form, ...)                                                                            \
  asm volatile("{.reg .pred on; setp.ne.b32 on, %0, 0; @on st.global" form ";}" ::"r"(int(wanted)), "l"(to), \
               __VA_ARGS__                                                                                   \
               : "memory")
  if constexpr (sizeof(T) == 2) {
    HALOCONV_STORE(".b16 [%1], %2", "h"(v.bits));
  } else if constexpr (sizeof(T) == 4) {
    HALOCONV_STORE(".b32 [%1], %2", "r"(v.at[0]));
  } else if constexpr (sizeof(T) == 8) {
    HALOCONV_STORE(".v2.b32 [%1], {%2,%3}", "r"(v.at[0]), "r"(v.at[1]));
  } else {
    HALOCONV_STORE(".v4.b32 [%1], {%2,%3,%4,%5}", "r"(v.at[0]), "r"(v.at[1]), "r"(v.at[2]), "r"(v.at[3]));
  }
#undef HALOCONV_STORE
}

// The address of the launch's shared memory, a multiple of 1024.
HALOCONV_DEVICE u32 shared_base() {
  extern __shared__ __align__(1024) unsigned char shared_memory[];
  return u32(__cvta_generic_to_shared(shared_memory));
}
template <class T>
HALOCONV_DEVICE T load_shared(u32 from) {
  return bit_cast<T>(*static_cast<const detail::Whole<T>*>(__cvta_shared_to_generic(from)));
}
template <class T>
HALOCONV_DEVICE void store_shared(u32 to, const T& value) {
  *static_cast<detail::Whole<T>*>(__cvta_shared_to_generic(to)) = bit_cast<detail::Whole<T>>(value);
}

// sm_80: copies 4, 8 or 16 bytes in the background, or writes zeros and reads nothing if `wanted` is false.
// Past L1, lanes share a sector only if they write side by side: scattered pieces take twice the requests to L2.
template <int Bytes, bool ThroughL1 = (Bytes < 16)>
HALOCONV_DEVICE void copy_async(u32 to, const void* from, bool wanted) {
  const int read = wanted ? Bytes : 0;
  if constexpr (!ThroughL1) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(read) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(Bytes), "r"(read)
                 : "memory");
  }
}
HALOCONV_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int Pending>
HALOCONV_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

}  // namespace haloconv::kernels::ptx
