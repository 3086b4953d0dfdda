#include "cuda/families/direct/search.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>

namespace haloconv::cuda::direct {
namespace {

using core::ceil_div;

constexpr std::size_t kMostCandidates = 16;

// With fewer taps in a row, one thread can hold the sums of all.
bool shares_taps(const Layer& layer) { return layer.is_wgrad && layer.column.taps >= 16; }

// The choices that make a tiling. Most are upper limits, so that a change of one leaves the others sensible.
enum Choice {
  kRows,
  kChannels,
  kColumns,
  kWarps,
  kSlices,
  kGroups,
  kPlanes,
  kRowTaps,
  kColumnTaps,
  kTeams,
  kTurns,
  kTapTeams
};
constexpr int kChoices = kTapTeams + 1;
using Point = std::array<int, kChoices>;

// The size of the equal parts, of at most `most`, that cover `count` with the least left over.
int even_part(Index count, Index most, Index unit = 1) {
  const Index units = ceil_div(count, unit), least_parts = ceil_div(units, std::max<Index>(most / unit, 1));
  Index best = ceil_div(units, least_parts);
  for (Index parts = least_parts + 1; parts <= least_parts + least_parts / 2 && parts <= least_parts + 3; ++parts) {
    const Index part = ceil_div(units, parts);
    if (core::round_up(units, part) < core::round_up(units, best)) best = part;
  }
  return static_cast<int>(best * unit);
}

class Search {
 public:
  Search(const Layer& layer, const core::Gpu& gpu) : layer_(layer), gpu_(gpu) {
    const bool groups_adjoin = layer.groups > 1 && has_channels_innermost(layer, layer.cells);
    values_[kRows] = {2, 4, 7, 8, 12, 16, 24, 32};
    values_[kChannels] = {1, 2, 4, 8, 16};
    values_[kColumns] = {4, 8, 16, 32, 64, 128};
    values_[kWarps] = {1, 2, 4, 6, 8, 12};
    values_[kSlices] = {1, 2, 4, 8, 16};
    values_[kGroups] = groups_adjoin ? std::vector{1, 4, 8, 32} : std::vector{1, 2, 4, 8};
    values_[kPlanes] = {1, 2, 3, 4, 8, 16, 32};
    values_[kRowTaps] = {1, 4, 8, 16, 32};
    values_[kColumnTaps] = layer.is_wgrad ? std::vector{1, 2, 4, 8, 16} : std::vector{1, 8, 16, 32, 64};
    values_[kTeams] = layer.is_wgrad ? std::vector{1, 2, 4, 8} : std::vector{1};
    values_[kTurns] = layer.is_wgrad ? std::vector{1, 2, 4} : std::vector{1};
    values_[kTapTeams] = shares_taps(layer) ? std::vector{1, 2, 4, 8} : std::vector{1};
  }

  // Changes one choice at a time, for as long as that gains.
  void descend(Point point) {
    double least = cycles_at(point);
    for (int choice = 0, unchanged = 0; unchanged < kChoices; choice = (choice + 1) % kChoices) {
      ++unchanged;
      Point other = point;
      for (const int value : values_[choice]) {
        other[choice] = value;
        if (const double cycles = cycles_at(other); cycles < least) {
          least = cycles;
          point = other;
          unchanged = 1;
        }
      }
    }
  }

  // Each is the best that has its value of some knob.
  std::vector<Option> varied() {
    std::ranges::stable_sort(options_, {}, &Option::cycles);
    std::vector<Option> kept;
    for (const Option& option : options_) {
      const auto is_new = [&](int Tiling::*knob) {
        return std::ranges::none_of(kept, [&](const Option& one) { return one.tiling.*knob == option.tiling.*knob; });
      };
      constexpr std::array kKnobs{&Tiling::lane_rows, &Tiling::lane_channels, &Tiling::columns,     &Tiling::strips,
                                  &Tiling::slices,    &Tiling::groups,        &Tiling::planes,      &Tiling::row_taps,
                                  &Tiling::turns,     &Tiling::column_taps,   &Tiling::lane_planes, &Tiling::tap_teams};
      if (std::ranges::any_of(kKnobs, is_new)) kept.push_back(option);
      if (kept.size() == kMostCandidates) break;
    }
    return kept;
  }

 private:
  Tiling tiling_at(const Point& point) const {
    const Layer& layer = layer_;
    Shape s = axes_of(layer, point[kColumns], point[kRowTaps] > 1);
    Tiling& t = s.tiling;
    t.lane_rows = point[kRows];
    t.columns = point[kColumns];
    t.turns = point[kTurns];
    t.row_taps = even_part(s.row.residue_taps(), point[kRowTaps]);
    t.column_taps = std::min(even_part(s.column.taps, point[kColumnTaps], s.column.gap()), s.column.taps);
    t.tap_teams = even_part(s.column.taps / t.column_taps, point[kTapTeams]);
    t.column_taps *= t.tap_teams;
    const int cell_pack = pack_of(layer, layer.cells, std::gcd<Index>(layer.cell_channels, point[kChannels]));
    t.lane_channels = even_part(layer.cell_channels, point[kChannels], cell_pack);
    t.slices = even_part(ceil_div(layer.cell_channels, t.lane_channels), point[kSlices]);
    t.groups = even_part(layer.groups, point[kGroups]);
    const Index planes = layer.image_channels * s.planes_per_channel();
    t.lane_planes = even_part(planes, point[kPlanes],
                              pack_of(layer, layer.image, std::gcd<Index>(layer.image_channels, point[kPlanes])));
    t.planes = t.lane_planes * even_part(ceil_div(planes, t.lane_planes), point[kTeams]);
    t.strips = 1;
    const int threads = t.threads(), least_strips = 32 / std::gcd(32, threads);
    t.strips = least_strips * std::max(32 * point[kWarps] / (threads * least_strips), 1);
    // Teams hold a whole line in few tiles, so the last one should be full too.
    if (t.tap_teams > 1 && layer.is_line())
      t.lane_rows = even_part(ceil_div(layer.column.cell_size, s.cells.wrap * t.strips * t.turns), t.lane_rows);
    return t;
  }

  double cycles_at(const Point& point) {
    const Tiling tiling = tiling_at(point);
    const auto [known, is_new] = cycles_.try_emplace(std::bit_cast<Key>(tiling), INFINITY);
    if (!is_new) return known->second;
    const std::optional<Design> design = design_of(layer_, gpu_, tiling);
    const std::optional<Option> option = design ? option_of(layer_, gpu_, *design) : std::nullopt;
    if (!option) return INFINITY;
    options_.push_back(*option);
    return known->second = option->cycles;
  }

  using Key = std::array<int, sizeof(Tiling) / sizeof(int)>;
  const Layer& layer_;
  const core::Gpu& gpu_;
  std::array<std::vector<int>, kChoices> values_;
  std::map<Key, double> cycles_;
  std::vector<Option> options_;
};

}  // namespace

std::vector<Option> best_options(const Layer& layer, const core::Gpu& gpu) {
  // Starts for many channels, for few, for long filters, for adjacent channels, and one that fits wherever any does.
  constexpr std::array kStarts{Point{8, 8, 32, 4, 4, 1, 4, 8, 8, 1, 1}, Point{8, 4, 32, 4, 1, 1, 1, 8, 8, 4, 1},
                               Point{16, 1, 32, 4, 1, 1, 1, 32, 32, 1, 1}, Point{4, 4, 16, 4, 8, 8, 8, 4, 4, 2, 1},
                               Point{2, 1, 8, 1, 1, 1, 1, 4, 1, 1, 1}};
  Search search(layer, gpu);
  for (Point start : kStarts) {
    start[kTapTeams] = 1;
    if (!layer.is_wgrad) start[kTeams] = 1;
    if (layer.is_wgrad) start[kColumnTaps] = std::min(start[kColumnTaps], start[kRowTaps] > 8 ? 2 : 8);
    if (!has_channels_innermost(layer, layer.cells)) start[kGroups] = 1;
    search.descend(start);
  }
  if (shares_taps(layer)) search.descend({32, 1, 32, 8, 1, 1, 1, 32, 2, 1, 4, 8});
  return search.varied();
}

}  // namespace haloconv::cuda::direct
