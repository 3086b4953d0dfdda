#include "cpu/tiled/stage.hpp"

#include <algorithm>
#include <cstring>

namespace haloconv::cpu {
namespace {

using core::ceil_div;

// Rows an odd number of cache lines apart spread over all the sets of the cache.
Index odd_lines(Index elements, Index element_bytes) {
  const Index line = Parts::kAlignment / element_bytes;
  return elements <= line ? elements : (ceil_div(elements, line) | 1) * line;
}

// Planar: [unit][channel][position][group]. Otherwise: [unit][position][channel], with one group to a unit.
Layout lay_out(const Scheme& scheme, bool planar, Index units, Index channels, Index channel_pitch,
               const std::array<Index, kAxes>& positions) {
  Layout layout;
  Index size = planar ? scheme.group_lanes : channel_pitch;
  for (int a = kWidth; a >= kBatch; --a) {
    layout.strides[kFirstAxisDim + a] = size;
    size *= positions[a];
  }
  size = odd_lines(size, scheme.element_bytes);
  layout.strides[kChannelDim] = planar ? size : 1;
  layout.strides[kGroupDim] = planar ? size * channels : size;
  layout.elements = layout.strides[kGroupDim] * units;
  return layout;
}

Region region_of(const Block& block, const std::array<int, 6>& cuts, const Dims& strides) {
  Region region{.strides = strides};
  for (int dim = 0; dim <= kWidthDim; ++dim) {
    region.offset += block[cuts[dim]].first * strides[dim];
    region.count[dim] = block[cuts[dim]].count;
  }
  return region;
}

}  // namespace

void Table::repeat(Index count, vector::Offsets step) {
  for (Index i = 1; i < count; ++i) {
    vector::Offsets* copy = entries_ + i * size_;
    for (Index j = 0; j < size_; ++j) copy[j] = {entries_[j].a + i * step.a, entries_[j].other + i * step.other};
  }
  size_ *= count;
}

std::byte* Parts::aligned(void* workspace) {
  return static_cast<std::byte*>(workspace) + -reinterpret_cast<std::uintptr_t>(workspace) % kAlignment;
}

Stage::Stage(const Scheme& scheme, const Tiling& tiling)
    : scheme_(scheme),
      extents_(tiling.extents),
      estimate_(estimate(scheme, tiling)),
      mover_(scheme.vectors, scheme.dtype, scheme.group_lanes) {
  std::array<Index, kAxes> window_size{}, tile_size{};
  for (int a = 0; a < kAxes; ++a) {
    window_steps_[a] = scheme.axes[a].window_step(extent(a), extent(kTaps + a));
    window_size[a] = scheme.axes[a].window_size(extent(a), extent(kTaps + a));
    tile_size[a] = extent(a);
  }
  // The last vector of a row of positions may reach past its end.
  const Index parts = scheme.width_parts(extent(kWidth)), part_width = scheme.padded_part_width(extent(kWidth));
  window_width_ = window_size[kWidth] += part_width - ceil_div(extent(kWidth), parts);
  tile_size[kWidth] = parts * part_width;

  const Index unit_count = units(extent(kGroups));
  window_ = lay_out(scheme, scheme.planar_window, unit_count, extent(kInChannels), extent(kInChannels), window_size);
  window_.elements += scheme.position_lanes;
  const Index channels = core::round_up(extent(kOutChannels), scheme.channel_lanes);
  const Index pitch = channels > scheme.panel_channels() ? odd_lines(channels, scheme.element_bytes) : channels;
  tile_ = lay_out(scheme, scheme.lanes != Lanes::channels, unit_count, channels, pitch, tile_size);
  if (scheme.tile_in_place) {
    tile_ = {scheme.tile, 0};
    tile_.strides[kGroupDim] *= scheme.group_lanes;
  }
}

int Stage::useful_threads(int allowed) const {
  constexpr double kLeastCyclesPerThread = 40000;
  const double useful = std::min(estimate_.tasks, estimate_.cycles / kLeastCyclesPerThread);
  return static_cast<int>(std::clamp<double>(useful, 1, allowed));
}

Index Stage::count_blocks(std::span<const int> cuts) const {
  Index count = 1;
  for (const int cut : cuts) count *= ceil_div(scheme_.sizes[cut], extent(cut));
  return count;
}

Index Stage::place(Block& block, std::span<const int> cuts, Index index) const {
  block[kTaps + kBatch] = {0, 1};
  for (const int cut : cuts) {
    const Index pieces = ceil_div(scheme_.sizes[cut], extent(cut));
    const Index first = index % pieces * extent(cut);
    block[cut] = {first, std::min(extent(cut), scheme_.sizes[cut] - first)};
    index /= pieces;
  }
  return index;
}

Index Stage::most_positions() const {
  Index count = 1;
  for (int a = 0; a < kAxes; ++a) {
    const Index outputs = ceil_div(extent(a), scheme_.axes[a].phase_period());
    count *= a == kWidth ? ceil_div(outputs, scheme_.position_lanes) : outputs;
  }
  return count;
}

Index Stage::most_filter_entries() const {
  Index count = 1;
  for (const int cut : kFilterCuts) count *= extent(cut);
  return count;
}

void Stage::load_window(const Block& block, const void* image, std::byte* window) const {
  Region region{block[kGroups].first * scheme_.image[kGroupDim] + block[kInChannels].first * scheme_.image[kChannelDim],
                {block[kGroups].count, block[kInChannels].count},
                scheme_.image};
  Index skipped = 0;
  bool has_gaps = block[kGroups].count % scheme_.group_lanes != 0;
  for (int a = 0; a < kAxes; ++a) {
    const int dim = kFirstAxisDim + a;
    const Index step = window_step(a);
    const Range all = scheme_.axes[a].window(block[a], block[kTaps + a], step);
    const Index begin = std::max<Index>(0, -core::floor_div(all.first, step));
    const Index end = std::min(all.count, core::floor_div(scheme_.axes[a].image - 1 - all.first, step) + 1);
    region.count[dim] = begin < end ? end - begin : 0;
    has_gaps |= region.count[dim] < (a == kWidth && scheme_.lanes == Lanes::positions ? window_width_ : all.count);
    if (begin >= end) continue;
    region.offset += (all.first + begin * step) * scheme_.image[dim];
    if (region.count[dim] > 1) region.strides[dim] *= step;
    skipped += begin * window_.strides[dim];
  }
  if (has_gaps) std::memset(window, 0, bytes(window_.elements));
  mover_.load(image, region, window_, window + bytes(skipped));
}

Region Stage::tile_region(const Block& block) const {
  return region_of(block, {kGroups, kOutChannels, kBatch, kDepth, kHeight, kWidth}, scheme_.tile);
}

Region Stage::filter_region(const Block& block) const {
  return region_of(block, {kGroups, kOutChannels, kInChannels, kTaps + kDepth, kTaps + kHeight, kTaps + kWidth},
                   scheme_.filter);
}

template <class Visit>
void Stage::for_each_width_part(const Block& block, Visit visit) const {
  Region region = tile_region(block);
  const Index parts = scheme_.width_parts(block[kWidth].count);
  region.strides[kWidthDim] *= parts;
  for (Index part = 0; part < parts; ++part, region.offset += scheme_.tile[kWidthDim]) {
    region.count[kWidthDim] = ceil_div(block[kWidth].count - part, parts);
    visit(region, bytes(part * scheme_.padded_part_width(extent(kWidth))));
  }
}

void Stage::load_tile(const Block& block, const void* tensor, std::byte* tile) const {
  const bool has_idle_lanes = block[kOutChannels].count % scheme_.channel_lanes != 0 ||
                              block[kGroups].count % scheme_.group_lanes != 0 ||
                              block[kWidth].count % scheme_.position_lanes != 0;
  if (has_idle_lanes) std::memset(tile, 0, bytes(tile_.elements));
  for_each_width_part(block, [&](const Region& region, Index at) { mover_.load(tensor, region, tile_, tile + at); });
}

void Stage::store_tile(const Block& block, const std::byte* tile, void* tensor) const {
  for_each_width_part(block, [&](const Region& region, Index at) { mover_.store(tile + at, tile_, region, tensor); });
}

void Stage::multiply(const Block& block, const vector::Product& product, Advance b, Advance bias, Advance c) const {
  const Index columns = ceil_div(block[kOutChannels].count, scheme_.channel_lanes);
  const Index calls = std::max<Index>(1, ceil_div(product.step_count, scheme_.steps_per_call()));
  const Index steps_per_call = ceil_div(product.step_count, calls);
  const Index unit_count = units(block[kGroups].count);
  for (Index unit = 0; unit < unit_count; ++unit) {
    for (Index panel = 0; panel * scheme_.columns < columns; ++panel) {
      const auto at = [&](Advance advance) { return bytes(unit * advance.unit + panel * advance.panel); };
      const auto run = scheme_.multiplier(std::min(scheme_.columns, columns - panel * scheme_.columns)).run;
      vector::Product part = product;
      part.a = static_cast<const std::byte*>(product.a) + at({window_.strides[kGroupDim], 0});
      part.b = static_cast<const std::byte*>(product.b) + at(b);
      part.c = static_cast<std::byte*>(product.c) + at(c);
      if (product.bias != nullptr) part.bias = static_cast<const std::byte*>(product.bias) + at(bias);
      Index done = 0;
      do {  // Even with no steps, c must be written.
        part.steps = product.steps + done;
        part.step_count = std::min(steps_per_call, product.step_count - done);
        run(part);
        part.bias = nullptr;
        part.keep = 1;
        done += part.step_count;
      } while (done < product.step_count);
    }
  }
}

}  // namespace haloconv::cpu
