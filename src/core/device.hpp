#pragma once

#include <string>
#include <string_view>

#include "core/integers.hpp"

namespace haloconv::core {

// Plain data, so that any machine can plan, explain and compile for any GPU.
struct Gpu {
  std::string name;
  int arch = 0;  // 90 for sm_90.
  int multiprocessors = 0;
  Index shared_bytes = 0;  // The most that one block can ask for.
  Index memory_bytes = 0;
};

// A typical card of an architecture named as "sm_90". Refuses other text.
Gpu typical_gpu(std::string_view arch);

enum class VectorSet { portable, avx2, avx512 };

struct Cpu {
  VectorSet vectors = VectorSet::portable;
  int threads = 1;
};

// The widest vectors that this processor has, and the cores that this process may use.
Cpu this_cpu();

}  // namespace haloconv::core
