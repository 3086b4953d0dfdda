#include "core/slabs.hpp"

#include <algorithm>
#include <numeric>

namespace haloconv::core {
namespace {

constexpr int kSamples = 0, kPlanes = 1, kRows = 2;
constexpr int kDepth = 2, kHeight = 3, kWidth = 4;
constexpr Index kVectorBytes = 16, kMostSlabs = 4096, kMostPlanes = 64;
constexpr Index kPositionsOfARow = 16;  // Of a line.

// With no stride along an axis of one position, as a Convolution has it.
View as_operand(View view, const View& whole) {
  for (int axis = 0; axis < 5; ++axis) {
    if (whole.sizes[axis] == 1) view.strides[axis] = 0;
  }
  return view;
}

// How many positions at one end of an assembled axis must be in one slab with the next one.
Index border(Index pad, int mode, Index all) {
  if (pad == 0 || mode == kernels::fusion::kReplicate) return pad;
  return mode == kernels::fusion::kReflect ? 2 * pad : all;
}

}  // namespace

Index carried_bytes(const Convolution& whole) {
  return whole.pass == Pass::weight_gradient && size_of(whole.dtype) == 2 ? 4 * whole.w.elements() : 0;
}

Slabs::Slabs(const Route& whole, Index planes, Index rows)
    : around_(whole),
      assembly_(whole.gradient ? *whole.gradient : whole.input.value()),
      is_gradient_(whole.gradient),
      assembles_cells_(whole.gradient || whole.replaces_other),
      cells_(scatters() ? whole.convolution.x : whole.convolution.y),
      image_(scatters() ? whole.convolution.y : whole.convolution.x),
      pixel_pitch_(assembly_.assembled.strides[0] / product(assembly_.assembled.spatial())) {
  around_.input.reset();
  around_.gradient.reset();
  const bool is_line = assembly_.assembled.sizes[kDepth] * assembly_.assembled.sizes[kHeight] == 1;
  sides_ = {side_along(0, 1), side_along(kDepth, planes),
            is_line ? side_along(kWidth, rows * kPositionsOfARow) : side_along(kHeight, rows)};
}

Slabs::Side Slabs::side_along(int axis, Index granule) const {
  const Convolution& whole = around_.convolution;
  Side side{axis, cells_.sizes[axis], image_.sizes[axis]};
  const View& in_place = assembles_cells_ ? image_ : cells_;
  const Index aligned = kVectorBytes / std::gcd(kVectorBytes, in_place.strides[axis] * size_of(whole.dtype));
  side.granule = aligned;
  if (axis == 0) return side;
  side.stride = whole.stride[axis - kDepth];
  side.reach = (whole.filter()[axis - kDepth] - 1) * whole.dilation[axis - kDepth];
  side.pad = whole.pad[axis - kDepth];
  side.image_granule = assembles_cells_ ? aligned : 1;

  // Each slab of a data gradient has all phases, in the same order, so that one packed filter serves.
  const Index phases = scatters() ? side.stride : 1, unit = std::lcm(phases, assembles_cells_ ? 1 : aligned);
  // An element's gradient sums those of its repeats and of its copies in the padding, so no cut may part them.
  const auto x = is_gradient_ ? assembly_.parts[0].axes[axis - kDepth] : kernels::fusion::Axis{.repeat = 1};
  side.granule = std::lcm(std::lcm(granule, unit), x.repeat);
  side.tail = std::max(phases - 1, border(x.pad_end, x.mode_end, side.cells));
  side.head = round_up(std::max(side.tail, border(x.pad, x.mode, side.cells)), unit);
  for (Index tries = x.repeat; (side.head - x.pad - x.first) % x.repeat != 0; side.head += unit) {
    if (--tries == 0) return {.axis = axis, .cells = side.cells, .image = side.image, .head = side.cells};
  }
  return side;
}

Slabs::Range Slabs::read_by(const Side& side, Range cells) const {
  const Range wanted = scatters() ? Range{-floor_div(side.reach - side.pad - cells.first, side.stride),
                                          floor_div(cells.end - 1 + side.pad, side.stride) + 1}
                                  : Range{cells.first * side.stride - side.pad,
                                          (cells.end - 1) * side.stride - side.pad + side.reach + 1};
  return {std::max<Index>(wanted.first, 0), std::min(wanted.end, side.image)};
}

// Of the largest slab.
Index Slabs::assembled_extent(const Side& side, Index step) const {
  const Index cells = side.cells_of(step, 0).end;
  if (assembles_cells_) return cells;
  if (cells == side.cells) return side.image;
  return std::min(side.image,
                  scatters() ? ceil_div(cells + side.reach, side.stride) : (cells - 1) * side.stride + side.reach + 1);
}

// The step that cuts a side into the fewest parts, and those as equal as can be. 0 if there is none.
Index Slabs::even_step(const Side& side, Index most_extent) const {
  if (assembled_extent(side, side.cells) <= most_extent) return side.cells;
  const Index fitting = assembles_cells_ ? most_extent
                        : scatters()     ? most_extent * side.stride - side.reach
                                         : ceil_div(std::max<Index>(most_extent - side.reach, 0), side.stride);
  const Index size = side.cells - side.head - side.tail, largest = (fitting - side.head) / side.granule * side.granule;
  if (largest <= 0 || size <= largest) return 0;
  const Index step = round_up(ceil_div(size, ceil_div(size, largest)), side.granule);
  const auto reads = [&](Index part) {
    const Range read = read_by(side, side.cells_of(step, part));
    return read.first < read.end;
  };
  return reads(0) && reads(side.parts(step) - 1) ? step : 0;
}

std::optional<Slabs> Slabs::cut(const Route& whole, Index most_bytes, Index tile_planes) {
  // The tiles' planes and rows stay whole, unless rows are too long for that.
  for (const auto& [planes, rows] : {std::pair{tile_planes, 16}, {tile_planes, 4}, {1, 1}}) {
    if (std::optional<Slabs> slabs = Slabs(whole, planes, rows).fewest(most_bytes)) return slabs;
  }
  return std::nullopt;
}

std::optional<Slabs> Slabs::fewest(Index most_bytes) const {
  Slabs trial = *this;
  const auto& [samples, planes, rows] = trial.sides_;
  const auto& sizes = trial.assembly_.assembled.sizes;
  const Index row_elements = trial.pixel_pitch_ * (rows.axis == kWidth ? 1 : sizes[kWidth]);
  const Index most_rows = most_bytes / size_of(trial.assembly_.dtype) / row_elements;
  const Index least_samples = std::min(sizes[0], samples.granule);
  std::optional<Slabs> best;
  const auto consider = [&](Index most_planes) {
    Box& step = trial.step_;
    step[kPlanes] = trial.even_step(planes, most_planes);
    if (step[kPlanes] == 0) return;
    const Index most_height = most_rows / trial.assembled_extent(planes, step[kPlanes]);
    step[kRows] = trial.even_step(rows, most_height / least_samples);
    if (step[kRows] == 0) return;
    step[kSamples] = trial.even_step(samples, most_height / trial.assembled_extent(rows, step[kRows]));
    if (step[kSamples] > 0 && trial.count() <= (best ? best->count() - 1 : kMostSlabs)) best = trial;
  };
  consider(sizes[kDepth]);
  for (Index most = std::min(sizes[kDepth] - 1, kMostPlanes); most > 0; --most) consider(most);
  return best;
}

Index Slabs::count() const {
  Index slabs = 1;
  for (const int side : {kSamples, kPlanes, kRows}) slabs *= sides_[side].parts(step_[side]);
  return slabs;
}

double Slabs::work_over_first() const {
  double ratio = 1;
  for (const int side : {kSamples, kPlanes, kRows})
    ratio *= 1.0 * sides_[side].cells / sides_[side].cells_of(step_[side], 0).end;
  return ratio;
}

Slab Slabs::operator[](Index number) const {
  Slab slab{{.convolution = around_.convolution, .replaces_other = around_.replaces_other}};
  Convolution& part = slab.route.convolution;
  Assembly& box = (is_gradient_ ? slab.route.gradient : slab.route.input).emplace(assembly_);
  const bool assembles_x = assembles_cells_ == scatters();
  View &assembled = assembles_x ? part.x : part.y, &in_place = assembles_x ? part.y : part.x;
  // All slabs keep the strides of the largest, so that one kernel and one packed filter serve them.
  auto largest = box.assembled.sizes;
  for (const int index : {kRows, kPlanes, kSamples}) {
    const Side& side = sides_[index];
    const Index parts = side.parts(step_[index]);
    const Range cells = side.cells_of(step_[index], number % parts);
    number /= parts;
    if (parts == 1) continue;
    Range read = read_by(side, cells);
    read.first -= read.first % side.image_granule;
    const auto [made, taken] = assembles_cells_ ? std::pair{cells, read} : std::pair{read, cells};
    box.origin[side.axis] = made.first;
    box.assembled.sizes[side.axis] = made.end - made.first;
    largest[side.axis] = assembled_extent(side, step_[index]);
    in_place.sizes[side.axis] = taken.end - taken.first;
    slab.offset += taken.first * in_place.strides[side.axis] * size_of(part.dtype);
    const auto [x, y] = scatters() ? std::pair{cells, read} : std::pair{read, cells};
    if (index != kSamples) part.pad[side.axis - kDepth] += x.first - y.first * side.stride;
  }
  largest[1] = pixel_pitch_;
  const bool is_last = assembly_.assembled.strides[kWidth] == pixel_pitch_;
  box.assembled.strides = dense_strides(largest, is_last ? Layout::last : Layout::first);
  assembled = as_operand(box.assembled, assembly_.assembled);
  if (carried_bytes(part) > 0) {
    const Layout layout = is_channels_last(part.w) ? Layout::last : Layout::first;
    part.w = as_operand({part.w.sizes, dense_strides(part.w.sizes, layout)}, part.w);
  }
  part.is_wgrad_slab = part.pass == Pass::weight_gradient;
  return slab;
}

}  // namespace haloconv::core
