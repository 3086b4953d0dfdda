#pragma once

#include "common/team_sum.cuh"
#include "norm/merge.cuh"
#include "norm/terms.cuh"
#include "norm/walk.cuh"

// The small kernels between a reduction and the pass that applies it. Spec: T.
namespace haloconv::kernels::norm {

// One partial sum of a Pool.
struct Entry {
  int sample, channel, split;
  i64 index;
  i64 pixels;
};

// A thread's share of a Pool.
struct Pooler {
  static constexpr int kInFlight = 4;
  const Pool& pool;
  Member member;
  i64 set;
  int sample, channel;  // The set's first.

  HALOCONV_DEVICE Pooler(const Pool& pool, int block) : pool(pool), member(pool.teams) {
    set = i64(block) * pool.teams.count + member.team;
    i64 first = set * pool.width.value;
    channel = int(take_digit(first, pool.channels));
    sample = int(first);
  }

  HALOCONV_DEVICE bool leads() const { return member.rank == 0 && set < pool.sets; }

  // Merges part_of(entry) over the set. The thread that leads gets the result.
  template <class Part, class PartOf>
  HALOCONV_DEVICE Part merged(const PartOf& part_of) const {
    Part total[1] = {};
    const int end = set < pool.sets ? pool.members : 0;
    for (int first = member.rank; first < end; first += kInFlight * pool.teams.size) {
      Part parts[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) parts[i] = part_of(entry(lesser(first + i * pool.teams.size, end - 1)));
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * pool.teams.size < end) total[0].merge(parts[i]);
      }
    }
    merge_team(total, member.rank, pool.teams.size, 1);
    return total[0];
  }

 private:
  HALOCONV_DEVICE Entry entry(int number) const {
    Entry result;
    result.split = take_digit(number, pool.splits);
    result.channel = channel + take_digit(number, pool.width);
    result.sample = sample + number;
    result.index = (i64(result.sample) * pool.channels + result.channel) * pool.splits.value + result.split;
    result.pixels = lesser(pool.chunk_pixels, pool.pixels - result.split * pool.chunk_pixels);
    return result;
  }
};

template <class Spec>
struct PoolMoments {
  using T = typename Spec::T;
  using Real = Accumulator<T>;
  using Params = PoolMomentsParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 1;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const Pooler pooler(p.pool, ptx::block_index());
    take_turn();
    const auto total = pooler.merged<Spread<Real>>([&](const Entry& entry) {
      const auto pair = Pair<Real>::load(pairs_in(operands, p.source), entry.index);
      return Spread<Real>{Real(entry.pixels), pair.first, pair.second * Real(entry.pixels)};
    });
    if (!pooler.leads()) return;
    Pair<Real>{total.mean, total.variance()}.store(pairs_in(operands, p.destination), pooler.set);
    if (!p.updates_running) return;
    const auto update = [&](void* running, Real value) {
      const Real momentum = Real(operands.alpha), old = load_parameter<T>(running, pooler.set, p.narrow);
      store_parameter<T>(running, pooler.set, p.narrow, (1 - momentum) * old + momentum * value);
    };
    update(operands.extra[kRunningMean], total.mean);
    update(operands.extra[kRunningVariance], total.variance() * Real(p.unbias));
  }
};

// In place of the pass that would apply them. A thread takes one channel of one sample.
template <class Spec>
struct Factors {
  using Real = Accumulator<typename Spec::T>;
  using Params = FactorsParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 1;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const i64 index = i64(ptx::block_index()) * kThreads + ptx::thread_index();
    take_turn();
    if (index >= p.count) return;
    i64 sample = index;
    const int channel = int(take_digit(sample, p.channels));
    Channels<typename Spec::T, 1> terms;
    terms.load(operands, p.terms, int(sample), channel);
    terms.pass_on(operands, p.terms, int(sample), channel);
    ptx::store_global(static_cast<Real*>(operands.output) + index, terms.scale[0]);
    ptx::store_global(static_cast<Real*>(operands.extra[kShiftFactor]) + index, terms.map(0, -terms.mean[0]));
  }
};

template <class Spec>
struct PoolGradients {
  using T = typename Spec::T;
  using Real = Accumulator<T>;
  using Params = PoolGradientsParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 1;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    take_turn();
    if (ptx::block_index() < p.correction_blocks) {
      make_corrections(operands, p);
    } else {
      make_parameter_gradients(operands, p);
    }
  }

 private:
  HALOCONV_DEVICE static Sums<Real> sums_of(const Operands& operands, const Params& p, const Entry& entry, Real mean) {
    if (p.given_sums == 0) return Sums<Real>::load(operands, entry.index);
    const Real* given = static_cast<const Real*>(operands.extra[kGivenSums]) + entry.index;
    const Real sum = ptx::load_common<Real>(given + p.given_sums);
    return {sum, ptx::fma(-mean, sum, ptx::load_common<Real>(given)), 0};
  }

  HALOCONV_DEVICE static void make_corrections(const Operands& operands, const Params& p) {
    const Pooler pooler(p.corrections, ptx::block_index());
    const auto total = pooler.merged<Sums<Real>>([&](const Entry& entry) {
      Channels<T, 1> channel;
      channel.load(operands, p.terms, entry.sample, entry.channel);
      const Sums<Real> sums = sums_of(operands, p, entry, channel.mean[0]);
      const Real scale = channel.scale[0], inverse = channel.inverse_deviation[0];
      return Sums<Real>{scale * sums.at[0], scale * (sums.at[1] * inverse) * inverse, 0};
    });
    if (!pooler.leads()) return;
    const Pair<Real> means{total.at[0] * Real(p.inverse_count), total.at[1] * Real(p.inverse_count)};
    means.store(scratch_at<Real>(operands, p.scratch_offset), pooler.set);
  }

  HALOCONV_DEVICE static void make_parameter_gradients(const Operands& operands, const Params& p) {
    const Pooler pooler(p.parameters, ptx::block_index() - p.correction_blocks);
    const auto total = pooler.merged<Sums<Real>>([&](const Entry& entry) {
      Channels<T, 1> channel;
      channel.load(operands, p.terms, entry.sample, entry.channel);
      const Sums<Real> sums = sums_of(operands, p, entry, channel.mean[0]);
      Real dx = channel.scale[0] * sums.at[0];
      if (p.x_gradient_sum == XGradientSum::corrected) {
        const i64 statistic = statistic_of(p.terms, entry.sample, entry.channel);
        const auto corrections = Pair<Real>::load(scratch_at<Real>(operands, p.scratch_offset), statistic);
        dx -= corrections.first * Real(entry.pixels) + corrections.second * sums.at[2];
      }
      return Sums<Real>{sums.at[0], sums.at[1] * channel.inverse_deviation[0], dx};
    });
    if (!pooler.leads()) return;
    const auto put = [&](void* array, Real value) { store_parameter<T>(array, pooler.set, p.terms.narrow, value); };
    if (p.bias_gradient) put(operands.extra[kBiasGradient], total.at[0]);
    if (p.weight_gradient) put(operands.extra[kWeightGradient], total.at[1] * Real(p.terms.factor));
    if (p.x_gradient_sum == XGradientSum::unwanted) return;
    put(operands.extra[kXGradientSum], p.x_gradient_sum == XGradientSum::zero ? 0 : total.at[2]);
  }
};

}  // namespace haloconv::kernels::norm
