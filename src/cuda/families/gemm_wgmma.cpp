// The gemm_wgmma family: implicit GEMM on Hopper's tensor cores, for what halo tiles serve badly or not at all.

#include <fmt/core.h>

#include <bit>
#include <cstring>

#include "cuda/families/gemm_wgmma/design.hpp"
#include "cuda/families/implicit/products.hpp"
#include "cuda/families/implicit/ranking.hpp"
#include "cuda/families/reduction.hpp"
#include "cuda/families/shape.hpp"
#include "cuda/family.hpp"

namespace haloconv::cuda {
namespace gemm_wgmma {
namespace {

using core::ceil_div;
using core::Convolution;
using core::Index;
using kernels::divisor_of;
using kernels::gemm_wgmma::Params;
using kernels::implicit::Product;

std::string rejection(const Convolution& c, const core::Gpu& gpu) {
  constexpr double kLeastProductsOfAMultiprocessor = 1 << 17;
  if (c.pass == core::Pass::bias_gradient) return "it does not serve the bias gradient";
  if (gpu.arch != 90) return fmt::format("it needs wgmma, which sm_{} lacks", gpu.arch);
  if (c.batch() == 0) return "the batch is empty";
  if (c.dtype == core::DType::f64) return "f64 does not run on its tensor cores";
  const double products = 1.0 * c.y.elements() * c.c_per_group() * core::product(c.filter());
  if (products < kLeastProductsOfAMultiprocessor * gpu.multiprocessors) return "it is too small to repay the packing";
  // A large stride leaves each pixel few taps, and a patch little to reuse.
  if (c.groups > 1 && std::min(c.c_per_group(), c.k_per_group()) < 8 && core::product(c.stride) < 16)
    return "its groups are too small to tile";
  return {};
}

// For each size of accumulator, the width that covers the columns most evenly. They are few, so that layers share
// kernels.
std::vector<int> widths_for(const Form& form) {
  constexpr std::array kWidths{8, 16, 32, 48, 64, 96, 128, 192, 256};
  int columns = 0;
  for (const Product& p : form.whole) columns = std::max(columns, p.columns.count);
  std::vector<int> widths;
  for (const int most : {64, 128, 192, 256}) {
    const int width = *std::ranges::lower_bound(kWidths, ceil_div(columns, ceil_div(columns, most)));
    if (widths.empty() || width > widths.back()) widths.push_back(width);
  }
  return widths;
}

using Rated = implicit::Rated<Knobs>;

std::optional<Rated> with_best_splits(const Form& form, const core::Gpu& gpu, Knobs knobs) {
  constexpr Index kMostWaves = 4, kLeastStages = 3;
  const std::optional<Design> whole = design_of(form, gpu, knobs);
  if (!whole) return std::nullopt;
  // The first product has the most terms.
  const Index stages = whole->round_stages(form.whole[0]), tiles = whole->tiles(form.whole[0]);
  const Index fewest = std::max<Index>(implicit::fewest_splits(stages * whole->shape.stage_terms()),
                                       form.convolution.is_wgrad_slab ? 2 : 1);
  return implicit::best_splits(form, gpu, knobs, {tiles, fewest, stages / kLeastStages, kMostWaves});
}

void add_designs(std::vector<Rated>& ranked, const Form& form, const core::Gpu& gpu) {
  for (const int columns : widths_for(form)) {
    for (int consumers : {2, 3})
      for (int blocks : {1, 2})
        for (int turns : {0, 1}) {
          int n = 0;
          for (int steps : {8, 4, 2}) {
            if (n == 2 ||
                (steps > 2 && form.whole[0].terms.count * core::size_of(form.convolution.dtype) <= 16 * steps))
              continue;
            if (auto rated = with_best_splits(form, gpu, {form.knobs, consumers, blocks, columns, steps, turns, 1}))
              ranked.push_back(std::move(*rated)), ++n;
          }
        }
  }
}

core::Candidates candidates(const Convolution& c, const core::Gpu& gpu) {
  if (std::string reason = rejection(c, gpu); !reason.empty()) return core::reject(std::move(reason));
  constexpr std::array kForms{FormKnobs{}, FormKnobs{.in_place = true}, FormKnobs{.in_place = true, .shifts = true},
                              FormKnobs{.swapped = true}, FormKnobs{.in_place = true, .swapped = true}};
  std::vector<Rated> ranked;
  for (const FormKnobs& knobs : kForms) {
    if (const std::optional<Form> form = form_of(c, knobs)) add_designs(ranked, *form, gpu);
  }
  return implicit::in_order(std::move(ranked), "it has too many elements or phases, or would not fit the workspace");
}

Kernel kernel_of(const Design& design, const char* header, const char* name) {
  return Kernel{fmt::format("gemm_wgmma/{}.cuh", header), fmt::format("gemm_wgmma::{}", name), {}}.with_type(
      "T", core::name(design.form->convolution.dtype));
}

// All that packing reads of them.
void copy_offsets(const kernels::implicit::Numbers& from, int side, kernels::implicit::Numbers& to) {
  to.count = from.count;
  for (std::size_t d = 0; d < std::size(from.digits); ++d) {
    to.digits[d].radix = from.digits[d].radix;
    to.digits[d].strides[side] = from.digits[d].strides[side];
  }
}

Launch pack(const Design& design, const Params& round) {
  using kernels::gemm_wgmma::PackParams;
  const auto& shape = design.shape;
  const Product& product = round.product;
  const int pieces = round.stages * 2 * shape.steps;
  const Index piece_blocks = ceil_div(pieces, PackParams::kBlockPieces);
  const Index column_blocks = ceil_div(design.column_tiles(product) * shape.columns, PackParams::kBlockColumns);
  Launch launch{.kernel = kernel_of(design, "pack", "Pack"),
                .grid = {piece_blocks * column_blocks * product.groups.value, 1, 1},
                .threads = PackParams::kThreads,
                .starts_early = round.follows_sibling != 0};
  // Slabs share one packed filter if these bytes agree, so they hold nothing of the image, and their padding is zero.
  PackParams p;
  std::memset(&p, 0, sizeof p);
  copy_offsets(product.columns, 0, p.columns);
  copy_offsets(product.terms, 1, p.terms);
  p.matrix.origin = product.other.origin;
  p.matrix.group_stride = product.other.group_stride;
  p.panels.in_scratch = round.panels.in_scratch;
  p.panels.offset = round.panels.offset;
  p.panels.tile_bytes = round.panels.tile_bytes;
  p.swapped = round.swapped;
  p.first_piece = round.first_stage * 2 * shape.steps;
  p.pieces = pieces;
  p.follows_sibling = round.follows_sibling;
  p.column_tiles = product.column_tiles.value;
  p.term_run_bits = std::countr_zero(static_cast<unsigned>(shape.term_run()));
  p.column_run_bits = std::countr_zero(static_cast<unsigned>(shape.column_run()));
  p.tile_columns = divisor_of(shape.columns);
  p.piece_blocks = divisor_of(piece_blocks);
  p.column_blocks = divisor_of(column_blocks);
  launch.set_params(p);
  return launch;
}

Launch multiply(const Design& design, const core::Gpu& gpu, const Params& round) {
  const bool partial = design.partials() > 1;
  const Kernel kernel = with_shape(kernel_of(design, "multiply", "Multiply"), "gemm_wgmma::Shape", design.shape)
                            .with("kPartial", partial);
  Launch launch{.kernel = with_epilogue(kernel, partial ? core::OutputFusion{} : design.form->convolution.on_output),
                .grid = {std::min(round.items, gpu.multiprocessors), 1, 1},
                .threads = design.shape.roles.threads(),
                .shared_bytes = design.shape.shared_bytes(),
                .starts_early = true};
  if (const auto& in_place = design.form->in_place)
    launch.maps.emplace_back(in_place->map).box[1] = design.shape.box_columns;
  launch.set_params(round);
  return launch;
}

Params first_round(const Design& design, const Product& product) {
  const Index stages = design.round_stages(product);
  Params p{.product = product,
           .panels = {.tile_bytes = stages * design.shape.panel_bytes()},
           .planes =
               design.form->in_place ? design.form->in_place->planes : kernels::gemm_wgmma::Planes{product.terms.count},
           .swapped = design.knobs.form.swapped,
           .stages = static_cast<int>(stages),
           .splits = design.knobs.splits,
           .items = static_cast<int>(design.tiles(product) * design.knobs.splits)};
  p.planes.stages = divisor_of(design.plane_stages(product));
  p.product.row_tiles = divisor_of(design.row_tiles(product));
  p.product.column_tiles = divisor_of(design.column_tiles(product));
  return p;
}

// A weight gradient packs y into the scratch, behind the partial sums. The other passes pack the filter.
Recipe recipe(const Convolution& c, const core::Gpu& gpu, const core::Config& config) {
  const Knobs knobs = Knobs::from(config);
  const Form form = form_of(c, knobs.form).value();
  const Design design = design_of(form, gpu, knobs).value();
  const bool packs_y = c.pass == core::Pass::weight_gradient;
  Index end = packs_y ? core::round_up(4 * design.partials() * design.products()[0].partial_elements, 256) : 0;
  Recipe recipe{.tensor_cores = true};
  for (const Product& product : design.products()) {
    Params round = first_round(design, product);
    round.panels.in_scratch = packs_y;
    round.panels.offset = end;
    round.follows_sibling = &product != design.products().data();
    for (; round.first_split < design.partials();
         round.first_split += knobs.splits, round.first_stage += round.stages) {
      if (!form.in_place) (packs_y ? recipe.launches : recipe.packing).push_back(pack(design, round));
      recipe.launches.push_back(multiply(design, gpu, round));
    }
    end += design.packed_bytes(product);
  }
  if (design.partials() > 1) implicit::add_sum_of_partials(recipe, form.convolution, design.partials());
  (packs_y ? recipe.scratch_bytes : recipe.packed_filter_bytes) = end;
  return recipe;
}

}  // namespace
}  // namespace gemm_wgmma

extern const Family kGemmWgmma{
    .name = "gemm_wgmma", .candidates = gemm_wgmma::candidates, .recipe = gemm_wgmma::recipe, .fuses_epilogue = true};

}  // namespace haloconv::cuda
