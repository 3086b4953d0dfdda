// The gemm_tma family: implicit GEMM for wide layers, on which a patch saves little and its tiles waste much.

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "cuda/families/gemm_tma/design.hpp"
#include "cuda/families/implicit/ranking.hpp"
#include "cuda/families/shape.hpp"
#include "cuda/family.hpp"

namespace haloconv::cuda {
namespace gemm_tma {
namespace {

using core::Convolution;
using core::Index;
using kernels::divisor_of;

constexpr Knobs kTiles[] = {{128, 256, 0}, {256, 128, 0}, {192, 192, 0}, {256, 192, 0}, {128, 192, 0},
                            {192, 128, 0}, {128, 128, 0}, {256, 64, 0},  {128, 192, 1}, {128, 128, 1},
                            {128, 64, 1},  {64, 192, 1},  {64, 128, 1}};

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

using Rated = implicit::Rated<Knobs>;
constexpr const char* kReasonForNone = "TMA cannot read its tensors as matrices, or it would not fit the workspace";

Index fewest_splits(const Form& form) {
  return implicit::fewest_splits(form.most_stages() * kernels::gemm_tma::kLineBytes /
                                 core::size_of(form.convolution->dtype));
}

std::optional<Rated> with_best_splits(const Form& form, const core::Gpu& gpu, Knobs knobs) {
  constexpr Index kMostWaves = 3, kLeastStages = 4;
  knobs.splits = 1;
  const std::optional<Design> whole = design_of(form, gpu, knobs);
  if (!whole) return std::nullopt;
  return implicit::best_splits(form, gpu, knobs,
                               {whole->items(), fewest_splits(form), form.most_stages() / kLeastStages, kMostWaves});
}

core::Candidates candidates(const Convolution& c, const core::Gpu& gpu) {
  if (std::string reason = rejection(c, gpu); !reason.empty()) return core::reject(std::move(reason));
  std::vector<Rated> ranked;
  for (const bool sideways : {false, true}) {
    const std::optional<Form> form = form_of(c, sideways);
    if (!form) continue;
    for (Knobs knobs : kTiles) {
      knobs.sideways = sideways;
      if (std::optional<Rated> best = with_best_splits(*form, gpu, knobs)) ranked.push_back(std::move(*best));
    }
  }
  return implicit::in_order(std::move(ranked), kReasonForNone);
}

// The same tile, with the best splits and with the config's own.
core::Candidates adapt(const Convolution& c, const core::Gpu& gpu, const core::Config& config) {
  if (std::string reason = rejection(c, gpu); !reason.empty()) return core::reject(std::move(reason));
  const Knobs knobs = Knobs::from(config);
  const auto is_its_tile = [&](const Knobs& tile) {
    return tile.rows == knobs.rows && tile.columns == knobs.columns && tile.alternates == knobs.alternates;
  };
  if (std::ranges::none_of(kTiles, is_its_tile)) return core::reject("it has no such tile");
  const std::optional<Form> form = form_of(c, knobs.sideways);
  std::optional<Rated> best = form ? with_best_splits(*form, gpu, knobs) : std::nullopt;
  if (!best) return core::reject(kReasonForNone);
  std::vector ranked{std::move(*best)};
  if (knobs.splits != ranked[0].knobs.splits && knobs.splits >= fewest_splits(*form) &&
      knobs.splits <= form->most_stages()) {
    if (std::optional<Rated> own = implicit::rated(*form, gpu, knobs)) ranked.push_back(std::move(*own));
  }
  return implicit::in_order(std::move(ranked), kReasonForNone);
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
  Launch launch{
      .kernel = with_epilogue(with_shape(std::move(kernel), "gemm_tma::Shape", design.shape), design.fusion()),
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
  const Knobs knobs = Knobs::from(config);
  const Form form = form_of(c, knobs.sideways).value();
  const Design design = design_of(form, gpu, knobs).value();
  Recipe recipe{.launches = {multiply(design, gpu)},
                .packed_filter_bytes = form.packed_bytes,
                .scratch_bytes = design.scratch_bytes(),
                .tensor_cores = true};
  if (form.packing) recipe.packing = {*form.packing};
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
                             .gains_by_a_copy = true,
                             .lead = 1.05};

}  // namespace haloconv::cuda
