#include "cuda/families/gemm_tma/design.hpp"

#include <algorithm>

namespace haloconv::cuda::gemm_tma {
namespace {

using core::Index;
using kernels::gemm_tma::kBox;

// With the copies that a route makes, they stay under 256 MiB.
constexpr Index kMostPartialBytes = Index{64} << 20, kMostWorkspaceBytes = Index{88} << 20;
constexpr int kMostStages = 8;

kernels::gemm_tma::Stores stores_of(const Design& design) {
  if (!design.is_partial() && design.form->output_map) return kernels::gemm_tma::kBoxes;
  const kernels::gemm_tma::Output& output = design.output();
  Index misfit = output.columns | output.tap_stride | (design.is_partial() ? design.form->partial_layout.count : 0);
  for (const Index stride : output.strides) misfit |= stride;
  return output.column_stride == 1 && misfit % 2 == 0 ? kernels::gemm_tma::kPairs : kernels::gemm_tma::kSingles;
}

}  // namespace

Knobs Knobs::from(const core::Config& config) {
  const auto knob = [&](std::string_view name) { return static_cast<int>(std::clamp<Index>(config[name], -1, 1 << 20)); };
  return {knob("rows"), knob("columns"), knob("alternates"), knob("splits")};
}

core::Config Knobs::config() const {
  return {"gemm_tma", {{"alternates", alternates}, {"columns", columns}, {"rows", rows}, {"splits", splits}}};
}

std::vector<Index> stages_of_phases(const Form& form) {
  std::vector<Index> stages{form.params.terms.of_a_tap.value};
  if (form.params.terms_have_taps == 0) return stages;
  for (const auto& axis : form.params.axes) {
    std::vector<Index> inner = std::exchange(stages, {});
    for (int phase = 0; phase < axis.phase_count.value; ++phase) {
      for (const Index each : inner) stages.push_back(each * axis.phases[phase].taps);
    }
  }
  return stages;
}

std::optional<Design> design_of(const Form& form, const core::Gpu& gpu, const Knobs& knobs) {
  const int consumers = knobs.rows == 3 * kBox ? 3 : 2;
  Design design{&form,
                knobs,
                {.blocks = knobs.rows / kBox / (knobs.alternates != 0 ? 1 : consumers),
                 .columns = knobs.columns,
                 .alternates = knobs.alternates,
                 .transposed = {form.transposed[0], form.transposed[1]},
                 .rows_are_channels = form.rows_are_channels,
                 .stages = kMostStages,
                 .roles = consumers == 2 ? kernels::WarpRoles{2, 1, 1, 32, 232, 40, 1}
                                         : kernels::WarpRoles{3, 1, 1, 32, 152, 56, 1}}};
  auto& shape = design.shape;
  shape.stores = stores_of(design);
  while (shape.shared_bytes() > gpu.shared_bytes) --shape.stages;

  const bool adds_residual = !design.is_partial() && form.convolution->on_output.residual;
  const int others = adds_residual || shape.stores == kernels::gemm_tma::kSingles ? 56 : 40;
  const bool fits = shape.blocks * shape.columns / 2 + others <= shape.roles.consumer_registers && shape.stages >= 3 &&
                    design.items() <= 1 << 30 && design.scratch_bytes() <= kMostPartialBytes &&
                    design.scratch_bytes() + form.packed_bytes() <= kMostWorkspaceBytes;
  return fits ? std::optional(design) : std::nullopt;
}

}  // namespace haloconv::cuda::gemm_tma
