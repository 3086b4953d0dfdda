#include "cuda/families/direct/design.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "cuda/families/ordinary_cores.hpp"

namespace haloconv::cuda::direct {
namespace {

using core::ceil_div;
using core::round_up;
using kernels::direct::Patch;

constexpr int kMostThreads = 384, kMostPatchRows = 160;
constexpr Index kMostBlocks = Index{1} << 30, kLongestStride = Index{1} << 30, kLongestWrap = 1 << 18;

// Accumulators in 16 bytes.
int wide_of(const Layer& layer) { return static_cast<int>(16 / sum_bytes(layer.dtype)); }

kernels::direct::Axis constants_of(const Axis& a) {
  // With one tap any dilation will do, and this one skips what the stride skips.
  const int stride = static_cast<int>(a.stride), dilation = a.taps == 1 ? stride : static_cast<int>(a.dilation);
  const int spread = static_cast<int>(a.spread);
  kernels::direct::Axis axis{
      static_cast<int>(a.taps), stride, spread, dilation, std::gcd(stride * spread, dilation), 1};
  while (axis.gap() > 1 && axis.inverse * (dilation / axis.common) % axis.gap() != 1) ++axis.inverse;
  return axis;
}

// Pads rows and planes, so that vectors are aligned and the threads that load adjacent planes meet different banks.
Patch with_pitches(Patch patch, int wide, const Tiling& t) {
  const int columns = static_cast<int>(round_up(patch.columns + patch.slack, patch.run));
  patch.row_pitch = (columns + (patch.skew > 0 ? columns / patch.skew : 0)) * patch.pack;
  for (int padding = 0; padding < 8 && t.strips > 1; ++padding) {
    if (!strips_interleave(t, patch.row_pitch + padding * patch.run * patch.pack)) continue;
    patch.row_pitch += padding * patch.run * patch.pack;
    break;
  }
  patch.plane_pitch = patch.rows * patch.row_pitch;
  if (patch.across == 0 && t.columns < 32 && t.groups > 1 && t.planes == 1) {
    patch.plane_pitch += core::floor_mod(t.columns - patch.plane_pitch, 32);
  } else if (patch.across != 0) {
    const int banks = 8 * wide, packs = static_cast<int>(std::bit_ceil<unsigned>(patch.planes / patch.pack));
    patch.plane_pitch += core::floor_mod(std::max(banks / packs, patch.pack) - patch.plane_pitch, banks);
  }
  while (patch.elements() % wide != 0) patch.plane_pitch += patch.pack;
  return patch;
}

// `lane_planes`: the adjacent planes that one thread reads.
Patch patch_of(const Layer& layer, const core::View& view, Index channels, int planes, int lane_planes) {
  const int wide = wide_of(layer);
  const bool across = planes > 1 && has_channels_innermost(layer, view);
  return {.planes = planes,
          .pack = pack_of(layer, view, std::gcd<Index>(channels, lane_planes)) == wide ? wide : 1,
          .across = across ? 1 : 0,
          .run = layer.column.stride_in(view) == 1 && view.strides[1] != 1 ? wide : 1};
}

Patch image_patch(const Layer& layer, const Shape& s) {
  const Tiling& t = s.tiling;
  Patch patch = patch_of(layer, layer.image, layer.image_channels, t.groups * t.planes, t.lane_planes);
  const int span = (t.column_taps - 1) * s.column.dilation + 1, pitch = std::min(span, s.column.stride);
  patch.rows = t.rows() + t.row_taps - 1;
  patch.columns = ((t.columns - 1) * pitch + span - 1) / s.column.spread + 1;
  if (span < s.column.stride) {
    patch.piece = span;
    patch.piece_step = s.column.stride;
  }
  patch.skew = pitch % 4 == 0 ? 8 * wide_of(layer) / patch.pack : 0;
  if (patch.piece > 0 || patch.skew > 0) patch.run = 1;
  patch.slack = patch.run - 1;
  patch.spacing = s.row.spacing();
  patch.wrap = s.image.wrap;
  return with_pitches(patch, wide_of(layer), t);
}

Patch cell_patch(const Layer& layer, const Shape& s) {
  const Tiling& t = s.tiling;
  if (!layer.is_wgrad) {
    return {.pack = pack_of(layer, layer.cells, std::gcd<Index>(layer.cell_channels, t.lane_channels)),
            .across = has_channels_innermost(layer, layer.cells) ? 1 : 0,
            .wrap = s.cells.wrap};
  }
  Patch patch = patch_of(layer, layer.cells, layer.cell_channels, t.groups * t.channels(), t.lane_channels);
  patch.rows = t.rows();
  patch.columns = t.columns;
  patch.spacing = s.row.phases();
  patch.wrap = s.cells.wrap;
  return with_pitches(patch, wide_of(layer), t);
}

// By an estimate of what ptxas needs.
Index registers_of(const Layer& layer, const Shape& s) {
  const Tiling& t = s.tiling;
  const Index words = sum_bytes(layer.dtype) / 4, cells = t.lane_rows * t.lane_channels;
  const Index window = (t.lane_rows + t.row_taps - 1) * s.image.pack;
  const Index sums = layer.is_wgrad ? t.lane_planes * t.lane_column_taps() * t.row_taps * t.lane_channels : cells;
  const Index operands = layer.is_wgrad ? cells + window : window + 8;
  return round_up(words * sums + std::max<Index>(words * operands, 28) + 28, 8);
}

bool is_valid(const Layer& layer, const Tiling& t) {
  for (const int count : {t.lane_rows, t.lane_channels, t.columns, t.strips, t.slices, t.groups, t.planes, t.row_taps,
                          t.column_taps, t.lane_planes, t.turns, t.tap_teams}) {
    if (count < 1 || count > 256) return false;
  }
  if (std::max(t.lane_rows, t.row_taps) > 32) return false;  // Each has a bit of a word.
  if (t.columns % 4 != 0 || t.planes % t.lane_planes != 0 || t.column_taps % t.tap_teams != 0) return false;
  const Index pixel_threads = t.columns * t.strips;
  const Index threads = pixel_threads * t.slices * t.groups * (t.planes / t.lane_planes) * t.tap_teams;
  if (threads % 32 != 0 || threads > kMostThreads || t.rows() + t.row_taps > kMostPatchRows) return false;
  if (!layer.is_wgrad) return t.lane_planes == t.planes && t.turns == 1 && t.tap_teams == 1;
  return pixel_threads % 32 == 0 || 32 % pixel_threads == 0;
}

kernels::direct::Tensor tensor_of(const Layer& layer, const core::View& view, const Patch& patch, Index channels,
                                  Index Axis::*size) {
  const Index column_stride = layer.column.stride_in(view);
  kernels::direct::Tensor tensor{.sample_stride = view.strides[0],
                                 .channel_stride = view.strides[1],
                                 .depth_stride = layer.depth.stride_in(view),
                                 .row_stride = static_cast<int>(layer.row.stride_in(view) + patch.wrap * column_stride),
                                 .column_stride = static_cast<int>(column_stride),
                                 .sizes = {static_cast<int>(layer.depth.*size), static_cast<int>(layer.row.*size),
                                           static_cast<int>(layer.column.*size)},
                                 .channels = static_cast<int>(channels)};
  const Index all = tensor.sample_stride | tensor.channel_stride | tensor.depth_stride | tensor.row_stride |
                    tensor.sizes[2] | layer.align / layer.element_bytes();
  tensor.has_runs = all % wide_of(layer) == 0 ? 1 : 0;
  return tensor;
}

kernels::direct::Filter filter_of(const Layer& layer, const Shape& shape, const core::View& w) {
  const auto stride = [&](Index value) { return static_cast<int>(layer.flips ? -value : value); };
  const Index column_stride = layer.column.stride_in(w);
  const Index row_stride = shape.row.taps > layer.row.taps ? shape.column.taps * column_stride : layer.row.stride_in(w);
  const Index last = core::offset_of(w, {0, 0, w.sizes[2] - 1, w.sizes[3] - 1, w.sizes[4] - 1});
  return {.origin = static_cast<int>(layer.flips ? last : 0),
          .group_stride = static_cast<int>(w.sizes[0] / layer.groups * w.strides[0]),
          .image_channel_stride = static_cast<int>(w.strides[layer.flips ? 0 : 1]),
          .cell_channel_stride = static_cast<int>(w.strides[layer.flips ? 1 : 0]),
          .strides = {stride(layer.depth.stride_in(w)), stride(row_stride), stride(column_stride)}};
}

}  // namespace

Index Design::partials(const Layer& layer, Index splits) const {
  const Index copies = splits * (layer.is_wgrad ? ceil_div(shape.tiling.columns * shape.tiling.strips, 32) : 1);
  return copies > 1 ? copies : 0;
}

bool strips_interleave(const Tiling& t, int row_pitch) {
  return t.columns >= 32 || t.lane_rows * row_pitch % (2 * t.columns) == t.columns;
}

Shape axes_of(const Layer& layer, int columns, bool cuts_filter) {
  const Axis& a = layer.column;
  Shape s{.depth = constants_of(layer.depth),
          .row = constants_of(layer.row),
          .column = constants_of(a),
          .area = static_cast<int>(layer.row.taps * a.taps)};
  if (!layer.is_line()) return s;
  // A row of cells is as long as a row of taps, so that the next row of both reads the same row of the image.
  const Index cells = std::lcm<Index>(columns, a.spread * (cuts_filter ? a.dilation : 1));
  s.cells.wrap = static_cast<int>(cells);
  s.image.wrap = static_cast<int>(std::min(cells * a.stride / a.spread, kLongestWrap));
  if (cuts_filter) {
    s.column.taps = static_cast<int>(std::min(a.taps, cells * a.stride / a.dilation));
    s.row.taps = static_cast<int>(ceil_div(a.taps, s.column.taps));
  }
  return s;
}

int pack_of(const Layer& layer, const core::View& view, Index channels) {
  if (view.strides[1] != 1) return 1;
  const Index all = channels | view.strides[0] | view.strides[2] | view.strides[3] | view.strides[4] |
                    layer.align / layer.element_bytes() | wide_of(layer);
  return static_cast<int>(all & -all);
}

bool has_channels_innermost(const Layer& layer, const core::View& view) {
  return view.strides[1] == 1 || (view.strides[1] > 0 && view.strides[1] < layer.column.stride_in(view));
}

std::optional<Design> design_of(const Layer& layer, const core::Gpu& gpu, const Tiling& t) {
  if (!is_valid(layer, t)) return std::nullopt;
  Design d{.shape = axes_of(layer, t.columns, t.row_taps > 1)};
  Shape& s = d.shape;
  s.tiling = t;
  for (const auto& [view, wrap] : {std::pair{&layer.image, s.image.wrap}, {&layer.cells, s.cells.wrap}}) {
    const Index column_stride = layer.column.stride_in(*view);
    if (wrap >= kLongestWrap || column_stride > kLongestStride / std::max(wrap, 1)) return std::nullopt;
    if (layer.row.stride_in(*view) > kLongestStride) return std::nullopt;
  }
  if (s.row.spacing() > kLongestWrap / 16) return std::nullopt;
  if (t.row_taps > s.row.residue_taps() || t.column_taps > s.column.taps) return std::nullopt;
  if (t.column_taps < s.column.taps && t.column_taps % s.column.gap() != 0) return std::nullopt;
  const Index rough_elements = Index{t.groups} * t.planes * t.rows() * t.column_taps * s.column.dilation;
  if (rough_elements > 1 << 20) return std::nullopt;  // Far too large, and might overflow below.

  s.image = image_patch(layer, s);
  s.cells = cell_patch(layer, s);
  d.planes = layer.image_channels * s.planes_per_channel();
  d.stages = ceil_div(d.planes, t.planes);
  const int wide = wide_of(layer);
  Index rest = s.cells.elements();
  if (!layer.is_wgrad) {
    // An odd number of vectors, so that slices and phases meet different banks.
    s.weight_pitch = static_cast<int>(ceil_div(t.row_taps * s.image.pack * t.lane_channels, wide) | 1) * wide;
    rest = Index{s.weight_pitch} * t.groups * (t.planes / s.image.pack) * t.column_taps * t.slices;
  }
  const Index buffers = layer.is_wgrad || d.stages > 1 ? 2 : 1;
  d.shared_bytes = buffers * (s.image.elements() + rest) * sum_bytes(layer.dtype);
  const Index registers = registers_of(layer, s);
  if (d.shared_bytes > gpu.shared_bytes || registers > 240) return std::nullopt;
  s.stage_elements = static_cast<int>(s.image.elements() + rest);
  // Each quarter of a multiprocessor has 512 registers a lane. Every card holds 32 warps and 16 blocks.
  const Index warps = 4 * std::min<Index>(512 / registers, 8);
  s.min_blocks = static_cast<int>(
      std::min({warps * 32 / t.threads(), (gpu.shared_bytes + 1024) / (d.shared_bytes + 1024), Index{16}}));
  if (s.min_blocks == 0) return std::nullopt;

  const Index rows = layer.is_line() ? ceil_div(layer.column.cell_size, s.cells.wrap) : layer.row.cell_size;
  d.channel_tiles = ceil_div(layer.cell_channels, t.channels());
  d.group_tiles = ceil_div(layer.groups, t.groups);
  d.column_tiles = ceil_div(layer.is_line() ? s.cells.wrap : layer.column.cell_size, t.columns);
  d.row_tiles = ceil_div(rows, t.rows() * s.row.phases());
  const Index sample_tiles = layer.depth.cell_size * d.row_tiles * s.row.phases() * d.column_tiles;
  if (layer.batch() > kMostBlocks / sample_tiles) return std::nullopt;
  d.tiles = layer.batch() * sample_tiles;
  if (d.planes > kMostBlocks || d.blocks(layer) > kMostBlocks) return std::nullopt;
  return d;
}

kernels::direct::Params params_of(const Layer& layer, const Design& d, const core::View& output, Index splits) {
  using kernels::divisor_of;
  const Shape& s = d.shape;
  const core::View& cells = layer.is_wgrad ? layer.cells : output;
  return {
      .image = tensor_of(layer, layer.image, s.image, layer.image_channels, &Axis::image_size),
      .cells = tensor_of(layer, cells, s.cells, layer.cell_channels, &Axis::cell_size),
      .filter = filter_of(layer, s, layer.is_wgrad ? output : layer.filter),
      .pads = {static_cast<int>(layer.depth.pad), static_cast<int>(layer.row.pad), static_cast<int>(layer.column.pad)},
      .groups = static_cast<int>(layer.groups),
      .planes = static_cast<int>(d.planes),
      .image_channels = divisor_of(layer.image_channels),
      .channel_tiles = divisor_of(d.channel_tiles),
      .group_tiles = divisor_of(d.group_tiles),
      .column_tiles = divisor_of(d.column_tiles),
      .depth_tiles = divisor_of(layer.depth.cell_size),
      .row_tiles = divisor_of(d.row_tiles),
      .tiles = static_cast<int>(d.tiles),
      .stages = static_cast<int>(ceil_div(d.stages, splits)),
      .splits = static_cast<int>(splits),
      .partial_elements = output.elements()};
}

}  // namespace haloconv::cuda::direct
