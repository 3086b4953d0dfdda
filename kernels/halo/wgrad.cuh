#pragma once

#include "halo/dw_tile.cuh"
#include "halo/products.cuh"
#include "loaders/loader.cuh"
#include "pipeline/ring.cuh"
#include "pipeline/warp_roles.cuh"

namespace haloconv::kernels::halo {

// The weight gradient, dw, by split-K. Each block sums one tile of it over a share of the pixels, and leaves that in
// the scratch for reduction::SumPartials. Spec: T, shape().
template <class Spec>
struct Wgrad {
  using T = typename Spec::T;
  using Params = WgradParams;
  static constexpr int kThreads = Spec::shape().roles.threads(), kMinBlocks = 1;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    constexpr WarpRoles roles = Spec::shape().roles;
    const Stages ring(ptx::shared_base(), ptx::shared_base() + Stages::kBytes);
    if (ptx::thread_index() == 0) ring.init(XLoader::kArrivals + YLoader::kArrivals, 4 * roles.consumers);
    prefetch_maps<Spec::shape().x.maps() + Spec::shape().y.maps()>(operands);
    ptx::sync_block();
    ptx::release_next_grid();

    int split = ptx::block_index();
    const DwTile dw_tile(p.dw_tiles, take_digit(split, p.dw_tiles.count));
    take_roles<Spec>([&](int group) { multiply(operands, p, dw_tile, split, ring, group); },
                     [&](int thread) {
                       if (thread < roles.teams * roles.team_threads) load(operands, p, dw_tile, split, ring, thread);
                     });
  }

 private:
  struct X {
    HALOCONV_DEVICE static constexpr Feed feed() { return Spec::shape().x; }
  };
  struct Y {
    HALOCONV_DEVICE static constexpr Feed feed() { return Spec::shape().y; }
  };
  static constexpr int kTeamThreads = Spec::shape().roles.team_threads;
  static constexpr int kEarlierPlanes = Spec::shape().depth_taps - 1;
  using XLoader = loaders::Loader<T, X, kTeamThreads>;
  using YLoader = loaders::Reader<T, Y, kTeamThreads>;
  using Stages = Ring<Spec::shape().stages, Spec::shape().stage_bytes(), XLoader::kLandings, Spec::shape().roles.teams>;

  // Calls visit(x, y, multiplies) for each plane of an item. The first few only bring the earlier planes of x.
  template <class Visit>
  HALOCONV_DEVICE static void for_each_step(const Params& p, const DwTile& dw_tile, int item, Visit visit) {
    constexpr WgradShape shape = Spec::shape();
    const int column = take_digit(item, p.width.tiles) * shape.width.tile;
    const int row = take_digit(item, p.height.tiles) * shape.height.tile;
    const int first = take_digit(item, p.depth.tiles) * p.segment;
    const int x_channel = dw_tile.group * p.dw_tiles.x_per_group, y_channel = dw_tile.group * p.dw_tiles.y_per_group;
    Corner x{item, x_channel + dw_tile.x_block * shape.x_channels(), x_channel + p.dw_tiles.x_per_group};
    Corner y{item, y_channel + dw_tile.y_block * shape.y_channels(), y_channel + p.dw_tiles.y_per_group};
    x.column = column * shape.width.stride + dw_tile.column_tap * p.width.dilation - p.width.pad;
    y.column = column;
    if constexpr (shape.row_shifts > 1) {
      x.row = row;
      y.row = row + p.height.pad - (shape.height.taps - 1) * shape.height.dilation;
    } else {
      x.row = row * shape.height.stride + dw_tile.row_tap * p.height.dilation - p.height.pad;
      y.row = row;
    }
    const int end = lesser(first + p.segment, p.y.planes);
#pragma unroll 1
    for (int plane = first - kEarlierPlanes; plane < end; ++plane) {
      x.plane = plane * p.depth_stride + dw_tile.depth_tap * p.depth.dilation + kEarlierPlanes - p.depth.pad;
      y.plane = plane >= first ? plane : -1;
      const bool counts = kEarlierPlanes > 0 || shape.x.assembly.moves_planes() || within(x.plane, p.x.planes);
      if (counts) visit(x, y, kEarlierPlanes == 0 || plane >= first);
    }
  }

  HALOCONV_DEVICE static void load(const Operands& operands, const Params& p, const DwTile& dw_tile, int split,
                                   Stages ring, int thread) {
    const Source first{p.swapped ? operands.other : operands.image, operands.maps[0], p.x};
    const loaders::Sources xs{first, operands.maps[1], p.assembly, operands};
    const Source ys{p.swapped ? operands.image : operands.other, operands.maps[Spec::shape().x.maps()], p.y};
    Turns<Spec::shape().roles.teams> turns(thread / kTeamThreads);
#pragma unroll 1
    for (int item = split; item < p.items; item += p.splits) {
      for_each_step(p, dw_tile, item, [&](const Corner& x, const Corner& y, bool multiplies) {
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

  HALOCONV_DEVICE static void multiply(const Operands& operands, const Params& p, const DwTile& dw_tile, int split,
                                       Stages ring, int group) {
    float* partial = static_cast<float*>(operands.scratch) + i64(ptx::block_index()) * Spec::shape().dw_tile();
    int filling = kEarlierPlanes;
    // The tensor cores round their sums toward zero, so a long chain would drift.
#pragma unroll 1
    for (int item = split, chain = 0; item < p.items; ++chain) {
      Products<Spec> products(group);
#pragma unroll 1
      for (int i = 0; i < p.chain_items && item < p.items; ++i, item += p.splits) {
        for_each_step(p, dw_tile, item, [&](const Corner& x, const Corner&, bool multiplies) {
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
        products.finish(operands, p, dw_tile);
      } else {
        products.flush(partial, chain > 0);
      }
    }
  }
};

}  // namespace haloconv::kernels::halo
