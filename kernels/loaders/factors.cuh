#pragma once

#include "common/activation.cuh"
#include "loaders/patch.h"

namespace haloconv::kernels::loaders {

// Scales, shifts and activates 16 bytes of 16-bit channels. Both factors are zero past the last channel, and every
// activation keeps a zero.
template <class T, int Scaled, int Activation>
struct Factors {
  static constexpr int kChannels = 8;
  float scale[kChannels], shift[kChannels];

  HALOCONV_DEVICE Factors(const Operands& operands, const AssemblyParams& assembly, const Corner& at, int channel) {
    const i64 first = i64(at.sample) * assembly.scale_pitch + channel;
#pragma unroll
    for (int i = 0; i < kChannels * Scaled; ++i) {
      const bool wanted = !at.in_second & (channel + i < at.channel_end);
      const auto read = [&](FusedOperand factors) {
        const float* address = static_cast<const float*>(operands.extra[factors]) + first + i;
        return ptx::float_of(ptx::load_input_if<4>(wanted, address).at[0]);
      };
      scale[i] = read(kScale);
      shift[i] = read(kShift);
    }
  }

  HALOCONV_DEVICE Words4 applied_to(const Words4& piece, float slope) const {
    const auto stored = ptx::bit_cast<Vector<T, kChannels>>(piece);
    float values[kChannels];
#pragma unroll
    for (int i = 0; i < kChannels; ++i) {
      values[i] = ptx::widen(stored.at[i]);
      if constexpr (Scaled) values[i] = ptx::fma(values[i], scale[i], shift[i]);
      values[i] = activate<Activation>(values[i], slope);
    }
    Words4 words;
#pragma unroll
    for (int i = 0; i < 4; ++i) words.at[i] = ptx::narrow_pair(values[2 * i], values[2 * i + 1], T{});
    return words;
  }
};

}  // namespace haloconv::kernels::loaders
