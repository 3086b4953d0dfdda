#pragma once

#include "gemm_wgmma/panel.cuh"
#include "gemm_wgmma/scatter.cuh"
#include "pipeline/ping_pong.cuh"
#include "pipeline/ring.cuh"
#include "pipeline/warp_roles.cuh"

namespace haloconv::kernels::gemm_wgmma {

// Consumers gather the next stage of the image while they multiply this one. Of the producers, one thread brings the
// panels, one warp works out where each term lies, and two warps where each sum belongs.
// Spec: T, shape(), kPartial, kResidual, kActivation.
template <class Spec>
struct Multiply {
  using T = typename Spec::T;
  using Params = gemm_wgmma::Params;
  static constexpr int kThreads = Spec::shape().roles.threads(), kMinBlocks = 1;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    constexpr Shape shape = Spec::shape();
    const u32 base = ptx::shared_base(), barriers = base + shape.barriers_at();
    const PanelRing panels(base, barriers);
    const TermRing terms(base + shape.terms_at(), barriers + PanelRing::kBarrierBytes);
    const PlaceRing places(base + shape.places_at(), barriers + PanelRing::kBarrierBytes + TermRing::kBarrierBytes);
    const u32 turns = base + shape.shared_bytes() - TensorCores::kBytes;
    if (ptx::thread_index() == 0) {
      TensorCores::init(turns);
      panels.init(1, 4 * kConsumers);
      terms.init(32, 128 * kConsumers);
      places.init(Output::kListingThreads, 128 * kConsumers);
    }
    ptx::sync_block();

    take_roles<Spec>([&](int consumer) { consume(operands, p, panels, terms, places, TensorCores(turns, consumer)); },
                     [&](int thread) {
                       if (thread == 0) load_panels(operands, p, panels);
                       if (thread / 32 == 1) list_terms(p, terms);
                       if (thread >= 64) list_places(operands, p, thread - 64, places);
                     });
  }

 private:
  static constexpr int kConsumers = Spec::shape().roles.consumers;
  static constexpr int kSteps = Spec::shape().steps, kBlocks = Spec::shape().blocks, kColumns = Spec::shape().columns;
  static constexpr bool kTwoLevels = Spec::shape().has_two_levels();
  static constexpr int kStagesOfALevel = 8;
  using PanelRing = Ring<Spec::shape().stages, Spec::shape().panel_bytes()>;
  using TermRing = Ring<Shape::kTermStages, Spec::shape().terms_bytes()>;
  using PlaceRing = Ring<Shape::kPlaceStages, Spec::shape().places_bytes()>;
  using TensorCores = PingPongBarrier<kConsumers>;
  using Image = Gather<Spec>;
  using Output = Scatter<Spec>;
  using Sums = typename Output::Sums;
  using Tile = implicit::Tile;

  HALOCONV_DEVICE static void load_panels(const Operands& operands, const Params& p, PanelRing ring) {
    if (!p.follows_sibling) ptx::wait_for_previous_grid();
    ptx::release_next_grid();
    for_each_tile(p, [&](int item) {
      const Tile tile(p.product, item);
      for_each_stage(p, tile, [&](int stage) {
        ring.wait_for_room();
        Panel<Spec>::load(operands, p, tile, stage, ring.data(), ring.full());
        ring.advance();
      });
    });
    if (p.follows_sibling && ptx::block_index() == 0) ptx::wait_for_previous_grid();
  }

  HALOCONV_DEVICE static void list_terms(const Params& p, TermRing ring) {
    for_each_tile(p, [&](int item) {
      for_each_stage(p, Tile(p.product, item), [&](int stage) {
        const StageStart<Spec> start(p, stage);
        const int first = start.plane * p.planes.terms + start.term;
        ring.wait_for_room();
        Image::list_terms(p.product, first, first < p.product.terms.count ? p.planes.terms - start.term : 0,
                          ring.data());
        ptx::arrive(ring.full());
        ring.advance();
      });
    });
  }

  HALOCONV_DEVICE static void list_places(const Operands& operands, const Params& p, int thread, PlaceRing ring) {
    for_each_tile(p, [&](int item) {
      ring.wait_for_room();
      Output::list_places(operands, p.product, Tile(p.product, item), thread, ring.data());
      ptx::arrive(ring.full());
      ring.advance();
    });
  }

  // The gather runs one stage ahead, also from one tile into the next. No launch of the call writes the image.
  HALOCONV_DEVICE static void consume(const Operands& operands, const Params& p, PanelRing panels, TermRing terms,
                                      PlaceRing places, TensorCores tensor_cores) {
    Image image;
    const auto aim = [&](int item) {
      image.aim(p.swapped ? operands.other : operands.image, p.product, Tile(p.product, item));
    };
    const auto start_gather = [&] {
      terms.wait_for_data();
      image.start(terms.data(), p.product.guards);
      terms.release_own();
      terms.advance();
    };
    aim(ptx::block_index());
    start_gather();
    if (!p.follows_sibling) ptx::wait_for_previous_grid();
    for_each_tile(p, [&](int item) {
      Sums sums = {}, earlier = {};
      int stages = 0;
      for_each_stage(p, Tile(p.product, item), [&](int stage) {
        const auto fragments = image.finish();
        const int next = stage + p.splits < p.stages ? item : item + ptx::block_count();
        if (next < p.items) {
          if (next != item) aim(next);
          start_gather();
        }
        panels.wait_for_data();
        multiply(sums, fragments, Panel<Spec>(panels.data()), tensor_cores);
        panels.release();
        panels.advance();
        if (kTwoLevels && ++stages % kStagesOfALevel == 0) move_sums(sums, earlier);
      });
      if constexpr (kTwoLevels) move_sums(earlier, sums);
      places.wait_for_data();
      Output::run(operands, p.product, p.first_split + Tile(p.product, ptx::here(item)).split, sums, places.data());
      places.release_own();
      places.advance();
    });
  }

  HALOCONV_DEVICE static void multiply(Sums& sums, const typename Image::Fragments& image, const Panel<Spec>& panel,
                                       TensorCores& tensor_cores) {
    if constexpr (kParts<T> == 1) {
      in_turn(sums, tensor_cores, [&] { start_products<false>(sums, image.at[0], panel, 0); });
    } else {
      // Tensor cores round toward zero, so only short sums stay on them. The product of the low parts is below f32's
      // last bit.
      Sums part;
      in_turn(part, tensor_cores, [&] {
        start_products<true>(part, image.at[0], panel, 1);
        start_products<false>(part, image.at[1], panel, 0);
      });
      for_each_sum([&](int block, int i) { part[block][i] *= 1 / kLowScale; });
      in_turn(part, tensor_cores, [&] { start_products<false>(part, image.at[0], panel, 0); });
      for_each_sum([&](int block, int i) { sums[block][i] += part[block][i]; });
    }
  }

  template <class Start>
  HALOCONV_DEVICE static void in_turn(Sums& sums, TensorCores& tensor_cores, Start start) {
    if constexpr (Spec::shape().takes_turns) tensor_cores.take();
    pin(sums);
    ptx::wgmma_fence();
    start();
    ptx::wgmma_commit();
    if constexpr (Spec::shape().takes_turns) tensor_cores.pass();
    ptx::wgmma_wait<0>();
    pin(sums);
  }

  template <bool Afresh>
  HALOCONV_DEVICE static void start_products(Sums& sums, const Words4 (&image)[kSteps][kBlocks],
                                             const Panel<Spec>& panel, int part) {
    using Operand = If<kSame<T, f32>, tf32, T>;
#pragma unroll
    for (int i = 0; i < kSteps * kBlocks; ++i) {
      const int step = i / kBlocks, block = i % kBlocks;
      const u64 other = panel.operand(step, part);
      if (step == 0) {
        ptx::wgmma_from_registers<Operand, kColumns, !Afresh>(sums[block], image[step][block], other);
      } else {
        ptx::wgmma_from_registers<Operand, kColumns>(sums[block], image[step][block], other);
      }
    }
  }

  HALOCONV_DEVICE static void move_sums(Sums& from, Sums& to) {
    for_each_sum([&](int block, int i) { to[block][i] += from[block][i], from[block][i] = 0; });
  }

  template <class Visit>
  HALOCONV_DEVICE static void for_each_sum(Visit visit) {
#pragma unroll
    for (int i = 0; i < kBlocks * kColumns / 2; ++i) visit(i / (kColumns / 2), i % (kColumns / 2));
  }

  HALOCONV_DEVICE static void pin(Sums& sums) {
#pragma unroll
    for (auto& block : sums) ptx::pin(block);
  }
};

}  // namespace haloconv::kernels::gemm_wgmma
