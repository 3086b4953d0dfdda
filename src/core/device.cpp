#include "core/device.hpp"

#include "core/error.hpp"
#include "core/text.hpp"
#include "platform/system.hpp"

namespace haloconv::core {
namespace {

struct Card {
  int arch;
  std::string_view name;
  int multiprocessors;
  Index shared_kib, memory_gib;
};

// Shared memory is the most that a block can opt in to, which the architecture fixes.
constexpr Card kCards[] = {
    {50, "GeForce GTX 750 Ti", 5, 48, 2},
    {52, "Tesla M40", 24, 48, 24},
    {53, "Jetson TX1", 2, 48, 4},
    {60, "Tesla P100", 56, 48, 16},
    {61, "GeForce GTX 1080 Ti", 28, 48, 11},
    {62, "Jetson TX2", 2, 48, 8},
    {70, "Tesla V100", 80, 96, 32},
    {72, "Jetson AGX Xavier", 8, 96, 32},
    {75, "Tesla T4", 40, 64, 16},
    {80, "A100", 108, 163, 80},
    {86, "GeForce RTX 3090", 82, 99, 24},
    {87, "Jetson AGX Orin", 16, 163, 64},
    {89, "GeForce RTX 4090", 128, 99, 24},
    {90, "H100", 132, 227, 80},
    {100, "B200", 148, 227, 180},
    {103, "B300", 148, 227, 270},
    {110, "Jetson AGX Thor", 20, 227, 128},
    {120, "GeForce RTX 5090", 170, 99, 32},
    {121, "GB10", 48, 99, 128},
};

VectorSet widest_vectors() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return avx512 ? VectorSet::avx512 : VectorSet::avx2;
  }
#endif
  return VectorSet::portable;
}

}  // namespace

Gpu typical_gpu(std::string_view arch) {
  std::string known;
  for (const Card& card : kCards) {
    const std::string spelling = fmt::format("sm_{}", card.arch);
    if (arch == spelling || (card.arch >= 90 && arch == spelling + "a")) {
      return {std::string(card.name), card.arch, card.multiprocessors, card.shared_kib << 10, card.memory_gib << 30};
    }
    known += " " + spelling;
  }
  refuse("arch is {}: it must be one of{}", quote(arch), known);
}

Cpu this_cpu() { return {widest_vectors(), platform::usable_cores()}; }

}  // namespace haloconv::core
