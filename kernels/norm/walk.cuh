#pragma once

#include "common/divisor.cuh"
#include "norm/params.h"

// Spec: T; kVector, the elements in one access; kChannelsInner; kIndexing; kFp8, whether y is e4m3.
namespace haloconv::kernels::norm {

// Each kernel may start early, and lets the next one queue behind it.
HALOCONV_DEVICE void take_turn() {
  ptx::wait_for_previous_grid();
  ptx::release_next_grid();
}

// One access. Pairs of 16-bit elements stay in one register until they are used.
template <class T, int Count>
struct Packed {
  static constexpr bool kPaired = sizeof(T) == 2 && Count > 1;
  If<kPaired, Vector<u32, (Count + 1) / 2>, Vector<T, Count>> raw;

  HALOCONV_DEVICE static Packed of(const Accumulator<T> (&values)[Count]) {
    Packed packed;
#pragma unroll
    for (int j = 0; j < Count; j += kPaired ? 2 : 1) {
      if constexpr (kPaired) {
        packed.raw.at[j / 2] = ptx::narrow_pair(values[j], values[j + 1], T{});
      } else {
        packed.raw.at[j] = ptx::narrow(values[j], T{});
      }
    }
    return packed;
  }

  HALOCONV_DEVICE Accumulator<T> operator[](int j) const {
    if constexpr (kPaired) {
      return ptx::widen(T{u16(raw.at[j / 2] >> j % 2 * 16)});
    } else {
      return ptx::widen(raw.at[j]);
    }
  }
};

// A thread's share of a Walk.
template <class Spec>
struct Place {
  using T = typename Spec::T;
  using Real = Accumulator<T>;
  using Values = Packed<T, Spec::kVector>;
  // Of one vector.
  static constexpr int kChannels = Spec::kChannelsInner ? Spec::kVector : 1, kPixels = Spec::kVector / kChannels;

  const Walk& walk;
  int sample, split, column, row, channel;
  i64 begin, end;

  // Going backwards, a pass starts on what the one before it left in the cache.
  HALOCONV_DEVICE Place(const Walk& walk, bool backwards) : walk(walk) {
    const int thread = ptx::thread_index();
    sample = backwards ? ptx::block_count() - 1 - ptx::block_index() : ptx::block_index();
    int column_block;
    if constexpr (Spec::kChannelsInner) {
      column_block = take_digit(sample, walk.column_blocks);
      split = take_digit(sample, walk.splits);
      row = thread / walk.columns;
      column = thread - row * walk.columns;
    } else {
      split = take_digit(sample, walk.splits);
      column_block = take_digit(sample, walk.column_blocks);
      column = thread / walk.rows;
      row = thread - column * walk.rows;
    }
    channel = (column_block * walk.columns + column) * kChannels;
    begin = split * walk.chunk;
    end = lesser(begin + walk.chunk, walk.positions);
  }

  HALOCONV_DEVICE bool idle() const { return row >= walk.rows || channel >= walk.channels; }
  HALOCONV_DEVICE int row_step() const { return Spec::kChannelsInner ? walk.columns : 1; }
  // Of the block's sums.
  HALOCONV_DEVICE i64 partial(int of_channel) const {
    return (i64(sample) * walk.channels + of_channel) * walk.splits.value + split;
  }

  HALOCONV_DEVICE i64 offset(const Strides& strides, i64 position, int of_channel) const {
    const i64 origin = sample * strides.sample + (kChannels > 1 ? of_channel : of_channel * strides.channel);
    if constexpr (Spec::kIndexing == kLinear) {
      return origin + position * strides.pixel[0];
    } else if constexpr (Spec::kIndexing == kNarrowDigits) {
      int rest = int(position);
      const int first = take_digit(rest, walk.radices[0]), second = take_digit(rest, walk.radices[1]);
      return origin + first * strides.pixel[0] + second * strides.pixel[1] + rest * strides.pixel[2];
    } else {
      const i64 first = take_digit(position, walk.sizes[0]), second = take_digit(position, walk.sizes[1]);
      return origin + first * strides.pixel[0] + second * strides.pixel[1] + position * strides.pixel[2];
    }
  }

  // Not load_input, since y may be x.
  HALOCONV_DEVICE Values load(const void* tensor, const Strides& strides, i64 position, int of_channel) const {
    return ptx::load_global<Values>(static_cast<const T*>(tensor) + offset(strides, position, of_channel));
  }
  HALOCONV_DEVICE void store(void* tensor, const Strides& strides, i64 position, int of_channel, Values values) const {
    ptx::store_global(static_cast<T*>(tensor) + offset(strides, position, of_channel), values);
  }
};

// Writes y. In fp8 it is first divided by the number that Operands::other points to, if any.
template <class Spec>
class Results {
  using At = Place<Spec>;

 public:
  HALOCONV_DEVICE Results(const Operands& operands, const At& place, bool scaled) : y_(operands.output), place_(place) {
    if (Spec::kFp8 && scaled) factor_ = 1 / ptx::load_common<float>(operands.other);
  }

  HALOCONV_DEVICE void store(i64 position, int channel, const typename At::Real (&values)[Spec::kVector]) const {
    if constexpr (Spec::kFp8) {
      e4m3* const to = static_cast<e4m3*>(y_) + place_.offset(place_.walk.y, position, channel);
      if constexpr (Spec::kVector == 1) {
        ptx::store_global(to, ptx::narrow(values[0] * factor_, e4m3{}));
      } else {
        Vector<u16, Spec::kVector / 2> pairs;
#pragma unroll
        for (int j = 0; j < Spec::kVector; j += 2)
          pairs.at[j / 2] = ptx::narrow_pair(values[j] * factor_, values[j + 1] * factor_, e4m3{});
        ptx::store_global(to, pairs);
      }
    } else {
      place_.store(y_, place_.walk.y, position, channel, At::Values::of(values));
    }
  }

 private:
  void* y_;
  const At& place_;
  float factor_ = 1;
};

// A thread's next positions, whose loads are all in flight at once. Past its last, it reads the first one again.
template <class Spec, int Count>
struct Batch {
  static constexpr int kCount = Count;
  using Values = typename Place<Spec>::Values;

  const Place<Spec>& place;
  i64 first;
  int size;

  HALOCONV_DEVICE explicit Batch(const Place<Spec>& place) : place(place) {
    go_to(place.idle() ? place.end : place.begin + place.row);
  }

  HALOCONV_DEVICE bool has(int i) const { return i * place.walk.rows < size; }
  HALOCONV_DEVICE i64 position(int i) const { return first + (has(i) ? i * place.walk.rows : 0); }
  HALOCONV_DEVICE void advance() { go_to(first + Count * place.walk.rows); }

  HALOCONV_DEVICE void load(Values (&values)[Count], const void* tensor, const Strides& strides) const {
#pragma unroll
    for (int i = 0; i < Count; ++i) values[i] = place.load(tensor, strides, position(i), place.channel);
  }
  HALOCONV_DEVICE void store(int i, void* tensor, const Strides& strides, Values values) const {
    if (has(i)) place.store(tensor, strides, position(i), place.channel, values);
  }

 private:
  HALOCONV_DEVICE void go_to(i64 position) {
    first = position;
    size = int(lesser<i64>(place.end - first, Count * kBlockThreads));
  }
};

// Enough loads to cover the latency of memory with two blocks on a multiprocessor. The functions of f64 and the
// divisions of ragged views need the registers.
template <class Spec, int Tensors>
using BatchOf = Batch<Spec, (kSame<typename Spec::T, f64> || Spec::kIndexing != kLinear ? 4 : 8) / Tensors>;

}  // namespace haloconv::kernels::norm
