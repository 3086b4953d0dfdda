#pragma once

#include "common/divisor.cuh"
#include "halo/forward.h"
#include "pipeline/scheduler.cuh"

namespace haloconv::kernels::halo {

// The order of a block's work in the forward pass and the data gradient. Producers and consumers each walk it.
template <class Spec>
struct Schedule {
  // A step adds its patches to the open sums, which completes those of one tile.
  struct Step {
    int slice, split, group, sample;
    int plane, row, column;  // Counted in tiles.
    bool stores;             // False while the first planes of a segment only open its sums.
    int term;                // On a paired axis, a step is one term of two tiles.
    bool is_last_term;
  };

  template <class Visit>
  HALOCONV_DEVICE static void for_each_step(const ForwardParams& p, Visit visit) {
    for_each_step(p, visit, [](const Step&, int) {});
  }

  // Also calls end_item(its last step, its number).
  template <class Visit, class EndItem>
  HALOCONV_DEVICE static void for_each_step(const ForwardParams& p, Visit visit, EndItem end_item) {
    constexpr int kFold = Spec::shape().fold;
    // Items that share input come together, so that they find it in L2.
    const bool planes_share_input = kFold == 1 && p.depth.taps > 1;
    for_each_item(p.items, p.round_items, [&](int item) {
      Step step{};
      int rest = item;
      step.slice = take_digit(rest, p.slices);
      step.split = Spec::shape().output.partial ? take_digit(rest, p.splits) : 0;
      step.column = take_digit(rest, p.width.tiles);
      int segment = planes_share_input ? take_digit(rest, p.depth.tiles) : 0;
      step.row = take_digit(rest, p.height.tiles);
      if (!planes_share_input) segment = take_digit(rest, p.depth.tiles);
      step.sample = rest;
      step.group = divide(step.slice, p.slices_per_group);
      const int first = segment * p.segment, end = lesser(first + p.segment, p.depth_tiles);
#pragma unroll 1
      for (step.plane = first - (kFold - 1); step.plane < end; ++step.plane) {
        step.stores = kFold == 1 || step.plane >= first;
        if constexpr (Spec::shape().paired()) {
          for_each_term(p, step, visit);
        } else {
          visit(step);
        }
      }
      end_item(step, item);
    });
  }

  // Calls visit(corner, number), where `number` counts the patches' filters within the slice.
  template <class Visit>
  HALOCONV_DEVICE static void for_each_patch(const ForwardParams& p, const Step& step, Visit visit) {
    constexpr ForwardShape shape = Spec::shape();
    constexpr int kChunkChannels = shape.input.patch.pixel_bytes / sizeof(typename Spec::T);
    const int channel = step.group * p.inputs_per_group;
    const int first_chunk = step.split * p.chunks_per_split;
    const int end_chunk = shape.output.partial ? lesser(first_chunk + p.chunks_per_split, p.chunks) : p.chunks;
    // The same as the walks say, but where a count must be 1 the compiler now knows it.
    const int depth_taps = shape.fold == 1 ? p.depth.taps : 1;
    const int row_taps = shape.height.outer ? p.height.taps : 1, column_taps = shape.width.outer ? p.width.taps : 1;
    constexpr Assembly assembly = shape.input.assembly;
    const Line planes{step.plane, depth_taps, step.term, p.input.planes, !assembly.moves_planes()};
    const Line rows{step.row, row_taps, step.term, p.input.rows, assembly.height.is_plain()};
    const Line columns{step.column, column_taps, step.term, p.input.columns, assembly.width.is_plain()};
    for_each_tap(shape.depth, p.depth, planes, 0, [&](int plane, int t) {
      for_each_tap(shape.height, p.height, rows, t, [&](int row, int tr) {
        for_each_tap(shape.width, p.width, columns, tr, [&](int column, int trs) {
#pragma unroll 1
          for (int chunk = first_chunk; chunk < end_chunk; ++chunk) {
            visit(
                Corner{step.sample, channel + chunk * kChunkChannels, channel + p.inputs_per_group, plane, row, column},
                trs * p.chunks + chunk);
          }
        });
      });
    });
  }

  HALOCONV_DEVICE static Corner output_corner(const ForwardParams& p, const Step& step) {
    constexpr ForwardShape shape = Spec::shape();
    const int channel = step.group * p.outputs_per_group;
    return {step.split * p.samples + step.sample,
            channel + (step.slice - step.group * p.slices_per_group.value) * shape.slice,
            channel + p.outputs_per_group,
            first_output(shape.depth, step.plane, step.term),
            first_output(shape.height, step.row, step.term),
            first_output(shape.width, step.column, step.term)};
  }

 private:
  // A step along one axis.
  struct Line {
    int tile, taps, term;
    int size;
    bool ends_in_zeros;  // Whether the input is zero outside that size.
  };

  // The last output of an odd number needs only three terms.
  template <class Visit>
  HALOCONV_DEVICE static void for_each_term(const ForwardParams& p, Step step, Visit visit) {
    const Corner first = output_corner(p, step);
    const bool is_alone =
        Spec::shape().depth.paired ? first.plane + 1 == p.output.planes : first.row + 1 == p.output.rows;
#pragma unroll 1
    for (; !step.is_last_term; ++step.term) {
      step.stores = step.term >= kWinogradTerms - 2;
      step.is_last_term = step.term == kWinogradTerms - 1 - is_alone;
      visit(step);
    }
  }

  HALOCONV_DEVICE static int first_output(const Axis& axis, int tile, int term = 0) {
    if (axis.paired) return 2 * tile * axis.tile + (term == kWinogradTerms - 1);
    return axis.outer ? tile / axis.up * axis.tile * axis.up + tile % axis.up : tile * axis.tile * axis.up;
  }

  // Calls visit(first input, taps so far) for each patch along one axis, but not for those of padding alone.
  template <class Visit>
  HALOCONV_DEVICE static void for_each_tap(const Axis& axis, const Walk& walk, const Line& line, int before,
                                           Visit visit) {
    const bool in_phases = axis.outer && !axis.paired;
    const int first = (in_phases ? first_output(axis, line.tile) : line.tile * axis.tile) * axis.stride - walk.pad;
    const int taps = axis.paired ? 1 : line.taps;
#pragma unroll 1
    for (int tap = 0; tap < taps; ++tap) {
      int input = first + tap * walk.dilation;
      if (in_phases) {
        if (input % axis.up != 0) continue;
        input /= axis.up;
        if (line.ends_in_zeros && (input >= line.size || input + (axis.tile - 1) * axis.stride < 0)) continue;
      }
      visit(input, axis.paired ? before * kWinogradTerms + line.term : before * taps + tap);
    }
  }
};

}  // namespace haloconv::kernels::halo
