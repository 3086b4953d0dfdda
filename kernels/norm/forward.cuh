#pragma once

#include "norm/merge.cuh"
#include "norm/terms.cuh"
#include "norm/walk.cuh"

// The forward pass of the norms whose terms are constant over a channel. Spec: as for Place, kActivation, kResidual.
namespace haloconv::kernels::norm {

// Sums of distances from a pivot that follows the mean, so that squares stay as small as the spread.
template <class Real>
struct Pivoted {
  Real pivot = 0, sum = 0, squares = 0;

  HALOCONV_DEVICE void add(Real value, bool wanted) {
    const Real distance = wanted ? value - pivot : 0;
    sum += distance;
    squares = ptx::fma(distance, distance, squares);
  }
  // The sums are moved by the step that the pivot really took, so its rounding loses nothing.
  HALOCONV_DEVICE void recentre(Real count, Real inverse_count) {
    const Real next = ptx::fma(sum, inverse_count, pivot), step = next - pivot;
    const Real rest = ptx::fma(-count, step, sum);
    squares = ptx::fma(-step, sum + rest, squares);
    sum = rest;
    pivot = next;
  }
};

// The mean and the variance of each channel in a block's chunk. With an activation, it first applies that in place.
template <class Spec>
struct Moments {
  using At = Place<Spec>;
  using Real = typename At::Real;
  using Params = SweepParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 2, kChannels = At::kChannels;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const At place(p.walk, false);
    take_turn();
    Pivoted<Real> sums[kChannels];
    Real count = 0;
    for (BatchOf<Spec, 1> batch(place); batch.has(0); batch.advance()) {
      typename At::Values x[batch.kCount];
      batch.load(x, p.in_place ? operands.output : operands.image, p.walk.x);
#pragma unroll
      for (int i = 0; i < batch.kCount; ++i) {
        if constexpr (Spec::kActivation != kNoActivation) {
          Real y[Spec::kVector];
#pragma unroll
          for (int j = 0; j < Spec::kVector; ++j) y[j] = activate<Spec::kActivation>(x[i][j], Real(p.terms.slope));
          x[i] = At::Values::of(y);
          batch.store(i, operands.output, p.walk.x, x[i]);
        }
      }
      if (count == 0) centre(sums, x, batch);
#pragma unroll
      for (int i = 0; i < batch.kCount; ++i) {
#pragma unroll
        for (int j = 0; j < Spec::kVector; ++j) sums[j % kChannels].add(x[i][j], batch.has(i));
        count += batch.has(i) ? At::kPixels : 0;
      }
#pragma unroll
      for (Pivoted<Real>& each : sums) each.recentre(count, ptx::reciprocal(count));
    }

    Spread<Real> spreads[kChannels];
#pragma unroll
    for (int j = 0; j < kChannels; ++j) {
      const Real offset = sums[j].sum * ptx::reciprocal(greater<Real>(count, 1));
      spreads[j] = {count, sums[j].pivot + offset, sums[j].squares - sums[j].sum * offset};
    }
    merge_team(spreads, place.row, p.walk.rows, place.row_step());
    if (place.row != 0 || place.idle()) return;
#pragma unroll
    for (int j = 0; j < kChannels; ++j) {
      const Pair<Real> pair{spreads[j].mean, spreads[j].variance()};
      pair.store(pairs_in(operands, p.destination), place.partial(place.channel + j));
    }
  }

 private:
  // The first pivot is the first batch's mean: any one element could be an outlier.
  template <int Count, class Batch>
  HALOCONV_DEVICE static void centre(Pivoted<Real> (&sums)[kChannels], const typename At::Values (&x)[Count],
                                     const Batch& batch) {
    Real distances[kChannels] = {}, count = 0;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
#pragma unroll
      for (int j = 0; j < Spec::kVector; ++j)
        distances[j % kChannels] += batch.has(i) ? x[i][j] - x[0][j % kChannels] : 0;
      count += batch.has(i) ? At::kPixels : 0;
    }
#pragma unroll
    for (int j = 0; j < kChannels; ++j) sums[j].pivot = ptx::fma(distances[j], ptx::reciprocal(count), x[0][j]);
  }
};

template <class Spec>
struct Apply {
  using At = Place<Spec>;
  using Real = typename At::Real;
  using Params = SweepParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 2, kChannels = At::kChannels;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const At place(p.walk, true);
    take_turn();
    if (place.idle()) return;
    Channels<typename Spec::T, kChannels> channels;
    channels.load(operands, p.terms, place.sample, place.channel);
    if (place.split == 0 && place.row == 0) {
      channels.pass_on(operands, p.terms, place.sample, place.channel);
      if (p.terms.saves) channels.save(operands, p.terms, place.sample, place.channel);
    }

    const Results<Spec> results(operands, place, p.terms.y_scale);
    for (BatchOf<Spec, 1 + Spec::kResidual> batch(place); batch.has(0); batch.advance()) {
      typename At::Values x[batch.kCount], residual[batch.kCount];
      batch.load(x, p.in_place ? operands.output : operands.image, p.walk.x);
      if constexpr (Spec::kResidual) batch.load(residual, operands.extra[kResidual], p.walk.residual);
#pragma unroll
      for (int i = 0; i < batch.kCount; ++i) {
        Real y[Spec::kVector];
#pragma unroll
        for (int j = 0; j < Spec::kVector; ++j) {
          Real value = channels.map(j % kChannels, x[i][j] - channels.mean[j % kChannels]);
          if constexpr (Spec::kResidual) value += residual[i][j];
          y[j] = activate<Spec::kActivation>(value, Real(p.terms.slope));
        }
        if (batch.has(i)) results.store(batch.position(i), place.channel, y);
      }
    }
  }
};

}  // namespace haloconv::kernels::norm
