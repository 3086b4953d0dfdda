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

kernels::gemm_tma::Bias bias_of(const Design& design) {
  if (design.is_partial() || design.form->convolution->pass == core::Pass::weight_gradient)
    return kernels::gemm_tma::kNoBias;
  return design.form->rows_are_channels ? kernels::gemm_tma::kByRow : kernels::gemm_tma::kByColumn;
}

// A consumer holds its sums, and what it needs to store one box of them.
bool fits_registers(const Design& design) {
  const auto& shape = design.shape;
  const bool holds_more = shape.stores == kernels::gemm_tma::kSingles ||
                          (shape.stores == kernels::gemm_tma::kBoxes && shape.bias == kernels::gemm_tma::kByColumn);
  const int of_residuals = !design.fusion().residual ? 0 : shape.stores == kernels::gemm_tma::kSingles ? 32 : 8;
  return shape.blocks * shape.columns / 2 + (holds_more ? 48 : 40) + of_residuals <= shape.roles.consumer_registers;
}

}  // namespace

Knobs Knobs::from(const core::Config& config) {
  const auto knob = [&](std::string_view name) {
    return static_cast<int>(std::clamp<Index>(config[name], -1, 1 << 20));
  };
  return {knob("rows"), knob("columns"), knob("alternates"), knob("splits"), knob("sideways") != 0};
}

core::Config Knobs::config() const {
  return {
      "gemm_tma",
      {{"alternates", alternates}, {"columns", columns}, {"rows", rows}, {"sideways", sideways}, {"splits", splits}}};
}

std::optional<Design> design_of(const Form& form, const core::Gpu& gpu, const Knobs& knobs) {
  const int consumers = knobs.rows == 3 * kBox ? 3 : 2;
  Design design{&form,
                knobs,
                {.blocks = knobs.rows / kBox / (knobs.alternates != 0 ? 1 : consumers),
                 .columns = knobs.columns,
                 .alternates = knobs.alternates,
                 .transposed = {form.transposed[0], form.transposed[1]},
                 .stages = kMostStages,
                 .roles = consumers == 2 ? kernels::WarpRoles{2, 1, 1, 32, 232, 40, 1}
                                         : kernels::WarpRoles{3, 1, 1, 32, 152, 56, 1}}};
  auto& shape = design.shape;
  shape.stores = stores_of(design);
  shape.bias = bias_of(design);
  while (shape.shared_bytes() > gpu.shared_bytes) --shape.stages;

  const bool fits = fits_registers(design) && shape.stages >= 3 && design.items() <= 1 << 30 &&
                    design.scratch_bytes() <= kMostPartialBytes &&
                    design.scratch_bytes() + form.packed_bytes <= kMostWorkspaceBytes;
  return fits ? std::optional(design) : std::nullopt;
}

}  // namespace haloconv::cuda::gemm_tma
