#include "cuda/families/gemm_tma/form.hpp"

#include <algorithm>
#include <initializer_list>

#include "cuda/families/dense/side_launches.hpp"
#include "cuda/families/implicit/products.hpp"
#include "cuda/families/ordinary_cores.hpp"

namespace haloconv::cuda::gemm_tma {
namespace {

using core::ceil_div;
using core::Convolution;
using core::Index;
using core::Pass;
using core::View;
using implicit::is_pointwise;
using kernels::divisor_of;
using kernels::gemm_tma::Boxes;
using kernels::gemm_tma::kBox;
using kernels::gemm_tma::kLineBytes;
using kernels::gemm_tma::kRun;
using kernels::gemm_tma::Output;

constexpr int kSample = 0, kChannel = 1, kDepth = 2, kHeight = 3, kWidth = 4;

// One axis of a matrix, or several that count as one.
struct Extent {
  Index size = 1, stride = 0;
};

Extent extent_of(const View& view, int axis) { return {view.sizes[axis], view.strides[axis]}; }

// Nothing unless their positions are evenly spaced.
std::optional<Extent> joined(const View& view, std::initializer_list<int> axes) {
  Extent all;
  for (const int axis : axes) {
    if (view.sizes[axis] == 1) continue;
    if (all.size == 1) all.stride = view.strides[axis];
    if (view.strides[axis] != all.size * all.stride) return std::nullopt;
    all.size *= view.sizes[axis];
  }
  return all;
}

std::optional<Extent> plane_of(const View& view) { return joined(view, {kWidth, kHeight, kDepth}); }
std::optional<Extent> pixels_of(const View& view) { return joined(view, {kWidth, kHeight, kDepth, kSample}); }

// The first axis is that of a line, and the second counts lines.
std::optional<TensorMap> map_of(const Convolution& c, Buffer buffer, const std::array<Extent, 5>& axes) {
  const Index bytes = core::size_of(c.dtype);
  TensorMap map{.buffer = buffer,
                .element_bytes = static_cast<int>(bytes),
                .box = {static_cast<int>(kLineBytes / bytes), kBox, 1, 1, 1},
                .swizzle_bytes = kLineBytes,
                .rounds_to_tf32 = c.dtype == core::DType::tf32};
  if (axes[0].stride != 1) return std::nullopt;
  for (std::size_t a = 0; a < axes.size(); ++a) {
    map.sizes[a] = axes[a].size;
    if (a == 0) continue;
    const Index stride = axes[a].size > 1 ? axes[a].stride * bytes : 16;
    if (stride <= 0 || stride % 16 != 0 || stride >= Index{1} << 40) return std::nullopt;
    map.stride_bytes[a - 1] = stride;
  }
  return map;
}

Boxes boxes_of(Index count, Index box, Index taps = 1) {
  return {divisor_of(ceil_div(count, box)), static_cast<int>(ceil_div(count, box) * taps)};
}

class Builder {
 public:
  explicit Builder(const Convolution& c) : c_(c), form_{&c}, stage_terms_(kLineBytes / core::size_of(c.dtype)) {
    p_.image_side = -1;
    p_.slope = static_cast<float>(c.on_output.activation.slope);
    for (auto& axis : p_.axes) axis = {divisor_of(1), {1, 1}, divisor_of(1)};
    for (auto& phase : p_.phases[0]) phase = {1, divisor_of(1)};
  }

  std::optional<Form> build(bool sideways) && {
    const bool has_planes = image().strides[kChannel] != 1;
    if ((has_planes && !is_pointwise(c_)) || (sideways && (has_planes || c_.pass == Pass::weight_gradient)))
      return std::nullopt;
    const bool is_read = c_.pass == Pass::weight_gradient ? (has_planes ? planes_by_planes() : channels_by_taps())
                         : has_planes                     ? filter_by_planes()
                         : sideways                       ? filter_by_pixels()
                                                          : pixels_by_filter();
    const bool transposes = form_.transposed[0] || form_.transposed[1];
    if (!is_read || (transposes && c_.dtype == core::DType::tf32)) return std::nullopt;
    c_.pass == Pass::weight_gradient ? place_filter() : place_image();
    if (sideways && !form_.output_map) return std::nullopt;
    return std::move(form_);
  }

 private:
  const View& image() const { return c_.pass == Pass::data_gradient ? c_.y : c_.x; }
  const View& output() const { return implicit::output_of(c_); }

  // The forward pass or data gradient of a channels-last image.
  bool pixels_by_filter() {
    const bool is_read = read_pixels(0) && read_filter(1);
    Index pixels = c_.batch();
    for (const auto& axis : p_.axes) pixels *= axis.pixels.value;
    count_boxes(boxes_of(pixels, kBox), boxes_of(output().sizes[kChannel], kBox),
                boxes_of(image().sizes[kChannel], stage_terms_));
    p_.terms_have_taps = 1;
    return is_read;
  }

  bool filter_by_pixels() {
    const std::optional<Extent> plane = plane_of(output());
    if (!plane || plane->stride != 1 || !read_pixels(1) || form_.phases() > 1) return false;
    count_boxes(boxes_of(output().sizes[kChannel], kBox), boxes_of(plane->size, kBox, c_.batch()),
                boxes_of(image().sizes[kChannel], stage_terms_));
    p_.terms_have_taps = 1;
    p_.sample_pixels = static_cast<int>(plane->size);
    form_.rows_are_channels = true;
    return read_filter(0);
  }

  // The same of a pointwise layer whose pixels are adjacent.
  bool filter_by_planes() {
    count_boxes(boxes_of(output().sizes[kChannel], kBox), boxes_of(core::product(c_.x.spatial()), kBox, c_.batch()),
                boxes_of(image().sizes[kChannel], stage_terms_));
    form_.rows_are_channels = form_.transposed[1] = true;
    return plane_of(output()) && read_planes(1, Buffer::image, image()) && read_filter(0);
  }

  // The weight gradient of channels-last images.
  bool channels_by_taps() {
    const std::optional<Extent> pixels = pixels_of(c_.y);
    if (!pixels) return false;
    count_boxes(boxes_of(c_.w.sizes[0], kBox), boxes_of(c_.w.sizes[1], kBox, core::product(c_.filter())),
                boxes_of(pixels->size, stage_terms_));
    form_.transposed = {true, true};
    return read(0, map_of(c_, Buffer::other, {extent_of(c_.y, kChannel), *pixels})) && read_pixels(1);
  }

  // That of a pointwise layer whose pixels are adjacent.
  bool planes_by_planes() {
    count_boxes(boxes_of(c_.w.sizes[0], kBox), boxes_of(c_.w.sizes[1], kBox),
                boxes_of(core::product(c_.x.spatial()), stage_terms_));
    p_.terms_have_taps = 1;
    return read_planes(0, Buffer::other, c_.y) && read_planes(1, Buffer::image, c_.x);
  }

  void count_boxes(Boxes rows, Boxes columns, Boxes terms) {
    p_.sides[0] = rows;
    p_.sides[1] = columns;
    p_.terms = terms;
  }

  bool read(int side, const std::optional<TensorMap>& map) {
    if (map) form_.maps.at(side) = *map;
    return map.has_value();
  }

  // Samples take the place of taps.
  bool read_planes(int side, Buffer buffer, const View& view) {
    p_.phases[0][0] = {static_cast<int>(c_.batch()), divisor_of(c_.batch())};
    const std::optional<Extent> plane = plane_of(view);
    return plane && read(side, map_of(c_, buffer, {*plane, extent_of(view, kChannel), extent_of(view, kSample)}));
  }

  bool read_filter(int side) {
    // With that axis second.
    const auto along = [&](int axis) {
      View w = c_.w;
      std::swap(w.sizes[axis], w.sizes[1]);
      std::swap(w.strides[axis], w.strides[1]);
      form_.transposed.at(side) = (axis == 1) != (c_.pass == Pass::forward);
      return w;
    };
    const auto read_from = [&](Buffer buffer, const View& w) {
      return read(side, map_of(c_, buffer,
                               {extent_of(w, 1), extent_of(w, 0), extent_of(w, kWidth), extent_of(w, kHeight),
                                extent_of(w, kDepth)}));
    };
    // Only 16-bit operands can be transposed. Their input channels lie nearest to where packing puts them.
    const bool is_tf32 = c_.dtype == core::DType::tf32;
    if (!is_tf32 && read_from(Buffer::other, along(0))) return true;
    const View w = along(is_tf32 && c_.pass == Pass::data_gradient ? 0 : 1);
    if (read_from(Buffer::other, w)) return true;

    View padded = w;
    padded.sizes[1] = core::round_up(w.sizes[1], stage_terms_);
    const View packed{w.sizes, dense_copy(padded, {1, kWidth, kHeight, kDepth, 0}).strides};
    form_.packing = dense::pack_lines(c_.dtype, w, packed.strides);
    form_.packed_bytes = padded.elements() * core::size_of(c_.dtype);
    return read_from(Buffer::packed_filter, packed);
  }

  bool read_pixels(int side) {
    const View& view = image();
    TensorMap::Im2col walk{.axes = 1};
    std::array<Index, 3> reach{};
    for (int a = 0; a < 3; ++a) {
      if (!add_phases(a, side, reach.at(a))) return false;
      const auto& axis = p_.axes[a];
      walk.lower.at(a) = axis.lower;
      walk.upper.at(a) =
          axis.lower + (axis.pixels.value - 1) * axis.stride + 1 - static_cast<int>(view.sizes[kWidth - a]);
      if (view.sizes[kWidth - a] > 1 || (reach.at(a) | walk.lower.at(a) | walk.upper.at(a)) != 0) walk.axes = a + 1;
    }
    if (const std::optional<Extent> pixels = pixels_of(view); pixels && is_pointwise(c_))
      return read(side, map_of(c_, Buffer::image, {extent_of(view, kChannel), *pixels}));

    std::array<Extent, 5> axes{extent_of(view, kChannel)};
    for (int a = 0; a < walk.axes; ++a) axes.at(1 + a) = extent_of(view, kWidth - a);
    axes.at(1 + walk.axes) = extent_of(view, kSample);
    std::optional<TensorMap> map = map_of(c_, Buffer::image, axes);
    if (!map || !walk.fits() || std::ranges::max(reach) >= walk.span()) return false;
    for (int a = 0; a < walk.axes; ++a) map->steps.at(1 + a) = p_.axes[a].stride;
    map->im2col = walk;
    p_.image_side = side;
    p_.image_axes = walk.axes;
    return read(side, map);
  }

  // TMA adds no negative offset to a pixel, so all phases start at the furthest padding of any.
  bool add_phases(int a, int side, Index& reach) {
    static_assert(TensorMap::kMostStep == kernels::gemm_tma::kMostPhases);
    const int spatial = 2 - a;
    if (c_.stride[spatial] > TensorMap::kMostStep) return false;
    const std::vector<implicit::Axis> phases = implicit::phases_along(c_, spatial);
    const auto pad_of = [](const implicit::Axis& phase) { return std::pair{phase.taps > 0, phase.pad}; };
    const implicit::Axis& furthest = *std::ranges::max_element(phases, {}, pad_of);
    auto& axis = p_.axes[a];
    axis.phase_count = divisor_of(c_.pass == Pass::data_gradient ? std::ssize(phases) : 1);
    axis.pixels = divisor_of(phases[0].pixels);
    axis.lower = static_cast<int>(-furthest.pad);
    axis.stride = static_cast<int>(furthest.stride);
    axis.tap_steps[side] = static_cast<int>(furthest.dilation);
    axis.tap_steps[1 - side] = static_cast<int>(furthest.tap_step);
    for (std::size_t i = 0; i < phases.size(); ++i) {
      const implicit::Axis& phase = phases[i];
      p_.phases[i][a] = {static_cast<int>(phase.taps), divisor_of(std::max<Index>(phase.taps, 1))};
      if (phase.taps == 0) continue;
      p_.phases[i][a].first[side] = static_cast<int>(furthest.pad - phase.pad);
      p_.phases[i][a].first[1 - side] = static_cast<int>(phase.first_tap);
      reach = std::max(reach, furthest.pad - phase.pad + (phase.taps - 1) * phase.dilation);
    }
    return true;
  }

  // Rows are the positions of one axis.
  static Output output_of(Extent rows, Extent columns, Index tap_stride) {
    return {.row_digits = {divisor_of(rows.size), divisor_of(1), divisor_of(1)},
            .sizes = {static_cast<int>(rows.size), 1, 1, 1},
            .strides = {rows.stride},
            .columns = static_cast<int>(columns.size),
            .column_stride = columns.stride,
            .run_stride = kRun * columns.stride,
            .tap_stride = tap_stride};
  }

  Output output_of(const View& view) const {
    if (form_.rows_are_channels)
      return output_of(extent_of(view, kChannel), plane_of(view).value(), view.strides[kSample]);
    Output output = output_of({}, extent_of(view, kChannel), 0);
    for (int a = 0; a < 4; ++a) {
      if (a < 3) output.row_digits[a] = p_.axes[a].pixels;
      output.sizes[a] = static_cast<int>(view.sizes[a < 3 ? kWidth - a : kSample]);
      output.strides[a] = view.strides[a < 3 ? kWidth - a : kSample];
    }
    return output;
  }

  // TMA writes whole pieces of 16 bytes.
  void write_boxes(Extent columns, Extent rows, Extent taps) {
    if (core::size_of(c_.dtype) != 2 || columns.size % 8 != 0) return;
    form_.output_map = map_of(c_, Buffer::output, {columns, rows, taps});
    if (form_.output_map) form_.output_map->box[1] = kernels::gemm_tma::kSlotBytes / kLineBytes;
  }

  void place_image() {
    const View& view = output();
    const AxisOrder order = memory_order(view);
    form_.whole = output_of(view);
    form_.partial = output_of(dense_copy(view, order));
    form_.partial_layout = dense_layout(view, order, c_.align);
    if (form_.rows_are_channels) {
      write_boxes(plane_of(view).value(), extent_of(view, kChannel), extent_of(view, kSample));
    } else if (const std::optional<Extent> pixels = pixels_of(view); pixels && form_.phases() == 1) {
      write_boxes(extent_of(view, kChannel), *pixels, {});
    }
  }

  // Where taps are adjacent, a tile has one element in each sector. The reduction then turns the sums on their way.
  void place_filter() {
    constexpr Index kMostTurnedTaps = 256;
    const View& w = c_.w;
    const Index taps = core::product(c_.filter()), padded = core::round_up(w.sizes[1], kRun);
    const bool turns = w.strides[1] != 1 && taps > 1 && taps <= kMostTurnedTaps;
    if (const std::optional<Extent> line = plane_of(w); line && !turns && !c_.is_wgrad_slab) {
      form_.whole = output_of(extent_of(w, 0), extent_of(w, 1), line->stride);
      write_boxes(extent_of(w, 1), extent_of(w, 0), *line);
    }
    const Index run = turns ? kRun : padded;
    form_.partial = output_of({w.sizes[0], padded * taps}, {padded, 1}, run);
    form_.partial.run_stride = kRun * (turns ? taps : 1);
    form_.partial_layout = {.digits = {{.radix = run, .column_step = 1},
                                       {w.sizes[kWidth], w.strides[kWidth]},
                                       {w.sizes[kHeight], w.strides[kHeight]},
                                       {w.sizes[kDepth], w.strides[kDepth]},
                                       {.radix = padded / run, .column_step = run},
                                       {w.sizes[0], w.strides[0]}},
                            .count = w.sizes[0] * padded * taps,
                            .columns = w.sizes[1],
                            .column_stride = w.strides[1],
                            .taps = turns ? taps : 1,
                            .align = c_.align};
  }

  const Convolution& c_;
  Form form_;
  kernels::gemm_tma::Params& p_ = form_.params;
  const Index stage_terms_;
};

// `combine` joins the taps of an axis's phases.
Index stages_by(const kernels::gemm_tma::Params& p, Index (*combine)(Index, Index)) {
  Index stages = p.terms.of_a_tap.value;
  for (int a = 0; a < 3 && p.terms_have_taps != 0; ++a) {
    Index taps = 0;
    for (int phase = 0; phase < p.axes[a].phase_count.value; ++phase) taps = combine(taps, p.phases[phase][a].taps);
    stages *= taps;
  }
  return stages;
}

}  // namespace

Index Form::phases() const {
  Index count = 1;
  for (const auto& axis : params.axes) count *= axis.phase_count.value;
  return count;
}

Index Form::all_stages() const {
  return stages_by(params, [](Index taps, Index more) { return taps + more; });
}

Index Form::most_stages() const {
  return stages_by(params, [](Index taps, Index more) { return std::max(taps, more); });
}

std::optional<Form> form_of(const Convolution& convolution, bool sideways) {
  if (convolution.align < 16 || !implicit::has_narrow_numbers(convolution)) return std::nullopt;
  return Builder(convolution).build(sideways);
}

}  // namespace haloconv::cuda::gemm_tma
