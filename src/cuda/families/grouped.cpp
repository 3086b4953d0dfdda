// Depthwise layers and groups of up to 32 channels. See docs/grouped.md.

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include "cuda/families/grouped/cost.hpp"
#include "cuda/families/ordinary_cores.hpp"

namespace haloconv::cuda {
namespace grouped {
namespace {

using core::ceil_div;
using core::Convolution;

constexpr Index kMostFan = 32, kMostFoldedFan = 16;
constexpr std::size_t kOffered = 12;

void add_once(std::vector<Index>& values, Index value) {
  if (value > 0 && std::ranges::find(values, value) == values.end()) values.push_back(value);
}

// Where it can, a block starts on a whole chunk of both tensors.
std::vector<Index> group_counts(const Geometry& g, Index warps) {
  const Index aligned = g.chunk() / std::gcd(g.chunk(), std::gcd(g.fan_in, g.fan_out));
  std::vector<Index> counts;
  for (Index chunks = 1; chunks <= warps; chunks *= 2) {
    const Index most = chunks * g.chunk() / g.fan_out;
    add_once(counts, most >= g.groups ? g.groups : most >= aligned ? most / aligned * aligned : most);
  }
  return counts;
}

std::vector<Index> column_counts(const Geometry& g, Index room) {
  const Index cells = g.column.cell_count();
  std::vector<Index> counts;
  for (Index most = room; most >= std::min<Index>(8, room) && most > 1; most /= 2) {
    const Index tiles = ceil_div(cells, most), even_share = ceil_div(cells, tiles);
    add_once(counts, tiles == 1 ? cells : std::min(most, core::round_up(even_share, 2)));
    add_once(counts, std::min(most, core::round_up(even_share, 8)));
  }
  return counts;
}

// The fewest parts whose sums fit in each of three budgets of registers.
std::vector<Index> part_counts(const Geometry& g) {
  if (!g.correlates) return {1};
  const Index fragments =
      g.tensor_cores ? ceil_div(g.slots() * ceil_div(g.fan_in, g.chunk()), 2) : g.slots() * g.fan_in / g.lane_inputs();
  const Index each = g.lags() * (g.tensor_cores ? 4 : g.lane_inputs() * sum_bytes(g.dtype) / 4) + 1;
  std::vector<Index> counts;
  for (const Index budget : {66, 110, 160}) add_once(counts, ceil_div(fragments, std::max<Index>(1, budget / each)));
  return counts;
}

struct Option {
  Arrangement arrangement;
  Tiling tiling;
  Schedule schedule;
};

// Adds the best tile for each way to hold the sums and weights.
void add_options(std::vector<Option>& options, const Geometry& g, const core::Gpu& gpu, Arrangement arrangement,
                 Tiling t) {
  const Index room = capacity(g, t), row_cells = g.row.cell_count();
  const std::vector<Index> columns = column_counts(g, room);
  for (const Index parts : part_counts(g)) {
    for (t.hold = 0; t.hold < (g.correlates ? 1 : 2); ++t.hold) {
      t.parts = parts;
      std::optional<Option> best;
      for (const Index count : columns) {
        t.columns = count;
        t.rows = ceil_div(row_cells, ceil_div(row_cells, room / count));
        const std::optional<Block> block = block_for(g, gpu, t);
        const std::optional<Schedule> schedule = block ? best_schedule(g, gpu, *block) : std::nullopt;
        if (schedule && (!best || schedule->cycles < best->schedule.cycles)) best = {arrangement, t, *schedule};
      }
      if (best) options.push_back(*best);
    }
  }
}

std::vector<Option> options_for(const Convolution& c, const core::Gpu& gpu) {
  std::vector<Option> options;
  for (int way = 0; way < 8; ++way) {
    const Arrangement arrangement{way % 2 == 1, 8 >> (way / 2)};
    const std::optional<Geometry> g = geometry_of(c, gpu, arrangement);
    if (!g || (g->fold() > 1 && g->fold() * std::max(g->fan_in, g->fan_out) > kMostFoldedFan)) continue;
    for (const Index warps : {8, 4}) {
      for (const Index groups : group_counts(*g, warps)) {
        for (const Index strips : {8, 4, 2, 1}) {
          add_options(options, *g, gpu, arrangement, {warps, g->tensor_cores ? strips : 2 * strips, groups});
        }
      }
    }
  }
  std::ranges::stable_sort(options, {}, [](const Option& option) { return option.schedule.cycles; });
  return options;
}

core::Config config_of(const Option& option) {
  const Tiling& t = option.tiling;
  return {"grouped",
          {{"along_batch", option.arrangement.along_batch ? 1 : 0},
           {"fold", option.arrangement.fold},
           {"warps", t.warps},
           {"strips", t.strips},
           {"groups", t.groups},
           {"rows", t.rows},
           {"columns", t.columns},
           {"hold", t.hold},
           {"parts", t.parts},
           {"segments", option.schedule.segments},
           {"workers", option.schedule.workers}}};
}

core::Candidates candidates(const Convolution& c, const core::Gpu& gpu) {
  if (c.pass == core::Pass::bias_gradient) return core::reject("it does not serve the bias gradient");
  if (c.groups == 1) return core::reject("the layer has one group");
  if (std::max(c.c_per_group(), c.k_per_group()) > kMostFan) return core::reject("a group has over 32 channels");
  if (c.batch() == 0) return core::reject("the batch is empty");
  if (!fits_32_bits(c)) return core::reject("a size is over 2^28, or a stride, dilation or filter over 4096");
  const std::vector<Option> options = options_for(c, gpu);
  if (options.empty()) return core::reject("no tile suits this filter, stride and dilation");
  core::Candidates result;
  std::set<std::pair<bool, Index>> offered;  // The estimates are least sure between arrangements.
  for (const Option& option : options) {
    const bool is_new = offered.emplace(option.arrangement.along_batch, option.arrangement.fold).second;
    if (is_new || result.configs.size() < kOffered) result.configs.push_back(config_of(option));
  }
  return result;
}

Kernel kernel_for(const Geometry& g, const Block& b) {
  Kernel kernel = g.correlates ? kernel_on(g.dtype, "grouped/correlate.cuh", "grouped::Correlate")
                               : kernel_on(g.dtype, "grouped/convolve.cuh", "grouped::Convolve");
  kernel.with("kTensorCores", g.tensor_cores ? 1 : 0)
      .with("kLaneInputs", g.lane_inputs())
      .with("kFold", g.fold())
      .with("kFoldsAlongRows", g.folds_along_rows ? 1 : 0)
      .with("kWarps", b.tiling.warps);
  kernel.with("kMinBlocks", b.blocks_by_registers).with("kStages", b.stages);
  kernel.with("kStrips", b.tiling.strips).with("kPlanes", g.planes());
  kernel.with("kImageBytes", b.image.bytes).with("kImagePixels", b.image.pixels).with("kImageSlots", b.image.slots);
  kernel.with("kCellBytes", b.cells.bytes).with("kCellPixels", b.cells.pixels).with("kCellSlots", b.cells.slots);
  if (g.correlates) return kernel.with("kLags", g.lags()).with("kFragments", b.fragments);
  for (const auto& [name, axis] : {std::pair{"kMarch", g.march}, {"kRow", g.row}, {"kColumn", g.column}}) {
    const std::string prefix = name;
    kernel.with(prefix + "Taps", axis.taps).with(prefix + "Spread", axis.spread).with(prefix + "Shift", axis.shift);
  }
  return kernel.with("kUnfoldedTaps", g.filter.axes[2].taps).with("kHoldsWeights", b.tiling.hold);
}

Recipe recipe(const Convolution& c, const core::Gpu& gpu, const core::Config& config) {
  const Geometry g = geometry_of(c, gpu, {config["along_batch"] != 0, config["fold"]}).value();
  const Tiling tiling{config["warps"],   config["strips"], config["groups"], config["rows"],
                      config["columns"], config["hold"],   config["parts"]};
  const Block block = block_for(g, gpu, tiling).value();
  kernels::grouped::Params p = block.params;
  p.segments = kernels::divisor_of(config["segments"]);
  p.segment_cells = ceil_div(g.march_cells(), config["segments"]);
  p.units = block.tiles * config["segments"];
  p.workers = config["workers"];

  Launch launch{kernel_for(g, block), {block.siblings * p.workers, 1, 1}};
  launch.threads = block.threads();
  launch.shared_bytes = block.shared_bytes;
  launch.set_params(p);
  Recipe recipe{.launches = {launch}, .tensor_cores = g.tensor_cores};
  if (g.correlates) add_sum_of_partials(recipe, c.dtype, c.w, {1, 0, 4, 3, 2}, p.workers * p.cell_warps * g.fold());
  return recipe;
}

}  // namespace
}  // namespace grouped

extern const Family kGrouped{"grouped", grouped::candidates, grouped::recipe};

}  // namespace haloconv::cuda
