#pragma once

#include "norm/merge.cuh"
#include "norm/terms.cuh"
#include "norm/walk.cuh"

// With g the gradient of the activation's argument, the gradient of x is
//   scale * g - offset - slant * (x - mean)
// where the two corrections are what flows back through the mean and the variance.
// Spec: as for Place, kActivation, kResidual; and for GradientSums, kPixelScales and kPixelMeans.
namespace haloconv::kernels::norm {

// What the backward pass reads for one batch.
template <class Spec>
struct Inputs {
  using At = Place<Spec>;
  using Real = typename At::Real;
  using Steps = BatchOf<Spec, 2 + Spec::kResidual>;
  typename At::Values x[Steps::kCount], gradient[Steps::kCount], residual[Steps::kCount];

  HALOCONV_DEVICE Inputs(const Operands& operands, const Walk& walk, const Steps& batch) {
    batch.load(x, operands.image, walk.x);
    batch.load(gradient, operands.other, walk.y);
    if constexpr (Spec::kResidual) batch.load(residual, operands.extra[kResidual], walk.residual);
  }

  HALOCONV_DEVICE Real through_activation(int i, int j, Real argument, Real slope) const {
    if constexpr (Spec::kResidual) argument += residual[i][j];
    return activation_gradient<Spec::kActivation>(argument, slope, gradient[i][j]);
  }
};

// For each channel in a block's chunk, the sums of g, of g * (x - mean) and of x - mean. After PixelBackward, x is
// first normalised by the mean and the scale that it left for each pixel.
template <class Spec>
struct GradientSums {
  using At = Place<Spec>;
  using Real = typename At::Real;
  using Params = SweepParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 2, kChannels = At::kChannels;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const At place(p.walk, false);
    take_turn();
    Channels<typename Spec::T, kChannels> channels;
    channels.load(operands, p.terms, place.sample, place.idle() ? 0 : place.channel);
    const Real* scales = scratch_at<Real>(operands, p.scratch_offset + place.sample * p.walk.positions * At::kPixels);
    Sums<Real> sums[kChannels] = {};
    for (typename Inputs<Spec>::Steps batch(place); batch.has(0); batch.advance()) {
      const Inputs<Spec> inputs(operands, p.walk, batch);
      Sums<Real> run{};  // Shortens the chain of additions where one channel takes them all.
#pragma unroll
      for (int i = 0; i < batch.kCount; ++i) {
        constexpr int kTogether = lesser<int>(At::kPixels, 16 / sizeof(Real));
        Vector<Real, kTogether> scale, mean{};
#pragma unroll
        for (int j = 0; j < Spec::kVector; ++j) {
          Real centred = inputs.x[i][j];
          if constexpr (Spec::kPixelScales) {
            if (j < At::kPixels && j % kTogether == 0) {
              const Real* at = scales + batch.position(i) * At::kPixels + j;
              scale = ptx::load_global<Vector<Real, kTogether>>(at);
              if constexpr (Spec::kPixelMeans) mean = ptx::load_global<Vector<Real, kTogether>>(at + p.means_offset);
            }
            centred = (centred - mean.at[j % kTogether]) * scale.at[j % kTogether];
          } else {
            centred -= channels.mean[j % kChannels];
          }
          const Real g = inputs.through_activation(i, j, channels.map(j % kChannels, centred), Real(p.terms.slope));
          Sums<Real>& into = kChannels == 1 ? run : sums[j % kChannels];
          if (batch.has(i)) into = {into.at[0] + g, ptx::fma(g, centred, into.at[1]), into.at[2] + centred};
        }
      }
      if constexpr (kChannels == 1) sums[0].merge(run);
    }

    leave_sums(operands, place, place.channel, sums);
  }
};

template <class Spec>
struct ApplyGradient {
  using At = Place<Spec>;
  using Real = typename At::Real;
  using Params = SweepParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 2, kChannels = At::kChannels;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const At place(p.walk, true);
    take_turn();
    if (place.idle()) return;
    Pair<Real> corrections[kChannels] = {};
    if (p.corrected) {
#pragma unroll
      for (int j = 0; j < kChannels; ++j) {
        const i64 statistic = statistic_of(p.terms, place.sample, place.channel + j);
        corrections[j] = Pair<Real>::load(scratch_at<Real>(operands, p.scratch_offset), statistic);
      }
    }
    Channels<typename Spec::T, kChannels> channels;
    channels.load(operands, p.terms, place.sample, place.channel);

    for (typename Inputs<Spec>::Steps batch(place); batch.has(0); batch.advance()) {
      const Inputs<Spec> inputs(operands, p.walk, batch);
#pragma unroll
      for (int i = 0; i < batch.kCount; ++i) {
        Real g[Spec::kVector], dx[Spec::kVector];
#pragma unroll
        for (int j = 0; j < Spec::kVector; ++j) {
          const int k = j % kChannels;
          const Real centred = inputs.x[i][j] - channels.mean[k];
          g[j] = inputs.through_activation(i, j, channels.map(k, centred), Real(p.terms.slope));
          const Real correction = p.corrected ? ptx::fma(centred, corrections[k].second, corrections[k].first) : 0;
          dx[j] = ptx::fma(channels.scale[k], g[j], -correction);
        }
        if (p.x_gradient) batch.store(i, operands.output, p.walk.x_gradient, At::Values::of(dx));
        if (p.residual_gradient) {
          batch.store(i, operands.extra[kResidualGradient], p.walk.residual_gradient, At::Values::of(g));
        }
      }
    }
  }
};

}  // namespace haloconv::kernels::norm
