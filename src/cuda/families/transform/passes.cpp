#include "cuda/families/transform/passes.hpp"

#include <algorithm>
#include <cstddef>

#include "cuda/families/dense/tensor.hpp"
#include "cuda/families/ordinary_cores.hpp"
#include "cuda/families/shape.hpp"

namespace haloconv::cuda::transform {
namespace {

using core::Index;
using kernels::divisor_of;
using namespace kernels::transform;

static_assert(std::has_unique_object_representations_v<MeasureParams> && sizeof(Params) == offsetof(Params, slope) + 4,
              "slabs compare their bytes, so they may have no padding");

constexpr Index kTileChannels = Index{kLanes} * kTermChannels, kShareBytes = 8;

Box box_of(const Lines& lines, const core::Axes& positions, Scaled scaled) {
  const auto& [sizes, strides] = lines.view;
  return {.origin = lines.origin,
          .strides = {strides[0], strides[1], strides[2], strides[3], strides[4]},
          .line_stride = strides[2 + lines.axis],
          .samples = static_cast<int>(sizes[0]),
          .channels = static_cast<int>(sizes[1]),
          .positions = {divisor_of(positions[0]), divisor_of(positions[1]), divisor_of(positions[2])},
          .axis = lines.axis,
          .step = lines.step,
          .pad = static_cast<int>(lines.pad),
          .length = static_cast<int>(sizes[2 + lines.axis]),
          .scales_channels = scaled == Scaled::channels};
}

bool is_by_position(const Lines& lines) { return lines.view.strides[1] != 1; }

// A thread moves `vector` channels of the box at once, if it can.
Kernel kernel_for(const Lines& lines, int vector, std::string header, const std::string& name) {
  const dense::Tensor tensor{lines.view, lines.dtype, lines.align, static_cast<int>(lines.view.sizes[1])};
  return kernel_on(lines.dtype, std::move(header), "transform::" + name)
      .with("kVectors", tensor.channel_vector(vector) == vector)
      .with("kByPosition", is_by_position(lines));
}

int read_vector(const Lines& operand) { return 16 / static_cast<int>(core::size_of(operand.dtype)); }

// Enough blocks to fill the card a few times, but none with less than a batch of loads.
MeasureParams measuring(const core::View& view, Scaled scaled, const core::Gpu& gpu) {
  constexpr Index kBlocksOfAMultiprocessor = 16, kBatch = Index{4} * kPositions;
  const bool by_channel = scaled == Scaled::channels;
  const Index units = by_channel ? 1 : view.sizes[0], tiles = core::ceil_div(view.sizes[1], kTileChannels);
  const Index positions = view.sizes[0] / units * core::product(view.spatial());
  const Index wanted = core::ceil_div(kBlocksOfAMultiprocessor * gpu.multiprocessors, units * tiles);
  const Index length = core::round_up(core::ceil_div(positions, wanted), kBatch);
  return {.box = box_of({.view = view}, view.spatial(), scaled),
          .channel_tiles = divisor_of(tiles),
          .ranges = divisor_of(core::ceil_div(positions, length)),
          .positions = static_cast<int>(positions),
          .range_positions = static_cast<int>(length)};
}

int shares_of(const MeasureParams& p) {
  return p.ranges.value * (p.box.scales_channels ? 1 : p.channel_tiles.value * kSharesOfASample);
}

Launch over_tiles(Kernel kernel, const Matrix& matrix, const Lines& lines, const Terms& terms, int thread_channels,
                  Scaled scaled, double slope) {
  const Params p{.box = box_of(lines, {terms.sizes[2], terms.sizes[3], terms.sizes[4]}, scaled),
                 .pitch = terms.pitch,
                 .term_stride = terms.stride,
                 .channel_tiles = divisor_of(core::ceil_div(terms.sizes[1], Index{kLanes} * thread_channels)),
                 .positions = static_cast<int>(terms.positions()),
                 .channels = static_cast<int>(terms.sizes[1]),
                 .slope = static_cast<float>(slope)};
  Launch launch{.kernel = with_shape(std::move(kernel), "transform::Matrix", matrix),
                .grid = {p.channel_tiles.value * core::ceil_div(p.positions, kPositions), 1, 1},
                .threads = kThreads,
                .shared_bytes = is_by_position(lines) ? 16 * matrix.rows * kPositions * (kLanes + 1) : 0,
                .serves_any_layer = true};
  launch.set_params(p);
  return launch;
}

}  // namespace

Index scales_bytes(const core::View& view, Scaled scaled, const core::Gpu& gpu) {
  if (scaled == Scaled::nothing) return 0;
  const Index shares = view.sizes[static_cast<int>(scaled)] * shares_of(measuring(view, scaled, gpu));
  return verdict_behind({}, view, scaled).offset_bytes + kShareBytes * (1 + shares);
}

Place verdict_behind(Place scales, const core::View& view, Scaled scaled) {
  return scales.further(core::round_up(4 * view.sizes[static_cast<int>(scaled)], kShareBytes));
}

std::array<Launch, 2> find_scales(const Lines& operand, Buffer buffer, Scaled scaled, const Matrix& matrix,
                                  Place scales, std::optional<Place> earlier, const core::Gpu& gpu) {
  const core::View& view = operand.view;
  const Index count = view.sizes[static_cast<int>(scaled)];
  const Place verdict = verdict_behind(scales, view, scaled), shares = verdict.further(kShareBytes);
  MeasureParams p = measuring(view, scaled, gpu);
  p.box.origin = operand.origin;
  p.follows_other = earlier ? 1 : 0;
  Launch measure{.kernel = kernel_for(operand, read_vector(operand), "transform/scales.cuh", "Measure"),
                 .grid = {(p.box.scales_channels ? 1 : count) * p.ranges.value * p.channel_tiles.value, 1, 1},
                 .threads = kThreads,
                 .shared_bytes = kShareBytes * kPositions * (kTileChannels + 1),
                 .rebinding = {.image = Place{buffer}, .other = earlier, .output = shares, .verdict = verdict},
                 .serves_any_layer = true};
  measure.set_params(p);
  Launch scale{.kernel = {"transform/scales.cuh", "transform::Scale", {}},
               .grid = {count, 1, 1},
               .threads = kThreads,
               .shared_bytes = kShareBytes * kThreads / 32,
               .rebinding = {.image = shares, .output = scales, .verdict = verdict},
               .serves_any_layer = true};
  scale.set_params(ScaleParams{shares_of(p), growth_bits(matrix)});
  return {std::move(measure), std::move(scale)};
}

Launch make_terms(const Lines& operand, const Matrix& matrix, const Terms& terms, Scaled scaled) {
  Kernel kernel = kernel_for(operand, read_vector(operand), "transform/terms.cuh", "MakeTerms");
  return over_tiles(kernel.with("kScaled", scaled != Scaled::nothing), matrix, operand, terms, kTermChannels, scaled,
                    0);
}

Launch combine_terms(const Terms& sums, const Matrix& matrix, const Lines& result, bool is_scaled,
                     const core::OutputFusion& fusion) {
  Kernel kernel = kernel_for(result, kSumChannels, "transform/terms.cuh", "CombineTerms");
  return over_tiles(with_epilogue(kernel.with("kScaled", is_scaled), fusion), matrix, result, sums, kSumChannels,
                    Scaled::nothing, fusion.activation.slope);
}

}  // namespace haloconv::cuda::transform
