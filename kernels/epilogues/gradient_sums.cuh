#pragma once

#include "common/activation.cuh"
#include "epilogues/moments.cuh"

// What a norm's backward pass would sum over a data gradient: see core::OutputFusion::sums.
namespace haloconv::kernels::epilogues {

// It takes a Summary's place in the scratch.
struct alignas(16) GradientShare {
  float of_scale, of_shift, unused[2];

  HALOCONV_DEVICE void merge(const GradientShare& other) { of_scale += other.of_scale, of_shift += other.of_shift; }

  HALOCONV_DEVICE GradientShare of_lane(int mask) const {
    return {ptx::shuffle_xor(of_scale, mask), ptx::shuffle_xor(of_shift, mask)};
  }

  HALOCONV_DEVICE void store(float* sums, int channel, int channels) const {
    ptx::store_global(sums + channel, of_scale);
    ptx::store_global(sums + channels + channel, of_shift);
  }
};

// One thread's sums of the `Values` channels that it stores.
template <int Values, int Activation>
class GradientSums {
 public:
  struct Factors {
    float scale, shift;
  };

  // `channel` counts those of all samples.
  HALOCONV_DEVICE static Factors factors_if(bool wanted, const Operands& operands, int channel) {
    const auto read = [&](FusedOperand factors) {
      const float* address = static_cast<const float*>(operands.extra[factors]) + channel;
      return ptx::float_of(ptx::load_input_if<4>(wanted, address).at[0]);
    };
    return Activation == kNoActivation ? Factors{} : Factors{read(kScale), read(kShift)};
  }

  HALOCONV_DEVICE void add(int value, const Factors& factors, float slope, float x, float gradient, bool inside) {
    const float g = activation_gradient<Activation>(ptx::fma(x, factors.scale, factors.shift), slope, gradient);
    if (inside) of_scale_[value] = ptx::fma(g, x, of_scale_[value]), of_shift_[value] += g;
  }

  HALOCONV_DEVICE void flush(Summary* to, int pitch, int channels, int channel_vector) {
    leave_shares<Values>(to, pitch, channels, channel_vector, [&](int value) {
      return GradientShare{of_scale_[value], of_shift_[value]};
    });
    *this = {};
  }

 private:
  float of_scale_[Values] = {}, of_shift_[Values] = {};
};

}  // namespace haloconv::kernels::epilogues
