#pragma once

#include <algorithm>
#include <optional>

#include "core/config.hpp"
#include "core/device.hpp"
#include "cuda/families/gemm_wgmma/form.hpp"

namespace haloconv::cuda::gemm_wgmma {

struct Knobs {
  FormKnobs form;
  int consumers, blocks, columns, steps;
  int turns;
  int splits;  // Of each round.

  static Knobs from(const core::Config& config);
  core::Config config() const;
};

// A form, tiled. It refers to that form.
struct Design {
  using Product = kernels::implicit::Product;

  const Form* form;
  Knobs knobs;
  kernels::gemm_wgmma::Shape shape;
  // A weight gradient that packs y may be unable to hold it all at once. It then takes the pixels in several rounds.
  core::Index rounds;

  core::Index partials() const { return rounds * knobs.splits; }
  const Products& products() const { return partials() > 1 ? form->partial : form->whole; }

  core::Index column_tiles(const Product& p) const { return core::ceil_div(p.columns.count, shape.columns); }
  core::Index row_tiles(const Product& p) const { return core::ceil_div(p.rows.count, shape.rows()); }
  core::Index tiles(const Product& p) const { return row_tiles(p) * column_tiles(p) * p.groups.value; }

  int plane_terms(const Product& p) const { return form->in_place ? form->in_place->planes.terms : p.terms.count; }
  core::Index plane_stages(const Product& p) const {
    return std::max<core::Index>(core::ceil_div(plane_terms(p), shape.stage_terms()), 1);
  }
  core::Index stages(const Product& p) const {
    return plane_stages(p) * (form->in_place ? form->in_place->map.sizes[2] : 1);
  }
  // Each split has at least one, even if that has no terms.
  core::Index round_stages(const Product& p) const {
    return std::max<core::Index>(core::ceil_div(stages(p), rounds), knobs.splits);
  }
  core::Index packed_bytes(const Product& p) const {
    return form->in_place ? 0 : round_stages(p) * shape.panel_bytes() * column_tiles(p) * p.groups.value;
  }
};

// Nothing if the knobs do not fit the registers or the workspace.
std::optional<Design> design_of(const Form& form, const core::Gpu& gpu, const Knobs& knobs);

core::Estimate estimate(const Design& design, const core::Gpu& gpu);

}  // namespace haloconv::cuda::gemm_wgmma
