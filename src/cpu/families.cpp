#include <array>
#include <cmath>

#include "cpu/family.hpp"

namespace haloconv::cpu {

extern const Family kTiledFamily, kFftFamily, kScalarFamily;

std::span<const Family* const> families() {
  static constexpr std::array kFamilies{&kTiledFamily, &kFftFamily, &kScalarFamily};
  return kFamilies;
}

std::span<const Family* const> families_for(const core::Convolution& convolution, const core::Cpu& cpu) {
  static constexpr std::array kFftFirst{&kFftFamily, &kTiledFamily, &kScalarFamily};
  constexpr double kLeadNeeded = 1.2;
  const double by_fft = kFftFamily.cycles(convolution, cpu);
  if (std::isfinite(by_fft) && by_fft * kLeadNeeded < kTiledFamily.cycles(convolution, cpu)) return kFftFirst;
  return families();
}

}  // namespace haloconv::cpu
