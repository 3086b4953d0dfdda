#pragma once

#include "common/types.h"

// What an emulated kernel calls. The test program defines these in machine/ and exports them.
// Every kernel's compile reads this, so it includes no standard header.
#pragma GCC visibility push(default)
namespace haloconv::emulator {

using kernels::u16;
using kernels::u32;
using kernels::u64;

// What a compiled kernel exports.
struct Entry {
  void (*run)(const kernels::Operands& operands, const void* params);
  int params_bytes, threads, min_blocks;
};

enum class Element { f16, bf16, tf32, e4m3 };

// While a wgmma owns an accumulator, the register holds a NaN with these high bits.
inline constexpr u32 kInFlight = 0x7fed0000;

int thread_index();
int block_index(int axis);
int block_count(int axis);
void sync_block();
void sync_warp();
void sync_named(int id, int threads);
u64 shuffle(u64 value, int from_lane);
void release_next_grid();
void wait_for_previous_grid();
void set_registers(int registers, bool grow);

float widen_f16(u16 bits);
u16 narrow_to(Element element, float value);
u32 round_to_tf32(float value);

// These check an access; the twin then makes it.
const void* read_global(const void* from, int bytes, bool as_input);
void* write_global(void* to, int bytes);
u32 shared_base();
const void* read_shared(u32 from, int bytes);
void* write_shared(u32 to, int bytes);

void copy_async(u32 to, const void* from, int bytes, bool wanted);
void commit_copies();
void wait_for_copies(int pending);

void load_matrices(u32 row, bool transposed, u32* fragments);
void store_matrices(u32 row, bool transposed, const u32* fragments);
u32 transpose_matrix(u32 fragment);
void mma(Element element, float* d, const u32* a, u32 b0, u32 b1);

void init_barrier(u32 barrier, int arrivals);
void arrive(u32 barrier, int expected_bytes);
void arrive_after_copies(u32 barrier);
void wait(u32 barrier, int parity);
void fence_async_proxy();
void load_bytes(u32 to, const void* from, int bytes, u32 barrier);
void load_box(u32 to, const kernels::TensorMap& map, const int* coordinates, u32 barrier);
void load_pixels(u32 to, const kernels::TensorMap& map, int axes, const int* coordinates, const int* offsets,
                 u32 barrier);
void store_box(const kernels::TensorMap& map, const int* coordinates, u32 from);
void commit_stores();
void wait_for_stores(int pending);

struct WgmmaShape {
  Element element;
  int columns;
  bool transpose_a, transpose_b;
};
void wgmma_fence();
void wgmma_commit();
void wgmma_wait(int pending);
void wgmma(const WgmmaShape& shape, float* d, u64 a, u64 b, bool accumulate);
void wgmma_from_registers(const WgmmaShape& shape, float* d, const u32* a, u64 b, bool accumulate);

}  // namespace haloconv::emulator
#pragma GCC visibility pop
