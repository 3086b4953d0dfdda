// The halo family: the forward pass and the data gradient on Hopper's tensor cores.

#include "cuda/families/dense/fusion.hpp"
#include "cuda/families/dense/reshape.hpp"
#include "cuda/families/dense/side_launches.hpp"
#include "cuda/families/halo/common.hpp"
#include "cuda/families/halo/filter_in_place.hpp"
#include "cuda/families/halo/forward_design.hpp"
#include "cuda/families/transform/family.hpp"
#include "cuda/filter_slices.hpp"

namespace haloconv::cuda {
namespace halo {
namespace {

using core::Index;
using dense::PackedLayout;

PackedLayout packed_layout(const ForwardDesign& design) {
  using Pack = kernels::packing::PackFilterParams;
  const auto& shape = design.shape;
  const auto& p = design.params;
  const Index tap = shape.tap_bytes() / 16, outer_tap = p.chunks * shape.taps() * tap;
  PackedLayout layout{.chunk_stride = shape.taps() * tap,
                      .chunks = p.chunks,
                      .pieces_per_chunk = shape.input.patch.pixel_bytes / 16,
                      .slices = p.slices_per_group.value,
                      .slice = shape.slice,
                      .channel_vector = shape.output.channel_vector,
                      .is_stem = shape.input.access.stem_taps > 0,
                      // The oldest open plane comes first, and it lacks only the last tap.
                      .reverses_depth = shape.fold > 1,
                      .paired_axis = design.knobs.winograd - 1};
  layout.strides[Pack::kPiece] = shape.columns();
  layout.strides[Pack::kColumn] = 1;
  layout.strides[Pack::kSlice] = p.slice_bytes / 16;
  layout.strides[Pack::kGroup] = layout.strides[Pack::kSlice] * layout.slices;
  layout.strides[Pack::kColumnTap] = shape.width.outer ? outer_tap : tap;
  layout.strides[Pack::kRowTap] = shape.height.outer ? p.width.taps * outer_tap : shape.width.taps * tap;
  layout.strides[Pack::kDepthTap] = shape.fold > 1 ? shape.slice : outer_tap * p.height.taps * p.width.taps;
  return layout;
}

Launch forward_launch(const Layer& layer, const ForwardDesign& design) {
  Launch launch{
      .kernel = with_shape(
          halo_kernel(layer.input.dtype, "forward.cuh", "Forward").with_type("Y", core::name(layer.output.dtype)),
          "halo::ForwardShape", design.shape),
      .grid = {design.blocks, core::ceil_div(Index{design.params.items}, design.params.round_items), 1},
      .threads = design.shape.roles.threads(),
      .shared_bytes = design.shared_bytes,
      .starts_early = true};
  launch.set_params(design.params);
  launch.maps = tensor_maps(layer.input, design.shape.input, Buffer::image);
  // A pair is rounded once it has been added.
  for (TensorMap& map : launch.maps) map.rounds_to_tf32 &= !design.shape.paired();
  if (design.knobs.in_place) launch.maps.push_back(filter_map(layer, design.shape));
  return launch;
}

std::string rejection(const core::Convolution& convolution, const core::Gpu& gpu) {
  if (convolution.pass != core::Pass::forward && convolution.pass != core::Pass::data_gradient) {
    return "it serves the forward pass and the data gradient";
  }
  if (std::string reason = common_rejection(convolution, gpu); !reason.empty()) return reason;
  if (convolution.on_output.norm && (convolution.groups > 1 || convolution.on_output.residual))
    return "it normalises only one group, with no residual";
  return dense::fusion_rejection(convolution);
}

core::Candidates candidates(const core::Convolution& convolution, const core::Gpu& gpu) {
  if (std::string reason = rejection(convolution, gpu); !reason.empty()) return core::reject(std::move(reason));
  const Layer layer(reshaped(convolution));
  core::Candidates all = best_of(forward_designs(layer, gpu));
  if (all.configs.empty()) return all;
  add_in_order(all, best_of(variant_designs(layer, gpu, all.configs)));
  if (convolution.math == core::Math::fast && convolution.fp8 == core::Fp8::no)
    add_in_order(all, best_of(winograd_designs(layer, gpu)));
  return all;
}

core::Candidates adapt(const core::Convolution& convolution, const core::Gpu& gpu, const core::Config& config) {
  if (std::string reason = rejection(convolution, gpu); !reason.empty()) return core::reject(std::move(reason));
  const ForwardKnobs knobs = ForwardKnobs::from(config);
  if (knobs.winograd != 0 && convolution.math == core::Math::strict) return core::reject("it needs fast math");
  return best_of(adapted_designs(Layer(reshaped(convolution)), gpu, knobs));
}

Recipe recipe(const core::Convolution& convolution, const core::Gpu& gpu, const core::Config& config) {
  const Layer layer(reshaped(convolution));
  const ForwardDesign design = design_forward(layer, gpu, ForwardKnobs::from(config)).value();
  Recipe recipe{.launches = {forward_launch(layer, design)}, .tensor_cores = true};
  if (!design.knobs.in_place) {
    recipe.packing = {pack_filter(layer, packed_layout(design))};
    recipe.packed_filter_bytes = Index{design.params.slice_bytes} * design.params.slices.value;
  }
  if (design.knobs.splits > 1) add_sum_of_splits(recipe, layer, design.knobs.splits);
  if (layer.on_output.moments) add_merge_of_moments(recipe, layer, design.params.shares);
  return recipe;
}

constexpr Family kFamily{
    .name = "halo", .candidates = candidates, .recipe = recipe, .fuses = true, .adapt = adapt, .takes_fp8 = true};

constexpr Family kOnTerms = transform::extended<kFamily>();

}  // namespace
}  // namespace halo

extern const Family kHalo = filter_slices::extended<halo::kOnTerms>();

}  // namespace haloconv::cuda
