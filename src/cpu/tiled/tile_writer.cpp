// The forward pass and the data gradient. A task owns a tile of the output. For each block of the filter it stages the
// window that the tile needs, and adds the product to the tile: rows are outputs, and steps are taps and channels.

#include <algorithm>
#include <cstring>

#include "cpu/thread_pool.hpp"
#include "cpu/tiled/routines.hpp"
#include "cpu/tiled/stage.hpp"

namespace haloconv::cpu {
namespace {

using core::ceil_div;
using Phases = std::array<Phase, kAxes>;

// The filter in the kernel's type, as [block of groups][panel][block of input channels][unit], then the taps and the
// input channels in the order of the window, then the panel's lanes.
class PackedFilter {
 public:
  explicit PackedFilter(const Stage& stage) : stage_(stage) {
    const Scheme& scheme = stage.scheme();
    Index size = scheme.panel_channels() * scheme.group_lanes;
    const auto nest = [&](int dim, Index count) { piece_.strides[dim] = std::exchange(size, size * count); };
    piece_.strides[kChannelDim] = scheme.group_lanes;
    if (!scheme.planar_window) nest(kFilterInputDim, stage.extent(kInChannels));
    for (int a = kWidth; a >= kDepth; --a) nest(kFirstAxisDim + a, scheme.axes[a].taps);
    if (scheme.planar_window) nest(kFilterInputDim, stage.extent(kInChannels));
    nest(kGroupDim, stage.units(stage.extent(kGroups)));
    piece_.elements = size;
    channel_blocks_ = stage.count_blocks(std::array{+kInChannels});
    panels_ = ceil_div(scheme.sizes[kOutChannels], scheme.panel_channels());
    pieces_ = channel_blocks_ * panels_ * stage.count_blocks(std::array{+kGroups});
  }

  Index bytes() const { return stage_.bytes(pieces_ * piece_.elements); }
  const Dims& strides() const { return piece_.strides; }
  Stage::Advance advance() const { return {piece_.strides[kGroupDim], channel_blocks_ * piece_.elements}; }

  // Of the block's first panel, in bytes.
  Index offset(const Block& block) const {
    const Index panel = block[kGroups].first / stage_.extent(kGroups) * panels_ +
                        block[kOutChannels].first / stage_.scheme().panel_channels();
    const Index piece = panel * channel_blocks_ + block[kInChannels].first / stage_.extent(kInChannels);
    return stage_.bytes(piece * piece_.elements);
  }

  void pack(const void* filter, std::byte* packed, int threads) const {
    constexpr Index kLeastBytesPerThread = 65536;
    const Scheme& scheme = stage_.scheme();
    threads = static_cast<int>(std::min<Index>(threads, ceil_div(bytes(), kLeastBytesPerThread)));
    parallel_for(pieces_, threads, [&](Index piece, int /*slot*/) {
      Block block{};
      const Index panel = stage_.place(block, std::array{+kInChannels}, piece);
      stage_.place(block, std::array{+kGroups}, panel / panels_);
      const Index first = panel % panels_ * scheme.panel_channels();
      block[kOutChannels] = {first, std::min(scheme.panel_channels(), scheme.sizes[kOutChannels] - first)};
      for (int a = kDepth; a < kAxes; ++a) block[kTaps + a] = {0, scheme.axes[a].taps};
      const Region region = stage_.filter_region(block);
      std::byte* target = packed + offset(block);
      if (core::product(region.count) < piece_.elements) std::memset(target, 0, stage_.bytes(piece_.elements));
      stage_.mover().load(filter, region, piece_, target);
    });
  }

 private:
  const Stage& stage_;
  Layout piece_;
  Index channel_blocks_, panels_, pieces_;
};

class TileWriter final : public Routine {
 public:
  TileWriter(const Scheme& scheme, const Tiling& tiling, int threads)
      : stage_(scheme, tiling), filter_(stage_), threads_(stage_.useful_threads(threads)) {
    const Index channels = core::round_up(stage_.extent(kOutChannels), scheme.channel_lanes);
    bias_.strides = {channels * scheme.group_lanes, scheme.group_lanes};
    bias_.elements = bias_.strides[kGroupDim] * stage_.units(stage_.extent(kGroups));
    window_at_ = slot_.add(stage_.bytes(stage_.window_layout().elements));
    tile_at_ = slot_.add(stage_.bytes(stage_.tile_layout().elements));
    bias_at_ = slot_.add(stage_.bytes(bias_.elements));
    rows_at_ = slot_.add(stage_.most_positions() * Index{sizeof(vector::Offsets)});
    steps_at_ = slot_.add(stage_.most_filter_entries() * Index{sizeof(vector::Offsets)});
    reserve_threads(threads_);
  }

  Index workspace_bytes() const override { return Parts::kAlignment + threads_ * slot_.bytes() + filter_.bytes(); }
  Index packed_filter_bytes() const override { return filter_.bytes(); }
  void pack_filter(const void* filter, void* packed) const override {
    filter_.pack(filter, static_cast<std::byte*>(packed), threads_);
  }

  void run(const core::Buffers& buffers) const override {
    std::byte* slots = Parts::aligned(buffers.workspace);
    const auto* packed = static_cast<const std::byte*>(buffers.packed_filter);
    if (packed == nullptr) {
      pack_filter(buffers.other, slots + threads_ * slot_.bytes());
      packed = slots + threads_ * slot_.bytes();
    }
    const Index tasks = stage_.count_blocks(kChannelCuts) * stage_.count_blocks(kTileCuts);
    parallel_for(tasks, threads_, [&](Index task, int slot) {
      Block block{};
      stage_.place(block, kTileCuts, stage_.place(block, kChannelCuts, task));
      write_tile(block, buffers, packed, slots + slot * slot_.bytes());
    });
  }

 private:
  void write_tile(Block block, const core::Buffers& buffers, const std::byte* packed, std::byte* slot) const {
    const Scheme& scheme = stage_.scheme();
    std::byte* tile = slot + tile_at_;
    if (scheme.tile_in_place) {
      tile = static_cast<std::byte*>(buffers.output) + stage_.bytes(stage_.tile_region(block).offset);
    } else if (buffers.beta != 0) {
      stage_.load_tile(block, buffers.output, tile);
    }
    vector::Product product{.a = slot + window_at_,
                            .bias = scheme.bias ? load_bias(block, buffers.bias, slot + bias_at_) : nullptr,
                            .c = tile,
                            .b_column = scheme.group_lanes,
                            .c_column = scheme.channel_lanes * stage_.tile_layout().strides[kChannelDim],
                            .alpha = buffers.alpha,
                            .keep = buffers.beta};
    const Index filter_blocks = stage_.count_blocks(kFilterCuts);
    for (Index index = 0; index < filter_blocks && !Interruptible::has_stopped(); ++index) {
      stage_.place(block, kFilterCuts, index);
      stage_.load_window(block, buffers.image, slot + window_at_);
      product.b = packed + filter_.offset(block);
      Phases phases;
      for_each_phase(block, phases, kBatch, [&] { add_phase(block, phases, product, slot); });
      product.bias = nullptr;
      product.keep = 1;
    }
    if (!scheme.tile_in_place) stage_.store_tile(block, tile, buffers.output);
  }

  const std::byte* load_bias(const Block& block, const void* bias, std::byte* staged) const {
    const Index per_group = stage_.scheme().sizes[kOutChannels];
    const Region region{block[kGroups].first * per_group + block[kOutChannels].first,
                        {block[kGroups].count, block[kOutChannels].count, 1, 1, 1, 1},
                        {per_group, 1}};
    std::memset(staged, 0, stage_.bytes(bias_.elements));
    stage_.mover().load(bias, region, bias_, staged);
    return staged;
  }

  template <class Visit>
  void for_each_phase(const Block& block, Phases& phases, int a, const Visit& visit) const {
    if (a == kAxes) return visit();
    const Axis& axis = stage_.scheme().axes[a];
    for (Index index = 0; index < std::min(axis.phase_period(), block[a].count); ++index) {
      phases[a] = axis.phase(block[a], block[kTaps + a], stage_.window_step(a), index);
      for_each_phase(block, phases, a + 1, visit);
    }
  }

  Table outputs_of(const Phases& phases, std::byte* memory) const {
    const Scheme& scheme = stage_.scheme();
    const Dims &window = stage_.window_layout().strides, &tile = stage_.tile_layout().strides;
    Phases vectors = phases;
    if (scheme.lanes == Lanes::positions) {
      Phase& width = vectors[kWidth];
      width.output = {width.output.first * scheme.padded_part_width(stage_.extent(kWidth)), scheme.position_lanes};
      width.outputs = ceil_div(width.outputs, scheme.position_lanes);
      width.window_per_output = scheme.position_lanes;
    }
    Index first = 0;
    for (int a = 0; a < kAxes; ++a) first += vectors[a].output.first * tile[kFirstAxisDim + a];
    Table rows(memory, {0, first});
    for (int a = kWidth; a >= kBatch; --a) {
      const int dim = kFirstAxisDim + a;
      rows.repeat(vectors[a].outputs, {vectors[a].window_per_output * window[dim], vectors[a].output.step * tile[dim]});
    }
    return rows;
  }

  Table filter_entries_of(const Block& block, const Phases& phases, std::byte* memory) const {
    const Dims &window = stage_.window_layout().strides, &filter = filter_.strides();
    vector::Offsets first{};
    for (int a = kDepth; a < kAxes; ++a) {
      first.a += phases[a].window_first * window[kFirstAxisDim + a];
      first.other += phases[a].tap.first * filter[kFirstAxisDim + a];
    }
    Table steps(memory, first);
    const bool planar = stage_.scheme().planar_window;
    const vector::Offsets channel{window[kChannelDim], filter[kFilterInputDim]};
    if (!planar) steps.repeat(block[kInChannels].count, channel);
    for (int a = kWidth; a >= kDepth; --a) {
      const int dim = kFirstAxisDim + a;
      steps.repeat(phases[a].taps, {phases[a].window_per_tap * window[dim], phases[a].tap.step * filter[dim]});
    }
    if (planar) steps.repeat(block[kInChannels].count, channel);
    return steps;
  }

  void add_phase(const Block& block, const Phases& phases, vector::Product product, std::byte* slot) const {
    const Scheme& scheme = stage_.scheme();
    const Table steps = filter_entries_of(block, phases, slot + steps_at_);
    if (steps.size() == 0 && product.keep == 1 && product.bias == nullptr) return;
    const Table rows = outputs_of(phases, slot + rows_at_);
    product.rows = rows.data();
    product.row_count = rows.size();
    product.steps = steps.data();
    product.step_count = steps.size();
    stage_.multiply(block, product, filter_.advance(),
                    {bias_.strides[kGroupDim], scheme.panel_channels() * scheme.group_lanes},
                    {stage_.tile_layout().strides[kGroupDim], scheme.columns * product.c_column});
  }

  Stage stage_;
  PackedFilter filter_;
  int threads_;
  Layout bias_;
  Parts slot_;  // One thread's share of the workspace.
  Index window_at_, tile_at_, bias_at_, rows_at_, steps_at_;
};

}  // namespace

std::unique_ptr<Routine> tile_writer(const Scheme& scheme, const Tiling& tiling, int threads) {
  return std::make_unique<TileWriter>(scheme, tiling, threads);
}

}  // namespace haloconv::cpu
