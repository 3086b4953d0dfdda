#pragma once

#include "fusion/tile.cuh"

namespace haloconv::kernels::fusion {

// The adjoint of Assemble: each element of a part's gradient, the output, gathers its copies from the assembled
// gradient, the image. One thread sums them in a fixed order, and adds beta times the old value.
// Spec: as in tile.cuh, and kRounds, the vectors of one pixel that a thread takes.
template <class Spec>
struct AssembleGradient {
  using T = typename Spec::T;
  using Real = Accumulator<T>;
  using Params = MoveParams;
  using Number = Int<Spec>;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 2, kLanes = Spec::kLanes, kRounds = Spec::kRounds;
  static constexpr int kCount = Channels<Spec>::kCount;

  HALOCONV_DEVICE static void gather(const Operands& operands, const Params& p, const Tile<Spec>& tile) {
    const Seat<kLanes, Spec::kPartByPixel> seat;
    const Number pixel = tile.pixel_tile * seat.kPixels + seat.pixel;
    if (pixel >= Number(p.pixels)) return;
    const auto channels = [&](int round) {
      return Channels<Spec>(p, (tile.channel_tile * kRounds + round) * kLanes + seat.lane);
    };
    Number at[3];
    locate(p, pixel, at);
    const auto depths = p.axes[0].copies_of(at[0]), heights = p.axes[1].copies_of(at[1]),
               widths = p.axes[2].copies_of(at[2]);

    const auto& steps = p.assembled_strides;
    const T* const sample = static_cast<const T*>(operands.image) + p.assembled_offset + tile.sample * steps[0] +
                            p.first_channel * steps[1];
    Real sums[kRounds][kCount] = {};
#pragma unroll 1
    for (Number d = 0; d < depths.size(); ++d) {
#pragma unroll 1
      for (Number h = 0; h < heights.size(); ++h) {
        const T* const row = sample + depths[d] * steps[2] + heights[h] * steps[3];
#pragma unroll 1
        for (Number w = 0; w < widths.size(); ++w) {
          typename Channels<Spec>::Values terms[kRounds];
#pragma unroll
          for (int round = 0; round < kRounds; ++round) {
            terms[round] =
                channels(round).template load<Spec::kAssembledVectors>(true, row + widths[w] * steps[4], steps[1]);
          }
#pragma unroll
          for (int i = 0; i < kRounds * kCount; ++i)
            sums[i / kCount][i % kCount] += ptx::widen(terms[i / kCount].at[i % kCount]);
        }
      }
    }

    const auto& strides = p.part_strides;
    T* const to = static_cast<T*>(operands.output) + (p.first_sample + tile.sample) * strides[0] + at[0] * strides[2] +
                  at[1] * strides[3] + at[2] * strides[4];
    const Real beta = kSame<Real, f64> ? Real(operands.beta) : Real(operands.beta_f32);
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const Channels<Spec> mine = channels(round);
      if (beta != 0) {
#pragma unroll
        for (int j = 0; j < kCount; ++j) {
          if (mine.has(j)) sums[round][j] += beta * ptx::widen(ptx::load_global<T>(to + (mine.first + j) * strides[1]));
        }
      }
      typename Channels<Spec>::Values values;
#pragma unroll
      for (int j = 0; j < kCount; ++j) values.at[j] = ptx::narrow(sums[round][j], T{});
      mine.template store<Spec::kPartVectors>(to, strides[1], values);
    }
  }

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    for_each_tile<Spec>(p, [&](const Tile<Spec>& tile) { gather(operands, p, tile); });
  }
};

}  // namespace haloconv::kernels::fusion
