#pragma once

#include "epilogues/epilogue.cuh"
#include "epilogues/store.h"

namespace haloconv::kernels::epilogues {

// A norm over the channels of each pixel, for a tile that has all of them. Four neighbouring threads share a pixel.
// `Tile` is as for Store. Sums past the last channel are zero.
template <class T, class Tile>
class PixelScales {
  static constexpr int kPixels = Tile::kLines * Tile::kRun, kChannels = Tile::stores().channel_vector;

 public:
  // Also applies alpha and the bias to the sums. The thread has `channels` channels from `first` on, in the order of
  // channel_of_value.
  HALOCONV_DEVICE void measure(Tile& tile, const Operands& operands, const PixelNorm& norm, int first, int channels) {
    const Epilogue<T, 1> epilogue{operands};
#pragma unroll
    for (float& squares : scales_) squares = 0;
#pragma unroll
    for (int value = 0; value < Tile::kValues; ++value) {
      const int further = channel_of_value(value, 0, kChannels);
      const float bias = epilogue.bias_if(!Tile::stores().ragged || further < channels, i64(first) + further);
#pragma unroll
      for (int pixel = 0; pixel < kPixels; ++pixel) {
        float& sum = tile.sum(pixel / Tile::kRun, pixel % Tile::kRun, value);
        sum = ptx::fma(epilogue.alpha(), sum, bias);
        scales_[pixel] = ptx::fma(sum, sum, scales_[pixel]);
      }
    }
#pragma unroll
    for (float& scale : scales_) {
      scale += ptx::shuffle_xor(scale, 1);
      scale += ptx::shuffle_xor(scale, 2);
      scale = norm.factor * lesser(ptx::rsqrt(ptx::fma(scale, norm.weight, norm.eps)), norm.limit);
    }
  }

  HALOCONV_DEVICE float operator()(int line, int column) const { return scales_[line * Tile::kRun + column]; }

  HALOCONV_DEVICE static float gain_if(bool wanted, const Operands& operands, i64 channel) {
    const T* from = static_cast<const T*>(operands.extra[kGain]) + channel;
    return Epilogue<T, 1>::element_of(ptx::load_input_if<sizeof(T)>(wanted, from), 0);
  }

 private:
  float scales_[kPixels];
};

}  // namespace haloconv::kernels::epilogues
