#pragma once

#include "grouped/cores.cuh"
#include "grouped/movers.cuh"

namespace haloconv::kernels::grouped {

// The weight gradient. A warp keeps the gradient of its last kLags cells in registers, and multiplies each fragment
// of x by them all. If the sums do not fit in registers, blocks share the slots among them as `parts`.
// Each warp's sums are a partial for reduction::SumPartials, as [tap][output channel][input channel];
// when pixels are folded, they are one for each pixel of the fold.
// Spec: T, kTensorCores, kLaneInputs, kFold, kFoldsAlongRows, kWarps, kMinBlocks, kStages, kStrips, kPlanes, kLags,
// kFragments, and the movers' arguments.
template <class Spec>
struct Correlate {
  using T = typename Spec::T;
  using Sum = Accumulator<T>;
  using Params = grouped::Params;
  using Folding = FoldOf<Spec>;
  using Tile = grouped::Tile<Folding>;
  using Cores = CoresOf<Spec>;
  using Lanes = typename Cores::Correlating;
  static constexpr int kThreads = 32 * Spec::kWarps, kMinBlocks = Spec::kMinBlocks;
  static constexpr int kStages = Spec::kStages, kStrips = Spec::kStrips, kLags = Spec::kLags;
  static constexpr int kFragments = Spec::kFragments;
  using ImageReader = Mover<const T, kThreads, Spec::kPlanes, Spec::kImageBytes, Spec::kImagePixels, Spec::kImageSlots>;
  using CellReader = Mover<const T, kThreads, 1, Spec::kCellBytes, Spec::kCellPixels, Spec::kCellSlots>;
  static constexpr bool kCopiesAsync = ImageReader::kCopiesAsync || CellReader::kCopiesAsync;

  const Operands& operands;
  const Params& p;
  const Role role;
  u32 strips[kStrips], first_gradient;  // What this lane loads, in the first buffers.
  int slot_offsets[kFragments];
  Sum sums[kFragments][kLags][Lanes::kSums] = {};

  struct Slot {
    int tap, plane, round;  // The tap counts within the plane.
  };
  // The last part may have slots past the last round.
  HALOCONV_DEVICE Slot slot_at(int fragment, int index) const {
    int number = (role.part * kFragments + fragment) * Cores::kSlots + index;
    const int tap = take_digit(number, p.plane_taps);
    return {tap, int(u32(number) % Spec::kPlanes), int(u32(number) / Spec::kPlanes)};
  }

  HALOCONV_DEVICE Correlate(const Operands& arguments, const Params& params)
      : operands(arguments), p(params), role(params) {
    first_gradient =
        kept(role.shared + p.cells.buffers + role.chunk * p.cells.chunk_bytes + first_cell() * p.cells.pixel_bytes);
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      strips[strip] = kept(role.shared + p.image.buffers +
                           cell_offset(p, first_cell() + strip * Cores::kCells + Lanes::loaded_cell(role.lane)));
    }
#pragma unroll
    for (int f = 0; f < kFragments; ++f) {
      const Slot slot = slot_at(f, Lanes::loaded_slot(role.lane));
      int row = slot.tap;
      const int column = take_digit(row, p.column_taps);
      slot_offsets[f] =
          kept(Cores::round_offset(p, role, lesser(slot.round, p.rounds - 1)) + tap_offset(p, slot.plane, row, column));
    }
  }

  HALOCONV_DEVICE int first_cell() const { return role.cell_warp * kStrips * Cores::kCells; }

  using Gradients = typename Lanes::Factor[kLags][kStrips];

  HALOCONV_DEVICE void multiply(u32 buffer, const Gradients& gradients) {
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      const u32 cells = buffer + strips[strip];
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        const auto fragment = Lanes::load(cells + slot_offsets[f]);
#pragma unroll
        for (int lag = 0; lag < kLags; ++lag) Lanes::multiply(sums[f][lag], fragment, gradients[lag][strip]);
      }
    }
  }

  HALOCONV_DEVICE void march(const Unit& unit) {
    ImageReader image_reader(Tile(p.image, role, unit), static_cast<const T*>(operands.image));
    CellReader cell_reader(Tile(p.cells, role, unit), static_cast<const T*>(operands.other));
    Ring filling_image(p.image), filling_cells(p.cells), reading_image(p.image), reading_cells(p.cells);
    const int steps = unit.length + kLags - 1;
    const auto start_read = [&](int step) {
      if (step < steps) image_reader.start_read(filling_image.next());
      if (step < unit.length) cell_reader.start_read(filling_cells.next());
      if constexpr (kCopiesAsync) ptx::commit_copies();
    };
#pragma unroll 1
    for (int step = 0; step < kStages - 1; ++step) start_read(step);

    Gradients gradients = {};
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const u32 image_buffer = reading_image.next(), cell_buffer = reading_cells.next();
      image_reader.finish_read(image_buffer);
      if (step < unit.length) cell_reader.finish_read(cell_buffer);
      if constexpr (kCopiesAsync) ptx::wait_for_copies<kStages - 2>();
      ptx::sync_block();
      start_read(step + kStages - 1);
      if (!role.computes) continue;

#pragma unroll
      for (int i = kLags * kStrips - 1; i >= 0; --i) {
        const int lag = i / kStrips, strip = i % kStrips;
        gradients[lag][strip] = lag > 0 ? gradients[greater(lag - 1, 0)][strip] : typename Lanes::Factor{};
      }
      if (step < unit.length) {
        Lanes::load_gradient(gradients[0], first_gradient + cell_buffer, p.cells.pixel_bytes, role.lane);
      }
      multiply(image_buffer, gradients);
    }
    ptx::sync_block();
  }

  // Within a plane of the filter in memory; negative if there is none.
  HALOCONV_DEVICE int unfolded_tap(int tap, int output_pixel) const {
    if constexpr (Spec::kFold == 1) return tap;
    const int column =
        Folding::tap(p.filter, take_digit(tap, p.column_taps), output_pixel, Folding::pixel(role.lane / 4));
    return column < 0 ? -1 : tap * p.filter.axes[kColumn].taps + column;
  }

  HALOCONV_DEVICE void store_partial() const {
    constexpr int kValues = Cores::kLaneChannels;  // Of the gradient's chunk, in a lane.
    const int march_taps = p.filter.axes[kMarch].taps, tap_elements = p.cells.channels * p.fan_in.value;
    const int plane_elements = p.filter.axes[kRow].taps * p.filter.axes[kColumn].taps * tap_elements;
    int pixels[kValues], first_inputs[kValues], inputs[kValues], starts[kValues];
#pragma unroll
    for (int c = 0; c < kValues; ++c) {
      const int value = role.chunk * kChunk<T> + Cores::channel_of(role.lane, c), out = Folding::channel(value);
      pixels[c] = Folding::pixel(value);
      const int partial = (role.worker * p.cell_warps + role.cell_warp) * Spec::kFold + pixels[c];
      first_inputs[c] = Lanes::first_input(p, role, out);
      inputs[c] = Lanes::holds_total(role.lane) && out < role.channels(p.cells) ? p.fan_in.value : 0;
      starts[c] = partial * march_taps * plane_elements + (role.first_channel(p.cells) + out) * p.fan_in.value;
    }
#pragma unroll
    for (int i = 0; i < kFragments * Lanes::kSums; ++i) {
      const int f = i / Lanes::kSums, sum = i % Lanes::kSums, c = sum % kValues;
      const Slot slot = slot_at(f, Lanes::slot_of(sum));
      const int in = first_inputs[c] + Lanes::input_of(sum) + slot.round * Cores::kRoundChannels,
                tap = unfolded_tap(slot.tap, pixels[c]);
      const u32 element = starts[c] + slot.plane * plane_elements + tap * tap_elements + in;
      const int planes = slot.round < p.rounds && within(in, inputs[c]) && tap >= 0 ? march_taps - slot.plane : 0;
#pragma unroll
      for (int lag = 0; lag < kLags; ++lag) {
        const Sum total = Lanes::total(sums[f][lag][sum]);
        Sum* to = static_cast<Sum*>(operands.scratch) + (element + lag * Spec::kPlanes * plane_elements);
        if (lag * Spec::kPlanes < planes) ptx::store_global(to, total);
      }
    }
  }

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    ptx::release_next_grid();
    Correlate block(operands, p);
#pragma unroll 1
    for (int unit = block.role.worker; unit < p.units; unit += p.workers) block.march(Unit(p, unit));
    if (block.role.computes) block.store_partial();
  }
};

}  // namespace haloconv::kernels::grouped
