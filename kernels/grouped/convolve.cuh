#pragma once

#include "common/blend.cuh"
#include "grouped/movers.cuh"
#include "grouped/weights.cuh"

namespace haloconv::kernels::grouped {

// The forward pass and the data gradient. Each fragment of a plane is read once from shared memory and multiplied by
// every tap along the march, into the sums of kLags cells. Finished cells leave through shared memory.
// Spec: T, kTensorCores, kLaneInputs, kFold, kFoldsAlongRows, kWarps, kMinBlocks, kStages, kStrips (of a warp),
// kHoldsWeights (in registers; needs one round), the movers' arguments, those of Stencil, and kUnfoldedTaps (along the
// columns).
template <class Spec>
struct Convolve {
  using T = typename Spec::T;
  using Sum = Accumulator<T>;
  using Params = grouped::Params;
  using Shape = Stencil<Spec>;
  using Folding = FoldOf<Spec>;
  using Tile = grouped::Tile<Folding>;
  using Cores = CoresOf<Spec>;
  using Lanes = typename Cores::Convolving;
  using Factor = typename Lanes::Factor;
  static constexpr int kThreads = 32 * Spec::kWarps, kMinBlocks = Spec::kMinBlocks;
  static constexpr int kStages = Spec::kStages, kStrips = Spec::kStrips;
  static constexpr int kLags = Shape::kLags, kOutputs = Shape::kOutputs;
  static constexpr int kFragments = ceil_div(Shape::kSlots, Cores::kSlots);
  using Reader = Mover<const T, kThreads, Spec::kPlanes, Spec::kImageBytes, Spec::kImagePixels, Spec::kImageSlots>;
  using Writer = Mover<T, kThreads, Spec::kMarchSpread, Spec::kCellBytes, Spec::kCellPixels, Spec::kCellSlots>;

  const Operands& operands;
  const Params& p;
  const Role role;
  Blend<T> blend;
  Sum biases[Cores::kLaneChannels];
  u32 strips[kStrips];           // What this lane loads of each, in the first buffer.
  int lane_offsets[kFragments];  // Of its slot in each fragment, where lanes differ.
  u32 first_staged;              // Of this lane's first sum.
  Factor held[Spec::kHoldsWeights ? kFragments : 1][kLags][kOutputs];
  Sum sums[kLags][kOutputs][kStrips][Lanes::kSums];

  HALOCONV_DEVICE Convolve(const Operands& arguments, const Params& params)
      : operands(arguments), p(params), role(params), blend(arguments) {
#pragma unroll
    for (int i = 0; i < Cores::kLaneChannels; ++i) {
      const int channel = Folding::channel(value(i));
      biases[i] = channel < role.channels(p.cells) ? blend.bias(role.first_channel(p.cells) + channel) : 0;
    }
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      const int cell = first_cell(strip) + Lanes::loaded_cell(role.lane);
      strips[strip] = kept(role.shared + p.image.buffers + Cores::round_offset(p, role, 0) + cell_offset(p, cell));
    }
#pragma unroll
    for (int f = 0; f < (Cores::kSlots > 1 ? kFragments : 0); ++f) {
      lane_offsets[f] = kept(Lanes::loaded_slot(role.lane) == 0 ? slot_offset(2 * f) : slot_offset(2 * f + 1));
    }
    first_staged =
        kept(role.shared + p.cells.buffers + role.chunk * p.cells.chunk_bytes +
             cell(0, 0) * Spec::kColumnSpread * kChunkBytes + Cores::channel_of(role.lane, 0) * int(sizeof(T)));
    blend.alpha = kept(blend.alpha);
  }

  HALOCONV_DEVICE int first_cell(int strip) const { return (role.cell_warp * kStrips + strip) * Cores::kCells; }
  HALOCONV_DEVICE int cell(int strip, int sum) const { return first_cell(strip) + Lanes::cell_of(role.lane, sum); }
  HALOCONV_DEVICE int value(int sum) const { return role.chunk * kChunk<T> + Cores::channel_of(role.lane, sum); }

  HALOCONV_DEVICE static constexpr bool joins(int fragment, int lag, int output) {
    return Shape::tap(fragment * Cores::kSlots, lag, output) >= 0 ||
           Shape::tap((fragment + 1) * Cores::kSlots - 1, lag, output) >= 0;
  }

  HALOCONV_DEVICE Factor load_factor(int round, int fragment, int lag, int output) const {
    const u32 taps = role.shared + p.weights + (role.chunk * p.rounds + round) * Shape::kTaps * Cores::kTapBytes;
    Factor factor{};
#pragma unroll
    for (int slot = 0; slot < Cores::kSlots; ++slot) {
      const int tap = Shape::tap(fragment * Cores::kSlots + slot, lag, output);
      if (tap >= 0) Lanes::load_weight(factor, slot, taps + tap * Cores::kTapBytes, role.lane);
    }
    return factor;
  }

  HALOCONV_DEVICE void prepare_weights() {
    stage_weights<Spec, kThreads>(operands, p, role);
    if (!Spec::kHoldsWeights || !role.computes) return;
#pragma unroll
    for (int i = 0; i < (Spec::kHoldsWeights ? kFragments : 0) * kLags * kOutputs; ++i) {
      const int fragment = i / (kLags * kOutputs), lag = i / kOutputs % kLags, output = i % kOutputs;
      held[fragment][lag][output] = load_factor(0, fragment, lag, output);
    }
  }

  HALOCONV_DEVICE int slot_offset(int index) const {
    const auto slot = Shape::slot(lesser(index, Shape::kSlots - 1));
    return tap_offset(p, slot.plane, slot.row, slot.column);
  }

  // Moves each cell's sums to the next lag. With `restart`, it clears them all.
  HALOCONV_DEVICE void age_sums(bool restart) {
#pragma unroll
    for (int lag = kLags - 1; lag >= 0; --lag) {
#pragma unroll
      for (int i = 0; i < kOutputs * kStrips * Lanes::kSums; ++i) {
        const int output = i / (kStrips * Lanes::kSums), strip = i / Lanes::kSums % kStrips, sum = i % Lanes::kSums;
        sums[lag][output][strip][sum] = restart || lag == 0 ? 0 : sums[greater(lag - 1, 0)][output][strip][sum];
      }
    }
  }

  HALOCONV_DEVICE void multiply(u32 buffer, int round) {
    const u32 chunk = buffer + Cores::round_offset(p, role, round) - Cores::round_offset(p, role, 0);
#pragma unroll
    for (int f = 0; f < kFragments; ++f) {
      const u32 taps = chunk + (Cores::kSlots > 1 ? lane_offsets[f] : slot_offset(f));
      typename Cores::Fragment fragments[kStrips];
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) fragments[strip] = Lanes::load(taps + strips[strip]);
#pragma unroll
      for (int i = kLags * kOutputs - 1; i >= 0; --i) {
        const int lag = i / kOutputs, output = i % kOutputs;
        if (!joins(f, lag, output)) continue;
        const Factor factor =
            Spec::kHoldsWeights ? held[Spec::kHoldsWeights ? f : 0][lag][output] : load_factor(round, f, lag, output);
#pragma unroll
        for (int strip = 0; strip < kStrips; ++strip)
          Lanes::multiply(sums[lag][output][strip], fragments[strip], factor);
      }
    }
  }

  // One of a lane's finished sums.
  struct Result {
    static constexpr int kCount = kOutputs * kStrips * Lanes::kSums;
    int output, strip, sum;
    HALOCONV_DEVICE explicit Result(int i)
        : output(i / (kStrips * Lanes::kSums)), strip(i / Lanes::kSums % kStrips), sum(i % Lanes::kSums) {}
  };
  HALOCONV_DEVICE Sum& finished(const Result& r) { return sums[kLags - 1][r.output][r.strip][r.sum]; }

  // Its pixel, counted from that of the lane's first sum as if cells had one row.
  HALOCONV_DEVICE int pixel_distance(const Result& r) const {
    const auto at = Shape::output(r.output);
    const int rows_down = divide(cell(r.strip, r.sum), p.tile_columns) * (Spec::kRowSpread - 1) + at.row;
    const int cells_on = r.strip * Cores::kCells + Lanes::cell_of(0, r.sum);
    return rows_down * p.cells.columns.value + cells_on * Spec::kColumnSpread + at.column;
  }
  HALOCONV_DEVICE u32 staged(const Result& r, u32 buffer) const {
    const int pixels = pixel_distance(r);
    return buffer + first_staged + Shape::output(r.output).plane * p.cells.plane_bytes + pixels * kChunkBytes +
           Cores::channel_of(0, r.sum) * sizeof(T);
  }
  HALOCONV_DEVICE bool find(Point& point, const Result& r, const Tile& tile, int step) const {
    const int pixel = cell(0, 0) * Spec::kColumnSpread + pixel_distance(r);
    return tile.find(point, step, Shape::output(r.output).plane, pixel, value(r.sum));
  }
  HALOCONV_DEVICE T old_output(const Point& point) const {
    return ptx::load_global<T>(static_cast<const T*>(operands.output) + point.offset_in(p.cells));
  }

  // The old outputs pass through the buffer, so that finding them needs no unrolled code.
  HALOCONV_DEVICE void add_old_outputs(const Tile& tile, int step, u32 buffer) {
#pragma unroll 1
    for (int i = 0; i < Result::kCount; ++i) {
      Point point;
      ptx::store_shared(staged(Result(i), buffer), find(point, Result(i), tile, step) ? old_output(point) : T{});
    }
#pragma unroll
    for (int i = 0; i < Result::kCount; ++i) {
      const Result r(i);
      finished(r) = ptx::fma(blend.beta, ptx::widen(ptx::load_shared<T>(staged(r, buffer))), finished(r));
    }
  }

  // A zero of the block-diagonal filter times a NaN or Inf of another group is NaN. Every other result is right,
  // so only those that came out as NaN are computed again.
  HALOCONV_DEVICE void repair(const Tile& tile, int step, u32 buffer) const {
#pragma unroll 1
    for (int i = 0; i < Result::kCount; ++i) {
      const Result r(i);
      const Sum suspect = ptx::widen(ptx::load_shared<T>(staged(r, buffer)));
      Point point;
      if (suspect == suspect || !find(point, r, tile, step)) continue;
      Sum sum = ptx::fma(blend.alpha, direct_sum<Spec>(operands, p, point), blend.bias(point.channel));
      if (blend.beta != 0) sum = ptx::fma(blend.beta, ptx::widen(old_output(point)), sum);
      ptx::store_shared(staged(r, buffer), ptx::narrow(sum, T{}));
    }
  }

  // Stages the cells that are complete. The rare paths find their tiles afresh, to spare the main loop's registers.
  HALOCONV_DEVICE void finish(int unit, int step, u32 buffer) {
    Sum all = 0;  // NaN if any sum is, and seldom otherwise.
#pragma unroll
    for (int i = 0; i + 1 < Result::kCount; i += 2) all = ptx::fma(finished(Result(i)), finished(Result(i + 1)), all);
#pragma unroll
    for (int i = 0; i < Result::kCount; ++i) {
      finished(Result(i)) = ptx::fma(blend.alpha, finished(Result(i)), biases[i % Cores::kLaneChannels]);
    }
    if (blend.beta != 0) add_old_outputs(Tile(p.cells, role, Unit(p, unit)), step, buffer);
#pragma unroll
    for (int i = 0; i < Result::kCount; i += Cores::kLaneChannels) {
      const Result r(i);
      Lanes::stage(staged(r, buffer), sums[kLags - 1][r.output][r.strip], r.sum);
    }
    if constexpr (Cores::kMultipliesByZeros) {
      if (all != all) repair(Tile(p.cells, role, Unit(p, unit)), step, buffer);
    }
  }

  HALOCONV_DEVICE void march(int number) {
    const Unit unit(p, number);
    Reader reader(Tile(p.image, role, unit), static_cast<const T*>(operands.image));
    Writer writer(Tile(p.cells, role, unit), static_cast<T*>(operands.output));
    Ring filling(p.image), reading(p.image), staging(p.cells);
    const int steps = unit.length + kLags - 1;
    const auto start_read = [&](int step) {
      if (step < steps) reader.start_read(filling.next());
      if constexpr (Reader::kCopiesAsync) ptx::commit_copies();
    };
#pragma unroll 1
    for (int step = 0; step < kStages - 1; ++step) start_read(step);
    if (number < p.workers) prepare_weights();
    age_sums(true);

    u32 results = 0;
#pragma unroll 1
    for (int step = 0;; ++step) {
      const u32 planes = reading.next();
      if (step < steps) reader.finish_read(planes);
      if constexpr (Reader::kCopiesAsync) ptx::wait_for_copies<kStages - 2>();
      ptx::sync_block();
      start_read(step + kStages - 1);
      if (step >= kLags) writer.write(results);
      if (step == steps) break;
      results = staging.next();
      if (!role.computes) continue;

      age_sums(false);
#pragma unroll 1
      for (int round = 0; round < (Spec::kHoldsWeights ? 1 : p.rounds); ++round) multiply(planes, round);
      if (step >= kLags - 1) finish(number, step - (kLags - 1), results);
    }
    ptx::sync_block();
  }

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    Convolve block(operands, p);
#pragma unroll 1
    for (int unit = block.role.worker; unit < p.units; unit += p.workers) block.march(unit);
  }
};

}  // namespace haloconv::kernels::grouped
