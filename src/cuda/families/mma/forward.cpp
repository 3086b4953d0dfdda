// The mma family: the forward pass and the data gradient on any tensor cores from Turing on.

#include "cuda/families/dense/numbers.hpp"
#include "cuda/families/dense/reshape.hpp"
#include "cuda/families/dense/side_launches.hpp"
#include "cuda/families/mma/forward_design.hpp"
#include "cuda/families/reduction.hpp"
#include "cuda/family.hpp"

namespace haloconv::cuda {
namespace mma {
namespace {

using core::Index;

dense::PackedLayout packed_layout(const kernels::mma::ForwardParams& p, int slice) {
  const Index slice_pieces = p.slice_bytes / kPieceBytes;
  const auto tap_pieces = [&](int axis) { return p.phases[axis].filter_hop / kPieceBytes; };
  return {
      .strides = {slice, 1, slice_pieces, slice_pieces * p.slices.value, tap_pieces(1), tap_pieces(2), tap_pieces(3)},
      .chunk_stride = p.filter_step_bytes / kPieceBytes,
      .chunks = p.chunks * p.chunk_steps.value,
      .pieces_per_chunk = 2,
      .slices = p.slices.value,
      .slice = slice,
      .channel_vector = 2};
}

Launch forward_launch(const Layer& layer, const ForwardDesign& design) {
  const Work& work = design.work;
  Launch launch{.kernel = work.tiling.kernel(layer.input.dtype, "forward.cuh", "Forward"),
                .grid = {static_cast<Index>(work.blocks), 1, 1},
                .threads = work.tiling.threads(),
                .shared_bytes = work.shared_bytes,
                .starts_early = true};
  launch.kernel.with_type("Y", core::name(layer.output.dtype)).with("kFp8", static_cast<int>(layer.fp8));
  launch.kernel.with("kReading", design.reading).with("kRun", design.run).with("kFolded", design.folded);
  launch.kernel = with_epilogue(launch.kernel, design.params.splits.value > 1 ? core::OutputFusion{} : layer.on_output);
  launch.set_params(design.params);
  return launch;
}

core::Candidates search(const core::Convolution& convolution, const core::Gpu& gpu, const std::optional<Knobs>& like) {
  if (convolution.pass != core::Pass::forward && convolution.pass != core::Pass::data_gradient) {
    return core::reject("it serves the forward pass and the data gradient");
  }
  if (std::string reason = rejection(convolution, gpu); !reason.empty()) return core::reject(std::move(reason));
  return rate_designs(Layer(dense::reshaped(convolution)), gpu, like).best("mma", gpu);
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
  Recipe recipe{.packing = {dense::pack_filter(layer, packed_layout(p, 16 * knobs.tiling.columns))},
                .launches = {forward_launch(layer, design)},
                .packed_filter_bytes = p.slice_bytes * p.slices.value * p.groups.value,
                .tensor_cores = true};
  if (knobs.splits > 1) add_sum_of_splits(recipe, layer, knobs.splits);
  return recipe;
}

}  // namespace
}  // namespace mma

extern const Family kMma{.name = "mma",
                         .candidates = mma::candidates,
                         .recipe = mma::recipe,
                         .adapt = mma::adapt,
                         .fuses_epilogue = true,
                         .takes_fp8 = true};

}  // namespace haloconv::cuda
