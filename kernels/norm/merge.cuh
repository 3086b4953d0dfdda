#pragma once

#include "common/entry.cuh"
#include "norm/terms.cuh"

namespace haloconv::kernels::norm {

// Some values' count, mean, and sum of squared distances from that mean. Merging these never cancels (Chan et al.).
template <class Real>
struct Spread {
  Real count, mean, squares;

  HALOCONV_DEVICE void merge(const Spread& other) {
    const Real total = count + other.count, distance = other.mean - mean;
    const Real step = distance * (other.count / greater<Real>(total, 1));
    squares += other.squares + step * (distance * count);
    mean += step;
    count = total;
  }
  HALOCONV_DEVICE Real variance() const { return greater<Real>(squares, 0) / greater<Real>(count, 1); }
};

template <class Real>
struct Sums {
  Real at[3];

  HALOCONV_DEVICE void merge(const Sums& other) {
#pragma unroll
    for (int k = 0; k < 3; ++k) at[k] += other.at[k];
  }

  // In the scratch they are padded to whole vectors, since the accesses of a warp each touch another sector.
  static constexpr int kVector = 16 / sizeof(Real);
  HALOCONV_DEVICE void store(const Operands& operands, i64 index) const {
#pragma unroll
    for (int first = 0; first < 3; first += kVector) {
      Vector<Real, kVector> vector{};
#pragma unroll
      for (int k = first; k < lesser(first + kVector, 3); ++k) vector.at[k - first] = at[k];
      ptx::store_global(scratch_at<Real>(operands, kSumsPitch * index + first), vector);
    }
  }
  HALOCONV_DEVICE static Sums load(const Operands& operands, i64 index) {
    Sums sums;
#pragma unroll
    for (int first = 0; first < 3; first += kVector) {
      const auto vector =
          ptx::load_global<Vector<Real, kVector>>(scratch_at<Real>(operands, kSumsPitch * index + first));
#pragma unroll
      for (int k = first; k < lesser(first + kVector, 3); ++k) sums.at[k] = vector.at[k - first];
    }
    return sums;
  }
};

// Merges in a fixed order what `size` threads hold, which lie `step` apart; rank 0 gets the result. The whole block
// calls it, with shared memory for three values of each part of each thread.
template <class Real, template <class> class Part, int Count>
HALOCONV_DEVICE void merge_team(Part<Real> (&parts)[Count], int rank, int size, int step) {
  constexpr int kPlane = kBlockThreads * sizeof(Real);
  const u32 own = ptx::shared_base() + ptx::thread_index() * sizeof(Real);
#pragma unroll 1
  while (size > 1) {
    const int kept = (size + 1) / 2;
    if (rank >= kept && rank < size) {
#pragma unroll
      for (int j = 0; j < Count; ++j) {
        const auto values = ptx::bit_cast<Sums<Real>>(parts[j]);
#pragma unroll
        for (int k = 0; k < 3; ++k) ptx::store_shared(own + (3 * j + k) * kPlane, values.at[k]);
      }
    }
    ptx::sync_block();
    if (rank + kept < size) {
      const u32 other = own + kept * step * sizeof(Real);
#pragma unroll
      for (int j = 0; j < Count; ++j) {
        Sums<Real> values;
#pragma unroll
        for (int k = 0; k < 3; ++k) values.at[k] = ptx::load_shared<Real>(other + (3 * j + k) * kPlane);
        parts[j].merge(ptx::bit_cast<Part<Real>>(values));
      }
    }
    size = kept;
  }
}

// Merges the sums of a block's rows, for adjacent channels from `channel` on, and leaves them for PoolGradients.
template <class At, class Real, int Count>
HALOCONV_DEVICE void leave_sums(const Operands& operands, const At& place, int channel, Sums<Real> (&sums)[Count]) {
  merge_team(sums, place.row, place.walk.rows, place.row_step());
  if (place.row != 0 || channel >= place.walk.channels) return;
#pragma unroll
  for (int j = 0; j < Count; ++j) sums[j].store(operands, place.partial(channel + j));
}

}  // namespace haloconv::kernels::norm
