#pragma once

#include <optional>

#include "core/config.hpp"
#include "core/device.hpp"
#include "cuda/families/gemm_tma/form.hpp"

namespace haloconv::cuda::gemm_tma {

struct Knobs {
  int rows, columns, alternates;
  int splits;
  bool sideways;

  static Knobs from(const core::Config& config);
  core::Config config() const;
};

// A form, tiled. It refers to that form.
struct Design {
  const Form* form;
  Knobs knobs;
  kernels::gemm_tma::Shape shape;

  bool is_partial() const { return knobs.splits > 1 || !form->whole; }
  // Partial sums leave it to the kernel that adds them.
  core::OutputFusion fusion() const { return is_partial() ? core::OutputFusion{} : form->convolution->on_output; }
  const kernels::gemm_tma::Output& output() const { return is_partial() ? form->partial : *form->whole; }
  core::Index tiles(int side) const { return core::ceil_div(form->params.sides[side].count, shape.boxes(side)); }
  core::Index items() const { return tiles(0) * tiles(1) * form->phases() * knobs.splits; }
  core::Index scratch_bytes() const { return is_partial() ? 4 * form->partial_layout.count * knobs.splits : 0; }
};

// Nothing if the knobs do not fit the registers or the workspace.
std::optional<Design> design_of(const Form& form, const core::Gpu& gpu, const Knobs& knobs);

core::Estimate estimate(const Design& design, const core::Gpu& gpu);

}  // namespace haloconv::cuda::gemm_tma
