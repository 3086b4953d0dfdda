#include <algorithm>
#include <cmath>

#include "cuda/copy/launches.hpp"

namespace haloconv::cuda::copy_launches {
namespace {

using core::ceil_div;
using core::Copy;
using core::CopyAxis;
using core::Index;
using core::Mapping;
using kernels::divisor_of;
using kernels::copy::kBlockThreads;

struct Axes {
  CopyAxis inner, row;
  std::vector<CopyAxis> outer;

  explicit Axes(const Copy& copy) : outer(copy.axes) {
    const auto take = [&] {
      const CopyAxis first = outer.empty() ? CopyAxis{} : outer.front();
      if (!outer.empty()) outer.erase(outer.begin());
      return first;
    };
    if (!outer.front().map) inner = take();
    row = take();
    if (outer.empty()) outer.emplace_back();
  }

  // The widest access, of up to `most` elements, that is whole and aligned everywhere.
  Index vector(Index CopyAxis::*size, Index CopyAxis::*stride, Index most) const {
    const CopyAxis& along = inner.y_size > 1 ? inner : row;
    const auto fits = [&](Index vector) {
      const auto is_aligned = [&](const CopyAxis& axis) { return &axis == &along || axis.*stride % vector == 0; };
      return along.*stride == 1 && along.*size % vector == 0 && is_aligned(row) &&
             std::ranges::all_of(outer, is_aligned);
    };
    while (most > 1 && !fits(most)) most /= 2;
    return std::max<Index>(most, 1);
  }

  // In interpolation the slowest with a map, so that the sources that a faster one shares are those of one block.
  Index banded(Mapping mapping) const {
    Index found = 0;
    for (Index i = 0; i < std::ssize(outer); ++i) found = outer[i].map && outer[i].y_size >= 4 ? i : found;
    return mapping == Mapping::linear ? found : 0;
  }
};

// Positions of the source for each one of the mapping's result.
double step_of(const Copy& copy, const CopyAxis& axis) {
  if (!axis.map || copy.mapping < Mapping::nearest) return 1;
  const core::AxisMap& map = *axis.map;
  return copy.mapping == Mapping::linear ? map.scale : static_cast<double>(map.step) / static_cast<double>(map.divisor);
}

Index usual_taps(const Copy& copy, const CopyAxis& axis) {
  if (!axis.map) return 1;
  if (!copy.gradient) return 2;
  const Index each = std::lround(std::clamp(std::ceil(1 / step_of(copy, axis) - 0.1), 1.0, 16.0));
  return copy.mapping == Mapping::linear ? 2 * each : each;
}

bool doubles(const Copy& copy, const CopyAxis& axis) {
  // In longer rows, float32 may round a position to the wrong side of its neighbour.
  constexpr Index kLongestWithCorners = 512;
  const Index source = copy.gradient ? axis.y_size : axis.x_size, result = copy.gradient ? axis.x_size : axis.y_size;
  if (!axis.map || copy.mapping < Mapping::nearest || result != 2 * source) return false;
  if (copy.mapping == Mapping::nearest || axis.map->centred) return step_of(copy, axis) == 0.5;
  const double reach = axis.map->scale * static_cast<double>(result - 1) - static_cast<double>(source - 1);
  return source <= kLongestWithCorners && std::abs(reach) < 1e-4;
}

// A thread's elements of one row, and the registers that it loads for them.
struct Line {
  Index positions = 1, channels = 1, taps = 1, registers = 1;
  bool doubled = false;

  Line(const Copy& copy, const Axes& axes) {
    constexpr Index kMostLoads = 8, kMostPositions = 4, kMostElements = 8;
    const Index bytes = size_of(copy.x_type), widest = std::min<Index>(copy.align, kVectorBytes) / bytes;
    const Index of_x = axes.vector(&CopyAxis::x_size, &CopyAxis::x_stride, widest);
    const Index of_y = axes.vector(&CopyAxis::y_size, &CopyAxis::y_stride, widest);
    if (axes.inner.y_size > 1) {
      channels = std::min({of_x, of_y, kMostElements});
    } else if (doubles(copy, axes.row) && std::min(of_x, of_y) > 1) {
      doubled = true;
      positions = std::min(copy.gradient ? of_x / 2 : 2 * of_x, of_y);
      if (!copy.gradient) positions = std::min(positions, kMostElements);
      registers = ceil_div((copy.gradient ? 2 * positions : positions / 2) * bytes, 4) +
                  (copy.mapping == Mapping::linear ? 2 : 0);
      return;
    }
    const Index each = ceil_div(channels * bytes, 4);
    taps = std::min(usual_taps(copy, axes.row), 16 / each);
    if (axes.inner.y_size == 1) positions = std::min(of_y, kMostPositions);
    while (positions > 1 && positions * taps * each > kMostLoads) positions /= 2;
    registers = positions * taps * each;
  }
};

// Long enough to repay a thread's taps, if that leaves several waves of blocks.
Index band_of(Index size, Index threads_of_a_row, Index batch, Index longest) {
  constexpr Index kEnoughThreads = 1 << 18;
  const Index wanted = std::clamp(size * threads_of_a_row / kEnoughThreads, std::max<Index>(batch, 4), longest);
  return core::round_up(ceil_div(size, ceil_div(size, wanted)), batch);
}

}  // namespace

Launch blend(const Copy& copy) {
  constexpr Index kRegistersInFlight = 24, kMostSums = 16;
  const Axes axes(copy);
  checked_int(copy, axes.row.x_size * axes.row.x_stride);
  const Line line(copy, axes);
  const Index banded = axes.banded(copy.mapping), each = line.positions * line.channels;
  const CopyAxis& along = axes.outer[banded];
  // Neighbouring bands of a linear gradient read the same rows, so they are longer. With channels last, its many taps
  // leave it waiting for memory, and more blocks help more than more rows in flight.
  const bool overlaps = copy.gradient && copy.mapping == Mapping::linear, wants_blocks = overlaps && line.channels > 1;
  const Index batch =
      std::clamp<Index>(std::min(kRegistersInFlight / line.registers, kMostSums / each), 1, wants_blocks ? 2 : 4);
  const Index threads_of_a_row = copy.elements() / along.y_size / each;
  const Index band = band_of(along.y_size, threads_of_a_row, batch, overlaps ? 32 : 8);
  const Index bands = ceil_div(along.y_size, band);
  kernels::copy::BlendParams params{.inner = axis_of(axes.inner),
                                    .row = axis_of(axes.row),
                                    .vectors = divisor_of(axes.inner.y_size / line.channels),
                                    .slots = divisor_of(axes.row.y_size / line.positions),
                                    .bands = divisor_of(bands),
                                    .band = static_cast<int>(band),
                                    .threads = checked_int(copy, threads_of_a_row * bands)};
  std::ranges::transform(axes.outer, params.outer, axis_of);
  Index mapped = 0;
  for (std::size_t i = 0; i < axes.outer.size(); ++i) mapped |= axes.outer[i].map ? 1 << i : 0;
  const bool shares = copy.mapping == Mapping::linear && along.map && step_of(copy, along) < 2;

  Launch launch{.kernel = kernel_of(copy, "blend", "Blend"),
                .grid = {ceil_div(params.threads, kBlockThreads), 1, 1},
                .threads = kBlockThreads};
  launch.kernel.with("kGradient", copy.gradient).with("kOuter", std::ssize(axes.outer)).with("kMapped", mapped);
  launch.kernel.with("kBanded", banded).with("kShares", shares).with("kBatch", batch);
  launch.kernel.with("kPositions", line.positions).with("kChannels", line.channels);
  launch.kernel.with("kRowMapped", axes.row.map.has_value()).with("kDoubled", line.doubled).with("kRowTaps", line.taps);
  launch.kernel.with("kBlocks", wants_blocks ? 4 : 3);
  launch.set_params(params);
  return launch;
}

}  // namespace haloconv::cuda::copy_launches
