#include "cuda/families/mma/forward_design.hpp"

#include <numeric>

#include "cuda/families/dense/numbers.hpp"

namespace haloconv::cuda::mma {
namespace {

using core::Index;
using dense::ceil_div;
using dense::round_up;
using kernels::divisor_of;
using kernels::mma::ForwardParams;

constexpr WarpTiling kWarpTilings[] = {{4, 4, 4}, {8, 4, 4}, {4, 8, 2}, {4, 4, 3},
                                       {4, 4, 2}, {4, 8, 1}, {4, 2, 4}, {4, 2, 1}};
constexpr int kStepBytes = 2 * kPieceBytes;

Layer::Axis axis_of(const Layer& layer, int axis) {
  return axis == 0 ? Layer::Axis{1, 1, 1, 1, 0, 0} : layer.axes[axis - 1];
}
int period_of(const Layer::Axis& axis) { return axis.up / std::gcd(axis.up, axis.dilation); }

Sweeps sweeps_of(const Layer& layer, const Knobs& knobs) {
  Sweeps sweeps;
  for (int axis = 0; axis < kAxes; ++axis) {
    const Layer::Axis a = axis_of(layer, axis);
    sweeps[axis] = {.positions = ceil_div(static_cast<int>(layer.output.view.sizes[view_axis(axis)]), a.up),
                    .taps = knobs.is_inner(axis) ? ceil_div(a.taps, period_of(a)) : 1,
                    .reach = a.dilation / std::gcd(a.up, a.dilation),
                    .stride = a.stride};
  }
  return sweeps;
}

bool has_one_phase(const Layer& layer) {
  return std::ranges::all_of(layer.axes, [](const Layer::Axis& axis) { return axis.up == 1; });
}

// A warp holds the weights of all the folded taps.
bool can_fold(const Layer& layer, const core::Gpu& gpu, const WarpTiling& tiling, const Sweeps& sweeps) {
  constexpr int kMostFragments = 10;
  const Sweep& height = sweeps[kWidth - 1];
  // Where the channels take several warps, a wider tiling reads as little and loads each patch less often.
  if (layer.output.channels > 16 * tiling.columns) return false;
  return gpu.arch >= 80 && layer.fp8 == core::Fp8::no && has_one_phase(layer) && tiling.sums() >= 64 &&
         (height.taps == 3 || height.taps == 5) && height.reach == 1 && height.stride == 1 &&
         height.taps * tiling.columns <= kMostFragments;
}

// Rows of three adjacent taps are unrolled, which saves most of the main loop's address arithmetic. Small warp tilings
// do without, so that small layers share their kernels.
int run_of(const Layer& layer, const WarpTiling& tiling, const Sweeps& sweeps) {
  return has_one_phase(layer) && tiling.sums() >= 64 && sweeps[kWidth].taps == 3 && sweeps[kWidth].reach == 1 ? 3 : 1;
}

// False if a tile spans more elements than 32 bits count.
bool plan_output(const Layer& layer, const Knobs& knobs, kernels::mma::Output& output) {
  const Tensor tensor = knobs.splits > 1 ? dense::partial_output(layer) : layer.output;
  double extent = 0;
  for (int axis = 0; axis < kAxes; ++axis) {
    output.strides[axis] = tensor.view.strides[view_axis(axis)];
    const double hop = knobs.tile[axis] > 1 ? static_cast<double>(output.strides[axis]) * axis_of(layer, axis).up : 0;
    extent += hop * (knobs.tile[axis] - 1);
    if (extent >= 0x1p31) return false;
    output.hops[axis] = static_cast<int>(hop);
  }
  output.channel_stride = tensor.view.strides[1];
  output.split_stride = knobs.splits > 1 ? tensor.view.elements() : 0;
  output.channels = tensor.channels;
  output.slope = static_cast<float>(layer.on_output.activation.slope);
  output.along_channels = tensor.channels_adjacent();
  output.vectors = output.along_channels
                       ? tensor.channel_vector(4) == 4
                       : tensor.pixel_vector(4) == 4 && layer.axes[2].up == 1 && knobs.tile[kWidth] % 4 == 0;
  return output.split_stride <= kLargestScratch / 4 / knobs.splits;
}

// False if a slice of the packed filter is too large for 32-bit offsets, or all of it for the packing kernel.
bool plan_taps(const Layer& layer, const Knobs& knobs, const Sweeps& sweeps, ForwardParams& p) {
  Index bytes = 16 * knobs.tiling.columns * kStepBytes;
  for (int digit = 0; digit < kAxes; ++digit) {
    const int axis = kernels::mma::tap_axis(digit, knobs.folded);
    const Layer::Axis a = axis_of(layer, axis);
    const int shift = static_cast<int>(core::floor_mod(-a.pad, a.up));
    p.phases[axis] = {.up = divisor_of(a.up),
                      .period = divisor_of(period_of(a)),
                      .shift = shift,
                      .taps = a.taps,
                      .reach = sweeps[axis].reach,
                      .outputs = static_cast<int>(layer.output.view.sizes[view_axis(axis)]),
                      .filter_hop = static_cast<int>(bytes)};
    p.tile.axes[axis].inner = knobs.is_inner(axis);
    p.tile.axes[axis].pad = (a.pad + shift) / a.up;
    p.tile.axes[axis].dilation = a.dilation;
    bytes *= a.taps;
    if (bytes > 1 << 30) return false;
  }
  p.filter_step_bytes = static_cast<int>(bytes);
  p.slice_bytes = bytes * p.chunks * p.chunk_steps.value;
  return p.slice_bytes <= 1 << 30 && p.slice_bytes * p.slices.value * p.groups.value <= Index{1} << 34;
}

// Shares that fill the card once or twice, where whole sums would not.
std::vector<int> splits_for(const ForwardDesign& whole, const core::Gpu& gpu) {
  std::vector<int> splits;
  for (int each = 1; each <= 4; ++each) {
    const int wanted = static_cast<int>(std::min(each * gpu.multiprocessors / whole.work.blocks, 64.0));
    const int count = ceil_div(whole.params.chunks, ceil_div(whole.params.chunks, std::max(wanted, 1)));
    if (count > 1 && std::ranges::count(splits, count) == 0) splits.push_back(count);
  }
  return splits;
}

void rate_splits(const Layer& layer, const core::Gpu& gpu, Knobs knobs, bool may_split, Ranking& ranking) {
  const auto rate = [&](const Work& work, double summing) {
    ranking.add(knobs, work, summing, estimate_cycles(work, gpu, ranking.cutoff(knobs.tiling) - summing) + summing);
  };
  const auto whole = design_forward(layer, gpu, knobs);
  if (!whole) return;
  rate(whole->work, 0);
  if (!may_split) return;
  for (const int splits : splits_for(*whole, gpu)) {
    knobs.splits = splits;
    if (const auto split = design_forward(layer, gpu, knobs)) {
      rate(split->work, summing_cycles(4.0 * splits * static_cast<double>(split->params.output.split_stride), gpu));
    }
  }
}

void rate_tiles(const Layer& layer, const core::Gpu& gpu, Knobs knobs, bool may_split, Ranking& ranking) {
  const WarpTiling& tiling = knobs.tiling;
  const int step = kStepBytes / layer.input.element_bytes(), pixels = 16 * tiling.rows * tiling.warps;
  for (const Shape& tile : tiles_for(layer.input, sweeps_of(layer, knobs), pixels, 1, knobs.folded ? tiling.rows : 1)) {
    if (knobs.folded && tile[kWidth] % 8 != 0) continue;
    knobs.tile = tile;
    for (knobs.chunk = step; knobs.chunk <= 8 * step; knobs.chunk *= 2) {
      rate_splits(layer, gpu, knobs, may_split, ranking);
      if (knobs.chunk >= layer.input.channels) break;
    }
  }
}

}  // namespace

std::optional<ForwardDesign> design_forward(const Layer& layer, const core::Gpu& gpu, const Knobs& knobs) {
  const WarpTiling& tiling = knobs.tiling;
  const Sweeps sweeps = sweeps_of(layer, knobs);
  const Layer::Axis& width = layer.axes[2];
  const int chunk_steps = knobs.chunk * layer.input.element_bytes() / kStepBytes, slice = 16 * tiling.columns;
  const bool even =
      width.up == 1 && width.pad % 2 == 0 && knobs.tile[kWidth] % 2 == 0 && (knobs.is_inner(kWidth) || width.taps == 1);
  const auto load = plan_patch(
      layer.input, {sweeps, knobs.tile, 2 * chunk_steps, tiling.threads(), tiling.held_registers(gpu.arch), even},
      gpu.arch);
  if (!load) return std::nullopt;

  ForwardParams p{.patch = load->patch,
                  .tile = tile_over(load->patch, sweeps, knobs.tile),
                  .slices = divisor_of(ceil_div(layer.output.channels, slice)),
                  .groups = divisor_of(layer.groups),
                  .splits = divisor_of(knobs.splits),
                  .chunk_steps = divisor_of(chunk_steps),
                  .inputs = layer.input.channels,
                  .chunks = ceil_div(layer.input.channels, knobs.chunk)};
  p.chunks_per_split = ceil_div(p.chunks, knobs.splits);
  if (!plan_taps(layer, knobs, sweeps, p) || !plan_output(layer, knobs, p.output)) return std::nullopt;

  Work work{.tiling = tiling,
            .blocks = count_tiles(sweeps, knobs.tile) * p.slices.value * layer.groups * knobs.splits,
            .stages = 1.0 * p.chunks_per_split,
            .steps = 1.0 * chunk_steps,
            .row_conflicts = 1.0 * std::gcd(sweeps[kWidth].pitch(), 8)};
  int steps = chunk_steps;
  bool one_stage = p.chunks_per_split == 1;
  for (int axis = 1; axis < kAxes; ++axis) {
    const Layer::Axis a = axis_of(layer, axis);
    (knobs.is_inner(axis) ? work.steps : work.stages) *= 1.0 * a.taps / a.up;
    work.blocks *= a.up;
    steps *= sweeps[axis].taps;
    one_stage = one_stage && (knobs.is_inner(axis) || a.taps == 1);
  }
  if (work.blocks >= 0x1p31 || Index{steps} * slice * kStepBytes > gpu.shared_bytes) return std::nullopt;
  if (layer.fp8 != core::Fp8::no && steps * kStepBytes > dense::kLongestFp8Sum) return std::nullopt;

  const int filter_bytes = steps * slice * kStepBytes;
  const int run = knobs.folded ? sweeps[kWidth - 1].taps : gpu.arch >= 80 ? run_of(layer, tiling, sweeps) : 1;
  if (knobs.folded) work.row_reads = (tiling.rows + run - 1.0) / (tiling.rows * run);
  p.filter_pieces = filter_bytes / chunk_steps / kPieceBytes;
  work.step_instructions = (tiling.rows + 6.0) / run;
  work.add(*load);
  if (gpu.arch < 80) work.rounds += ceil_div(filter_bytes, 4 * kPieceBytes * tiling.threads());
  work.l2_bytes += work.steps * slice * kStepBytes;
  work.shared_cycles += work.steps * slice * kStepBytes / 64;
  work.instructions += 30 + work.steps * slice * 2 / tiling.threads() * (run > 1 ? 3 : 12);
  work.other_instructions += 600 + 50 * tiling.rows + tiling.sums() * (p.output.vectors ? 5 : 25);
  work.other_shared_cycles = tiling.sums() * tiling.warps * 3;

  p.run_table = load->table_bytes;
  p.filter_offset = round_up(load->bytes(), 128);
  p.stages = plan_stages(p.run_table + 8 * (steps + 1), p.filter_offset + filter_bytes, steps / run, work.rounds);
  work.shared_bytes =
      std::max(p.stages.first + (one_stage ? 1 : 2) * p.stages.bytes, tiling.warps * kernels::mma::slab_bytes(slice));
  if (work.shared_bytes > gpu.shared_bytes) return std::nullopt;
  return ForwardDesign{p, load->reading, run, knobs.folded, work};
}

Ranking rate_designs(const Layer& layer, const core::Gpu& gpu, const std::optional<Knobs>& like) {
  Ranking ranking;
  for (const WarpTiling& tiling : kWarpTilings) {
    // The larger tilings leave no registers for the promoted sums of fp8.
    if (layer.fp8 != core::Fp8::no && (tiling.rows > 4 || tiling.columns > 2)) continue;
    if (like && like->tiling != tiling) continue;
    if (tiling.columns > 1 && 16 * (tiling.columns - 1) >= layer.output.channels) continue;
    for (Knobs knobs{.tiling = tiling, .splits = 1}; knobs.inner < kAxes; ++knobs.inner) {
      if (knobs.inner > 0 && axis_of(layer, kAxes - knobs.inner).taps == 1) continue;
      if (like && like->inner != knobs.inner) continue;
      // Folding only saves reads, but few tiles may have a height that suits it.
      for (const bool folded : {true, false}) {
        if ((folded && !can_fold(layer, gpu, tiling, sweeps_of(layer, knobs))) || (like && like->folded != folded))
          continue;
        knobs.folded = folded;
        rate_tiles(layer, gpu, knobs, !like || like->splits > 1, ranking);
      }
    }
  }
  return ranking;
}

}  // namespace haloconv::cuda::mma
