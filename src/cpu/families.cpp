#include <array>

#include "cpu/family.hpp"

namespace haloconv::cpu {

extern const Family kScalarFamily;

std::span<const Family* const> families() {
  static constexpr std::array kFamilies{&kScalarFamily};
  return kFamilies;
}

}  // namespace haloconv::cpu
