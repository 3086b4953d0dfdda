// Depthwise layers and groups of up to 32 channels. See docs/internals/kernels.md.

#include <algorithm>
#include <utility>
#include <vector>

#include "cuda/families/grouped/search.hpp"
#include "cuda/families/ordinary_cores.hpp"

namespace haloconv::cuda {
namespace grouped {
namespace {

using core::ceil_div;
using core::Convolution;

constexpr Index kMostFan = 32, kFewChannels = 8;

core::Config config_of(const Option& option) {
  const Tiling& t = option.tiling;
  return {"grouped",
          {{"along_batch", option.arrangement.along_batch ? 1 : 0},
           {"columns", t.columns},
           {"fold", option.arrangement.fold},
           {"groups", t.groups},
           {"hold", t.hold},
           {"parts", t.parts},
           {"rows", t.rows},
           {"segments", option.schedule.segments},
           {"strips", t.strips},
           {"warps", t.warps},
           {"workers", option.schedule.workers}}};
}

Arrangement arrangement_of(const core::Config& config) { return {config["along_batch"] != 0, config["fold"]}; }

Tiling tiling_of(const core::Config& config) {
  return {config["warps"],   config["strips"], config["groups"], config["rows"],
          config["columns"], config["hold"],   config["parts"]};
}

std::string rejection(const Convolution& c) {
  if (c.pass == core::Pass::bias_gradient) return "it does not serve the bias gradient";
  if (c.groups == 1 && std::min(c.c_per_group(), c.k_per_group()) > kFewChannels)
    return "the layer is dense and not thin";
  if (std::max(c.c_per_group(), c.k_per_group()) > kMostFan) return "a group has over 32 channels";
  if (c.batch() == 0) return "the batch is empty";
  return fits_32_bits(c) ? "" : "a size is over 2^28, or a stride, dilation or filter over 4096";
}

core::Candidates offer(const std::vector<Option>& options) {
  if (options.empty()) return core::reject("no tile suits this filter, stride and dilation");
  core::Candidates result;
  for (const Option& option : options) {
    const Schedule& schedule = option.schedule;
    result.configs.push_back(config_of(option));
    result.estimates.push_back({schedule.cycles, {schedule.terms.begin(), schedule.terms.end()}});
  }
  return result;
}

core::Candidates candidates(const Convolution& c, const core::Gpu& gpu) {
  if (std::string reason = rejection(c); !reason.empty()) return core::reject(std::move(reason));
  return offer(best_options(c, gpu));
}

core::Candidates adapt(const Convolution& c, const core::Gpu& gpu, const core::Config& config) {
  if (std::string reason = rejection(c); !reason.empty()) return core::reject(std::move(reason));
  return offer(adapted_options(c, gpu, arrangement_of(config), tiling_of(config)));
}

Kernel kernel_for(const Geometry& g, const Block& b) {
  Kernel kernel = g.correlates ? kernel_on(g.dtype, "grouped/correlate.cuh", "grouped::Correlate")
                               : kernel_on(g.dtype, "grouped/convolve.cuh", "grouped::Convolve");
  kernel.with("kTensorCores", g.tensor_cores ? 1 : 0)
      .with("kLaneInputs", g.lane_inputs)
      .with("kFold", g.fold())
      .with("kFoldsAlongRows", g.folds_along_rows ? 1 : 0)
      .with("kWarps", b.tiling.warps);
  kernel.with("kMinBlocks", b.blocks_by_registers).with("kStages", b.stages);
  kernel.with("kStrips", b.tiling.strips).with("kPlanes", g.planes);
  kernel.with("kImageBytes", b.image.bytes).with("kImagePixels", b.image.pixels).with("kImageSlots", b.image.slots);
  kernel.with("kCellBytes", b.cells.bytes).with("kCellPixels", b.cells.pixels).with("kCellSlots", b.cells.slots);
  if (g.correlates) return kernel.with("kLags", g.lags).with("kFragments", b.fragments);
  for (const auto& [name, axis] : {std::pair{"kMarch", g.march}, {"kRow", g.row}, {"kColumn", g.column}}) {
    const std::string prefix = name;
    kernel.with(prefix + "Taps", axis.taps).with(prefix + "Spread", axis.spread).with(prefix + "Shift", axis.shift);
  }
  return kernel.with("kUnfoldedTaps", g.filter.axes[2].taps).with("kHoldsWeights", b.tiling.hold);
}

Recipe recipe(const Convolution& c, const core::Gpu& gpu, const core::Config& config) {
  const Geometry g = geometry_of(c, gpu, arrangement_of(config)).value();
  const Block block = block_for(g, gpu, tiling_of(config)).value();
  kernels::grouped::Params p = block.params;
  p.segments = kernels::divisor_of(config["segments"]);
  p.segment_cells = ceil_div(g.march_cells, config["segments"]);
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

extern const Family kGrouped{"grouped", grouped::candidates, grouped::recipe, false, grouped::adapt};

}  // namespace haloconv::cuda
