#include <array>

#include "cpu/family.hpp"

namespace haloconv::cpu {

extern const Family kTiledFamily, kScalarFamily;

std::span<const Family* const> families() {
  static constexpr std::array kFamilies{&kTiledFamily, &kScalarFamily};
  return kFamilies;
}

}  // namespace haloconv::cpu
