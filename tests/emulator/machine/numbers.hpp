#pragma once

#include <array>
#include <bit>

#include "core/dtype.hpp"
#include "instructions.h"

namespace haloconv::emulator {

extern const std::array<float, 1 << 16> kHalfValues;

constexpr int elements_per_word(Element element) {
  return element == Element::tf32 ? 1 : element == Element::e4m3 ? 4 : 2;
}

// What a tensor core reads in one word of an operand. It drops the low 13 bits of a tf32 value.
inline void decode(Element element, u32 word, float* values) {
  switch (element) {
    case Element::f16:
      values[0] = kHalfValues[word & 0xffff];
      values[1] = kHalfValues[word >> 16];
      break;
    case Element::bf16:
      values[0] = std::bit_cast<float>(word << 16);
      values[1] = std::bit_cast<float>(word & 0xffff0000);
      break;
    case Element::e4m3:
      for (int i = 0; i < 4; ++i) values[i] = core::e4m3_to_float(word >> 8 * i);
      break;
    case Element::tf32: values[0] = std::bit_cast<float>(word & 0xffffe000); break;
  }
}

}  // namespace haloconv::emulator
