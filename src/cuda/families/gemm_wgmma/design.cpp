#include "cuda/families/gemm_wgmma/design.hpp"

#include <numeric>

#include "cuda/families/implicit/products.hpp"

namespace haloconv::cuda::gemm_wgmma {
namespace {

using core::Index;
using kernels::gemm_wgmma::Shape;
using kernels::gemm_wgmma::Vectors;

// Together they stay under 256 MiB.
constexpr Index kMostPackedBytes = Index{128} << 20, kMostPartialBytes = Index{64} << 20;
// What the ring leaves of shared memory is L1, through which the image comes.
constexpr int kRingBytes = 128 << 10;

// The one producer warpgroup gives up nearly all its registers.
kernels::WarpRoles roles_of(int consumers) {
  return consumers == 2 ? kernels::WarpRoles{2, 1, 1, 32, 232, 40, 1} : kernels::WarpRoles{3, 1, 1, 32, 160, 32, 1};
}

Vectors vectors_for(const Design& design) {
  const Shape& shape = design.shape;
  Vectors v = design.partials() > 1 ? design.form->partial_vectors : design.form->whole_vectors;
  v.load_rows = std::min(v.load_rows, 2 * shape.blocks);
  v.load_terms = std::min(v.load_terms, design.form->in_place ? shape.step_terms / 8 : shape.stage_terms() / 8);
  v.store_rows = std::min(v.store_rows, 2 * shape.blocks);
  v.store_columns = std::gcd(v.store_columns, design.form->in_place ? 2 : shape.columns / 4);
  // Runs of rows would spread each load over more channels, and the stores are few.
  if (design.form->convolution.pass == core::Pass::weight_gradient) v.store_rows = std::min(v.store_rows, v.load_rows);
  return v;
}

// A consumer holds its sums, a stage of fragments, the loads of the next, and its rows' addresses and fields.
bool fits_registers(const Shape& shape) {
  constexpr int kOthers = 24;
  const Vectors& v = shape.vectors;
  const int loaded = v.load_rows * v.load_terms > 1 ? 4 : shape.step_terms / 2;
  const int block = (shape.parts + (shape.has_two_levels() ? 1 : 0)) * shape.columns / 2 +
                    shape.steps * (4 * shape.parts + loaded) + (6 + v.load_rows - 1) / v.load_rows;
  // One product's registers must also fit those that every thread is launched with.
  const int at_launch = 512 / (shape.roles.consumers + 1) / 8 * 8;
  return shape.blocks * block + kOthers <= shape.roles.consumer_registers && shape.columns / 2 + kOthers < at_launch;
}

}  // namespace

Knobs Knobs::from(const core::Config& config) {
  const auto knob = [&](std::string_view name) { return static_cast<int>(config[name]); };
  return {{knob("in_place") != 0, knob("shifts") != 0, knob("swapped") != 0},
          knob("consumers"),
          knob("blocks"),
          knob("columns"),
          knob("steps"),
          knob("turns"),
          knob("splits")};
}

core::Config Knobs::config() const {
  return {"gemm_wgmma",
          {{"blocks", blocks},
           {"columns", columns},
           {"consumers", consumers},
           {"in_place", form.in_place},
           {"shifts", form.shifts},
           {"splits", splits},
           {"steps", steps},
           {"swapped", form.swapped},
           {"turns", turns}}};
}

std::optional<Design> design_of(const Form& form, const core::Gpu& gpu, const Knobs& knobs) {
  const core::Convolution& c = form.convolution;
  const int box_columns =
      knobs.form.shifts ? std::gcd(knobs.columns, static_cast<int>(c.k_per_group())) : knobs.columns;
  Design design{&form,
                knobs,
                {.step_terms = static_cast<int>(32 / core::size_of(c.dtype)),
                 .parts = c.dtype == core::DType::f32 ? 2 : 1,
                 .blocks = knobs.blocks,
                 .columns = knobs.columns,
                 .steps = knobs.steps,
                 .takes_turns = knobs.turns,
                 .box_columns = form.in_place ? box_columns : 0,
                 .roles = roles_of(knobs.consumers)},
                1};
  Shape& shape = design.shape;
  if (form.in_place && knobs.steps % 4 != 0) return std::nullopt;
  // A weight gradient's panels come from memory, not from L2.
  shape.stages = std::clamp(kRingBytes / shape.panel_bytes(), 2, c.pass == core::Pass::weight_gradient ? 6 : 4);

  const auto packed_bytes = [&] {
    Index bytes = 0;
    for (const auto& product : form.whole) bytes += design.packed_bytes(product);
    return bytes;
  };
  // With no partial sums, a packed filter may take all that the route leaves.
  const bool is_alone = c.pass != core::Pass::weight_gradient && knobs.splits == 1;
  const Index most_packed = std::max(kMostPackedBytes / (c.is_wgrad_slab ? 2 : 1), is_alone ? c.spare_bytes : 0);
  // Rounding up to whole stages adds a little.
  if (c.pass == core::Pass::weight_gradient)
    design.rounds = std::max<Index>(
        core::ceil_div(packed_bytes(), std::min(Index{gpu.multiprocessors} << 20, most_packed) / 16 * 15), 1);
  shape.vectors = vectors_for(design);
  const bool partials_fit =
      design.partials() == 1 || implicit::output_of(c).elements() <= kMostPartialBytes / 4 / design.partials();
  const auto has_few_items = [&](const auto& product) { return design.tiles(product) * knobs.splits <= 1 << 30; };
  if (!fits_registers(shape) || !partials_fit || packed_bytes() > most_packed ||
      !std::ranges::all_of(form.whole, has_few_items))
    return std::nullopt;
  return design;
}

}  // namespace haloconv::cuda::gemm_wgmma
