#pragma once

#include "common/activation.cuh"
#include "fusion/tile.cuh"

namespace haloconv::kernels::fusion {

// Writes what one part, the image, gives to the assembled tensor, which is the output. Where their layouts differ, the
// tile is transposed in shared memory, so that both the reads and the writes of a warp are adjacent.
// Spec: as in tile.cuh, kScales and kActivation.
template <class Spec>
struct Assemble {
  using T = typename Spec::T;
  using Real = Accumulator<T>;
  using Params = MoveParams;
  using Values = typename Channels<Spec>::Values;
  using Offsets = Vector<i64, 2>;  // Of a pixel in the part, negative if it has none; and in the assembled tensor.
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 2, kLanes = Spec::kLanes, kPixels = tile_pixels(kLanes);
  static constexpr int kCount = Channels<Spec>::kCount;

  HALOCONV_DEVICE static u32 offsets_at(int pixel) { return ptx::shared_base() + pixel * sizeof(Offsets); }
  HALOCONV_DEVICE static u32 vector_at(int pixel, int lane) {
    return offsets_at(kPixels) + (pixel * tile_pitch(kLanes) + lane) * kVectorBytes;
  }

  HALOCONV_DEVICE static Offsets offsets_of(const Params& p, const Tile<Spec>& tile, int pixel) {
    const Int<Spec> number = tile.pixel_tile * kPixels + pixel;
    if (number >= Int<Spec>(p.pixels)) return {{-1, 0}};
    Int<Spec> at[3];
    locate(p, number, at);
    i64 from = (p.first_sample + tile.sample) * p.part_strides[0];
    i64 to = p.assembled_offset + tile.sample * p.assembled_strides[0] + p.first_channel * p.assembled_strides[1];
#pragma unroll
    for (int a = 0; a < 3; ++a) {
      Int<Spec> source = p.axes[a].source_of(at[a]);
      if (source < 0) return {{-1, 0}};
      take_digit(source, p.repeats[a]);
      from += source * p.part_strides[2 + a];
      to += at[a] * p.assembled_strides[2 + a];
    }
    return {{from, to}};
  }

  HALOCONV_DEVICE static void change(const Operands& operands, const Params& p, const Tile<Spec>& tile,
                                     const Channels<Spec>& channels, Values (&values)[kPixelsOfAThread]) {
    const i64 first = (p.first_sample + tile.sample) * p.scale_stride + channels.first;
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      const auto term = [&](int operand) {
        const Real* const terms = static_cast<const Real*>(operands.extra[operand]);
        return ptx::bit_cast<Real>(ptx::load_input_if<sizeof(Real)>(channels.has(j), terms + first + j));
      };
      const Real scale = Spec::kScales ? term(kScale) : 1, shift = Spec::kScales ? term(kShift) : 0;
#pragma unroll
      for (Values& pixel : values) {
        Real value = ptx::widen(pixel.at[j]);
        if constexpr (Spec::kScales) value = ptx::fma(value, scale, shift);
        pixel.at[j] = ptx::narrow(activate<Spec::kActivation>(value, Real(p.slope)), T{});
      }
    }
  }

  HALOCONV_DEVICE static void move(const Operands& operands, const Params& p, const Tile<Spec>& tile) {
    for (int pixel = ptx::thread_index(); pixel < kPixels; pixel += kThreads) {
      ptx::store_shared(offsets_at(pixel), offsets_of(p, tile, pixel));
    }
    ptx::sync_block();

    constexpr int kStep = kThreads / kLanes;
    const Seat<kLanes, Spec::kPartByPixel> reader;
    const Seat<kLanes, Spec::kAssembledByPixel> writer;
    const Channels<Spec> read(p, tile.channel_tile * kLanes + reader.lane);
    const Channels<Spec> written(p, tile.channel_tile * kLanes + writer.lane);
    Values values[kPixelsOfAThread];
#pragma unroll
    for (int i = 0; i < kPixelsOfAThread; ++i) {
      const i64 from = ptx::load_shared<i64>(offsets_at(reader.pixel + i * kStep));
      values[i] = read.template load<Spec::kPartVectors>(from >= 0, static_cast<const T*>(operands.image) + from,
                                                         p.part_strides[1]);
    }
    if constexpr (Spec::kPartByPixel != Spec::kAssembledByPixel && kLanes > 1) {
#pragma unroll
      for (int i = 0; i < kPixelsOfAThread; ++i)
        ptx::store_shared(vector_at(reader.pixel + i * kStep, reader.lane), values[i]);
      ptx::sync_block();
#pragma unroll
      for (int i = 0; i < kPixelsOfAThread; ++i)
        values[i] = ptx::load_shared<Values>(vector_at(writer.pixel + i * kStep, writer.lane));
    }
    if constexpr (Spec::kScales || Spec::kActivation != kNoActivation) change(operands, p, tile, written, values);
#pragma unroll
    for (int i = 0; i < kPixelsOfAThread; ++i) {
      const auto offsets = ptx::load_shared<Offsets>(offsets_at(writer.pixel + i * kStep));
      if (offsets.at[0] < 0) continue;
      written.template store<Spec::kAssembledVectors>(static_cast<T*>(operands.output) + offsets.at[1],
                                                      p.assembled_strides[1], values[i]);
    }
  }

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    ptx::release_next_grid();
    for_each_tile<Spec>(p, [&](const Tile<Spec>& tile) { move(operands, p, tile); });
    // So that the last of several to finish stands for all.
    if (ptx::block_index() == 0) ptx::wait_for_previous_grid();
  }
};

}  // namespace haloconv::kernels::fusion
