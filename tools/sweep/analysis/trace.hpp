#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include "sweep/analysis/program.hpp"

// Follows one thread through a kernel's PTX on the host, to see which addresses it reaches and how much work it does.
// A loop skips the rounds in which nothing new happens. A branch on loaded data goes both ways.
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

// What a value was computed from. The first four have a bit for each axis.
namespace origin {
inline constexpr unsigned kThreadIndex = 7, kBlockIndex = 7 << 3, kBlockSize = 7 << 6, kGridSize = 7 << 9;
inline constexpr unsigned kArgument = 1 << 12;
inline constexpr unsigned kData = 1 << 13;
inline constexpr unsigned kUnknown = 1 << 14;    // The value is only an example.
inline constexpr unsigned kIrregular = 1 << 15;  // Threads that were not traced may reach further.
}  // namespace origin

struct Access {
  const ptx::Instruction* site = nullptr;
  int input = 0;
  double address = 0;  // In bytes from the pointer that the kernel is given.
  double bytes = 0;
  double count = 1;  // How many accesses it stands for.
  bool is_store = false;
  unsigned origins = 0;  // Of the address.

  bool is_irregular() const { return (origins & origin::kIrregular) != 0; }
  bool follows_data() const { return (origins & origin::kData) != 0; }
  bool follows_thread() const { return (origins & (origin::kThreadIndex | origin::kBlockSize)) != 0; }
  bool follows_block() const { return (origins & origin::kBlockIndex) != 0; }
  bool is_per_block() const { return follows_block() && !follows_thread(); }
};

struct Work {
  double operations = 0, real_operations = 0, divisions = 0, calls = 0, atomics = 0, barriers = 0;
  double shared_accesses = 0, loop_rounds = 0, data_branches = 0;
};

// How far into a shared array the accesses go, in bytes.
struct SharedUse {
  double read = 0, written = 0;
};

// Sets of axes and of inputs are bit masks.
struct Trace {
  std::vector<Access> accesses;
  Work work;
  std::vector<SharedUse> shared;  // For each of ptx::Module::shared.
  double dynamic_shared_bytes = 0;
  double largest_product = 0;  // Of integer arguments alone, which is likely the size of something.
  bool overflows_shared_array = false;
  bool stores_to_variable = false;  // A __device__ one that is no array.
  bool has_open_loop = false;
  bool is_incomplete = false;
  const ptx::Instruction* trap = nullptr;        // It fails an assertion.
  const ptx::Instruction* wide_shift = nullptr;  // By an argument, and further than C++ defines.
  const ptx::Instruction* stray = nullptr;       // It follows a pointer that is none of its inputs.
  std::array<unsigned, 3> tiled_by{};            // The axes of blockDim that each axis of blockIdx is multiplied by.
  Dim compared_size{};                           // A constant that each axis of blockDim is compared with, or 0.
  unsigned folded_axes = 0;                      // Those that only continue another, as in blockIdx.y * gridDim.x.
  std::uint64_t index_arrays = 0;
  std::uint64_t bin_arrays = 0;        // Their contents index something small.
  std::uint64_t unbounded_arrays = 0;  // A loop with no end in sight walks along them.
  std::int64_t steps = 0;
};

inline std::uint64_t bit_of_input(std::size_t input) { return std::uint64_t{1} << input % 64; }

// It ends early after an access for which `is_enough` holds.
Trace trace_thread(const Program& program, const std::vector<Supply>& supplies, const Thread& thread,
                   const std::function<bool(const Access&)>& is_enough = {});

}  // namespace haloconv::sweep
