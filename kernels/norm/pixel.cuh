#pragma once

#include "norm/merge.cuh"
#include "norm/terms.cuh"
#include "norm/walk.cuh"

// The norms over the channels of each pixel. The threads of one row of a Walk are a team, which holds all of a
// position's channels in registers, so that memory is read once.
// Spec: as for Place, kActivation, kResidual; kTeam, a power of two; kSlots, the vectors that a thread holds;
// kRounds, whether there are more channels than that, which are then read again; kCentres, for a layer norm; and kSums,
// whether the backward pass also sums the parameters' gradients.
namespace haloconv::kernels::norm {

// What a walk over a position's channels needs: x for the first time, x again, or every operand.
enum class Reading { first, again, all };

template <class Spec>
struct PixelTeam {
  using At = Place<Spec>;
  using T = typename Spec::T;
  using Real = typename At::Real;
  using Values = typename At::Values;
  static constexpr int kSlots = Spec::kSlots, kChannels = At::kChannels, kPixels = At::kPixels;
  static constexpr int kRows = kBlockThreads / Spec::kTeam, kSlotChannels = Spec::kTeam * kChannels;
  static constexpr int kRoundChannels = kSlots * kSlotChannels;
  // The backward pass has few blocks, which wait at barriers. Where registers allow, it reads one position ahead.
  static constexpr bool kReadsAhead =
      Spec::kChannelsInner && !Spec::kRounds && !Spec::kResidual && Spec::kActivation == kNoActivation;

  struct Ahead {
    Values x[kSlots], gradient[kSlots];
    Real means[kPixels], scales[kPixels];
  };

  const Operands& operands;
  const PixelParams& p;
  const Real weight, limit;
  At place;
  Affine<T, kChannels> affine[kSlots];
  Values x[kSlots], residual[kSlots], gradient[kSlots];
  Real means[kPixels] = {}, scales[kPixels];  // The scales are before their limit.
  i64 position;  // Threads past the chunk's end repeat its last, since all take part in the sums.
  bool inside;
  int round = 0;  // The first channel of what the team holds.

  HALOCONV_DEVICE PixelTeam(const Operands& operands, const PixelParams& p)
      : operands(operands), p(p), weight(Real(p.weight)), limit(Real(p.limit)), place(p.sweep.walk, true) {
    take_turn();
    if constexpr (!Spec::kRounds) load_affine();
  }

  HALOCONV_DEVICE void go_to(i64 first) {
    inside = first + place.row < place.end;
    position = inside ? first + place.row : place.end - 1;
  }

  HALOCONV_DEVICE Ahead read_ahead(i64 first) {
    Ahead ahead{};
    go_to(first);
    load(ahead.x, operands.image, place.walk.x);
    load(ahead.gradient, operands.other, place.walk.y);
    if (p.sweep.terms.saves) restore(ahead.means, ahead.scales);
    return ahead;
  }
  HALOCONV_DEVICE void take(const Ahead& ahead) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) x[slot] = ahead.x[slot], gradient[slot] = ahead.gradient[slot];
    means[0] = ahead.means[0], scales[0] = ahead.scales[0];
  }

  HALOCONV_DEVICE int channel(int slot) const {
    return (Spec::kRounds ? round : 0) + slot * kSlotChannels + place.channel;
  }
  HALOCONV_DEVICE bool has(int slot) const {
    return (!Spec::kRounds && slot < kSlots - 1) || channel(slot) < place.walk.channels;
  }

  // Calls visit(slot) for each vector of this thread at the position. Unless there are rounds, only the first call
  // after go_to reads memory.
  template <Reading kReading, bool Backward, class Visit>
  HALOCONV_DEVICE void for_each_slot(const Visit& visit) {
    const int end = Spec::kRounds ? place.walk.channels : 1;
    constexpr bool kIsFirst = kReading == Reading::first && !(Backward && kReadsAhead);
    for (round = 0; round < end; round += kRoundChannels) {
      if constexpr (kIsFirst || Spec::kRounds) load(x, operands.image, place.walk.x);
      if constexpr (Spec::kRounds ? kReading == Reading::all : kIsFirst) {
        if constexpr (Spec::kResidual) load(residual, operands.extra[kResidual], place.walk.residual);
        if constexpr (Backward) load(gradient, operands.other, place.walk.y);
        if constexpr (Spec::kRounds) load_affine();
      }
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        if (has(slot)) visit(slot);
      }
    }
  }

  // Every thread of the team gets the same totals.
  template <int Count>
  HALOCONV_DEVICE static void add_up(Real (&sums)[Count]) {
    constexpr int kStep = Spec::kChannelsInner ? 1 : kRows, kSpan = kStep * Spec::kTeam;
#pragma unroll
    for (int mask = kStep; mask < lesser(kSpan, 32); mask *= 2) {
#pragma unroll
      for (Real& sum : sums) sum += ptx::shuffle_xor(sum, mask);
    }
    if constexpr (kSpan > 32 && Spec::kTeam > 1) {
      constexpr int kApart = greater(kStep, 32), kPlane = kBlockThreads * sizeof(Real);
      const int thread = ptx::thread_index(), first = thread / kSpan * kSpan + thread % kApart;
      const u32 shared = ptx::shared_base();
#pragma unroll
      for (int j = 0; j < Count; ++j) ptx::store_shared(shared + j * kPlane + thread * sizeof(Real), sums[j]);
      ptx::sync_block();
#pragma unroll
      for (int j = 0; j < Count; ++j) {
        sums[j] = 0;
#pragma unroll
        for (int other = 0; other < kSpan; other += kApart) {
          sums[j] += ptx::load_shared<Real>(shared + j * kPlane + (first + other) * sizeof(Real));
        }
      }
      ptx::sync_block();
    }
  }

  // Reads the position, and finds each pixel's mean and scale.
  template <bool Backward>
  HALOCONV_DEVICE void measure() {
    if (Backward && p.sweep.terms.saves) {
      if constexpr (kReadsAhead) return;
      if constexpr (!Spec::kRounds) for_each_slot<Reading::first, Backward>([](int) {});
      return restore(means, scales);
    }
    if constexpr (Spec::kCentres) find_means<Backward>();
    // The sums of the squares, and then of the distances from the means, which are what their rounding left.
    Real sums[(1 + Spec::kCentres) * kPixels] = {};
    for_each_slot<Spec::kCentres ? Reading::again : Reading::first, Backward>([&](int slot) {
#pragma unroll
      for (int j = 0; j < Spec::kVector; ++j) {
        sums[j % kPixels] = ptx::fma(centred(slot, j), centred(slot, j), sums[j % kPixels]);
        if constexpr (Spec::kCentres) sums[kPixels + j % kPixels] += centred(slot, j);
      }
    });
    add_up(sums);
#pragma unroll
    for (int j = 0; j < kPixels; ++j) {
      if constexpr (Spec::kCentres) {
        const Real step = sums[kPixels + j] * weight, squares = ptx::fma(-step, sums[kPixels + j], sums[j]);
        means[j] += step;
        sums[j] = squares < 0 ? 0 : squares;
      }
      scales[j] = ptx::rsqrt(ptx::fma(sums[j], weight, Real(p.eps)));
    }
  }

  HALOCONV_DEVICE Real scale(int j) const { return is_limited(j) ? limit : scales[j % kPixels]; }
  // Only an l2 norm has a limit.
  HALOCONV_DEVICE bool is_limited(int j) const { return !Spec::kCentres && scales[j % kPixels] > limit; }
  HALOCONV_DEVICE Real normalised(int slot, int j) const { return centred(slot, j) * scale(j); }

  // Writes the position's means and scales, from one thread of the team.
  HALOCONV_DEVICE void save(void* of_means, void* of_scales, bool narrow) const {
    if (!inside || place.column != 0) return;
#pragma unroll
    for (int j = 0; j < kPixels; ++j) {
      if constexpr (Spec::kCentres) store_parameter<T>(of_means, pixel() + j, narrow, means[j]);
      store_parameter<T>(of_scales, pixel() + j, narrow, scale(j));
    }
  }

  HALOCONV_DEVICE Real argument(int slot, int j) const {
    const Real value =
        ptx::fma(normalised(slot, j), affine[slot].weight[j % kChannels], affine[slot].bias[j % kChannels]);
    if constexpr (Spec::kResidual) return value + residual[slot][j];
    return value;
  }

  HALOCONV_DEVICE void store(int slot, void* tensor, const Strides& strides,
                             const Real (&values)[Spec::kVector]) const {
    if (inside) place.store(tensor, strides, position, channel(slot), Values::of(values));
  }

 private:
  HALOCONV_DEVICE i64 pixel() const { return (place.sample * place.walk.positions + position) * kPixels; }
  HALOCONV_DEVICE Real centred(int slot, int j) const {
    return Spec::kCentres ? x[slot][j] - means[j % kPixels] : x[slot][j];
  }

  template <bool Backward>
  HALOCONV_DEVICE void find_means() {
#pragma unroll
    for (Real& mean : means) mean = 0;
    for_each_slot<Reading::first, Backward>([&](int slot) {
#pragma unroll
      for (int j = 0; j < Spec::kVector; ++j) means[j % kPixels] += x[slot][j];
    });
    add_up(means);
#pragma unroll
    for (Real& mean : means) mean *= weight;
  }

  HALOCONV_DEVICE void restore(Real (&means)[kPixels], Real (&scales)[kPixels]) const {
    const bool narrow = p.sweep.terms.narrow_saved;
    if constexpr (Spec::kCentres) load_parameters<T>(means, operands.extra[kSavedMean], pixel(), narrow);
    load_parameters<T>(scales, operands.extra[kSavedSpread], pixel(), narrow);
  }

  HALOCONV_DEVICE int some_channel(int slot) const { return has(slot) ? channel(slot) : 0; }

  HALOCONV_DEVICE void load(Values (&values)[kSlots], const void* tensor, const Strides& strides) const {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) values[slot] = place.load(tensor, strides, position, some_channel(slot));
  }
  HALOCONV_DEVICE void load_affine() {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      affine[slot].load(operands, p.sweep.terms, place.sample, some_channel(slot));
    }
  }
};

template <class Spec>
struct PixelForward {
  using Team = PixelTeam<Spec>;
  using Real = typename Team::Real;
  using Params = PixelParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 2;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const Terms& terms = p.sweep.terms;
    Team team(operands, p);
    const Results<Spec> results(operands, team.place, terms.y_scale);
    for (i64 first = team.place.begin; first < team.place.end; first += Team::kRows) {
      team.go_to(first);
      team.template measure<false>();
      team.template for_each_slot<Reading::all, false>([&](int slot) {
        Real y[Spec::kVector];
#pragma unroll
        for (int j = 0; j < Spec::kVector; ++j)
          y[j] = activate<Spec::kActivation>(team.argument(slot, j), Real(terms.slope));
        if (team.inside) results.store(team.position, team.channel(slot), y);
      });
      if (terms.saves) team.save(operands.extra[kSavedMean], operands.extra[kSavedSpread], terms.narrow_saved);
    }
  }
};

// With u the normalised x and v its gradient, the gradient of x is scale * (v - u * sum(u * v) * weight). A scale at
// its limit is a constant, which leaves scale * v. In a layer norm, v first loses its mean.
template <class Spec>
struct PixelBackward {
  using Team = PixelTeam<Spec>;
  using Real = typename Team::Real;
  using Params = PixelParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 2, kPixels = Team::kPixels, kChannels = Team::kChannels;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    Team team(operands, p);
    Sums<Real> sums[Spec::kSlots][kChannels] = {};
    typename Team::Ahead ahead;
    if constexpr (Team::kReadsAhead) ahead = team.read_ahead(team.place.begin);
    for (i64 first = team.place.begin; first < team.place.end; first += Team::kRows) {
      if constexpr (Team::kReadsAhead) {
        team.take(ahead);
        ahead = team.read_ahead(first + Team::kRows);
      }
      team.go_to(first);
      team.template measure<true>();
      pass_back(team, sums);
      Real* const kept = scratch_at<Real>(operands, p.sweep.scratch_offset);
      if (Spec::kRounds && p.keeps_scales) team.save(kept + p.sweep.means_offset, kept, false);
    }
    if constexpr (Spec::kSums) {
#pragma unroll
      for (int slot = 0; slot < Spec::kSlots; ++slot) {
        leave_sums(operands, team.place, team.place.channel + slot * Team::kSlotChannels, sums[slot]);
        ptx::sync_block();
      }
    }
  }

 private:
  HALOCONV_DEVICE static void pass_back(Team& team, Sums<Real> (&sums)[Spec::kSlots][kChannels]) {
    const SweepParams& p = team.p.sweep;
    const auto weight = [&](int slot, int j) { return team.affine[slot].weight[j % kChannels]; };
    const auto through_activation = [&](int slot, int j) {
      return activation_gradient<Spec::kActivation>(team.argument(slot, j), Real(p.terms.slope),
                                                    team.gradient[slot][j]);
    };

    Real means[(1 + Spec::kCentres) * kPixels] = {};  // Of u * v, and then of v.
    team.template for_each_slot<Reading::all, true>([&](int slot) {
#pragma unroll
      for (int j = 0; j < Spec::kVector; ++j) {
        const Real g = through_activation(slot, j), u = team.normalised(slot, j), v = g * weight(slot, j);
        means[j % kPixels] += v * u;
        if constexpr (Spec::kCentres) means[kPixels + j % kPixels] += v;
        Sums<Real>& into = sums[slot][j % kChannels];
        if (Spec::kSums && team.inside) into = {into.at[0] + g, ptx::fma(g, u, into.at[1]), 0};
      }
    });
    Team::add_up(means);
#pragma unroll
    for (int j = 0; j < (1 + Spec::kCentres) * kPixels; ++j) means[j] = team.is_limited(j) ? 0 : means[j] * team.weight;

    team.template for_each_slot<Reading::all, true>([&](int slot) {
      Real g[Spec::kVector], dx[Spec::kVector];
#pragma unroll
      for (int j = 0; j < Spec::kVector; ++j) {
        g[j] = through_activation(slot, j);
        Real v = g[j] * weight(slot, j);
        if constexpr (Spec::kCentres) v -= means[kPixels + j % kPixels];
        dx[j] = team.scale(j) * (v - team.normalised(slot, j) * means[j % kPixels]);
      }
      if (p.x_gradient) team.store(slot, team.operands.output, p.walk.x_gradient, dx);
      if (p.residual_gradient) team.store(slot, team.operands.extra[kResidualGradient], p.walk.residual_gradient, g);
    });
  }
};

}  // namespace haloconv::kernels::norm
