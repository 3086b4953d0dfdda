#pragma once

#include "norm/terms.cuh"
#include "norm/walk.cuh"

// The norms over the channels of each pixel. The threads of one row of a Walk are a team, which holds all of a
// position's channels in registers, so that memory is read once.
// Spec: as for Place, kActivation, kResidual; kTeam, a power of two; kSlots, the vectors that a thread holds; and
// kRounds, whether there are more channels than that, which are then read again.
namespace haloconv::kernels::norm {

template <class Spec>
struct PixelTeam {
  using At = Place<Spec>;
  using T = typename Spec::T;
  using Real = typename At::Real;
  using Values = typename At::Values;
  static constexpr int kSlots = Spec::kSlots, kChannels = At::kChannels, kPixels = At::kPixels;
  static constexpr int kRows = kBlockThreads / Spec::kTeam, kSlotChannels = Spec::kTeam * kChannels;
  static constexpr int kRoundChannels = kSlots * kSlotChannels;

  const Operands& operands;
  const PixelParams& p;
  At place;
  Affine<T, kChannels> affine[kSlots];
  Values x[kSlots], residual[kSlots], gradient[kSlots];
  i64 position;  // Threads past the chunk's end repeat its last, since all take part in the sums.
  bool inside;
  int round = 0;  // The first channel of what the team holds.

  HALOCONV_DEVICE PixelTeam(const Operands& operands, const PixelParams& p)
      : operands(operands), p(p), place(p.sweep.walk, true) {
    take_turn();
    if constexpr (!Spec::kRounds) load_affine();
  }

  HALOCONV_DEVICE void go_to(i64 first) {
    inside = first + place.row < place.end;
    position = inside ? first + place.row : place.end - 1;
  }

  HALOCONV_DEVICE int channel(int slot) const { return round + slot * kSlotChannels + place.channel; }
  HALOCONV_DEVICE bool has(int slot) const { return channel(slot) < place.walk.channels; }

  // Calls visit(slot) for each vector of this thread at the position. Unless there are rounds, only the first call
  // after go_to reads memory.
  template <bool First, bool Backward, class Visit>
  HALOCONV_DEVICE void for_each_slot(const Visit& visit) {
    const int end = Spec::kRounds ? place.walk.channels : 1;
    for (round = 0; round < end; round += kRoundChannels) {
      if constexpr (First || Spec::kRounds) load(x, operands.image, place.walk.x);
      if constexpr (First != bool(Spec::kRounds)) {
        if constexpr (Spec::kResidual) load(residual, operands.extra[kResidual], place.walk.residual);
        if constexpr (Backward) load(gradient, operands.other, place.walk.y);
      }
      if constexpr (!First && Spec::kRounds) load_affine();
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        if (has(slot)) visit(slot);
      }
    }
  }

  // Every thread of the team gets the same totals.
  HALOCONV_DEVICE static void add_up(Real (&sums)[kPixels]) {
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
      for (int j = 0; j < kPixels; ++j) ptx::store_shared(shared + j * kPlane + thread * sizeof(Real), sums[j]);
      ptx::sync_block();
#pragma unroll
      for (int j = 0; j < kPixels; ++j) {
        sums[j] = 0;
#pragma unroll
        for (int other = 0; other < kSpan; other += kApart) {
          sums[j] += ptx::load_shared<Real>(shared + j * kPlane + (first + other) * sizeof(Real));
        }
      }
      ptx::sync_block();
    }
  }

  // Reads the position, and gives each pixel's scale before the limit.
  template <bool Backward>
  HALOCONV_DEVICE void measure(Real (&scales)[kPixels]) {
#pragma unroll
    for (Real& scale : scales) scale = 0;
    for_each_slot<true, Backward>([&](int slot) {
#pragma unroll
      for (int j = 0; j < Spec::kVector; ++j)
        scales[j % kPixels] = ptx::fma(x[slot][j], x[slot][j], scales[j % kPixels]);
    });
    add_up(scales);
#pragma unroll
    for (Real& scale : scales) scale = ptx::rsqrt(ptx::fma(scale, Real(p.weight), Real(p.eps)));
  }

  HALOCONV_DEVICE Real limited(Real scale) const { return lesser(scale, Real(p.limit)); }

  HALOCONV_DEVICE Real argument(int slot, int j, Real normalised) const {
    const Real value = ptx::fma(normalised, affine[slot].weight[j % kChannels], affine[slot].bias[j % kChannels]);
    if constexpr (Spec::kResidual) return value + residual[slot][j];
    return value;
  }

  HALOCONV_DEVICE void store(int slot, void* tensor, const Strides& strides,
                             const Real (&values)[Spec::kVector]) const {
    if (inside) place.store(tensor, strides, position, channel(slot), Values::of(values));
  }

 private:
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
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 2, kPixels = Team::kPixels;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    Team team(operands, p);
    for (i64 first = team.place.begin; first < team.place.end; first += Team::kRows) {
      team.go_to(first);
      Real scales[kPixels];
      team.template measure<false>(scales);
      team.template for_each_slot<false, false>([&](int slot) {
        Real y[Spec::kVector];
#pragma unroll
        for (int j = 0; j < Spec::kVector; ++j) {
          const Real argument = team.argument(slot, j, team.x[slot][j] * team.limited(scales[j % kPixels]));
          y[j] = activate<Spec::kActivation>(argument, Real(p.sweep.terms.slope));
        }
        team.store(slot, operands.output, p.sweep.walk.y, y);
      });
    }
  }
};

// With u the normalised x and v its gradient, the gradient of x is scale * (v - u * sum(u * v) * weight). A scale at
// its limit is a constant, which leaves scale * v.
template <class Spec>
struct PixelBackward {
  using Team = PixelTeam<Spec>;
  using Real = typename Team::Real;
  using Params = PixelParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 2, kPixels = Team::kPixels;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const Walk& walk = p.sweep.walk;
    Team team(operands, p);
    for (i64 first = team.place.begin; first < team.place.end; first += Team::kRows) {
      team.go_to(first);
      Real scales[kPixels], dots[kPixels] = {};
      team.template measure<true>(scales);
      const auto normalised = [&](int slot, int j) { return team.x[slot][j] * team.limited(scales[j % kPixels]); };
      const auto weight = [&](int slot, int j) { return team.affine[slot].weight[j % Team::kChannels]; };
      const auto through_activation = [&](int slot, int j) {
        const Real argument = team.argument(slot, j, normalised(slot, j));
        return activation_gradient<Spec::kActivation>(argument, Real(p.sweep.terms.slope), team.gradient[slot][j]);
      };

      team.template for_each_slot<false, true>([&](int slot) {
#pragma unroll
        for (int j = 0; j < Spec::kVector; ++j) {
          dots[j % kPixels] += through_activation(slot, j) * weight(slot, j) * normalised(slot, j);
        }
      });
      Team::add_up(dots);
#pragma unroll
      for (int j = 0; j < kPixels; ++j) dots[j] = scales[j] > Real(p.limit) ? 0 : dots[j] * Real(p.weight);

      team.template for_each_slot<false, true>([&](int slot) {
        Real g[Spec::kVector], dx[Spec::kVector];
#pragma unroll
        for (int j = 0; j < Spec::kVector; ++j) {
          g[j] = through_activation(slot, j);
          dx[j] =
              team.limited(scales[j % kPixels]) * (g[j] * weight(slot, j) - normalised(slot, j) * dots[j % kPixels]);
        }
        if (p.sweep.x_gradient) team.store(slot, operands.output, walk.x_gradient, dx);
        if (p.sweep.residual_gradient) team.store(slot, operands.extra[kResidualGradient], walk.residual_gradient, g);
      });

      if (!p.keeps_scales || !team.inside || team.place.column != 0) continue;
      const i64 pixel = (team.place.sample * walk.positions + team.position) * kPixels;
#pragma unroll
      for (int j = 0; j < kPixels; ++j) {
        ptx::store_global(scratch_at<Real>(operands, p.sweep.scratch_offset + pixel + j), team.limited(scales[j]));
      }
    }
  }
};

}  // namespace haloconv::kernels::norm
