// The gemm_tma family: implicit GEMM for wide layers, on which a patch saves little and its tiles waste much.

#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "cuda/copy/recipe.hpp"
#include "cuda/families/gemm_tma/design.hpp"
#include "cuda/families/shape.hpp"
#include "cuda/family.hpp"

namespace haloconv::cuda {
namespace gemm_tma {
namespace {

using core::Convolution;
using core::Index;
using kernels::divisor_of;

constexpr Knobs kTiles[] = {{128, 256, 0}, {256, 128, 0}, {192, 192, 0}, {256, 192, 0}, {128, 192, 0},
                            {192, 128, 0}, {128, 128, 0}, {256, 64, 0},  {128, 64, 0},  {128, 192, 1},
                            {128, 128, 1}, {128, 64, 1},  {64, 256, 1},  {64, 192, 1},  {64, 128, 1}};

std::string rejection(const Convolution& c, const core::Gpu& gpu) {
  constexpr Index kLeastChannels = 48;
  if (c.pass == core::Pass::bias_gradient) return "it does not serve the bias gradient";
  if (gpu.arch != 90) return fmt::format("it needs wgmma, which sm_{} lacks", gpu.arch);
  if (c.batch() == 0) return "the batch is empty";
  if (c.dtype == core::DType::f32 || c.dtype == core::DType::f64)
    return fmt::format("{} does not run on its tensor cores", core::name(c.dtype));
  if (c.groups > 1) return "it does not serve groups";
  if (std::min(c.c_per_group(), c.k_per_group()) < kLeastChannels) return "it has too few channels to fill a box";
  return {};
}

struct Rated {
  Knobs knobs;
  core::Estimate estimate;
};

// Tensor cores round toward zero, so a longer sum would drift.
Index fewest_splits(const Form& form, Index stages) {
  constexpr Index kLongestChain = 1 << 16;
  return std::max<Index>(
      core::ceil_div(stages * kernels::gemm_tma::kLineBytes / core::size_of(form.convolution->dtype), kLongestChain), 1);
}

// Tries the fewest splits, and those that fill the card once, twice, and so on.
std::optional<Rated> with_best_splits(const Form& form, Index stages, const core::Gpu& gpu, Knobs knobs) {
  constexpr Index kMostWaves = 3, kLeastStages = 4;
  knobs.splits = 1;
  const std::optional<Design> whole = design_of(form, gpu, knobs);
  if (!whole) return std::nullopt;
  const Index fewest = fewest_splits(form, stages), most = std::max(stages / kLeastStages, fewest);
  const Index least_waves = fewest * whole->items() / gpu.multiprocessors;
  std::optional<Rated> best;
  for (Index waves = least_waves, tried = 0; waves <= least_waves + kMostWaves; ++waves) {
    const Index splits = std::clamp(waves * gpu.multiprocessors / whole->items(), fewest, most);
    if (splits == std::exchange(tried, splits)) continue;
    knobs.splits = static_cast<int>(splits);
    const std::optional<Design> design = design_of(form, gpu, knobs);
    if (!design) break;
    core::Estimate rating = estimate(*design, gpu);
    if (!best || rating.cycles < best->estimate.cycles) best = {knobs, std::move(rating)};
  }
  return best;
}

// Also offers `wanted` splits, if they are allowed.
core::Candidates candidates_among(std::span<const Knobs> tiles, int wanted, const Convolution& c, const core::Gpu& gpu) {
  if (std::string reason = rejection(c, gpu); !reason.empty()) return core::reject(std::move(reason));
  const std::optional<Form> form = form_of(c);
  if (!form) return core::reject("TMA cannot read its tensors as matrices");
  const Index stages = std::ranges::max(stages_of_phases(*form));
  std::vector<Rated> ranked;
  for (Knobs knobs : tiles) {
    const std::optional<Rated> best = with_best_splits(*form, stages, gpu, knobs);
    if (!best) continue;
    ranked.push_back(*best);
    if (wanted == best->knobs.splits || wanted < fewest_splits(*form, stages) || wanted > stages) continue;
    knobs.splits = wanted;
    if (const std::optional<Design> design = design_of(*form, gpu, knobs)) ranked.push_back({knobs, estimate(*design, gpu)});
  }
  if (ranked.empty()) return core::reject("it would not fit the workspace");
  std::ranges::stable_sort(ranked, {}, [](const Rated& each) { return each.estimate.cycles; });
  core::Candidates result;
  for (auto& [knobs, rating] : ranked) {
    result.configs.push_back(knobs.config());
    result.estimates.push_back(std::move(rating));
  }
  return result;
}

core::Candidates candidates(const Convolution& c, const core::Gpu& gpu) { return candidates_among(kTiles, 0, c, gpu); }

core::Candidates adapt(const Convolution& c, const core::Gpu& gpu, const core::Config& config) {
  const Knobs knobs = Knobs::from(config);
  const auto* tile = std::ranges::find_if(kTiles, [&](const Knobs& each) {
    return each.rows == knobs.rows && each.columns == knobs.columns && each.alternates == knobs.alternates;
  });
  if (tile == std::end(kTiles)) return core::reject("it has no such tile");
  return candidates_among({tile, 1}, knobs.splits, c, gpu);
}

Launch multiply(const Design& design, const core::Gpu& gpu) {
  const Form& form = *design.form;
  kernels::gemm_tma::Params p = form.params;
  p.output = design.output();
  p.output.split_stride = design.is_partial() ? form.partial_layout.count : 0;
  for (const int side : {0, 1}) p.tiles[side] = divisor_of(design.tiles(side));
  // The tiles that read the same part of the larger matrix then run together.
  p.fastest_side = p.sides[0].count < p.sides[1].count ? 0 : 1;
  p.splits = divisor_of(design.knobs.splits);
  p.items = static_cast<int>(design.items());

  Kernel kernel{"gemm_tma/multiply.cuh", "gemm_tma::Multiply", {}};
  kernel.with_type("T", core::name(form.convolution->dtype)).with("kPartial", design.is_partial());
  Launch launch{.kernel = with_epilogue(with_shape(std::move(kernel), "gemm_tma::Shape", design.shape),
                                        design.is_partial() ? core::OutputFusion{} : form.convolution->on_output),
                .grid = {std::min(p.items, gpu.multiprocessors), 1, 1},
                .threads = design.shape.roles.threads(),
                .shared_bytes = design.shape.shared_bytes(),
                .maps = {form.maps.begin(), form.maps.end()},
                .starts_early = true,
                .waits_first = true};
  if (design.shape.stores == kernels::gemm_tma::kBoxes) launch.maps.push_back(form.output_map.value());
  launch.set_params(p);
  return launch;
}

Recipe recipe(const Convolution& c, const core::Gpu& gpu, const core::Config& config) {
  const Form form = form_of(c).value();
  const Design design = design_of(form, gpu, Knobs::from(config)).value();
  Recipe recipe{.launches = {multiply(design, gpu)},
                .packed_filter_bytes = form.packed_bytes(),
                .scratch_bytes = design.scratch_bytes(),
                .tensor_cores = true};
  if (form.packing) recipe.packing = copy_recipe(*form.packing).launches;
  for (Launch& launch : recipe.packing)
    launch.rebinding = {.image = Place{Buffer::other}, .output = Place{Buffer::packed_filter}};
  if (design.is_partial())
    recipe.launches.push_back(sum_partials(c.dtype, form.partial_layout, design.knobs.splits, c.on_output));
  return recipe;
}

}  // namespace
}  // namespace gemm_tma

extern const Family kGemmTma{.name = "gemm_tma",
                             .candidates = gemm_tma::candidates,
                             .recipe = gemm_tma::recipe,
                             .adapt = gemm_tma::adapt,
                             .fuses_epilogue = true,
 .gains_by_a_copy = true};

}  // namespace haloconv::cuda
