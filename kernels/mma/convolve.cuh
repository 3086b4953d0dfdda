#pragma once

#include "mma/pipeline.cuh"
#include "mma/store.cuh"

namespace haloconv::kernels::mma {

// A step multiplies 32 bytes of input channels by one tap. A table gives each step's offset in the patch, and in the
// packed filter, which is [group][slice][32 bytes of inputs][tap][piece][output channel].
HALOCONV_DEVICE u32 step_line(const ConvolveParams& p, int step) {
  return ptx::shared_base() + p.step_table + 8 * step;
}

// Brings the weights of one stage, step after step.
template <int Channels, int Threads>
struct FilterLoad {
  static constexpr bool kInBackground = HALOCONV_ARCH >= 80;
  static constexpr u32 kStepPieces = 2 * Channels, kTasks = 4;
  struct Held {
    Words4 pieces[kTasks];
    u32 first;
  };

  const ConvolveParams& p;
  const char* filter;
  u32 stage, steps;

  HALOCONV_DEVICE const char* from(u32 first, u32 task) const {
    const u32 piece = first + task * Threads, step = lesser(piece / kStepPieces, steps - 1);
    return filter + piece % kStepPieces * kPieceBytes + ptx::load_shared<u32>(step_line(p, step) + 4);
  }
  HALOCONV_DEVICE u32 to(u32 piece) const { return stage + p.filter_offset + piece * kPieceBytes; }
  HALOCONV_DEVICE u32 count() const { return steps * kStepPieces; }

  HALOCONV_DEVICE void start() const {
#pragma unroll 1
    for (u32 first = ptx::thread_index(); first < count(); first += kCopyBatch * Threads) {
      const char* sources[kCopyBatch];
#pragma unroll
      for (u32 i = 0; i < kCopyBatch; ++i) sources[i] = from(first, i);
#pragma unroll
      for (u32 i = 0; i < kCopyBatch; ++i) {
        if (first + i * Threads < count())
          ptx::copy_async<kPieceBytes>(to(first) + i * Threads * kPieceBytes, sources[i], true);
      }
    }
  }
  HALOCONV_DEVICE int rounds() const { return ceil_div(count(), kTasks * Threads); }
  HALOCONV_DEVICE Held fetch(int round) const {
    Held held;
    held.first = round * kTasks * Threads + ptx::thread_index();
#pragma unroll
    for (u32 task = 0; task < kTasks; ++task) {
      held.pieces[task] = ptx::load_global<Words4>(from(held.first, task));
    }
    return held;
  }
  HALOCONV_DEVICE void put(const Held& held) const {
#pragma unroll
    for (u32 task = 0; task < kTasks; ++task) {
      const u32 piece = held.first + task * Threads;
      if (piece < count()) ptx::store_shared(to(piece), held.pieces[task]);
    }
  }
};

// Rows are pixels and columns are output channels.
template <int Rows, int Channels>
struct TapReader {
  u32 pixels[Rows];
  u32 patch, weights, line, tap, next_tap;

  HALOCONV_DEVICE void aim(const ConvolveParams& p) {
    const int warp = ptx::thread_index() / 32, lane = ptx::thread_index() % 32;
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      const int pixel = lesser((warp * Rows + i) * 16 + lane % 16, p.tile.pixels - 1);
      pixels[i] = offset_in_patch(p.tile, point_in(p.tile, pixel)) + lane / 16 * p.patch.piece_bytes;
    }
  }
  HALOCONV_DEVICE void open(const ConvolveParams& p, u32 stage, int lead) {
    const u32 lane = ptx::thread_index() % 32;
    patch = stage + lead * kPieceBytes;
    weights =
        stage + p.filter_offset + (lane / 8 % 2 * Channels + lane / 16 * 8 + lane % 8 - 2 * Channels) * kPieceBytes;
    line = step_line(p, 0);
    next_tap = 0;
  }
  HALOCONV_DEVICE void next() {
    tap = patch + next_tap;
    next_tap = ptx::load_shared<u32>(line += 8);
    weights += 2 * Channels * kPieceBytes;
  }
  HALOCONV_DEVICE Words4 row(int i) const { return ptx::load_matrices<false>(pixels[i] + tap); }
  HALOCONV_DEVICE Words4 column(int j) const { return ptx::load_matrices<false>(weights + 16 * j * kPieceBytes); }
};

// What one block computes: a tile of one phase, for a slice of the output channels and a share of the inputs.
struct Item {
  int slice, group, split;
  Point phase, first;  // `first` counts positions of the phase.

  HALOCONV_DEVICE Item(const ConvolveParams& p, int number) {
    slice = take_digit(number, p.slices);
    group = take_digit(number, p.groups);
    split = take_digit(number, p.splits);
#pragma unroll
    for (int axis = kWidth; axis >= 0; --axis) {
      phase.at[axis] = axis == 0 ? 0 : take_digit(number, p.phases[axis].up);
      first.at[axis] = take_digit(number, p.tile.axes[axis].count) * p.tile.axes[axis].size.value;
    }
  }
};

// Goes through an item's stages: each chunk of input channels for each outer tap of its phase.
struct Cursor {
  Point corner, inner_taps, outer_taps, tap{};
  int first_chunk, end_chunk, chunk;
  int filter = 0;  // The offset of the first inner tap.
  int stages, steps;

  HALOCONV_DEVICE Cursor(const ConvolveParams& p, const Item& item) {
    chunk = first_chunk = item.split * p.chunks_per_split;
    end_chunk = lesser(first_chunk + p.chunks_per_split, p.chunks);
    stages = end_chunk - first_chunk;
    steps = p.chunk_steps.value;
    corner.at[0] = item.first.at[0];
#pragma unroll
    for (int axis = 1; axis < kAxes; ++axis) {
      const auto& a = p.tile.axes[axis];
      const auto& phases = p.phases[axis];
      int taps = 0, input = 0;
#pragma unroll 1
      for (int first = 0; taps == 0 && first < lesser(phases.period.value, phases.taps); ++first) {
        input = item.phase.at[axis] + first * a.dilation + phases.shift;
        if (take_digit(input, phases.up) != 0) continue;
        taps = divide(phases.taps - 1 - first, phases.period) + 1;
        filter += first * phases.filter_hop;
      }
      corner.at[axis] = item.first.at[axis] * a.stride + input - a.pad;
      steps *= inner_taps.at[axis] = a.inner ? taps : 1;
      stages *= outer_taps.at[axis] = a.inner ? lesser(taps, 1) : taps;
    }
  }

  HALOCONV_DEVICE void write_table(const ConvolveParams& p, int threads) const {
#pragma unroll 1
    for (int step = ptx::thread_index(); step < steps; step += threads) {
      int rest = step;
      const u32 inputs = take_digit(rest, p.chunk_steps);
      Words2 line{2 * inputs * p.patch.piece_bytes, inputs * p.filter_step_bytes};
#pragma unroll
      for (int axis = kWidth; axis > 0; --axis) {
        const u32 index = u32(rest) % inner_taps.at[axis];
        rest = u32(rest) / inner_taps.at[axis];
        line.at[0] += index * p.tile.axes[axis].tap_hop;
        line.at[1] += index * p.phases[axis].period.value * p.phases[axis].filter_hop;
      }
      ptx::store_shared(step_line(p, step), line);
    }
  }

  HALOCONV_DEVICE void advance(const ConvolveParams& p) {
    bool carry = ++chunk == end_chunk;
    if (!carry) return;
    chunk = first_chunk;
#pragma unroll
    for (int axis = kWidth; axis > 0; --axis) {
      const bool wraps = carry && tap.at[axis] + 1 == outer_taps.at[axis];
      const int move = wraps ? -tap.at[axis] : int(carry);
      tap.at[axis] += move;
      corner.at[axis] += move * p.phases[axis].reach;
      filter += move * p.phases[axis].period.value * p.phases[axis].filter_hop;
      carry = wraps;
    }
  }
};

// The forward pass and the data gradient. A patch is loaded with its border once, and all inner taps read from it.
// Spec: T; kWarps, each with kRows by kColumns squares of 16 pixels by 16 channels; kBlocks; kReading.
template <class Spec>
struct Convolve {
  using T = typename Spec::T;
  using Params = ConvolveParams;
  static constexpr int kThreads = 32 * Spec::kWarps, kMinBlocks = Spec::kBlocks;
  static constexpr int kRows = Spec::kRows, kColumns = Spec::kColumns, kChannels = 16 * kColumns;
  using Load = PatchLoad<T, Spec::kReading, kThreads, held_registers(8 * kRows * kColumns)>;
  using Store = TileStore<T, kRows, kColumns>;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const Item item(p, ptx::block_index());
    Cursor cursor(p, item);
    cursor.write_table(p, kThreads);
    Load::write_table(p.patch);
    Products<T, kRows, kColumns, TapReader<kRows, kChannels>> products{};
    products.reader.aim(p);
    const char* const filter =
        static_cast<const char*>(operands.packed_filter) + (item.group * p.slices.value + item.slice) * p.slice_bytes;
    const int first_input = item.group * p.inputs;
    ptx::sync_block();
    ptx::wait_for_previous_grid();

    int lead = 0;
    const auto fill = [&](u32 stage) {
      const int step = cursor.chunk * p.chunk_steps.value, input = first_input + step * int(32 / sizeof(T));
      const FilterLoad<kChannels, kThreads> weights{p, filter + (cursor.filter + step * p.filter_step_bytes), stage,
                                                    u32(cursor.steps)};
      if (!Load::kInBackground) load_beside(weights, products, p.stages);
      load_beside(Load(p.patch, operands.image, cursor.corner, input, first_input + p.inputs, stage), products,
                  p.stages);
      if (Load::kInBackground) load_beside(weights, products, p.stages);
      lead = Load::lead(cursor.corner);
      cursor.advance(p);
    };
    const auto begin = [&](u32 stage) {
      products.reader.open(p, stage, lead);
      products.begin(cursor.steps);
    };
    run_stages(p.stages, cursor.stages, fill, begin, [&](int) { products.finish(); });

    // Working the item out again frees its registers for the main loop.
    store_of(operands, p, Item(p, ptx::here(ptx::block_index()))).write(products.sums, p.tile);
  }

 private:
  HALOCONV_DEVICE static Store store_of(const Operands& operands, const Params& p, const Item& item) {
    const int channel = item.group * p.output.channels + item.slice * kChannels;
    i64 corner = item.split * p.output.split_stride + channel * p.output.channel_stride;
    Point left;
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) {
      const auto& phases = p.phases[axis];
      const int position = item.first.at[axis] * phases.up.value + item.phase.at[axis];
      corner += position * p.output.strides[axis];
      left.at[axis] = divide(greater(phases.outputs - position, 0) + phases.up.value - 1, phases.up);
    }
    return {operands, p.output, corner, left, channel, p.output.channels - item.slice * kChannels};
  }
};

}  // namespace haloconv::kernels::mma
