#include "cuda/families/grouped/search.hpp"

#include <algorithm>
#include <list>
#include <map>
#include <numeric>
#include <set>

#include "cuda/families/cutoff.hpp"
#include "cuda/families/ordinary_cores.hpp"

namespace haloconv::cuda::grouped {
namespace {

using core::ceil_div;

constexpr Index kMostFoldedFan = 16;
constexpr std::size_t kOffered = 10;
constexpr std::array<Index, 4> kFolds{8, 4, 2, 1};
constexpr std::array<Index, 2> kWarps{8, 4};
// Thousands of tilings fit. The search passes over fewer strips once those raise the bound by this factor, over a tile
// whose guess is so far above the first one's, and, with enough to offer, over a bound so far above the best estimate.
constexpr double kHopelessRise = 1.05, kHopelessGuess = 1.3, kHopelessPromise = 1.02;

void add_once(std::vector<Index>& values, Index value) {
  if (value > 0 && std::ranges::find(values, value) == values.end()) values.push_back(value);
}

// Where it can, a block starts on a whole chunk of both tensors.
std::vector<Index> group_counts(const Geometry& g, Index warps) {
  const Index aligned = g.chunk / std::gcd(g.chunk, std::gcd(g.fan_in, g.fan_out));
  std::vector<Index> counts;
  for (Index chunks = 1; chunks <= warps; chunks *= 2) {
    const Index most = chunks * g.chunk / g.fan_out;
    add_once(counts, most >= g.groups ? g.groups : most >= aligned ? most / aligned * aligned : most);
  }
  return counts;
}

std::array<Index, 4> strip_counts(const Geometry& g) {
  return g.tensor_cores ? std::array<Index, 4>{8, 4, 2, 1} : std::array<Index, 4>{16, 8, 4, 2};
}

std::vector<Index> column_counts(const Geometry& g, Index room) {
  const Index cells = g.column.cell_count;
  std::vector<Index> counts;
  counts.reserve(16);
  for (Index most = room; most >= std::min<Index>(8, room) && most > 1; most /= 2) {
    const Index tiles = ceil_div(cells, most), even_share = ceil_div(cells, tiles);
    add_once(counts, tiles == 1 ? cells : std::min(most, core::round_up(even_share, 2)));
    add_once(counts, std::min(most, core::round_up(even_share, 8)));
  }
  return counts;
}

struct Tile {
  double guess;  // From its count and its border alone.
  Index rows, columns;
};

// The most promising first.
std::vector<Tile> tiles_for(const Geometry& g, Index room) {
  const std::vector<Index> counts = column_counts(g, room);
  std::vector<Tile> tiles;
  tiles.reserve(counts.size());
  for (const Index columns : counts) {
    const Index down = ceil_div(g.row.cell_count, room / columns), rows = ceil_div(g.row.cell_count, down);
    const double pixels = 1.0 * g.row.footprint(rows) * g.column.footprint(columns) / (g.row.step * g.column.step);
    // A strip that wraps round a row meets a bank twice.
    const double each = (room + pixels) * (columns % 8 == 0 ? 1 : 1 + 2.5 / std::max<Index>(columns, 7));
    tiles.push_back({each * down * ceil_div(g.column.cell_count, columns), rows, columns});
  }
  std::ranges::sort(tiles, {}, [](const Tile& tile) { return std::pair{tile.guess, -tile.columns}; });
  return tiles;
}

// A way to hold the sums and the weights.
struct Holding {
  Index hold, parts;

  bool operator==(const Holding&) const = default;
};
constexpr std::size_t kMostHoldings = 3;

// For a weight gradient, the fewest parts whose sums fit in each of three budgets of registers.
std::vector<Holding> holdings_for(const Geometry& g) {
  if (!g.correlates) return {{0, 1}, {1, 1}};
  const Index fragments =
      g.tensor_cores ? ceil_div(g.slots * ceil_div(g.fan_in, g.chunk), 2) : g.slots * g.fan_in / g.lane_inputs;
  const Index each = g.lags * (g.tensor_cores ? 4 : g.lane_inputs * sum_bytes(g.dtype) / 4) + 1;
  std::vector<Holding> holdings;
  for (const Index budget : std::array<Index, kMostHoldings>{66, 110, 160}) {
    const Holding holding{0, ceil_div(fragments, std::max<Index>(1, budget / each))};
    if (holdings.empty() || holding != holdings.back()) holdings.push_back(holding);
  }
  return holdings;
}

std::optional<Geometry> useful_geometry(const core::Convolution& c, const core::Gpu& gpu, Arrangement arrangement) {
  const std::optional<Geometry> g = geometry_of(c, gpu, arrangement);
  return g && g->fold() > 1 && g->fold() * std::max(g->fan_in, g->fan_out) > kMostFoldedFan ? std::nullopt : g;
}

// The tilings of one arrangement.
class Tilings {
 public:
  Tilings(const Geometry& g, const core::Gpu& gpu, Arrangement arrangement)
      : g_(g), gpu_(gpu), arrangement_(arrangement), holdings_(holdings_for(g)) {}

  // A crew is a tiling that lacks its tile and its holding. Calls visit(crew, promise) for those worth a look.
  template <class Visit>
  void for_crews(const Visit& visit) {
    for (const Index warps : kWarps) {
      for (const Index groups : group_counts(g_, warps)) {
        double last = INFINITY;
        for (const Index strips : strip_counts(g_)) {
          const Tiling crew{warps, strips, groups};
          const double promise = promise_of(crew);
          if (promise < INFINITY) visit(crew, promise);
          if (promise > kHopelessRise * last) break;
          last = promise;
        }
      }
    }
  }

  // The best tile of each holding, where it beats `cutoff`.
  std::array<std::optional<Option>, kMostHoldings> best_tiles(const Tiling& crew, double cutoff) {
    std::array<std::optional<Option>, kMostHoldings> best;
    double first_guess = INFINITY;
    for (const Tile& tile : tiles_of(crew)) {
      if (tile.guess > kHopelessGuess * first_guess) break;
      for_holdings(crew, tile, [&](std::size_t i, const Model& model) {
        first_guess = std::min(first_guess, tile.guess);
        double to_beat = best[i] ? best[i]->schedule.cycles : cutoff;
        const bool wins_a_tie = best[i] && tile.columns > best[i]->tiling.columns;
        if (wins_a_tie) to_beat = std::nextafter(to_beat, INFINITY);
        if (const auto schedule = model.best_schedule(to_beat)) best[i] = {arrangement_, block_.tiling, *schedule};
      });
    }
    return best;
  }

 private:
  const std::vector<Tile>& tiles_of(const Tiling& crew) {
    const auto [entry, is_new] = tiles_by_room_.try_emplace(capacity(g_, crew));
    if (is_new) entry->second = tiles_for(g_, entry->first);
    return entry->second;
  }

  template <class Visit>
  void for_holdings(const Tiling& crew, const Tile& tile, const Visit& visit) {
    Tiling& t = block_.tiling = {crew.warps, crew.strips, crew.groups, tile.rows, tile.columns};
    if (!plan_windows(block_, g_, gpu_)) return;
    for (std::size_t i = 0; i < holdings_.size(); ++i) {
      t.hold = holdings_[i].hold;
      t.parts = holdings_[i].parts;
      if (plan_registers(block_, g_, gpu_)) visit(i, Model(g_, gpu_, block_));
    }
  }

  // The least cycles of its first tile that fits.
  double promise_of(const Tiling& crew) {
    double promise = INFINITY;
    for (const Tile& tile : tiles_of(crew)) {
      for_holdings(crew, tile,
                   [&](std::size_t, const Model& model) { promise = std::min(promise, model.least_cycles()); });
      if (promise < INFINITY) break;
    }
    return promise;
  }

  Geometry g_;
  const core::Gpu& gpu_;
  Arrangement arrangement_;
  std::vector<Holding> holdings_;
  std::map<Index, std::vector<Tile>> tiles_by_room_;
  Block block_;
};

// Gives each crew one quick look, then searches the tiles of those that promise most.
std::vector<Option> promising_options(const core::Convolution& c, const core::Gpu& gpu) {
  struct Lead {
    double promise;
    Tilings* tilings;
    Tiling crew;
  };
  std::list<Tilings> arrangements;
  std::vector<Lead> leads;
  for (const Index fold : kFolds) {
    for (const bool along_batch : {false, true}) {
      const auto g = useful_geometry(c, gpu, {along_batch, fold});
      if (!g) continue;
      Tilings& tilings = arrangements.emplace_back(*g, gpu, Arrangement{along_batch, fold});
      tilings.for_crews([&](const Tiling& crew, double promise) { leads.push_back({promise, &tilings, crew}); });
    }
  }
  std::ranges::stable_sort(leads, {}, &Lead::promise);
  std::vector<Option> found;
  std::set<const Tilings*> searched;
  Cutoff cutoff(kOffered);
  for (const auto& [promise, tilings, crew] : leads) {
    const bool is_first = !searched.contains(tilings), has_enough = cutoff.cycles() < INFINITY;
    if (!is_first && has_enough && promise > std::min(cutoff.cycles(), kHopelessPromise * cutoff.least())) continue;
    for (const std::optional<Option>& option : tilings->best_tiles(crew, is_first ? INFINITY : cutoff.cycles())) {
      if (!option) continue;
      found.push_back(*option);
      cutoff.add(option->schedule.cycles);
      searched.insert(tilings);
    }
  }
  return found;
}

}  // namespace

std::vector<Option> best_options(const core::Convolution& c, const core::Gpu& gpu) {
  const std::vector<Option> found = promising_options(c, gpu);
  std::vector<std::pair<double, const Option*>> ranked;
  ranked.reserve(found.size());
  for (const Option& option : found) ranked.emplace_back(option.schedule.cycles, &option);
  std::ranges::sort(ranked);
  std::vector<Option> options;
  for (const auto& [cycles, option] : ranked) {
    // The estimates are least sure between arrangements.
    const bool is_new = std::ranges::find(options, option->arrangement, &Option::arrangement) == options.end();
    if (is_new || options.size() < kOffered) options.push_back(*option);
  }
  return options;
}

std::vector<Option> adapted_options(const core::Convolution& c, const core::Gpu& gpu, const Arrangement& arrangement,
                                    const Tiling& t) {
  const auto has = [](const auto& values, const auto& value) { return std::ranges::count(values, value) > 0; };
  const auto g = has(kFolds, arrangement.fold) ? useful_geometry(c, gpu, arrangement) : std::nullopt;
  const bool is_ever_tried = g && has(kWarps, t.warps) && has(strip_counts(*g), t.strips) &&
                             has(group_counts(*g, t.warps), t.groups) &&
                             has(holdings_for(*g), Holding{t.hold, t.parts}) && t.rows > 0 && t.columns > 0 &&
                             t.rows <= capacity(*g, t) / t.columns;
  const auto block = is_ever_tried ? block_for(*g, gpu, t) : std::nullopt;
  const auto schedule = block ? Model(*g, gpu, *block).best_schedule() : std::nullopt;
  if (!schedule) return {};
  return {{arrangement, t, *schedule}};
}

}  // namespace haloconv::cuda::grouped
