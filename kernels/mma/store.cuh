#pragma once

#include "epilogues/epilogue.cuh"
#include "epilogues/moments.cuh"
#include "mma/warp_tile.cuh"

namespace haloconv::kernels::mma {

// Where a tile's results go.
struct Target {
  struct alignas(16) {
    i64 offset;
    u32 overhang;
    int sample;
  } corner;
  struct alignas(8) {
    int first, count;  // `count` reaches to the group's end.
  } channels;
};

// Stores a warp's sums straight from its registers. A thread holds kValues channels of each of its lines, which are
// pixels or pairs of them.
template <class Spec>
class TileStore {
  static constexpr int kWarps = Spec::shape().consumers.warps, kRows = Spec::shape().consumers.rows;
  static constexpr int kChannels = Spec::shape().output.channel_vector, kPixels = Spec::shape().output.pixel_vector;
  static constexpr int kValues = 4 * Spec::shape().consumers.columns, kVectors = kValues / kChannels;
  static constexpr int kCount = kChannels * kPixels, kSquareLines = 2 / kPixels, kLines = kRows * kSquareLines;
  static constexpr bool kPartial = Spec::shape().output.partial, kAddsResidual = Spec::shape().output.residual;
  static constexpr bool kKeepsMoments = Spec::shape().output.moments;
  static constexpr u32 kNoPixel = 1u << 31;
  using Finish = epilogues::Epilogue<typename Spec::Y, kCount, kAddsResidual, Spec::shape().output.activation>;
  using Words = typename Finish::Words;
  using Moments = epilogues::RunningMoments<kValues>;

 public:
  // The offset and the code of each pixel of each square.
  HALOCONV_DEVICE static void write_table(const ForwardParams& p, int threads) {
#pragma unroll 1
    for (u32 entry = ptx::thread_index(); entry < kWarps * kRows * 16; entry += threads) {
      const int pixel = pixel_of<Spec>(p.tile, entry / 16 / kRows, entry / 16 % kRows, entry % 16);
      const Point point = point_in(p.tile, pixel);
      Words2 line{0, pixel < p.tile.pixels ? code_of(p.tile, point) : kNoPixel};
#pragma unroll
      for (int axis = 0; axis < kAxes; ++axis) line.at[0] += point.at[axis] * p.output.hops[axis];
      ptx::store_shared(ptx::shared_base() + p.output.table + 8 * entry, line);
    }
  }

  HALOCONV_DEVICE TileStore(const Operands& operands, const ForwardParams& p) : operands_(operands), p_(p) {}

  // result(square, eight columns, element) is a sum as mma.sync numbers them.
  template <class Result>
  HALOCONV_DEVICE void write(const Target& target, const Result& result) {
    flush_moments(target, target.corner.sample);
    if (!kPartial && !kAddsResidual && operands_.beta_f32 != 0) {
      write<true>(target, result);
    } else {
      write<false>(target, result);
    }
  }

  // Leaves this warp's summaries of the samples before `end`. A block with moments keeps to one slice of the channels.
  HALOCONV_DEVICE void flush_moments(const Target& target, int end) {
    if constexpr (kKeepsMoments) {
      const int share = divide(divide(ptx::block_index(), p_.slices), p_.groups) * kWarps + ptx::thread_index() / 32;
#pragma unroll 1
      for (; sample_ < end; ++sample_) {
        const int channel = sample_ * p_.groups.value * p_.output.channels + target.channels.first;
        moments_.flush(static_cast<epilogues::Summary*>(operands_.scratch) + channel * p_.output.shares + share,
                       p_.output.shares, target.channels.count, kChannels);
      }
    }
  }

 private:
  struct Line {
    char* address;
    int channels;  // That exist, from the thread's first; none if the pixel does not.
  };

  HALOCONV_DEVICE static constexpr int further(int value) { return channel_of_value(value, 0, kChannels); }
  HALOCONV_DEVICE static bool has(const Line& line, int vector) {
    return line.channels > (Spec::shape().output.ragged ? further(vector * kChannels) : 0);
  }
  HALOCONV_DEVICE u32 channel_bytes() const {
    return kChannels > 1 ? sizeof(typename Spec::Y) : p_.output.channel_bytes;
  }
  HALOCONV_DEVICE char* address_of(const Line& line, int vector) const {
    return line.address + u64(channel_bytes()) * further(vector * kChannels);
  }

  // The residuals of several lines are loaded before any is stored.
  template <bool AddsOld, class Result>
  HALOCONV_DEVICE void write(const Target& target, const Result& result) {
    constexpr int kSpareRegisters = kRows * kValues == 64 ? 32 : 16;
    constexpr int kLinesAtOnce = greater<int>(kSpareRegisters * 4 / (kVectors * sizeof(Words) + 12), 1);
    const Finish finish{operands_, p_.output.slope};
    const u32 thread = ptx::here(ptx::thread_index());
    const int mine = channel_of_value(0, thread % 4, kChannels), channels = target.channels.count - mine;
    const u32 table = ptx::shared_base() + p_.output.table + 8 * (thread / 32 * kRows * 16 + thread % 32 / 4 * kPixels);
    char* const corner = pinned(static_cast<char*>(kPartial ? operands_.scratch : operands_.output) +
                                target.corner.offset + u64(channel_bytes()) * mine);
    float biases[kValues] = {}, scales[kValues];
#pragma unroll
    for (int value = 0; value < kValues; ++value) {
      const i64 channel = i64(target.channels.first + mine) + further(value);
      scales[value] = epilogues::scale_if<Spec::shape().output.scales>(operands_, further(value) < channels,
                                                                       target.corner.sample, channel);
    }
    if (!kPartial && operands_.bias != nullptr) {
#pragma unroll
      for (int value = 0; value < kValues; ++value)
        biases[value] = finish.bias_if(further(value) < channels, i64(target.channels.first + mine) + further(value));
    }
#pragma unroll
    for (int first = 0; first < kLines; first += kLinesAtOnce) {
      Line lines[kLinesAtOnce];
      Words residuals[kLinesAtOnce][kVectors];
#pragma unroll
      for (int i = 0; i < kLinesAtOnce && first + i < kLines; ++i) {
        const Words2 entry = ptx::load_shared<Words2>(table + (first + i) * 8 * 16 / kSquareLines);
        const bool inside = is_inside(entry.at[1], target.corner.overhang, p_.tile.guards | kNoPixel);
        lines[i] = {corner + entry.at[0], inside ? channels : 0};
#pragma unroll
        for (int vector = 0; vector < kVectors; ++vector)
          residuals[i][vector] = finish.residual_if(has(lines[i], vector), address_of(lines[i], vector));
      }
#pragma unroll
      for (int i = 0; i < kLinesAtOnce && first + i < kLines; ++i) {
        const auto sum = [&](int value, int pixel) {
          const int line = first + i, half = kPixels == 2 ? pixel : line % 2;
          const auto in_half = [&](int which) { return result(line / kSquareLines, value / 2, 2 * which + value % 2); };
          return (kPixels == 2 && thread % 32 >= 16 ? in_half(1 - half) : in_half(half)) * scales[value];
        };
        write_line<AddsOld>(lines[i], sum, biases, residuals[i]);
      }
    }
  }

  template <bool AddsOld, class Sum>
  HALOCONV_DEVICE void write_line(const Line& line, const Sum& sum, const float (&biases)[kValues],
                                  const Words (&residuals)[kVectors]) {
    const Finish finish{operands_, p_.output.slope};
    if constexpr (kKeepsMoments) moments_.open_batches(line.channels > 0 ? kPixels : 0);
#pragma unroll
    for (int vector = 0; vector < kVectors; ++vector) {
      const int value = vector * kChannels;
      Vector<float, kCount> sums;
#pragma unroll
      for (int i = 0; i < kCount; ++i) sums.at[i] = sum(value + i / kPixels, i % kPixels);
      const auto bias = [&](int i) { return biases[value + i / kPixels]; };
      char* const to = address_of(line, vector);
      const Words words = kPartial ? Finish::store_rounded_if(has(line, vector), to, sums)
                                   : finish.store_if(has(line, vector), to, sums, bias, residuals[vector], AddsOld);
#pragma unroll
      for (int channel = 0; channel < kChannels * kKeepsMoments; ++channel) {
        typename Moments::Batch batch;
#pragma unroll
        for (int i = 0; i < kPixels; ++i)
          moments_.add(batch, value + channel, Finish::element_of(words, channel + i), line.channels > 0, i == 0);
        moments_.close(batch, value + channel);
      }
    }
  }

  const Operands& operands_;
  const ForwardParams& p_;
  Moments moments_;
  int sample_ = 0;
};

}  // namespace haloconv::kernels::mma
