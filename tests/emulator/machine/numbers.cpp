#include "emulator/machine/numbers.hpp"

#include <cmath>

#include "core/dtype.hpp"
#include "emulator/machine/block.hpp"

namespace haloconv::emulator {

const std::array<float, 1 << 16> kHalfValues = [] {
  std::array<float, 1 << 16> values{};
  for (u32 bits = 0; bits < values.size(); ++bits) {
    values[bits] = (bits & 0x7fff) > 0x7c00 ? std::bit_cast<float>(0x7fffffffU) : core::f16_to_float(bits);
  }
  return values;
}();

float widen_f16(u16 bits) { return kHalfValues[bits]; }

u16 narrow_to(Element element, float value) {
  if (element == Element::e4m3) return require_arch(89, "narrowing to e4m3"), core::to_e4m3(value);
  if (!std::isnan(value)) return element == Element::f16 ? core::to_f16(value) : core::to_bf16(value);
  if ((std::bit_cast<u32>(value) & 0x7fff0000) == kInFlight && !block().thread().accumulations.empty()) {
    fault("an accumulator is read before the wgmma_wait for it");
  }
  return 0x7fff;
}

u32 round_to_tf32(float value) {
  require_arch(80, "round_to_tf32");
  const u32 bits = std::bit_cast<u32>(value);
  return (std::isfinite(value) ? bits + 0x1000 : bits) & 0xffffe000;
}

}  // namespace haloconv::emulator
