#pragma once

#include "common/divisor.cuh"
#include "transform/params.h"

namespace haloconv::kernels::transform {

// A thread's place in a tile. Adjacent threads take whatever is adjacent in memory.
template <int ByPosition>
struct Seat {
  int lane = ByPosition ? u32(ptx::thread_index()) / kPositions : u32(ptx::thread_index()) % kLanes;
  int position = ByPosition ? u32(ptx::thread_index()) % kPositions : u32(ptx::thread_index()) / kLanes;

  // The pitch is odd, so that adjacent positions use different banks.
  HALOCONV_DEVICE u32 address(int vector) const {
    return ptx::shared_base() + 16 * ((vector * kPositions + position) * (kLanes + 1) + lane);
  }
};

// Hands each thread's vectors to the thread that has the same place in the other seating.
template <int FromByPosition, class Value, int Count>
HALOCONV_DEVICE void transpose(Value (&vectors)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) ptx::store_shared(Seat<FromByPosition>().address(i), vectors[i]);
  ptx::sync_block();
#pragma unroll
  for (int i = 0; i < Count; ++i) vectors[i] = ptx::load_shared<Value>(Seat<!FromByPosition>().address(i));
}

// The elements of one position.
struct Line {
  i64 offset;
  int sample, first = 0;

  HALOCONV_DEVICE Line(const Box& box, int position) : offset(box.origin), sample(position) {
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      int at = take_digit(sample, box.positions[axis]);
      if (axis == box.axis) first = at = at * box.step - box.pad;
      offset += at * box.strides[2 + axis];
    }
    offset += sample * box.strides[0];
  }

  HALOCONV_DEVICE bool has(const Box& box, int element) const {
    return (sample < box.samples) & within(first + element, box.length);
  }
  HALOCONV_DEVICE i64 offset_of(const Box& box, int element, int channel) const {
    return offset + element * box.line_stride + channel * box.strides[1];
  }
};

// kTermChannels channels of one element of a line, as they are stored. Zeros lie outside the box.
// Spec: T; kVectors, whether they are adjacent and aligned.
template <class Spec>
class Channels {
  using T = typename Spec::T;
  static constexpr int kAtOnce = Spec::kVectors ? 16 / sizeof(T) : 1;

 public:
  HALOCONV_DEVICE void load(const Operands& operands, const Box& box, const Line& line, int element, int first,
                            bool wanted = true) {
    const int channels = wanted && line.has(box, element) ? box.channels - first : 0;
    const T* from = static_cast<const T*>(operands.image) + line.offset_of(box, element, first);
#pragma unroll
    for (int i = 0; i < kTermChannels; i += kAtOnce, from += Spec::kVectors ? kAtOnce : box.strides[1])
      loads_[i / kAtOnce] = ptx::load_input_if<kAtOnce * sizeof(T)>(i < channels, from);
  }

  HALOCONV_DEVICE float operator[](int channel) const {
    const u32 word = loads_[channel / kAtOnce].at[channel % kAtOnce * sizeof(T) / 4];
    if constexpr (sizeof(T) == 2) {
      return ptx::widen(T{u16(word >> channel % kAtOnce % 2 * 16)});
    } else {
      return ptx::float_of(word);
    }
  }

 private:
  Vector<u32, Spec::kVectors ? 4 : 1> loads_[kTermChannels / kAtOnce];
};

// One row of Spec::shape() times a column. Zeros are skipped, so they spread no NaN.
template <class Spec, class Column>
HALOCONV_DEVICE float row_times(int row, const Column& column) {
  constexpr Matrix matrix = Spec::shape();
  float sum = -0.f;
#pragma unroll
  for (int i = 0; i < matrix.columns; ++i) {
    if (matrix.at[row][i] != 0) sum = ptx::fma(float(matrix.at[row][i]), column(i), sum);
  }
  return sum;
}

}  // namespace haloconv::kernels::transform
