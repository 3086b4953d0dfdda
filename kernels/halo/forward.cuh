#pragma once

#include "epilogues/store.cuh"
#include "epilogues/store_by_pixel.cuh"
#include "halo/filter.cuh"
#include "halo/schedule.cuh"
#include "halo/swapped_tile.cuh"
#include "halo/tile.cuh"
#include "loaders/loader.cuh"
#include "loaders/pairing.cuh"
#include "pipeline/ping_pong.cuh"
#include "pipeline/ring.cuh"
#include "pipeline/warp_roles.cuh"
#include "winograd/f23.cuh"

namespace haloconv::kernels::halo {

// The forward pass and the data gradient. A loader brings each patch of the input, with its border, into shared
// memory once; every tap then multiplies it from another start address. Spec: T, the operands' type; Y; shape().
template <class Spec>
struct Forward {
  using T = typename Spec::T;
  using Params = ForwardParams;
  static constexpr int kThreads = Spec::shape().roles.threads(), kMinBlocks = 1;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    constexpr WarpRoles roles = Spec::shape().roles;
    const u32 filters_at = ptx::shared_base() + kSparesAt + Spec::shape().spare_bytes();
    const u32 barriers = filters_at + (kStreamed ? Filters::kBytes : p.slice_bytes);
    const Patches patches(ptx::shared_base(), barriers);
    const Filters filters(filters_at, barriers + Patches::kBarrierBytes);
    const u32 ping_pongs = barriers + Patches::kBarrierBytes + Filters::kBarrierBytes;
    if (ptx::thread_index() == 0) {
      TensorCores::init(ping_pongs);
      patches.init(Loader::kArrivals, 4 * roles.consumers);
      filters.init(1, 4 * roles.consumers);
    }
    prefetch_maps<Spec::shape().input.maps() + (Spec::shape().filter_form != kPacked)>(operands);
    if constexpr (Spec::shape().run > 0) clear_tails();
    ptx::sync_block();
    ptx::release_next_grid();

    take_roles<Spec>([&](int group) { multiply(operands, p, patches, filters, TensorCores(ping_pongs, group), group); },
                     [&](int thread) {
                       if (thread == 128 * roles.producers - 32) FilterLoader<Spec>::run(operands, p, filters);
                       // Where registers are few, a team that is known to agree walks the schedule in uniform ones.
                       const int first = Loader::kLandings > 0 ? ptx::shuffle(thread, 0) : thread;
                       if (first >= roles.teams * kTeamThreads) return;
                       load_patches(operands, p, patches, first / kTeamThreads, thread % kTeamThreads);
                     });
  }

 private:
  struct Input {
    HALOCONV_DEVICE static constexpr Feed feed() { return Spec::shape().input; }
  };
  static constexpr bool kStreamed = Spec::shape().filter_stages > 0;
  static constexpr int kTaps = Spec::shape().taps(), kTapBytes = Spec::shape().tap_bytes();
  static constexpr int kTeamThreads = Spec::shape().roles.team_threads;
  static constexpr bool kPaired = Spec::shape().paired();
  using Loader = If<kPaired, loaders::Pairing<T, Input, kTeamThreads>, loaders::Loader<T, Input, kTeamThreads>>;
  using Patches = Ring<Spec::shape().stages, Spec::shape().stage_bytes(), Loader::kLandings, Spec::shape().roles.teams>;
  static constexpr int kSparesAt = Patches::kBytes + Spec::shape().staging_bytes;
  using Sums = If<Spec::shape().swapped_operands != 0, SwappedTile<Spec>, Tile<Spec>>;
  using Moments = epilogues::Running<Sums>;
  using Store = epilogues::Store<typename Spec::Y, Sums>;
  using Filters = Ring<kStreamed ? Spec::shape().filter_stages : 1, kTapBytes>;
  using TensorCores = PingPongBarrier<Spec::shape().roles.consumers>;
  using Work = Schedule<Spec>;
  using Step = typename Work::Step;

  // A flat tile reads past the end of its patch, where the last of its shared zeros belong. No loader writes there.
  HALOCONV_DEVICE static void clear_tails() {
    constexpr Patch patch = Spec::shape().input.patch;
    constexpr int kLoaded = patch.planes * patch.rows * patch.row_bytes;
#pragma unroll 1
    for (int offset = kLoaded + 16 * ptx::thread_index(); offset < patch.bytes(); offset += 16 * kThreads) {
#pragma unroll
      for (int stage = 0; stage < Spec::shape().stages; ++stage)
        ptx::store_shared(ptx::shared_base() + stage * Spec::shape().stage_bytes() + offset, Words4{});
    }
    ptx::fence_async_proxy();
  }

  HALOCONV_DEVICE static void load_patches(const Operands& operands, const Params& p, Patches patches, int team,
                                           int thread) {
    const loaders::Sources sources{{operands.image, operands.maps[0], p.input}, operands.maps[1], p.assembly, operands};
    Turns<Spec::shape().roles.teams> turns(team);
    Work::for_each_step(p, [&](const Step& step) {
      Work::for_each_patch(p, step, [&](const Corner& corner, int) {
        if (turns.next_is_mine()) load_patch(sources, corner, step.term, patches, team, thread);
        patches.advance();
      });
    });
  }

  HALOCONV_DEVICE static void load_patch(const loaders::Sources& sources, const Corner& corner, int term,
                                         const Patches& patches, int team, int thread) {
    if constexpr (kPaired) {
      const winograd::Inputs inputs = winograd::inputs_of(term);
      const auto further = [&](int by) {
        Corner at = corner;
        (Spec::shape().depth.paired ? at.plane : at.row) += by;
        return at;
      };
      const u32 spare = ptx::shared_base() + kSparesAt + team * Spec::shape().stage_bytes();
      Loader::load(sources, {further(inputs.first), further(inputs.second), inputs.sign}, spare, patches, team, thread);
    } else {
      Loader::load(sources, corner, patches.data(), patches, thread);
    }
  }

  HALOCONV_DEVICE static void multiply(const Operands& operands, const Params& p, Patches patches, Filters filters,
                                       TensorCores ping_pong, int group) {
    ptx::wait_for_previous_grid();
    if constexpr (!kStreamed) filters.wait_for_data();
    Sums tile(group);
    winograd::WaitingSums<Sums::kSums> waiting;
    Moments moments;
    const auto take = [&](const Step& step) {
      constexpr bool kPromotes = Spec::shape().promotes;
      if (Store::kPrefetches && step.stores)
        Store{tile, operands, p.output, Work::output_corner(p, step), p.slope, p.norm, moments}.prefetch_residual();
      float promoted[Sums::kSums] = {};
      Work::for_each_patch(p, step, [&](const Corner&, int number) {
        add_patch(tile, patches, filters, ping_pong, number);
#pragma unroll
        for (int i = 0; i < Sums::kSums * kPromotes; ++i) promoted[i] += tile[i], tile[i] = 0;
      });
#pragma unroll
      for (int i = 0; i < Sums::kSums * kPromotes; ++i) tile[i] = promoted[i];
      if (step.stores) {
        store(tile, operands, p, Work::output_corner(p, step), moments);
        if constexpr (kPaired) waiting.reopen(step.is_last_term, tile);
      } else if constexpr (kPaired) {
        waiting.follow(tile);
      }
      if constexpr (!kPaired) tile.rotate();
    };
    Work::for_each_step(p, take, [&](const Step& step, int item) {
      if constexpr (Spec::shape().output.moments) flush_after_sample(moments, operands, p, step, item);
    });
  }

  HALOCONV_DEVICE static void store(Sums& tile, const Operands& operands, const Params& p, const Corner& at,
                                    Moments& moments) {
    const u32 staging = ptx::shared_base() + Patches::kBytes;
    tile.finish();
    if constexpr (Spec::shape().output.by_pixel) {
      epilogues::StoreByPixel<typename Spec::Y, Sums>::run(tile, operands, p.output, at, staging);
    } else {
      Store{tile, operands, p.output, at, p.slope, p.norm, moments, p.channels, staging}.run();
    }
  }

  // Samples come one after the other, and the grid is a multiple of the slices, so a block keeps its channels.
  HALOCONV_DEVICE static void flush_after_sample(Moments& moments, const Operands& operands, const Params& p,
                                                 const Step& step, int item) {
    const int in_sample = item - step.sample * p.items_per_sample, thread = ptx::here(ptx::thread_index());
    if (in_sample + ptx::block_count() < p.items_per_sample) return;
    const int worker = divide(in_sample % ptx::block_count(), p.slices);
    constexpr u32 kWarps = Spec::shape().warps_of_channel();
    const int share = worker * kWarps + u32(thread) / 32 % kWarps;
    const Corner at = Work::output_corner(p, step);
    const int channel = at.channel + Sums::first_channel(thread);
    auto* shares = static_cast<epilogues::Summary*>(operands.scratch) + (at.sample * p.channels + channel) * p.shares;
    moments.flush(shares + share, p.shares, at.channel_end - channel, Spec::shape().output.channel_vector);
  }

  HALOCONV_DEVICE static void add_patch(Sums& tile, Patches& patches, Filters& filters, TensorCores& ping_pong,
                                        int number) {
    // The turn leaves before the end of a turn, since the next warpgroup takes a while to start.
    constexpr int kTurn = greater(Spec::shape().turn_taps, 1), kPassAfter = greater(kTurn - 2 - kTurn / 8, 0);
    constexpr bool kTakesTurns = Spec::shape().turn_taps > 0;
    [[maybe_unused]] constexpr int kUnrolledTaps = Spec::shape().loops_over_taps() ? 1 : kTaps;
    patches.wait_for_data();
    const Descriptor pixels = tile.pixels(patches.data());
    tile.pin();
#pragma unroll kUnrolledTaps
    for (int tap = 0; tap < kTaps; ++tap) {
      if constexpr (kStreamed) filters.wait_for_data();
      if (kTakesTurns && tap % kTurn == 0) ping_pong.take();
      if (kStreamed || tap == 0) ptx::wgmma_fence();
      tile.multiply(pixels, filters.data() + (kStreamed ? 0 : (number * kTaps + tap) * kTapBytes), tap);
      if (kStreamed || tap == kTaps - 1) ptx::wgmma_commit();
      if (kTakesTurns && tap % kTurn == kPassAfter) ping_pong.pass();
      if constexpr (kStreamed) {
        if (tap > 0) {
          ptx::wgmma_wait<1>();
          filters.release(1);
        }
        filters.advance();
      }
    }
    ptx::wgmma_wait<0>();
    tile.pin();
    if constexpr (kStreamed) filters.release(1);
    patches.release();
    patches.advance();
  }
};

}  // namespace haloconv::kernels::halo
