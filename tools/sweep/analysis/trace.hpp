#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "sweep/analysis/program.hpp"

// Follows one thread through a kernel on the host, to see which addresses it reaches and how much work it does.
// Loops are not run through: after two rounds the trace jumps to the last. A branch on loaded data goes both ways.
namespace haloconv::sweep {

// What a launch gives one input.
struct Supply {
  double number = 0;       // For a buffer of integers, the largest that it holds.
  bool counts_up = false;  // Each element of the buffer holds its own index.
};

struct Thread {
  Dim block = kOne, grid = kOne;
  Dim block_index{}, thread_index{};
  bool loads_large_values = true;
};

struct Access {
  const Node* site = nullptr;
  int input = 0;
  double address = 0;  // In bytes from the pointer that the kernel is given.
  double bytes = 0;
  double count = 1;  // How many accesses it stands for.
  bool is_store = false;
  bool is_irregular = false;  // Threads that were not traced may reach further.
  bool follows_data = false;
  bool is_per_block = false;  // Its address depends on the block's index but not on the thread's.
};

struct Work {
  double operations = 0, real_operations = 0, divisions = 0, calls = 0, atomics = 0, barriers = 0;
  double shared_accesses = 0, loop_rounds = 0, data_branches = 0;
};

// Sets of axes and of inputs are bit masks.
struct Trace {
  std::vector<Access> accesses;
  Work work;
  double shared_bytes = 0, dynamic_shared_bytes = 0, local_bytes = 0;
  double largest_product = 0;  // Of integer arguments alone, which is likely the size of something.
  bool overflows_shared_array = false;
  bool has_open_loop = false;
  bool is_incomplete = false;
  std::array<unsigned, 3> tiled_by{};  // The axes of blockDim that each axis of blockIdx is multiplied by.
  std::array<double, 3> tile{};        // Or the constant that it is multiplied by before threadIdx is added.
  unsigned folded_axes = 0;            // Those that only continue another, as in blockIdx.y * gridDim.x.
  std::uint64_t index_arrays = 0;
  std::uint64_t bin_arrays = 0;  // Their contents index something small.
  std::int64_t steps = 0;
};

inline std::uint64_t bit_of_input(std::size_t input) { return std::uint64_t{1} << input % 64; }

Trace trace_thread(const Program& program, const std::vector<Supply>& supplies, const Thread& thread);

}  // namespace haloconv::sweep
