#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "common/types.h"

// What the stand-in libraries record. The environment sets up the driver, so that it also serves whole programs:
//   STANDIN_GPUS             architectures, as "90,61"; the default is one sm_90
//   STANDIN_DRIVER_VERSION   the default is 13000
//   STANDIN_INIT_RESULT      what cuInit returns
//   STANDIN_CONTEXT_RESULT   what making a context returns
//   STANDIN_NAME             how the name of every GPU begins
//   STANDIN_COMPUTE_MODE     of every GPU
//   STANDIN_MULTIPROCESSORS  of every GPU; the default is 4
// NVRTC takes its version from the end of its file name: libnvrtc.so.12 is 12.8, and libnvrtc.so.13 is 13.0.
namespace haloconv::standin {

// Fills a kernels::TensorMap in place of the real encoding.
struct EncodedMap {
  const void* base;
  std::array<std::uint64_t, 5> sizes;
  std::array<std::uint64_t, 4> stride_bytes;
  std::array<std::uint16_t, 5> box, steps;
  int type, swizzle, promotion, fill;
};
static_assert(sizeof(EncodedMap) <= sizeof(kernels::TensorMap));

// Kernels are recorded, not run.
struct Launch {
  kernels::Operands operands;
  std::string entry;
  int device = 0;
  int context = 0;  // 0 for the primary one; from 1 for those that the program made.
  std::array<unsigned, 3> grid{};
  unsigned threads = 0, shared_bytes = 0;
  void* stream = nullptr;
  bool starts_early = false;
  unsigned char first_param_byte = 0;
};

struct DriverState {
  int starts = 0, module_loads = 0, module_unloads = 0, allocations = 0, context_pushes = 0;
  int resets = 0;  // Raising it destroys every context.
  bool recording = true;
  std::vector<Launch> launches;
  std::function<void(const Launch&, const std::string& binary, const void* params)> on_launch;
  std::size_t free_bytes = std::size_t{1} << 30;  // With none, no kernel can be loaded.
  std::map<void*, std::size_t> memory;            // The size of each live allocation.
  std::vector<float> replay_milliseconds{1};      // What the timer reads, in rotation.
  std::string timeline;                           // F for a fill, E for an event, G for a graph's replay.
};

struct NvrtcState {
  std::atomic<int> compiles{0};
  void (*during_compile)(const char* source) = nullptr;
};

}  // namespace haloconv::standin
