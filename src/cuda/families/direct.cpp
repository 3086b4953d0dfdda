// Layers with few channels a group on either side, on the ordinary cores. See docs/internals/kernels.md.

#include <algorithm>
#include <utility>

#include "cuda/families/direct/search.hpp"
#include "cuda/families/ordinary_cores.hpp"
#include "cuda/families/shape.hpp"

namespace haloconv::cuda {
namespace direct {
namespace {

using core::Convolution;

constexpr std::array<std::pair<const char*, int Tiling::*>, 11> kKnobs{{{"column_taps", &Tiling::column_taps},
                                                                        {"columns", &Tiling::columns},
                                                                        {"groups", &Tiling::groups},
                                                                        {"lane_channels", &Tiling::lane_channels},
                                                                        {"lane_planes", &Tiling::lane_planes},
                                                                        {"lane_rows", &Tiling::lane_rows},
                                                                        {"planes", &Tiling::planes},
                                                                        {"row_taps", &Tiling::row_taps},
                                                                        {"slices", &Tiling::slices},
                                                                        {"strips", &Tiling::strips},
                                                                        {"turns", &Tiling::turns}}};

Tiling tiling_of(const core::Config& config) {
  Tiling tiling{};
  for (const auto& [name, member] : kKnobs) {
    tiling.*member = static_cast<int>(std::clamp<Index>(config[name], 0, 1 << 20));
  }
  tiling.tap_teams = static_cast<int>(std::clamp<Index>(config.knobs.find("tap_teams").value_or(1), 0, 1 << 20));
  return tiling;
}

core::Candidates offer(const Layer& layer, const core::Gpu& gpu, std::vector<Option> options) {
  if (options.empty()) return core::reject("no tile suits this filter, stride and dilation");
  // Whole sums need no workspace.
  if (options[0].splits > 1) {
    const Design design = design_of(layer, gpu, options[0].tiling).value();
    if (const std::optional<Option> whole = option_of(layer, gpu, design, true)) options.push_back(*whole);
    std::ranges::stable_sort(options, {}, &Option::cycles);
  }
  core::Candidates result;
  for (const Option& option : options) {
    core::Config& config = result.configs.emplace_back(core::Config{"direct", {}});
    for (const auto& [name, member] : kKnobs) config.knobs.add(name, option.tiling.*member);
    if (option.tiling.tap_teams > 1) config.knobs.add("tap_teams", option.tiling.tap_teams);
    config.knobs.add("splits", option.splits);
    result.estimates.push_back({option.cycles, {option.terms.begin(), option.terms.end()}});
  }
  return result;
}

core::Candidates candidates(const Convolution& c, const core::Gpu& gpu) {
  if (std::string reason = rejection(c); !reason.empty()) return core::reject(std::move(reason));
  const Layer layer = layer_of(c);
  return offer(layer, gpu, best_options(layer, gpu));
}

core::Candidates adapt(const Convolution& c, const core::Gpu& gpu, const core::Config& config) {
  if (std::string reason = rejection(c); !reason.empty()) return core::reject(std::move(reason));
  const Layer layer = layer_of(c);
  const std::optional<Design> design = design_of(layer, gpu, tiling_of(config));
  const std::optional<Option> option = design ? option_of(layer, gpu, *design) : std::nullopt;
  return offer(layer, gpu, option ? std::vector{*option} : std::vector<Option>{});
}

Recipe recipe(const Convolution& c, const core::Gpu& gpu, const core::Config& config) {
  const Layer layer = layer_of(c);
  const Design design = design_of(layer, gpu, tiling_of(config)).value();
  const Index splits = config["splits"], partials = design.partials(layer, splits);
  const AxisOrder order = memory_order(layer.output());

  Launch launch{layer.is_wgrad ? kernel_on(c.dtype, "direct/wgrad.cuh", "direct::Wgrad")
                               : kernel_on(c.dtype, "direct/forward.cuh", "direct::Forward")};
  launch.kernel = with_shape(with_epilogue(launch.kernel, c.on_output), "direct::Shape", design.shape);
  launch.grid = {design.blocks(layer), splits, 1};
  launch.threads = design.shape.tiling.threads();
  launch.shared_bytes = design.shared_bytes;
  auto params = params_of(layer, design, partials > 0 ? dense_copy(layer.output(), order) : layer.output(), splits);
  params.slope = static_cast<float>(c.on_output.activation.slope);
  launch.set_params(params);
  Recipe recipe{.launches = {launch}};
  if (partials > 0) add_sum_of_partials(recipe, c.dtype, layer.output(), order, partials, c.align, c.on_output);
  return recipe;
}

}  // namespace
}  // namespace direct

extern const Family kDirect{.name = "direct",
                            .candidates = direct::candidates,
                            .recipe = direct::recipe,
                            .adapt = direct::adapt,
                            .fuses_epilogue = true};

}  // namespace haloconv::cuda
