// The weight and bias gradients. A task owns a block of the filter and a share of the tiles. For each tile it stages
// the tile and its window, and adds their product to the block: rows are taps and channels, and steps are outputs.
//
// No sum in float is long: a call of the kernel takes at most 256 steps, calls add up over a round of tiles, rounds
// over a share, and shares at the end.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "cpu/thread_pool.hpp"
#include "cpu/tiled/routines.hpp"
#include "cpu/tiled/stage.hpp"

namespace haloconv::cpu {
namespace {

using core::ceil_div;

// Leaves the sum of each vector in its first lane.
template <class T>
void add_up_lanes(std::byte* vectors, Index elements, Index lanes) {
  T* values = reinterpret_cast<T*>(vectors);
  for (T* first = values; first < values + elements; first += lanes)
    *first = std::accumulate(first, first + lanes, 0.0);
}

class FilterWriter final : public Routine {
 public:
  FilterWriter(const Scheme& scheme, const Tiling& tiling, int threads)
      : stage_(scheme, tiling),
        threads_(stage_.useful_threads(threads)),
        splits_(tiling.splits),
        blocks_(stage_.count_blocks(kChannelCuts) * stage_.count_blocks(kFilterCuts)),
        tiles_(stage_.count_blocks(kTileCuts)),
        tiles_per_round_(std::max<Index>(8, std::lround(std::sqrt(tiles_ / splits_)))) {
    // [unit][input channel][tap][output channel][lanes of groups or positions]
    Index size = scheme.group_lanes * scheme.position_lanes;
    const auto nest = [&](int dim, Index count) { sums_.strides[dim] = std::exchange(size, size * count); };
    nest(kChannelDim, core::round_up(stage_.extent(kOutChannels), scheme.channel_lanes));
    for (int a = kWidth; a >= kDepth; --a) nest(kFirstAxisDim + a, stage_.extent(kTaps + a));
    nest(kFilterInputDim, stage_.extent(kInChannels));
    nest(kGroupDim, stage_.units(stage_.extent(kGroups)));
    sums_.elements = size;
    sums_bytes_ = core::round_up(stage_.bytes(size), Parts::kAlignment);

    window_at_ = slot_.add(stage_.bytes(stage_.window_layout().elements));
    tile_at_ = slot_.add(stage_.bytes(stage_.tile_layout().elements));
    round_at_ = slot_.add(sums_bytes_);
    total_at_ = slot_.add(splits_ == 1 ? sums_bytes_ : 0);
    rows_at_ = slot_.add(stage_.most_filter_entries() * Index{sizeof(vector::Offsets)});
    steps_at_ = slot_.add(stage_.most_positions() * Index{sizeof(vector::Offsets)});
    core::store_element(scheme.dtype, &one_, 0, 1);
    reserve_threads(threads_);
  }

  Index workspace_bytes() const override {
    return Parts::kAlignment + threads_ * slot_.bytes() + (splits_ > 1 ? splits_ * blocks_ * sums_bytes_ : 0);
  }
  Index packed_filter_bytes() const override { return 0; }
  void pack_filter(const void* /*filter*/, void* /*packed*/) const override {}

  void run(const core::Buffers& given) const override {
    core::Buffers buffers = given;
    if (stage_.scheme().pass == core::Pass::bias_gradient) buffers.other = std::exchange(buffers.image, &one_);
    std::byte* slots = Parts::aligned(buffers.workspace);
    std::byte* partials = slots + threads_ * slot_.bytes();

    parallel_for(splits_ * blocks_, threads_, [&](Index task, int thread) {
      std::byte* slot = slots + thread * slot_.bytes();
      std::byte* total = splits_ > 1 ? partials + task * sums_bytes_ : slot + total_at_;
      sum_share(block_at(task % blocks_), task / blocks_, buffers, slot, total);
      if (splits_ == 1) finish(block_at(task), buffers, total, slot + round_at_);
    });
    if (splits_ == 1) return;
    add_up_shares(partials);
    parallel_for(blocks_, threads_, [&](Index index, int thread) {
      finish(block_at(index), buffers, partials + index * sums_bytes_, slots + thread * slot_.bytes() + round_at_);
    });
  }

 private:
  Block block_at(Index index) const {
    Block block{};
    stage_.place(block, kFilterCuts, stage_.place(block, kChannelCuts, index));
    return block;
  }

  void sum_share(Block block, Index share, const core::Buffers& buffers, std::byte* slot, std::byte* total) const {
    const Scheme& scheme = stage_.scheme();
    const Table rows = filter_entries_of(block, slot + rows_at_);
    const Index b_column = scheme.channel_lanes * stage_.tile_layout().strides[kChannelDim];
    vector::Product product{.a = slot + window_at_,
                            .b = slot + tile_at_,
                            .c = total,  // The first round needs no sum of its own.
                            .rows = rows.data(),
                            .row_count = rows.size(),
                            .b_column = b_column,
                            .c_column = scheme.arithmetic->lanes,
                            .alpha = 1,
                            .keep = 1};
    const auto start_of = [&](Index index) { return tiles_ / splits_ * index + std::min(index, tiles_ % splits_); };
    const Index end = start_of(share + 1);
    std::memset(total, 0, sums_bytes_);
    for (Index first = start_of(share); first < end; first += tiles_per_round_) {
      if (product.c != total) std::memset(product.c, 0, sums_bytes_);
      for (Index tile = first; tile < std::min(end, first + tiles_per_round_); ++tile) {
        if (Interruptible::has_stopped()) return;
        stage_.place(block, kTileCuts, tile);
        stage_.load_window(block, buffers.image, slot + window_at_);
        stage_.load_tile(block, buffers.other, slot + tile_at_);
        const Table steps = outputs_of(block, slot + steps_at_);
        product.steps = steps.data();
        product.step_count = steps.size();
        stage_.multiply(block, product, {stage_.tile_layout().strides[kGroupDim], scheme.columns * b_column}, {},
                        {sums_.strides[kGroupDim], scheme.columns * product.c_column});
      }
      if (product.c != total) scheme.arithmetic->blend(total, 1, product.c, 1, sums_.elements);
      product.c = slot + round_at_;
    }
  }

  Table filter_entries_of(const Block& block, std::byte* memory) const {
    const Dims& window = stage_.window_layout().strides;
    Table rows(memory, {});
    for (int a = kWidth; a >= kDepth; --a) {
      const int dim = kFirstAxisDim + a;
      const Index per_tap = stage_.scheme().axes[a].dilation / stage_.window_step(a);
      if (block[kTaps + a].count > 1) rows.repeat(block[kTaps + a].count, {per_tap * window[dim], sums_.strides[dim]});
    }
    rows.repeat(block[kInChannels].count, {window[kChannelDim], sums_.strides[kFilterInputDim]});
    return rows;
  }

  Table outputs_of(const Block& block, std::byte* memory) const {
    const Dims &window = stage_.window_layout().strides, &tile = stage_.tile_layout().strides;
    Table steps(memory, {});
    for (int a = kWidth; a >= kBatch; --a) {
      const int dim = kFirstAxisDim + a;
      const Index lanes = a == kWidth ? stage_.scheme().position_lanes : 1;
      const Index per_output = stage_.scheme().axes[a].stride / stage_.window_step(a);
      if (block[a].count <= lanes) continue;
      steps.repeat(ceil_div(block[a].count, lanes), {lanes * per_output * window[dim], lanes * tile[dim]});
    }
    return steps;
  }

  // Into the first share.
  void add_up_shares(std::byte* partials) const {
    constexpr Index kSliceBytes = 8192;
    const Scheme& scheme = stage_.scheme();
    const Index share_bytes = blocks_ * sums_bytes_;
    parallel_for(ceil_div(share_bytes, kSliceBytes), threads_, [&](Index slice, int /*thread*/) {
      std::byte* first = partials + slice * kSliceBytes;
      const Index elements = std::min(kSliceBytes, share_bytes - slice * kSliceBytes) / scheme.element_bytes;
      for (Index share = 1; share < splits_; ++share) {
        scheme.arithmetic->blend(first, 1, first + share * share_bytes, 1, elements);
      }
    });
  }

  void finish(const Block& block, const core::Buffers& buffers, std::byte* total, std::byte* spare) const {
    const Scheme& scheme = stage_.scheme();
    const Region region = stage_.filter_region(block);
    if (scheme.lanes == Lanes::positions) {
      const auto add_up = scheme.dtype == core::DType::f64 ? add_up_lanes<double> : add_up_lanes<float>;
      add_up(total, sums_.elements, scheme.position_lanes);
    }
    if (buffers.alpha != 1 || buffers.beta != 0) {
      std::memset(spare, 0, sums_bytes_);
      if (buffers.beta != 0) stage_.mover().load(buffers.output, region, sums_, spare);
      scheme.arithmetic->blend(total, buffers.alpha, spare, buffers.beta, sums_.elements);
    }
    stage_.mover().store(total, sums_, region, buffers.output);
  }

  Stage stage_;
  int threads_;
  Index splits_, blocks_, tiles_, tiles_per_round_;
  Layout sums_;
  Index sums_bytes_;
  Parts slot_;  // One thread's share of the workspace.
  Index window_at_, tile_at_, round_at_, total_at_, rows_at_, steps_at_;
  alignas(double) std::array<std::byte, sizeof(double)> one_{};  // In the problem's type.
};

}  // namespace

std::unique_ptr<Routine> filter_writer(const Scheme& scheme, const Tiling& tiling, int threads) {
  return std::make_unique<FilterWriter>(scheme, tiling, threads);
}

}  // namespace haloconv::cpu
