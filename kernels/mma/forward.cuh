#pragma once

#include "mma/filter.cuh"
#include "mma/pipeline.cuh"
#include "mma/store.cuh"

namespace haloconv::kernels::mma {

// Rows are pixels and columns are output channels. The steps of a run are adjacent taps of one row of the filter.
template <int Rows, int Channels, int Run>
struct TapReader {
  static constexpr int kRun = Run, kUnroll = 1, kStepBytes = 2 * Channels * kPieceBytes;
  u32 pixels[Rows], lanes_weights;
  u32 patch, weights, line, tap, next_tap;

  HALOCONV_DEVICE void aim(const ForwardParams& p) {
    const int warp = ptx::thread_index() / 32, lane = ptx::thread_index() % 32;
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      const int pixel = lesser((warp * Rows + i) * 16 + lane % 16, p.tile.pixels - 1);
      pixels[i] = offset_in_patch(p.tile, point_in(p.tile, pixel)) + lane / 16 * p.patch.piece_bytes;
    }
    lanes_weights = ptx::here(p.filter_offset + lanes_place_in_step<Channels>(lane));
  }
  HALOCONV_DEVICE void open(const ForwardParams& p, u32 stage, u32 lead) {
    patch = stage + lead;
    weights = stage + lanes_weights - kRun * kStepBytes;
    line = run_line(p, 0);
    next_tap = 0;
  }
  HALOCONV_DEVICE void next() {
    tap = patch + next_tap;
    next_tap = ptx::load_shared<u32>(line += 8);
    weights += kRun * kStepBytes;
  }
  HALOCONV_DEVICE Words4 row(int i, int step) const {
    return ptx::load_matrices<false>(pixels[i] + tap + step * kPieceBytes);
  }
  HALOCONV_DEVICE Words4 column(int j, int step) const {
    return ptx::load_matrices<false>(weights + step * kStepBytes + 16 * j * kPieceBytes);
  }
};

template <class T, int Rows, int Columns, int Run>
struct PlainProducts : Products<T, Rows, Columns, TapReader<Rows, 16 * Columns, Run>> {
  HALOCONV_DEVICE void aim(const ForwardParams& p) { this->reader.aim(p); }
  HALOCONV_DEVICE void begin(const ForwardParams& p, u32 stage, u32 lead, int runs) {
    this->reader.open(p, stage, lead);
    PlainProducts::Products::begin(runs);
  }
};

// What one block computes: a tile of one phase, for a slice of the output channels and a share of the inputs.
struct Item {
  int slice, group, split;
  Point phase, first;  // `first` counts positions of the phase.

  HALOCONV_DEVICE Item(const ForwardParams& p, int number) {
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

// The taps of an item's phase. It has a stage for each chunk of input channels and each outer tap.
struct Taps {
  Point corner, inner, outer;
  int first_chunk, chunks;
  int filter = 0;  // The offset of the first tap.
  int stages, steps;

  HALOCONV_DEVICE Taps(const ForwardParams& p, const Item& item) {
    first_chunk = item.split * p.chunks_per_split;
    stages = chunks = lesser(p.chunks_per_split, p.chunks - first_chunk);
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
      steps *= inner.at[axis] = a.inner ? taps : 1;
      stages *= outer.at[axis] = a.inner ? lesser(taps, 1) : taps;
    }
  }

  HALOCONV_DEVICE static u32 take(u32& number, u32 radix) {
    const u32 digit = number % radix;
    number /= radix;
    return digit;
  }

  HALOCONV_DEVICE void write_table(const ForwardParams& p, int run_steps, bool folded, int threads) const {
#pragma unroll 1
    for (int run = ptx::thread_index(); run * run_steps < steps; run += threads) {
      u32 rest = run * run_steps;
      Words2 line{};
#pragma unroll
      for (int digit = 0; digit < kWidth; ++digit) {
        const int axis = tap_axis(digit, folded);
        const u32 tap = take(rest, inner.at[axis]);
        line.at[0] += tap * p.tile.axes[axis].tap_hop;
        line.at[1] += tap * p.phases[axis].period.value * p.phases[axis].filter_hop;
      }
      line.at[0] += 2 * rest * p.patch.piece_bytes;
      line.at[1] += rest * p.filter_step_bytes;
      ptx::store_shared(run_line(p, run), line);
    }
  }

  struct Order {
    Window window;
    struct alignas(8) {
      int filter, channels;
    } more;
  };

  template <class Load>
  HALOCONV_DEVICE Order order(const ForwardParams& p, u32 stage, int group, int step_channels) const {
    const int step = (first_chunk + take(stage, chunks)) * p.chunk_steps.value;
    int weights = filter + step * p.filter_step_bytes;
    Point start = corner;
#pragma unroll
    for (int axis = kWidth; axis > 0; --axis) {
      const int tap = take(stage, outer.at[axis]);
      start.at[axis] += tap * p.phases[axis].reach;
      weights += tap * p.phases[axis].period.value * p.phases[axis].filter_hop;
    }
    const int input = step * step_channels;
    return {Load::window_at(p.patch, start, group * p.inputs + input), {weights, p.inputs - input}};
  }
};

// The forward pass and the data gradient. A patch is loaded with its border once, and all inner taps read from it.
// Spec: T, the operands' type; Y; kFp8; kWarps, each with kRows by kColumns squares of 16 pixels by 16 channels;
// kBlocks; kReading; kRun; kFolded; kResidual, kActivation.
template <class Spec>
struct Forward {
  using T = typename Spec::T;
  using Params = ForwardParams;
  static constexpr int kThreads = 32 * Spec::kWarps, kMinBlocks = Spec::kBlocks;
  static constexpr int kRows = Spec::kRows, kColumns = Spec::kColumns, kChannels = 16 * kColumns;
  using Load = PatchLoad<T, Spec::kReading, kThreads, held_registers(8 * kRows * kColumns, HALOCONV_ARCH)>;
  using Store = TileStore<Spec>;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const Item item(p, ptx::block_index());
    const Taps taps(p, item);
    taps.write_table(p, Spec::kRun, Spec::kFolded, kThreads);
    Load::write_table(p.patch);
    Load load(p.patch, operands.image);
    If<Spec::kFolded, FoldedProducts<T, kRows, kColumns, Spec::kRun>, PlainProducts<T, kRows, kColumns, Spec::kRun>>
        products{};
    products.aim(p);
    const char* const filter = pinned(static_cast<const char*>(operands.packed_filter) +
                                      (item.group * p.slices.value + item.slice) * p.slice_bytes);
    const u32 runs = ptx::here(taps.steps / Spec::kRun);
    ptx::wait_for_previous_grid();

    u32 lead = 0;
    const auto order = [&](int stage) { return taps.order<Load>(p, stage, item.group, 32 / sizeof(T)); };
    const auto fill = [&](const Taps::Order& now, u32 stage) {
      const FilterLoad<kChannels, kThreads, Spec::kRun> weights{p, filter + u32(now.more.filter), stage, runs};
      if (!Load::kInBackground) load_beside(weights, products, p.stages);
      load_beside(load.aim(now.window, now.more.channels, stage), products, p.stages);
      if (Load::kInBackground) load_beside(weights, products, p.stages);
      if (Spec::kReading == kPairs) lead = now.window.lead();
    };
    const auto begin = [&](u32 stage) { products.begin(p, stage, lead, runs); };
    // Tensor cores keep only 14 bits of a sum of fp8 products, so each stage's sums are promoted to f32.
    constexpr int kPromoted = Spec::kFp8 != kNoFp8 ? 8 * kRows * kColumns : 0;
    float promoted[kPromoted + 1] = {};
    const auto sum = [&](int i) -> float& { return products.sums[i / 8 / kColumns][i / 4 % (2 * kColumns)][i % 4]; };
    run_stages(p.stages, taps.stages, order, fill, begin, [&](int) {
      products.finish();
#pragma unroll
      for (int i = 0; i < kPromoted; ++i) promoted[i] += sum(i), sum(i) = 0;
    });
#pragma unroll
    for (int i = 0; i < kPromoted; ++i) sum(i) = promoted[i];

    // Working the item out again frees its registers for the main loop.
    const Store store = store_of(operands, p, Item(p, ptx::here(ptx::block_index())));
    if constexpr (Spec::kFp8 != kNoFp8) store.scale(products.sums);
    store.write(products.sums, p.tile);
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
