// Lists the designs worth comparing for a weight gradient.

#include "cuda/families/cutoff.hpp"
#include "cuda/families/halo/common.hpp"
#include "cuda/families/halo/wgrad_design.hpp"

namespace haloconv::cuda::halo {
namespace {

struct TileSize {
  int rows, columns;

  bool operator==(const TileSize&) const = default;
};

// Heights of 14 and 28 fit the many images whose sides are seven times a power of two.
constexpr TileSize kTileSizes[] = {{16, 16}, {8, 32}, {4, 64}, {32, 8}, {14, 16}, {28, 8}, {4, 56},  {8, 16},  {4, 32},
                                   {2, 64},  {16, 8}, {2, 56}, {8, 8},  {4, 16},  {2, 32}, {1, 256}, {1, 128}, {1, 64}};

std::vector<TileSize> tile_sizes(const WgradLayer& layer) {
  const auto covered = [&](const TileSize& tile) {
    return 1.0 * round_up(layer.y.size(1), tile.rows) * round_up(layer.y.size(2), tile.columns);
  };
  double least = 1e300;
  for (const TileSize& tile : kTileSizes) least = std::min(least, covered(tile));
  std::vector<TileSize> tiles;
  for (const TileSize& tile : kTileSizes) {
    if (covered(tile) <= 1.2 * least) tiles.push_back(tile);
  }
  return tiles;
}

struct Channels {
  int count, chunk;

  bool operator==(const Channels&) const = default;
};

std::vector<Channels> x_channel_counts(const WgradLayer& layer, int outer) {
  const int stem = stem_pixel_bytes(layer.x, layer.convolution.filter()[2]) / 2;
  if (stem > 0 && outer < 3) return {{stem, stem}};
  const int channels = layer.x.channels;
  std::vector<Channels> counts;
  for (const Channels option :
       {Channels{16, 16}, {32, 32}, {48, 16}, {64, 64}, {80, 16}, {96, 32}, {128, 64}, {256, 64}}) {
    const bool in_odd_chunks = option.count > option.chunk && option.chunk < 64;
    if (in_odd_chunks && round_up(channels, 16) != option.count) continue;
    if (round_up(channels, option.count) <= 1.35 * round_up(channels, 16)) counts.push_back(option);
  }
  return counts;
}

std::vector<int> y_channel_counts(int channels) {
  if (channels <= 32) return {channels <= 16 ? 16 : 32};
  if (channels <= 64) return {32, 64};
  return channels <= 128 ? std::vector{32, 64, 128} : std::vector{64, 128, 256};
}

// A long filter row is too wide for a product, and a dw tile for each tap would load the patches as many times.
std::vector<int> segments(const WgradLayer& layer, int outer, int chunk) {
  constexpr int kShortRow = 8, kWidestProduct = 256;
  const int taps = static_cast<int>(layer.convolution.filter()[2]), most = kWidestProduct / chunk;
  if (outer == 3 || taps <= std::max(kShortRow, most) || stem_pixel_bytes(layer.x, taps) > 0) return {0};
  const int even = round_up(ceil_div(taps, ceil_div(taps, most)), 2);
  return {0, even};
}

// One warpgroup alone leaves the tensor cores idle between stages, so it comes last.
constexpr std::array kConsumers{3, 2, 4, 5, 1};

bool can_swap(const core::Convolution& c) {
  return !c.on_input && c.stride == core::Axes{1, 1, 1} && c.c_per_group() != c.k_per_group();
}

struct Search {
  std::vector<RatedKnobs> designs;
  Cutoff cutoff{kMostCandidates};

  void add_tiles(const WgradLayer& layer, const core::Gpu& gpu, WgradKnobs knobs, const std::vector<TileSize>& tiles) {
    std::vector<int> consumer_counts;
    for (const int consumers : kConsumers) {
      knobs.consumers = consumers;
      if (can_share_sums(layer, knobs)) consumer_counts.push_back(consumers);
    }
    if (consumer_counts.empty()) return;
    for (const TileSize& tile : tiles) {
      knobs.rows = tile.rows;
      knobs.columns = tile.columns;
      const auto design = design_with_first_roles(layer, gpu, knobs, consumer_counts);
      if (!design) continue;
      designs.push_back({design->knobs, design->cost});
      cutoff.add(design->cost.cycles);
      if (design->cost.cycles > cutoff.cycles() && least_cycles(layer, *design) > cutoff.cycles()) return;
    }
  }

  void add_dw_tiles(const WgradLayer& layer, const core::Gpu& gpu) {
    const std::vector<TileSize> tiles = tile_sizes(layer);
    const core::Convolution& c = layer.convolution;
    const std::size_t before = designs.size();
    for (int outer = 0; outer <= 3; ++outer) {
      const bool differs = outer == 0 || c.filter()[outer - 1] > 1;
      if (designs.size() > before && (!differs || (outer == 3 && c.dilation[2] <= 2))) continue;
      for (const Channels& x : x_channel_counts(layer, outer)) {
        for (const int y_channels : y_channel_counts(layer.y.channels)) {
          for (const int segment : segments(layer, outer, x.chunk)) {
            add_tiles(layer, gpu, {1, 1, x.count, y_channels, x.chunk, outer, 0, layer.swapped, 0, segment}, tiles);
          }
        }
      }
    }
  }
};

}  // namespace

std::vector<RatedKnobs> wgrad_designs(const core::Convolution& c, const core::Gpu& gpu) {
  Search search;
  search.add_dw_tiles(WgradLayer(c, false), gpu);
  if (can_swap(c)) search.add_dw_tiles(WgradLayer(c, true), gpu);
  return std::move(search.designs);
}

std::vector<RatedKnobs> designs_in_place(const core::Convolution& c, const core::Gpu& gpu,
                                         std::span<const core::Config> ranked) {
  constexpr std::size_t kVaried = 10;
  std::vector<RatedKnobs> designs;
  for (const core::Config& config : ranked.first(std::min(ranked.size(), kVaried))) {
    WgradKnobs knobs = WgradKnobs::from(config);
    knobs.in_place = 1;
    if (const auto design = design_wgrad(WgradLayer(c, knobs.swapped != 0), gpu, knobs))
      designs.push_back({knobs, design->cost});
  }
  return designs;
}

std::vector<RatedKnobs> adapted_designs(const core::Convolution& c, const core::Gpu& gpu, const WgradKnobs& knobs) {
  if (knobs.swapped != 0 && (knobs.swapped != 1 || !can_swap(c))) return {};
  const WgradLayer layer(c, knobs.swapped != 0);
  const bool is_ever_tried =
      is_among(TileSize{knobs.rows, knobs.columns}, kTileSizes) && knobs.outer >= 0 && knobs.outer <= 3 &&
      is_among(knobs.consumers, kConsumers) &&
      is_among(Channels{knobs.x_channels, knobs.x_chunk}, x_channel_counts(layer, knobs.outer)) &&
      is_among(knobs.y_channels, y_channel_counts(layer.y.channels)) &&
      is_among(knobs.segment, segments(layer, knobs.outer, knobs.x_chunk));
  const auto design = is_ever_tried ? design_wgrad(layer, gpu, knobs) : std::nullopt;
  if (!design) return {};
  return {{knobs, design->cost}};
}

}  // namespace haloconv::cuda::halo
