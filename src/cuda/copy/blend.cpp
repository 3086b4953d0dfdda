#include <algorithm>
#include <cmath>

#include "core/error.hpp"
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

constexpr Index kThreadSumBytes = 64, kMostTurns = 16, kMostInner = 32, kMostRowTaps = 4;
// Long rows are cut so that a block has this many, which share their taps and some of their sources.
constexpr Index kWantedRows = 4;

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
    if (inner.y_size <= kMostInner) return;
    Index part = kMostInner;
    while (inner.y_size % part != 0) part -= part > 8 ? 8 : 1;
    const Index parts = inner.y_size / part;
    outer.insert(outer.begin() + (outer.empty() ? 0 : 1),
                 {parts, parts, inner.x_stride * part, 0, inner.y_stride * part});
    inner.x_size = inner.y_size = part;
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
};

// Positions of x for each one of y.
double sources_per_position(const Copy& copy, const CopyAxis& axis) {
  if (!axis.map || copy.mapping < Mapping::nearest) return 1;
  const core::AxisMap& map = *axis.map;
  const double forward =
      copy.mapping == Mapping::linear ? map.scale : static_cast<double>(map.step) / static_cast<double>(map.divisor);
  return std::min(copy.gradient ? 1 / forward : forward, static_cast<double>(axis.x_size));
}

// A bound on the span of x that so many adjacent positions read.
Index most_sources(const Copy& copy, const CopyAxis& axis, Index positions) {
  if (!axis.map) return positions;
  const double each = sources_per_position(copy, axis);
  // In a gradient, the ends also take all that lies beyond them.
  const double beyond =
      copy.gradient ? std::max(0.0, static_cast<double>(axis.x_size) - each * static_cast<double>(axis.y_size)) : 0;
  // Positions are found in float32.
  const Index margin = 2 + (std::max(axis.x_size, axis.y_size) >> 21);
  const double span = static_cast<double>(positions + margin) * each + 2 * beyond;
  return std::min(axis.x_size, static_cast<Index>(std::ceil(span)) + margin);
}

Index usual_taps(const Copy& copy, const CopyAxis& axis) {
  if (!axis.map) return 1;
  const Index each = std::lround(std::ceil(sources_per_position(copy, axis) - 0.1));
  if (!copy.gradient) return 2;
  return std::clamp<Index>(copy.mapping == Mapping::linear ? 2 * each : each, 1, kMostRowTaps);
}

}  // namespace

Launch blend(const Copy& copy) {
  const Axes axes(copy);
  const CopyAxis &inner = axes.inner, &row = axes.row;
  checked_int(copy, row.x_size * std::max(row.x_stride, inner.x_size) + inner.x_size * inner.x_stride);
  const Index bytes = size_of(copy.x_type), sum_bytes = size_of(real_type(copy.x_type));
  const Index widest = std::min<Index>(copy.align, kVectorBytes) / bytes;
  const Index x_vector = axes.vector(&CopyAxis::x_size, &CopyAxis::x_stride, widest);
  // Adjacent lanes must read adjacent words of shared memory.
  const bool has_inner = inner.y_size > 1;
  const Index y_vector =
      axes.vector(&CopyAxis::y_size, &CopyAxis::y_stride, std::min(widest, has_inner ? 16 / sum_bytes : 4 / bytes));
  const Index turns = std::min(kThreadSumBytes / sum_bytes / x_vector, kMostTurns);

  const auto lanes_for = [&](Index positions) {
    const Index unaligned = positions < row.y_size ? x_vector - 1 : 0;
    return ceil_div(most_sources(copy, row, positions) * inner.x_size + unaligned, turns * x_vector);
  };
  const Index unit = has_inner ? 1 : y_vector, most_lanes = kBlockThreads / kWantedRows;
  Index segment = row.y_size;
  for (Index count = 2; segment > unit && (lanes_for(segment) > most_lanes || segment * inner.y_size > 8192);
       count += 1 + count / 8) {
    segment = core::round_up(ceil_div(row.y_size, count), unit);
  }
  const Index lanes = lanes_for(segment);
  if (lanes > kBlockThreads) core::refuse("one element of the copy has too many sources: {}", to_text(copy));

  const Index rows = copy.elements() / row.y_size / inner.y_size, block_rows = kBlockThreads / lanes;
  const Index slots = segment * inner.y_size / y_vector, columns = ceil_div(slots, ceil_div(slots, kBlockThreads));
  kernels::copy::BlendParams params{.inner = axis_of(inner),
                                    .row = axis_of(row),
                                    .rows = checked_int(copy, rows),
                                    .block_rows = static_cast<int>(block_rows),
                                    .segment = static_cast<int>(segment),
                                    .segments = divisor_of(ceil_div(row.y_size, segment)),
                                    .lanes = divisor_of(lanes),
                                    .pitch = static_cast<int>(lanes * turns * x_vector + kVectorBytes / sum_bytes),
                                    .columns = divisor_of(columns),
                                    .row_step = static_cast<int>(kBlockThreads / columns)};
  std::ranges::transform(axes.outer, params.outer, axis_of);
  Launch launch{.kernel = kernel_of(copy, "blend", "Blend"),
                .grid = {checked_int(copy, ceil_div(rows, block_rows) * params.segments.value), 1, 1},
                .threads = kBlockThreads,
                .shared_bytes = kBlockThreads * Index{sizeof(Index)} + block_rows * params.pitch * sum_bytes};
  launch.kernel.with("kGradient", copy.gradient ? 1 : 0).with("kOuter", std::ssize(axes.outer));
  launch.kernel.with("kXVector", x_vector).with("kXTurns", turns).with("kRowTaps", usual_taps(copy, row));
  launch.kernel.with("kYPositions", has_inner ? 1 : y_vector).with("kYChannels", has_inner ? y_vector : 1);
  launch.set_params(params);
  return launch;
}

}  // namespace haloconv::cuda::copy_launches
