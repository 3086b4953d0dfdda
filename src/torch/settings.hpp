#pragma once

#include <atomic>
#include <cstdint>

namespace haloconv::torch {

// What `enable` was given. Python has the same struct.
struct alignas(8) Settings {
  bool fast_math = false;
  bool fallback = true;
  bool cpu = false;
  // For tests: also the copies and loaded norms that would not gain; and on the CPU, those and timing as on a GPU.
  bool everything = false;
  // How many kernels of a pass are timed, where PyTorch's settings ask for that. With none, nothing is timed.
  std::int16_t most_candidates = 4;
  // For tests: a bit for each core::Pass that is left to PyTorch, whatever the estimates.
  std::int16_t passes_to_leave = 0;
};

// Fused operators heed them too, and get the defaults while the library is not enabled.
inline std::atomic<Settings> settings;

// In a survey PyTorch runs its own operators, uncounted. The library starts their kernels compiling, unless it is
// paused.
enum class Survey { off, on, paused };
inline thread_local Survey survey = Survey::off;

}  // namespace haloconv::torch
