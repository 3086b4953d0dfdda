#pragma once

#include "halo/schedule.cuh"
#include "pipeline/descriptor.cuh"
#include "ptx/tma.cuh"

namespace haloconv::kernels::halo {

// One tap of a slice of the filter, for one chunk of input channels, as an operand. See FilterForm.
template <class Spec>
class Weights {
  static constexpr int kForm = Spec::shape().filter_form, kChunkBytes = Spec::shape().input.patch.pixel_bytes;
  static constexpr int kColumns = Spec::shape().columns(), kWidthBytes = Spec::shape().filter_width_bytes();

 public:
  static constexpr bool kTransposed = kForm == kOutputsAdjacent;

  // Skips `first` output channels, a multiple of 64.
  HALOCONV_DEVICE explicit Weights(u32 address, int first = 0)
      : descriptor_(kForm == kPacked
                        ? Descriptor(address + first * 16, kColumns * 16, 128, 0)
                        : Descriptor(address + first * kChunkBytes, kTransposed ? kChunkBytes / 2 * kWidthBytes : 16,
                                     8 * kWidthBytes, kWidthBytes)) {}

  // From so many bytes of input channels on.
  HALOCONV_DEVICE u64 at(int bytes) const {
    return descriptor_.at(kForm == kPacked ? bytes * kColumns : kTransposed ? bytes / 2 * kWidthBytes : bytes);
  }

 private:
  Descriptor descriptor_;
};

// One thread brings the filter: a whole slice once, or tap by tap through a ring.
template <class Spec>
struct FilterLoader {
  template <class Ring>
  HALOCONV_DEVICE static void run(const Operands& operands, const ForwardParams& p, Ring ring) {
    ptx::wait_for_previous_grid();
    if constexpr (Spec::shape().filter_stages > 0) {
      stream(operands, p, ring);
    } else {
      // The grid is a multiple of the slices, so all of a block's items have this one.
      int item = ptx::block_index();
      ptx::arrive_expecting(ring.full(), p.slice_bytes);
      load_slice(operands, p, take_digit(item, p.slices), ring.data(), ring.full());
    }
  }

 private:
  using Work = Schedule<Spec>;
  static constexpr int kForm = Spec::shape().filter_form;
  static constexpr int kTaps = Spec::shape().taps(), kTapBytes = Spec::shape().tap_bytes();

  template <class Ring>
  HALOCONV_DEVICE static void stream(const Operands& operands, const ForwardParams& p, Ring& ring) {
    Work::for_each_step(p, [&](const typename Work::Step& step) {
      Work::for_each_patch(p, step, [&](const Corner&, int number) {
#pragma unroll 1
        for (int tap = 0; tap < kTaps; ++tap, ring.advance()) {
          ring.wait_for_room();
          ptx::arrive_expecting(ring.full(), kTapBytes);
          if constexpr (kForm == kPacked) {
            const char* from = packed_slice(operands, p, step.slice) + (number * kTaps + tap) * kTapBytes;
            ptx::load_bytes(ring.data(), from, kTapBytes, ring.full());
          } else {
            load_in_place(operands, p, step.slice, number, tap, ring.data(), ring.full());
          }
        }
      });
    });
  }

  HALOCONV_DEVICE static void load_slice(const Operands& operands, const ForwardParams& p, int slice, u32 to,
                                         u32 barrier) {
    if constexpr (kForm == kPacked) {
      ptx::load_bytes(to, packed_slice(operands, p, slice), p.slice_bytes, barrier);
    } else {
#pragma unroll 1
      for (u32 i = 0; i < u32(p.slice_bytes) / kTapBytes; ++i)
        load_in_place(operands, p, slice, i / kTaps, i % kTaps, to + i * kTapBytes, barrier);
    }
  }

  HALOCONV_DEVICE static const char* packed_slice(const Operands& operands, const ForwardParams& p, int slice) {
    return static_cast<const char*>(operands.packed_filter) + i64(slice) * p.slice_bytes;
  }

  // `number` is a patch's, as the schedule counts them.
  HALOCONV_DEVICE static void load_in_place(const Operands& operands, const ForwardParams& p, int slice, int number,
                                            int tap, u32 to, u32 barrier) {
    constexpr ForwardShape shape = Spec::shape();
    const TensorMap& map = operands.maps[shape.input.maps()];
    const int input =
        take_digit(number, p.filter.chunks) * (shape.input.patch.pixel_bytes / int(sizeof(typename Spec::T)));
    const int position = p.filter.first_tap + (number * kTaps + tap) * p.filter.tap_step;
    if constexpr (kForm == kInputsAdjacent) {
      ptx::load_box(to, map, position + input, 0, 0, 0, slice * (shape.slice / shape.channel_period()), barrier);
    } else {
      ptx::load_box(to, map, 0, input, slice * (2 * shape.slice / shape.filter_width_bytes()), position, 0, barrier);
    }
  }
};

}  // namespace haloconv::kernels::halo
