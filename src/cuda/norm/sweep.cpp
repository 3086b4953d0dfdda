#include "cuda/norm/sweep.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "core/error.hpp"
#include "cuda/families/ordinary_cores.hpp"

namespace haloconv::cuda::norm {
namespace {

using core::ceil_div;
using core::Index;
using core::NormLayout;
using kernels::norm::kBlockThreads;

constexpr Index kMostInt = std::numeric_limits<int>::max();
// Blocks for each multiprocessor: whole waves whether two or three are resident.
constexpr Index kReducingBlocks = 6, kApplyingBlocks = 12;
// Positions for a thread, below which it is not worth starting more blocks.
constexpr Index kLeastSteps = 4;
// A block whose channels have fewer pixels would spend its time on merging sums, so it takes several samples.
constexpr Index kLeastPixelsOfABlock = 1 << 15;

Index power_of_two_from(Index value) { return static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(value))); }

bool fits(const NormLayout::Steps& steps, bool channels_inner, Index vector) {
  const Index along = channels_inner ? steps.channel : steps.pixel[0];
  const std::array others{steps.sample, channels_inner ? steps.pixel[0] : steps.channel, steps.pixel[1],
                          steps.pixel[2]};
  return along == 1 && std::ranges::all_of(others, [&](Index stride) { return stride % vector == 0; });
}

// The layout in whole vectors.
struct Shape {
  explicit Shape(const core::Norm& norm) : layout(layout_of(norm, norm.over_channels() ? 0 : kLeastPixelsOfABlock)) {
    const auto all_fit = [&] {
      for (int tensor = 0; tensor < core::kNormTensors; ++tensor) {
        if (norm.uses(core::NormTensor(tensor)) && !fits(layout.steps[tensor], layout.channels_inner, vector)) {
          return false;
        }
      }
      return (layout.channels_inner ? layout.channels : layout.pixel_sizes[0]) % vector == 0;
    };
    vector = std::max<Index>(1, std::min(norm.align, 16) / size_of(norm.dtype));
    while (vector > 1 && !all_fit()) vector /= 2;
    vector_bytes = vector * size_of(norm.dtype);
    pixels = layout.channels_inner ? 1 : vector;
    slots = layout.channels / (vector / pixels);
    positions = layout.pixels() / pixels;
  }

  kernels::norm::Indexing indexing() const {
    if (layout.pixel_sizes[1] == 1) return kernels::norm::kLinear;
    return positions <= kMostInt ? kernels::norm::kNarrowDigits : kernels::norm::kWideDigits;
  }

  kernels::norm::Strides strides(core::NormTensor tensor) const {
    const NormLayout::Steps& steps = layout.steps[tensor];
    return {steps.sample, steps.channel, {steps.pixel[0] * pixels, steps.pixel[1], steps.pixel[2]}};
  }

  NormLayout layout;
  Index vector, vector_bytes, pixels;  // Of one access.
  Index slots, positions;
};

struct Tile {
  Index columns, rows, column_blocks;
};

Sweep sweep_of(const core::Norm& norm, const Shape& shape, const Tile& tile, Index wanted_blocks, Index least_steps) {
  const Index samples = shape.layout.samples, unsplit = std::max<Index>(samples, 1) * tile.column_blocks;
  if (unsplit > kMostInt / 2) {
    core::refuse("n is {}: with c={}, that is more samples than a GPU's grid holds", norm.samples(), norm.channels());
  }
  const Index steps = ceil_div(shape.positions, tile.rows);
  const Index wanted_splits = std::max<Index>(1, std::min(wanted_blocks / unsplit, steps / least_steps));
  const Index chunk = ceil_div(steps, wanted_splits) * tile.rows, splits = ceil_div(shape.positions, chunk);
  const Index first_size = shape.layout.pixel_sizes[0] / shape.pixels, second_size = shape.layout.pixel_sizes[1];

  Sweep sweep{.samples = samples, .pixels = shape.layout.pixels(), .chunk_pixels = chunk * shape.pixels};
  sweep.walk = {.x = shape.strides(core::kNormX),
                .y = shape.strides(core::kNormY),
                .residual = shape.strides(core::kNormResidual),
                .x_gradient = shape.strides(core::kNormXGradient),
                .residual_gradient = shape.strides(core::kNormResidualGradient),
                .positions = shape.positions,
                .chunk = chunk,
                .sizes = {first_size, second_size},
                .radices = {kernels::divisor_of(std::min(first_size, kMostInt)),
                            kernels::divisor_of(std::min(second_size, kMostInt))},
                .splits = kernels::divisor_of(splits),
                .column_blocks = kernels::divisor_of(tile.column_blocks),
                .channels = static_cast<int>(shape.layout.channels),
                .columns = static_cast<int>(tile.columns),
                .rows = static_cast<int>(tile.rows)};
  Launch& launch = sweep.launch;
  launch.kernel = kernel_on(norm.dtype, "", "")
                      .with("kVector", shape.vector)
                      .with("kChannelsInner", shape.layout.channels_inner ? 1 : 0)
                      .with("kIndexing", shape.indexing())
                      .with("kFp8", norm.fp8 ? 1 : 0)
                      .with("kActivation", static_cast<int>(norm.activation.kind))
                      .with("kResidual", norm.uses(core::kNormResidual) ? 1 : 0);
  launch.grid[0] = samples * tile.column_blocks * splits;
  launch.threads = kBlockThreads;
  launch.starts_early = true;
  return sweep;
}

Tile channel_tile(const Shape& shape) {
  if (shape.layout.channels_inner) {
    const Index most = std::clamp<Index>(256 / shape.vector_bytes, 32, 128), blocks = ceil_div(shape.slots, most);
    // Blocks meet on whole sectors.
    const Index columns =
        blocks == 1 ? shape.slots : core::round_up(ceil_div(shape.slots, blocks), 32 / shape.vector_bytes);
    return {columns, kBlockThreads / columns, ceil_div(shape.slots, columns)};
  }
  const Index for_short_rows = power_of_two_from(ceil_div(shape.positions, kLeastSteps));
  const Index for_few_channels = kBlockThreads / power_of_two_from(shape.slots);
  const Index rows = std::min<Index>(std::max(for_short_rows, for_few_channels), kBlockThreads);
  return {kBlockThreads / rows, rows, ceil_div(shape.slots, kBlockThreads / rows)};
}

}  // namespace

Sweep channel_sweep(const core::Norm& norm, const core::Gpu& gpu, bool reduces) {
  const Shape shape(norm);
  const Index blocks = gpu.multiprocessors * (reduces ? kReducingBlocks : kApplyingBlocks);
  Sweep sweep = sweep_of(norm, shape, channel_tile(shape), blocks, kLeastSteps);
  if (reduces) sweep.launch.shared_bytes = kBlockThreads * 3 * (shape.vector / shape.pixels) * sum_bytes(norm.dtype);
  return sweep;
}

Sweep pixel_sweep(const core::Norm& norm, const core::Gpu& gpu) {
  const Shape shape(norm);
  const bool inner = shape.layout.channels_inner;
  // What fits the registers, beside a weight and a bias for each channel.
  const bool heavy = (inner && shape.vector == 8) || norm.dtype == core::DType::f64;
  const Index forward_slots = heavy ? 3 : (inner && shape.vector == 4) || norm.uses(core::kNormResidual) ? 4 : 8;
  const Index most_slots = !norm.backward() ? forward_slots : heavy && !norm.activation ? 2 : forward_slots / 2;
  // A warp's access must cover whole sectors in a row: 64 bytes of a pixel, or of a channel.
  const Index least_lanes = 64 / shape.vector_bytes;
  const Index least_team = inner ? std::min(least_lanes, power_of_two_from(shape.slots)) : 1;
  const Index most_team = inner ? kBlockThreads : kBlockThreads / least_lanes;
  const Index team = std::clamp(power_of_two_from(ceil_div(shape.slots, most_slots)), least_team, most_team);
  const Index slots = std::min(ceil_div(shape.slots, team), most_slots);

  const bool has_rounds = team * slots < shape.slots, sums = norm.gradients.of_parameters() && !has_rounds;

  // One wave, if each block leaves sums for every channel. A step has several loads in flight.
  const Index blocks = gpu.multiprocessors * (sums ? 2 : kReducingBlocks);
  Sweep sweep = sweep_of(norm, shape, {team, kBlockThreads / team, 1}, blocks, 1);
  sweep.leaves_sums = sums;
  sweep.launch.kernel.with("kTeam", team).with("kSlots", slots).with("kRounds", has_rounds ? 1 : 0);
  sweep.launch.kernel.with("kCentres", norm.kind == core::NormKind::layer ? 1 : 0).with("kSums", sums ? 1 : 0);
  const Index values = std::max(2 * shape.pixels, sums ? 3 * shape.vector / shape.pixels : 0);
  sweep.launch.shared_bytes = kBlockThreads * values * sum_bytes(norm.dtype);
  return sweep;
}

}  // namespace haloconv::cuda::norm
