#pragma once

#include "halo/brick.cuh"
#include "halo/crew.cuh"
#include "halo/products.cuh"
#include "halo/ring.cuh"
#include "loaders/loader.cuh"

namespace haloconv::kernels::halo {

// The weight gradient. Each of a brick's workers sums it over a share of the pixels and leaves that in the scratch,
// for halo/sum_bricks.cuh to add in a fixed order. Spec: T, shape().
template <class Spec>
struct Correlate {
  using T = typename Spec::T;
  using Params = CorrelateParams;
  static constexpr int kThreads = Spec::shape().crew.threads(), kMinBlocks = 1;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    constexpr Crew crew = Spec::shape().crew;
    const Stages ring(ptx::shared_base(), ptx::shared_base() + Stages::kBytes);
    if (ptx::thread_index() == 0) ring.init(XLoader::kArrivals + YLoader::kArrivals, 4 * crew.multipliers);
    prefetch_maps<Spec::shape().x.maps() + Spec::shape().y.maps()>(operands);
    ptx::sync_block();
    ptx::release_next_grid();

    int worker = ptx::block_index();
    const Brick brick(p.bricks, take_digit(worker, p.bricks.count));
    take_roles<Spec>([&](int group) { multiply(operands, p, brick, worker, ring, group); },
                     [&](int thread) {
                       if (thread < crew.teams * crew.team_threads) load(operands, p, brick, worker, ring, thread);
                     });
  }

 private:
  struct X {
    HALOCONV_DEVICE static constexpr Feed feed() { return Spec::shape().x; }
  };
  struct Y {
    HALOCONV_DEVICE static constexpr Feed feed() { return Spec::shape().y; }
  };
  static constexpr int kTeamThreads = Spec::shape().crew.team_threads;
  static constexpr int kEarlierPlanes = Spec::shape().depth_taps - 1;
  using XLoader = loaders::Loader<T, X, kTeamThreads>;
  using YLoader = loaders::Reader<T, Y, kTeamThreads>;
  using Stages = Ring<Spec::shape().stages, Spec::shape().stage_bytes(), XLoader::kLandings, Spec::shape().crew.teams>;

  // Calls visit(x, y, multiplies) for each plane of an item. The first few only bring the earlier planes of x.
  template <class Visit>
  HALOCONV_DEVICE static void for_each_step(const Params& p, const Brick& brick, int item, Visit visit) {
    constexpr CorrelateShape shape = Spec::shape();
    const int column = take_digit(item, p.width.tiles) * shape.width.tile;
    const int row = take_digit(item, p.height.tiles) * shape.height.tile;
    const int first = take_digit(item, p.depth.tiles) * p.segment;
    const int x_channel = brick.group * p.bricks.x_per_group, y_channel = brick.group * p.bricks.y_per_group;
    Corner x{item, x_channel + brick.x_block * shape.x_channels(), x_channel + p.bricks.x_per_group};
    Corner y{item, y_channel + brick.y_block * shape.y_channels(), y_channel + p.bricks.y_per_group};
    x.column = column * shape.width.stride + brick.column_tap * p.width.dilation - p.width.pad;
    y.column = column;
    if constexpr (shape.row_shifts > 1) {
      x.row = row;
      y.row = row + p.height.pad - (shape.height.taps - 1) * shape.height.dilation;
    } else {
      x.row = row * shape.height.stride + brick.row_tap * p.height.dilation - p.height.pad;
      y.row = row;
    }
    const int end = lesser(first + p.segment, p.y.planes);
#pragma unroll 1
    for (int plane = first - kEarlierPlanes; plane < end; ++plane) {
      x.plane = plane * p.depth_stride + brick.depth_tap * p.depth.dilation + kEarlierPlanes - p.depth.pad;
      y.plane = plane >= first ? plane : -1;
      const bool counts = kEarlierPlanes > 0 || shape.x.assembly.moves_planes() || within(x.plane, p.x.planes);
      if (counts) visit(x, y, kEarlierPlanes == 0 || plane >= first);
    }
  }

  HALOCONV_DEVICE static void load(const Operands& operands, const Params& p, const Brick& brick, int worker,
                                   Stages ring, int thread) {
    const Source first{p.swapped ? operands.other : operands.image, operands.maps[0], p.x};
    const loaders::Sources xs{first, operands.maps[1], p.assembly, operands};
    const Source ys{p.swapped ? operands.image : operands.other, operands.maps[Spec::shape().x.maps()], p.y};
    Turns<Spec::shape().crew.teams> turns(thread / kTeamThreads);
#pragma unroll 1
    for (int item = worker; item < p.items; item += p.workers) {
      for_each_step(p, brick, item, [&](const Corner& x, const Corner& y, bool multiplies) {
        if (turns.next_is_mine()) {
          if (multiplies || !Spec::shape().skips_padding()) {
            YLoader::load(ys, y, ring.data() + Spec::shape().x_bytes(), ring, thread % kTeamThreads);
          } else if (thread % kTeamThreads == 0) {
            ring.wait_for_room();
            ptx::arrive(ring.full(), YLoader::kArrivals);
          }
          XLoader::load(xs, x, ring.data(), ring, thread % kTeamThreads);
        }
        ring.advance();
      });
    }
  }

  HALOCONV_DEVICE static void multiply(const Operands& operands, const Params& p, const Brick& brick, int worker,
                                       Stages ring, int group) {
    float* partial = static_cast<float*>(operands.scratch) + i64(ptx::block_index()) * Spec::shape().brick();
    int filling = kEarlierPlanes;
    // The tensor cores round their sums toward zero, so a long chain would drift.
#pragma unroll 1
    for (int item = worker, chain = 0; item < p.items; ++chain) {
      Products<Spec> products(group);
#pragma unroll 1
      for (int i = 0; i < p.chain_items && item < p.items; ++i, item += p.workers) {
        for_each_step(p, brick, item, [&](const Corner& x, const Corner&, bool multiplies) {
          ring.wait_for_data();
          if (multiplies && !products.reads_only_padding(x.plane, p.x.planes)) products.add(ring);
          if (filling > 0) {
            --filling;
          } else {
            ring.release(kEarlierPlanes);
          }
          ring.advance();
        });
      }
      if constexpr (Spec::shape().in_place) {
        products.finish(operands, p, brick);
      } else {
        products.flush(partial, chain > 0);
      }
    }
  }
};

}  // namespace haloconv::kernels::halo
