#pragma once

#include "gemm_tma/box.cuh"
#include "gemm_tma/store.cuh"
#include "pipeline/descriptor.cuh"
#include "pipeline/ping_pong.cuh"
#include "pipeline/ring.cuh"
#include "pipeline/scheduler.cuh"
#include "pipeline/warp_roles.cuh"
#include "ptx/wgmma.cuh"

namespace haloconv::kernels::gemm_tma {

// Each producer warp loads one or two of a stage's boxes. It reads nothing before it waits for the launch
// before it. Spec: T, shape(), kPartial, kResidual, kActivation.
template <class Spec>
struct Multiply {
  using T = typename Spec::T;
  using Params = gemm_tma::Params;
  static constexpr int kThreads = Spec::shape().roles.threads(), kMinBlocks = 1;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    constexpr Shape shape = Spec::shape();
    const u32 base = ptx::shared_base(), turns = base + shape.turns_at();
    const Stages ring(base, base + shape.barriers_at());
    if (ptx::thread_index() == 0) {
      TensorCores::init(turns);
      ring.init(kAllBoxes, 4 * shape.sharers());
    }
    prefetch_maps<shape.stores == kBoxes ? 3 : 2>(operands);
    ptx::sync_block();
    ptx::wait_for_previous_grid();
    ptx::release_next_grid();

    take_roles<Spec>([&](int consumer) { consume(operands, p, consumer, ring, TensorCores(turns, consumer)); },
                     [&](int thread) { produce(operands, p, thread, ring); });
  }

 private:
  static constexpr int kConsumers = Spec::shape().roles.consumers, kBlocks = Spec::shape().blocks;
  static constexpr int kRowBoxes = Spec::shape().boxes(0), kAllBoxes = kRowBoxes + Spec::shape().boxes(1);
  static constexpr bool kAlternates = Spec::shape().alternates;
  using Stages = Ring<Spec::shape().stages, Spec::shape().stage_bytes()>;
  using TensorCores = PingPongBarrier<kConsumers>;
  using Sums = typename Store<Spec>::Sums;

  // Finding a box takes about as long as multiplying a stage, so each lane finds one, for 16 stages at a time.
  HALOCONV_DEVICE static void produce(const Operands& operands, const Params& p, u32 thread, Stages ring) {
    static_assert(kAllBoxes <= 8);
    const int number = thread / 32 + thread % 2 * 4, my_turn = thread % 32 / 2;
    for_each_item(p.items, p.items, [&](int item) {
      const Tile<Spec> tile(p, item);
#pragma unroll 1
      for (int first = 0; first < tile.stages; first += 16) {
        const Box<Spec> box(p, tile, first + my_turn, number);
#pragma unroll 1
        for (int turn = 0; turn < lesser(tile.stages - first, 16); ++turn) {
          if (turn == my_turn && number < kAllBoxes) {
            ring.wait_for_room();
            ptx::arrive_expecting(ring.full(), kBoxBytes);
            box.load(operands, p, ring.data() + number * kBoxBytes, ring.full());
          }
          ptx::sync_warp();
          ring.advance();
        }
      }
    });
  }

  HALOCONV_DEVICE static void consume(const Operands& operands, const Params& p, int consumer, Stages ring,
                                      TensorCores tensor_cores) {
    const int first_block = kAlternates ? 0 : consumer * kBlocks;
    Store<Spec> store(operands, p, first_block);
    Turns<kAlternates ? kConsumers : 1> turns(consumer);
    for_each_item(p.items, p.items, [&](int item) {
      const Tile<Spec> tile(p, item);
      if (!turns.next_is_mine()) return ring.skip(tile.stages);
      store.load_bias(tile);
      Sums sums = {};
      if constexpr (kAlternates) tensor_cores.take();
#pragma unroll 1
      for (int stage = 0; stage < tile.stages; ++stage) {
        ring.wait_for_data();
        start_products(sums, ring.data() + first_block * kBoxBytes, ring.data() + kRowBoxes * kBoxBytes);
        ptx::wgmma_wait<1>();
        if (stage > 0) ring.release(1);
        ring.advance();
      }
      if constexpr (kAlternates) tensor_cores.pass();
      ptx::wgmma_wait<0>();
      pin(sums);
      if (tile.stages > 0) ring.release(1);
      store.run(Tile<Spec>(p, ptx::here(item)), sums);
    });
    store.finish();
  }

  // A product takes 32 bytes of each line, or 16 whole lines if those are terms.
  HALOCONV_DEVICE static void start_products(Sums& sums, u32 row_boxes, u32 column_boxes) {
    constexpr bool kRowsTransposed = Spec::shape().transposed[0], kColumnsTransposed = Spec::shape().transposed[1];
    constexpr int kRowStep = kRowsTransposed ? 16 * kLineBytes : 32,
                  kColumnStep = kColumnsTransposed ? 16 * kLineBytes : 32;
    const Descriptor rows(row_boxes, kBoxBytes, 8 * kLineBytes, kLineBytes);
    const Descriptor columns(column_boxes, kBoxBytes, 8 * kLineBytes, kLineBytes);
    pin(sums);
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < 4 * kBlocks; ++i) {
      const int step = i / kBlocks, block = i % kBlocks;
      ptx::wgmma<T, Spec::shape().columns, kRowsTransposed, kColumnsTransposed>(
          sums[block], rows.at(block * kBoxBytes + step * kRowStep), columns.at(step * kColumnStep));
    }
    ptx::wgmma_commit();
  }

  HALOCONV_DEVICE static void pin(Sums& sums) {
#pragma unroll
    for (auto& block : sums) ptx::pin(block);
  }
};

}  // namespace haloconv::kernels::gemm_tma
