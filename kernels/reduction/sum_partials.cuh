#pragma once

#include "common/divisor.cuh"
#include "epilogues/epilogue.cuh"
#include "reduction/params.h"

namespace haloconv::kernels::reduction {

// Adds partial sums in a fixed order, and passes the totals through the epilogue. Spec: T, kResidual, kActivation.
template <class Spec>
struct SumPartials {
  using T = typename Spec::T;
  using Sum = Accumulator<T>;
  using Params = reduction::Params;
  static constexpr int kThreads = reduction::kThreads, kMinBlocks = 4;

  // Branches, so that all layers of a type share this kernel.
  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const bool is_straight = p.teams == 1 && p.taps.value == 1;
    if constexpr (sizeof(Sum) == 4) {
      if (p.whole_lines) return by_lines(operands, p);
      if (p.vector == 4) return is_straight ? straight<4>(operands, p) : through_shared<4>(operands, p);
    }
    is_straight ? straight<1>(operands, p) : through_shared<1>(operands, p);
  }

 private:
  template <int Count>
  HALOCONV_DEVICE static Target target_of(const Params& p, int element) {
    if (element >= p.count) return {};
    int rest = p.first + element, row = 0, column = 0, tap = 0;
    i64 offset = p.origin;
#pragma unroll
    for (int d = 0; d < kMostDigits; ++d) {
      if (d == p.digit_count) break;
      const int value = take_digit(rest, p.digits[d].radix);
      offset += value * p.digits[d].stride;
      row += value * p.digits[d].row_step;
      column += value * p.digits[d].column_step;
      tap += value * p.digits[d].tap_step;
    }
    const int count = row < p.rows && tap < p.row_taps ? lesser(p.columns - column, Count) : 0;
    offset += take_digit(column, p.wrap) * p.column_stride;
    return {offset + column * p.wrap_stride, row, count};
  }

  template <int Count>
  HALOCONV_DEVICE static Vector<Sum, Count> add(const Operands& operands, const Params& p, int element, int team) {
    constexpr int kBatch = 8;
    const Sum* from = static_cast<const Sum*>(operands.scratch) + i64(team) * p.count + element;
    const i64 step = i64(p.teams) * p.count;
    Vector<Sum, Count> sums{};
#pragma unroll 1
    for (int first = team; first < p.partials && element < p.count; first += kBatch * p.teams) {
      Vector<Sum, Count> batch[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i, from += step) {
        if (first + i * p.teams < p.partials) batch[i] = ptx::load_global<Vector<Sum, Count>>(from);
      }
#pragma unroll
      for (int i = 0; i < kBatch * Count; ++i) sums.at[i % Count] += batch[i / Count].at[i % Count];
    }
    return sums;
  }

  // From element `first` of the target's vector on.
  template <int Count>
  HALOCONV_DEVICE static void store(const Operands& operands, const Params& p, const Target& target, int first,
                                    const Vector<Sum, Count>& sums) {
    const epilogues::EpilogueOf<Spec, Count> epilogue{operands, p.slope};
    const bool wanted = first < target.count;
    T* to = static_cast<T*>(operands.output) + target.offset + first * p.element_stride;
    Sum biases[Count] = {};
    if (operands.bias != nullptr) {
#pragma unroll
      for (int i = 0; i < Count; ++i)
        biases[i] = epilogue.bias_if(wanted, target.row + (first + i) * p.digits[0].row_step);
    }
    epilogue.store_if(
        wanted, to, sums, [&](int i) { return biases[i]; }, epilogue.residual_if(wanted, to), epilogue.adds_old());
  }

  template <int Count>
  HALOCONV_DEVICE static void straight(const Operands& operands, const Params& p) {
    const int element = (ptx::block_index() * kThreads + ptx::thread_index()) * Count;
    const Target target = target_of<Count>(p, element);
    ptx::wait_for_previous_grid();
    if (target.count <= 0) return;
    const auto sums = add<Count>(operands, p, element, 0);
    if (p.stores_vectors) return store(operands, p, target, 0, sums);
#pragma unroll
    for (int i = 0; i < Count; ++i) store<1>(operands, p, target, i, {sums.at[i]});
  }

  // A large channels-first filter, in which a turned line is one run. Shared memory has the sums in the order of the
  // output, then the lines' targets.
  HALOCONV_DEVICE static void by_lines(const Operands& operands, const Params& p) {
    using Sums = Vector<Sum, 4>;
    constexpr int kQuads = kLine / 4;
    const int vectors = p.block_vectors.value, taps = p.taps.value, first = ptx::block_index() * vectors * 4;
    const int thread = ptx::thread_index(), present = lesser(vectors, (p.count - first) / 4);
    const u32 base = ptx::shared_base(), targets = base + vectors * sizeof(Sums);
    if (thread * kQuads * taps < present) {
      Target target = target_of<kLine>(p, first + thread * kLine * taps);
      target.count *= taps;
      ptx::store_shared(targets + thread * sizeof(Target), target);
    }
    ptx::wait_for_previous_grid();
    Sums sums[kLineTurns] = {};
    const Sums* from = reinterpret_cast<const Sums*>(static_cast<const Sum*>(operands.scratch) + first) + thread;
#pragma unroll 2
    for (int partial = 0; partial < p.partials; ++partial, from += p.count / 4) {
      Sums loaded[kLineTurns] = {};
#pragma unroll
      for (int turn = 0; turn < kLineTurns; ++turn) {
        if (turn * kThreads + thread < present) loaded[turn] = ptx::load_global<Sums>(from + turn * kThreads);
      }
#pragma unroll
      for (int i = 0; i < 4 * kLineTurns; ++i) sums[i / 4].at[i % 4] += loaded[i / 4].at[i % 4];
    }
#pragma unroll
    for (int turn = 0; turn < kLineTurns; ++turn) {
      const u32 vector = turn * kThreads + thread;
      int line = vector / kQuads;
      const int tap = take_digit(line, p.taps), channel = line * kLine + vector % kQuads * 4;
#pragma unroll
      for (int i = 0; i < 4 && int(vector) < present; ++i)
        ptx::store_shared(base + ((channel + i) * taps + tap) * sizeof(Sum), sums[turn].at[i]);
    }
    ptx::sync_block();
#pragma unroll 1
    for (int vector = thread; vector < present; vector += kThreads) {
      const int line = divide(u32(vector) / kQuads, p.taps);
      store(operands, p, ptx::load_shared<Target>(targets + line * sizeof(Target)), 4 * vector - line * kLine * taps,
            ptx::load_shared<Sums>(base + vector * sizeof(Sums)));
    }
  }

  // Shared memory has the vectors' targets, then each team's sums, both in the order in which they are stored.
  template <int Count>
  HALOCONV_DEVICE static void through_shared(const Operands& operands, const Params& p) {
    const int vectors = p.block_vectors.value, taps = p.taps.value, first = ptx::block_index() * vectors;
    const auto target_at = [&](int run, int tap) { return ptx::shared_base() + (run * taps + tap) * sizeof(Target); };
    const auto sum_at = [&](int team, int element) {
      return ptx::shared_base() + vectors * sizeof(Target) + (team * vectors * Count + element) * sizeof(Sum);
    };
    // A run is the vectors that differ only in their tap.
    const auto run_of = [&](int vector, int& tap) {
      int line = vector / (kLine / 4);
      tap = take_digit(line, p.taps);
      return line * (kLine / 4) + vector % (kLine / 4);
    };
#pragma unroll 1
    for (int vector = ptx::thread_index(), tap; vector < vectors; vector += kThreads) {
      const int run = run_of(vector, tap);
      ptx::store_shared(target_at(run, tap), target_of<Count>(p, (first + vector) * Count));
    }
    ptx::wait_for_previous_grid();
#pragma unroll 1
    for (int task = ptx::thread_index(), tap; task < p.teams * vectors; task += kThreads) {
      int team = task;
      const int vector = take_digit(team, p.block_vectors), run = run_of(vector, tap);
      const auto sums = add<Count>(operands, p, (first + vector) * Count, team);
#pragma unroll
      for (int i = 0; i < Count; ++i) ptx::store_shared(sum_at(team, (run * Count + i) * taps + tap), sums.at[i]);
    }
    ptx::sync_block();
#pragma unroll 1
    for (int element = ptx::thread_index(); element < vectors * Count; element += kThreads) {
      int rest = element;
      const int tap = take_digit(rest, p.taps);
      Sum sum = ptx::load_shared<Sum>(sum_at(0, element));
#pragma unroll 4
      for (int team = 1; team < p.teams; ++team) sum += ptx::load_shared<Sum>(sum_at(team, element));
      store<1>(operands, p, ptx::load_shared<Target>(target_at(u32(rest) / Count, tap)), u32(rest) % Count, {sum});
    }
  }
};

}  // namespace haloconv::kernels::reduction
