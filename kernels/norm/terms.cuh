#pragma once

#include "common/activation.cuh"
#include "common/divisor.cuh"
#include "norm/params.h"

namespace haloconv::kernels::norm {

template <class T>
HALOCONV_DEVICE Accumulator<T> load_parameter(const void* array, i64 index, bool narrow) {
  using Real = Accumulator<T>;
  if (sizeof(T) == 2 && narrow) return ptx::widen(ptx::load_common<T>(static_cast<const T*>(array) + index));
  return ptx::load_common<Real>(static_cast<const Real*>(array) + index);
}

template <class T>
HALOCONV_DEVICE void store_parameter(void* array, i64 index, bool narrow, Accumulator<T> value) {
  if (sizeof(T) == 2 && narrow) return ptx::store_global(static_cast<T*>(array) + index, ptx::narrow(value, T{}));
  ptx::store_global(static_cast<Accumulator<T>*>(array) + index, value);
}

template <class Real>
struct Pair {
  Real first, second;

  HALOCONV_DEVICE static Pair load(const void* array, i64 index) {
    const Real* from = static_cast<const Real*>(array) + 2 * index;
    return {ptx::load_common<Real>(from), ptx::load_common<Real>(from + 1)};
  }
  HALOCONV_DEVICE void store(void* array, i64 index) const {
    Real* to = static_cast<Real*>(array) + 2 * index;
    ptx::store_global(to, first);
    ptx::store_global(to + 1, second);
  }
};

HALOCONV_DEVICE void* pairs_in(const Operands& operands, Source source) {
  if (source == Source::scratch) return operands.scratch;
  return source == Source::moments ? operands.extra[kMoments] : operands.extra[kStatistics];
}

template <class Real>
HALOCONV_DEVICE Real* scratch_at(const Operands& operands, i64 offset) {
  return static_cast<Real*>(operands.scratch) + offset;
}

HALOCONV_DEVICE i64 statistic_of(const Terms& terms, int sample, int channel) {
  return i64(sample) * terms.statistics_per_sample + divide(channel, terms.group);
}

// One branch around all the loads lets them be in flight together.
template <class T, int Count>
HALOCONV_DEVICE void load_parameters(Accumulator<T> (&values)[Count], const void* array, i64 first, bool narrow) {
  if (sizeof(T) == 2 && narrow) {
#pragma unroll
    for (int j = 0; j < Count; ++j) values[j] = load_parameter<T>(array, first + j, true);
  } else {
#pragma unroll
    for (int j = 0; j < Count; ++j) values[j] = load_parameter<T>(array, first + j, false);
  }
}

// The weights, with the constant factor, and the biases of adjacent channels.
template <class T, int Count>
struct Affine {
  using Real = Accumulator<T>;
  Real weight[Count], bias[Count];

  HALOCONV_DEVICE void load(const Operands& operands, const Terms& terms, int sample, int channel) {
    const i64 first = i64(sample) * terms.parameters_per_sample + channel;
#pragma unroll
    for (int j = 0; j < Count; ++j) weight[j] = 1, bias[j] = 0;
    if (terms.weight) load_parameters<T>(weight, operands.extra[kWeight], first, terms.narrow);
    if (terms.bias) load_parameters<T>(bias, operands.bias, first, terms.narrow);
#pragma unroll
    for (int j = 0; j < Count; ++j) weight[j] *= Real(terms.factor);
  }
};

// Everything that takes adjacent channels of x to the activation's argument. Both passes use `map`, so they agree on
// which side of zero it lies.
template <class T, int Count>
struct Channels {
  using Real = Accumulator<T>;
  Real mean[Count], variance[Count], inverse_deviation[Count], scale[Count];
  Affine<T, Count> affine;

  HALOCONV_DEVICE void load(const Operands& operands, const Terms& terms, int sample, int channel) {
#pragma unroll
    for (int j = 0; j < Count; ++j) mean[j] = variance[j] = 0;
    if (terms.source == Source::running) {
      load_parameters<T>(mean, operands.extra[kRunningMean], channel, terms.narrow);
      load_parameters<T>(variance, operands.extra[kRunningVariance], channel, terms.narrow);
    } else if (terms.source >= Source::saved) {
#pragma unroll
      for (int j = 0; j < Count; ++j) {
        const i64 statistic = statistic_of(terms, sample, channel + j);
        mean[j] = load_parameter<T>(operands.extra[kSavedMean], statistic, terms.narrow_saved);
        variance[j] = load_parameter<T>(operands.extra[kSavedSpread], statistic, terms.narrow_saved);
      }
    } else if (terms.source != Source::none) {
#pragma unroll
      for (int j = 0; j < Count; ++j) {
        const auto pair = Pair<Real>::load(pairs_in(operands, terms.source), statistic_of(terms, sample, channel + j));
        mean[j] = pair.first, variance[j] = pair.second;
      }
    }
    affine.load(operands, terms, sample, channel);
#pragma unroll
    for (int j = 0; j < Count; ++j) {
      inverse_deviation[j] = terms.source == Source::none    ? 1
                             : terms.source == Source::saved ? variance[j]
                                                             : ptx::rsqrt(variance[j] + Real(terms.eps));
      scale[j] = affine.weight[j] * inverse_deviation[j];
    }
  }

  // The backward pass reads the statistics, so those that came from elsewhere go there too.
  HALOCONV_DEVICE void pass_on(const Operands& operands, const Terms& terms, int sample, int channel) const {
    if (terms.source != Source::moments && (terms.source != Source::running || sample != 0)) return;
#pragma unroll
    for (int j = 0; j < Count; ++j)
      Pair<Real>{mean[j], variance[j]}.store(operands.extra[kStatistics], statistic_of(terms, sample, channel + j));
  }

  // The first channel of each statistic stores it.
  HALOCONV_DEVICE void save(const Operands& operands, const Terms& terms, int sample, int channel) const {
    if (sample != 0 && terms.statistics_per_sample == 0) return;
#pragma unroll
    for (int j = 0; j < Count; ++j) {
      if (divide(channel + j, terms.group) * terms.group.value != channel + j) continue;
      const i64 statistic = statistic_of(terms, sample, channel + j);
      store_parameter<T>(operands.extra[kSavedMean], statistic, terms.narrow_saved, mean[j]);
      store_parameter<T>(operands.extra[kSavedSpread], statistic, terms.narrow_saved, inverse_deviation[j]);
    }
  }

  // Subtracting the mean first is what keeps a small spread around a large mean.
  HALOCONV_DEVICE Real map(int j, Real centred) const { return ptx::fma(centred, scale[j], affine.bias[j]); }
};

}  // namespace haloconv::kernels::norm
