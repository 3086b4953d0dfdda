#pragma once

#include "ptx/threads.cuh"

// Barriers in shared memory, of 8 aligned bytes. sm_75 has no mbarrier, so there the first word counts phases above the
// arrivals that are pending, and the second holds those of a whole phase.
namespace haloconv::kernels::ptx {

HALOCONV_DEVICE void init_barrier(u32 barrier, int arrivals) {
#if HALOCONV_ARCH >= 80
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
#else
  asm volatile("st.shared.v2.b32 [%0], {%1,%1};" ::"r"(barrier), "r"(arrivals) : "memory");
#endif
}

HALOCONV_DEVICE void arrive(u32 barrier) {
#if HALOCONV_ARCH >= 90
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
#elif HALOCONV_ARCH >= 80
  asm volatile("{.reg .b64 state; mbarrier.arrive.shared.b64 state, [%0];}" ::"r"(barrier) : "memory");
#else
  u32 state, arrivals;
  asm volatile("atom.acq_rel.cta.shared.add.u32 %0, [%1], -1;" : "=r"(state) : "r"(barrier) : "memory");
  if ((state & 0xffff) != 1) return;
  asm volatile("ld.shared.b32 %0, [%1+4];" : "=r"(arrivals) : "r"(barrier) : "memory");
  asm volatile("red.release.cta.shared.add.u32 [%0], %1;" ::"r"(barrier), "r"(0x10000 + arrivals) : "memory");
#endif
}

// sm_80: one arrival, made once this thread's earlier calls of copy_async have landed. They need no commit.
HALOCONV_DEVICE void arrive_after_copies(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

// Returns once the barrier's current phase has the other parity. A new barrier passes a wait for parity 1. Before sm_90
// it polls, which takes issue slots from other warps, so it sleeps in between.
HALOCONV_DEVICE void wait(u32 barrier, int parity, [[maybe_unused]] u32 nanoseconds = 20) {
#if HALOCONV_ARCH >= 90
  asm volatile(
      "{.reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra AGAIN;}" ::"r"(
          barrier),
      "r"(parity)
      : "memory");
#else
#if HALOCONV_ARCH >= 80
#define HALOCONV_POLL "mbarrier.test_wait.parity.shared.b64 done, [%0], %1;"
#else
#define HALOCONV_POLL "ld.acquire.cta.shared.b32 state, [%0]; bfe.u32 state, state, 16, 1; setp.ne.b32 done, state, %1;"
#endif
  asm volatile("{.reg .pred done; .reg .b32 state; AGAIN: " HALOCONV_POLL
               " @done bra DONE; nanosleep.u32 %2; bra AGAIN; DONE:}" ::"r"(barrier),
               "r"(parity), "r"(nanoseconds)
               : "memory");
#undef HALOCONV_POLL
#endif
}

}  // namespace haloconv::kernels::ptx
