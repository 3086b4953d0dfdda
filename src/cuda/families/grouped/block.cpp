#include "cuda/families/grouped/block.hpp"

#include "cuda/families/ordinary_cores.hpp"

namespace haloconv::cuda::grouped {
namespace {

using core::ceil_div;
using core::round_up;
using kernels::divisor_of;
using kernels::grouped::kChunkBytes;
using kernels::grouped::Window;

constexpr Index kMostSlots = 24, kMostPlanes = 15;
constexpr Index kMostUnrolled = 3000;  // Multiply instructions in a step: bounds the time to compile.

// One of the two tensors under a tile.
struct Side {
  Extent outer;
  std::array<Extent, 3> axes;
  std::array<Index, 3> cell_steps, origins;
  Index fan, channel_stride;
  Index planes, rows, columns;
  Index least_pixels = 0;  // Where warps touch more than the tile.
  bool read = true;
};

Side image_side(const Geometry& g, const Tiling& t) {
  return {g.outer.image,
          {g.march.image, g.row.image, g.column.image},
          {g.march.step * g.march.dilation, g.row.step, g.column.step},
          {-g.march.pad, -g.row.pad, -g.column.pad},
          g.fan_in,
          g.image_channel_stride,
          g.planes,
          g.row.footprint(t.rows),
          g.column.footprint(t.columns)};
}

Side cell_side(const Geometry& g, const Tiling& t) {
  const Index cells = g.row.spread == 1 ? capacity(g, t) : round_up(capacity(g, t), t.columns);
  return {g.outer.cells,
          {g.march.cells, g.row.cells, g.column.cells},
          {g.march.spread * g.march.dilation, g.row.spread, g.column.spread},
          {0, 0, 0},
          g.fan_out,
          g.cell_channel_stride,
          g.march.spread,
          t.rows * g.row.spread,
          t.columns * g.column.spread,
          cells * g.row.spread * g.column.spread,
          g.correlates};
}

// The largest power of two that divides every value that was or-ed into `bits`.
Index common_power(Index bits) { return bits & -bits; }

Access access_to(const Side& s, const Geometry& g, const core::Gpu& gpu, const Tiling& t) {
  const Index size = g.element_bytes(), rows = s.outer.stride | s.axes[0].stride | s.axes[1].stride;
  if (g.folds_along_rows) return {g.fold() * size, 1, 1};
  if (s.channel_stride == 1 && (gpu.arch >= 80 || !s.read)) {
    const Index channels = common_power(t.groups | g.groups) * s.fan;
    const Index elements = common_power(g.chunk | channels | rows | s.axes[2].stride);
    const Index bytes = std::min(elements * size, g.align);
    if (bytes >= 4) return {bytes, 1, 1};
  }
  const bool even = (rows | s.channel_stride | s.axes[2].size | t.columns * s.cell_steps[2]) % 2 == 0;
  return {0, size == 2 && g.align >= 4 && s.axes[2].stride == 1 && even ? 2 : 1, 1};
}

bool offsets_fit(const Side& s, const Access& access, const Geometry& g, const Tiling& t) {
  if (s.planes > kMostPlanes) return false;
  const auto span = [](Index count, Index stride) {
    return static_cast<double>(count - 1) * static_cast<double>(stride);
  };
  const double plane = span(s.rows, s.axes[1].stride) + span(s.columns * g.fold(), s.axes[2].stride);
  const double step = plane + span(round_up(t.groups * s.fan, g.chunk) - g.chunk + 1, s.channel_stride) +
                      span(s.planes, s.axes[0].stride);
  return plane < 0x1p31 && (access.bytes != 0 || step < 0x1p32) && s.rows * s.columns * s.planes < 1 << 14;
}

// Also sets the access's slots, and takes room from `shared_bytes`.
Window window_of(const Side& s, Access& access, const Geometry& g, const Tiling& t, Index stages, Index& shared_bytes) {
  const Index threads = 32 * t.warps, chunks = ceil_div(t.groups * s.fan, g.chunk);
  const Index pixels = std::max(s.rows * s.columns, s.least_pixels);
  const Index vectors = (s.read ? pixels : s.rows * s.columns) / access.pixels;
  const Index pieces = access.bytes != 0 ? chunks * kChunkBytes / access.bytes : 1, pixel_step = threads / pieces;
  Window w{};
  w.outer_stride = s.outer.stride;
  w.channel_stride = s.channel_stride;
  for (int a = 0; a < 3; ++a) {
    w.strides[a] = s.axes[a].stride;
    w.sizes[a] = s.axes[a].size;
    w.cell_steps[a] = s.cell_steps[a];
    w.origins[a] = s.origins[a];
  }
  w.plane_step = g.march.dilation;
  w.step_stride = s.cell_steps[0] * s.axes[0].stride;
  w.channels = g.groups * s.fan;
  w.block_channels = t.groups * s.fan;
  w.chunks = chunks;
  w.rows = s.rows;
  w.pixels = pixels;
  w.columns = divisor_of(s.columns);
  w.vectors = divisor_of(vectors);
  w.pieces = divisor_of(g.folds_along_rows ? pieces / chunks : pieces);
  w.pixel_step = divisor_of(std::max<Index>(pixel_step, 1));
  access.slots =
      access.bytes != 0 ? ceil_div(vectors, w.pixel_step.value) : ceil_div(chunks * s.planes * vectors, threads);

  if (access.bytes != 0 && s.read && !g.folds_along_rows) {
    // An asynchronous copy asks for a sector twice if its halves land apart. An odd pitch spreads pixels over the
    // banks.
    w.pixel_bytes = (chunks | 1) * kChunkBytes;
    w.chunk_bytes = kChunkBytes;
    w.buffer_bytes = s.planes * pixels * w.pixel_bytes;
  } else {
    // The chunks of one pixel start in different banks.
    const Index skew = chunks == 2 ? 4 : chunks == 4 ? 2 : 1;
    w.pixel_bytes = kChunkBytes;
    w.chunk_bytes = (s.planes * pixels + core::floor_mod(skew - s.planes * pixels, 8)) * kChunkBytes;
    w.buffer_bytes = chunks * w.chunk_bytes;
  }
  w.slot_bytes = w.pixel_step.value * w.pixel_bytes;
  w.plane_bytes = pixels * w.pixel_bytes;
  w.table = shared_bytes;
  w.buffers = round_up(w.table + threads * (access.bytes != 0 ? 4 * round_up(access.slots, 4) : 8 * access.slots), 128);
  w.last_buffer = (s.read ? stages - 1 : 1) * w.buffer_bytes;
  shared_bytes = w.buffers + w.last_buffer + w.buffer_bytes;
  return w;
}

// The most chunks of the image that one chunk of cells depends on.
Index chunks_spanned(const Geometry& g, const Tiling& t) {
  Index most = 1;
  for (Index first = 0; first < t.groups * g.fan_out; first += g.chunk) {
    const Index end_group = std::min(t.groups, (first + g.chunk - 1) / g.fan_out + 1);
    most = std::max(most, ceil_div(end_group * g.fan_in, g.chunk) - first / g.fan_out * g.fan_in / g.chunk);
  }
  return most;
}

// An estimate from what ptxas needs to avoid spills.
Index registers(const Geometry& g, const Block& b) {
  const Tiling& t = b.tiling;
  const Index words = sum_bytes(g.dtype) / 4, sum = g.tensor_cores ? 4 : words, factor = g.tensor_cores ? 2 : words;
  const auto in_flight = [&](const Access& a) { return a.bytes != 0 ? 0 : a.slots * (g.element_bytes() == 2 ? 8 : 4); };
  const Index inputs = g.lane_inputs;
  if (g.correlates) {
    return 24 + 3 * inputs + b.fragments * (g.lags * sum * inputs + 1) + t.strips * (g.lags * factor + 1) +
           in_flight(b.image) * 9 / 8 + in_flight(b.cells);
  }
  const Index held = t.hold == 0 ? 12 : g.outputs() == 1 ? b.fragments * g.lags * factor : g.taps() * words * 3 / 2;
  const Index spare = g.tensor_cores ? b.fragments + held / 16 : 5 + (inputs - 1) * 4;
  return 34 + t.strips * (g.lags * g.outputs() * sum + 1) + held * inputs + spare + in_flight(b.image);
}

void set_constants(kernels::grouped::Params& p, const Geometry& g, const Tiling& t) {
  p.channel_blocks = divisor_of(ceil_div(g.groups, t.groups));
  p.column_tiles = divisor_of(ceil_div(g.column.cell_count, t.columns));
  p.row_tiles = divisor_of(ceil_div(g.row.cell_count, t.rows));
  p.phases = divisor_of(g.march.dilation);
  p.tile_rows = t.rows;
  p.tile_cells = t.rows * t.columns;
  p.tile_columns = divisor_of(t.columns);
  p.march_cells = g.march_cells;
  p.cell_warps = t.warps / p.cells.chunks;
  p.fan_in = divisor_of(g.fan_in);
  p.fan_out = divisor_of(g.fan_out);
  p.rounds = g.tensor_cores ? chunks_spanned(g, t) : g.fan_in / g.lane_inputs;
  p.filter = g.filter;
  p.row_tap_bytes = g.row.dilation * p.image.columns.value * p.image.pixel_bytes;
  p.column_tap_bytes = g.column.dilation * p.image.pixel_bytes;
  p.plane_taps = divisor_of(g.row.taps * g.column.taps);
  p.column_taps = divisor_of(g.column.taps);
}

}  // namespace

Index capacity(const Geometry& g, const Tiling& t) {
  return t.warps / ceil_div(t.groups * g.fan_out, g.chunk) * t.strips * g.strip_cells;
}

bool plan_windows(Block& b, const Geometry& g, const core::Gpu& gpu) {
  const Tiling& t = b.tiling;
  kernels::grouped::Params& p = b.params;
  Side image = image_side(g, t);
  const Side cells = cell_side(g, t);
  b.image = access_to(image, g, gpu, t);
  b.cells = access_to(cells, g, gpu, t);
  if (g.fold() > 1 && (b.image.bytes == 0 || b.cells.bytes == 0)) return false;
  p.lead = core::floor_mod(image.origins[2], b.image.pixels);
  image.origins[2] -= p.lead;
  image.columns = round_up(image.columns + p.lead, b.image.pixels);
  if (!offsets_fit(image, b.image, g, t) || !offsets_fit(cells, b.cells, g, t)) return false;

  b.stages = b.image.bytes != 0 && (b.cells.bytes != 0 || !g.correlates) ? 3 : 2;
  b.shared_bytes = 0;
  p.image = window_of(image, b.image, g, t, b.stages, b.shared_bytes);
  p.cells = window_of(cells, b.cells, g, t, b.stages, b.shared_bytes);
  if (p.image.pieces.value * (g.folds_along_rows ? p.image.chunks : 1) > b.threads()) return false;
  if (std::max(b.image.slots, b.cells.slots) > kMostSlots) return false;
  if (b.image.bytes == 0 && b.image.slots > kMostSlots / 2) return false;
  set_constants(p, g, t);
  if (!g.correlates) {
    p.weights = b.shared_bytes;
    b.shared_bytes +=
        p.cells.chunks * p.rounds * g.taps() * (g.tensor_cores ? 128 : g.chunk * g.lane_inputs * sum_bytes(g.dtype));
  }
  return b.shared_bytes <= gpu.shared_bytes;
}

bool plan_registers(Block& b, const Geometry& g, const core::Gpu& gpu) {
  const Tiling& t = b.tiling;
  kernels::grouped::Params& p = b.params;
  if (t.hold != 0 && p.rounds > 1) return false;
  p.parts = divisor_of(t.parts);
  const Index slots = g.slots * (g.correlates ? p.rounds : 1);
  b.fragments = ceil_div(ceil_div(slots, g.tensor_cores ? 2 : 1), t.parts);
  const Index needed = registers(g, b), budget = needed <= 128 ? 128 : needed <= 168 ? 168 : 256;
  const Index unrolled = b.fragments * g.lags * g.outputs() * g.lane_inputs * t.strips;
  if (needed > 240 || unrolled > kMostUnrolled) return false;
  b.blocks_by_registers = 65536 / (budget * b.threads());
  b.resident = std::min(b.blocks_by_registers, (gpu.shared_bytes + 1024) / (b.shared_bytes + 1024));
  b.siblings = t.parts * p.channel_blocks.value;
  const double tiles = 1.0 * p.column_tiles.value * p.row_tiles.value * p.phases.value * g.outer.cells.size;
  if (tiles * b.siblings > 0x1p30) return false;
  b.tiles = static_cast<Index>(tiles);
  return true;
}

std::optional<Block> block_for(const Geometry& g, const core::Gpu& gpu, const Tiling& t) {
  Block b{.tiling = t};
  return plan_windows(b, g, gpu) && plan_registers(b, g, gpu) ? std::optional(b) : std::nullopt;
}

}  // namespace haloconv::cuda::grouped
