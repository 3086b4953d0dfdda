// The mma family: the forward pass and the data gradient on any tensor cores from Turing on.

#include "cuda/families/dense/numbers.hpp"
#include "cuda/families/dense/reshape.hpp"
#include "cuda/families/dense/side_launches.hpp"
#include "cuda/families/mma/forward_design.hpp"
#include "cuda/families/shape.hpp"
#include "cuda/families/transform/family.hpp"
#include "cuda/filter_slices.hpp"
#include "cuda/rates.hpp"

namespace haloconv::cuda {
namespace mma {
namespace {

using core::Index;

dense::PackedLayout packed_layout(const ForwardDesign& design) {
  const auto& [p, shape, load, work] = design;
  const int slice = 16 * shape.consumers.columns;
  const Index slice_pieces = p.slice_bytes / kPieceBytes;
  const auto tap_pieces = [&](int axis) { return design.params.phases[axis].filter_hop / kPieceBytes; };
  return {
      .strides = {slice, 1, slice_pieces, slice_pieces * p.slices.value, tap_pieces(1), tap_pieces(2), tap_pieces(3)},
      .chunk_stride = p.filter_step_bytes / kPieceBytes,
      .chunks = p.chunks * p.chunk_steps.value,
      .pieces_per_chunk = 2,
      .slices = p.slices.value,
      .slice = slice,
      .channel_vector = shape.output.channel_vector,
      .is_stem = shape.input.reading == kernels::mma::kStem,
      .paired_axis = shape.folding == kernels::mma::kWinograd ? 1 : -1};
}

Launch forward_launch(const Layer& layer, const ForwardDesign& design) {
  Kernel kernel{"mma/forward.cuh", "mma::Forward", {}};
  kernel.with_type("T", core::name(layer.input.dtype));
  kernel.with_type("Y", core::name(design.shape.output.partial ? core::DType::f32 : layer.output.dtype));
  Launch launch{.kernel = with_shape(kernel, "mma::ForwardShape", design.shape),
                .grid = {static_cast<Index>(design.work.blocks), 1, 1},
                .threads = design.shape.consumers.threads(),
                .shared_bytes = design.work.shared_bytes,
                .starts_early = true};
  launch.set_params(design.params);
  add_map(launch, layer.input, design.load, Buffer::image);
  return launch;
}

core::Candidates search(const core::Convolution& convolution, const core::Gpu& gpu, const std::optional<Knobs>& like) {
  if (convolution.pass != core::Pass::forward && convolution.pass != core::Pass::data_gradient) {
    return core::reject("it serves the forward pass and the data gradient");
  }
  if (std::string reason = rejection(convolution, gpu); !reason.empty()) return core::reject(std::move(reason));
  if (convolution.on_output.norm) return core::reject("its epilogue has no norm");
  const Layer layer(dense::reshaped(convolution));
  if (layer.on_output.sums) return core::reject("it keeps no sums of a gradient");
  if (layer.on_output.moments && std::ranges::any_of(layer.axes, [](const Layer::Axis& axis) { return axis.up > 1; }))
    return core::reject("it keeps no moments of an output that it writes in phases");
  core::Candidates candidates = rate_designs(layer, convolution.math, gpu, like).best("mma");
  // Packing reads the filter in short runs and writes it, and the kernel reads it again.
  const double packing = 4.0 * convolution.w.elements() * layer.input.element_bytes() / rates_of(gpu).bytes_per_cycle;
  for (core::Estimate& estimate : candidates.estimates) estimate.cycles += packing;
  return candidates;
}

core::Candidates candidates(const core::Convolution& convolution, const core::Gpu& gpu) {
  return search(convolution, gpu, std::nullopt);
}

core::Candidates adapt(const core::Convolution& convolution, const core::Gpu& gpu, const core::Config& config) {
  return search(convolution, gpu, Knobs::from(config));
}

Recipe recipe(const core::Convolution& convolution, const core::Gpu& gpu, const core::Config& config) {
  const Layer layer(dense::reshaped(convolution));
  const Knobs knobs = Knobs::from(config);
  const ForwardDesign design = design_forward(layer, gpu, knobs).value();
  const auto& p = design.params;
  Recipe recipe{.packing = {dense::pack_filter(layer, packed_layout(design))},
                .launches = {forward_launch(layer, design)},
                .packed_filter_bytes = p.slice_bytes * p.slices.value * p.groups.value,
                .tensor_cores = true};
  if (knobs.splits > 1) add_sum_of_splits(recipe, layer, knobs.splits);
  if (layer.on_output.moments) add_merge_of_moments(recipe, layer, p.output.shares);
  return recipe;
}

constexpr Family kFamily{.name = "mma",
                         .candidates = candidates,
                         .recipe = recipe,
                         .fuses = true,
                         .adapt = adapt,
                         .takes_fp8 = true,
                         .uses_mma_sync = true};

constexpr Family kOnTerms = transform::extended<kFamily>();

}  // namespace
}  // namespace mma

extern const Family kMma = filter_slices::extended<mma::kOnTerms>();

}  // namespace haloconv::cuda
