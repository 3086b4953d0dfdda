#pragma once

#include "instructions.h"

// The emulator defines HALOCONV_ARCH on the command line.
#define HALOCONV_DEVICE inline
#define HALOCONV_GRID_CONSTANT

#define HALOCONV_ENTRY(symbol, Kernel)                                                                            \
  extern "C" __attribute__((visibility("default")))                                                               \
  const haloconv::emulator::Entry symbol = {[](const haloconv::kernels::Operands& operands, const void* params) { \
                                              Kernel::run(operands, *static_cast<const Kernel::Params*>(params)); \
                                            },                                                                    \
                                            int(sizeof(Kernel::Params)), Kernel::kThreads, Kernel::kMinBlocks};

namespace haloconv::kernels::ptx {

using emulator::release_next_grid;
using emulator::sync_block;
using emulator::sync_named;
using emulator::sync_warp;
using emulator::thread_index;
using emulator::wait_for_previous_grid;

inline int here(int value) { return value; }
inline int block_index(int axis = 0) { return emulator::block_index(axis); }
inline int block_count(int axis = 0) { return emulator::block_count(axis); }

template <class T>
T shuffle(T value, int from_lane) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8);
  u64 bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = emulator::shuffle(bits, from_lane);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}
template <class T>
T shuffle_xor(T value, int mask) {
  return shuffle(value, thread_index() ^ mask);
}

template <int Registers>
void shrink_registers() {
  emulator::set_registers(Registers, false);
}
template <int Registers>
void grow_registers() {
  emulator::set_registers(Registers, true);
}

}  // namespace haloconv::kernels::ptx
