#include "cuda/families/transform/design.hpp"

#include <algorithm>

#include "core/slabs.hpp"
#include "cuda/families/dense/reshape.hpp"

namespace haloconv::cuda::transform {
namespace {

using core::Convolution;
using core::Index;
using core::Pass;
using core::View;

// With fewer, the passes take longer than all the products.
constexpr Index kLeastChannels = 32;
constexpr Index kMostPositions = Index{1} << 30, kMostSlabs = 256;

// TMA reads pixels of whole 16 bytes, and a chunk of channels must not run on into the next term.
Index padded(Index channels, int terms) { return core::round_up(channels, terms > 1 ? 32 : 8); }

Index element_bytes(bool is_result) { return is_result ? 4 : 2; }

// The terms of x or y lie side by side in each pixel.
Side image_side(const Lines& lines, Index positions, int terms, bool is_result) {
  auto sizes = lines.view.sizes;
  sizes[1] = padded(sizes[1], terms);
  if (terms > 1) sizes[2 + lines.axis] = positions;
  return {lines, {sizes, terms * sizes[1], sizes[1]}, terms * core::product(sizes) * element_bytes(is_result)};
}

// Those of a filter lie one behind the other.
Side filter_side(const Lines& lines, int terms, bool is_result) {
  auto sizes = lines.view.sizes;
  for (const int axis : {0, 1}) sizes[axis] = padded(sizes[axis], terms);
  if (terms > 1) sizes[2 + lines.axis] = 1;
  const Index elements = core::product(sizes);
  return {lines, {sizes, sizes[1], elements}, terms * elements * element_bytes(is_result)};
}

// All terms, as the groups along `axis`. Padding is left out where the result is written with none.
View view_of(const Side& side, int terms, int axis, bool with_padding) {
  auto sizes = side.terms.sizes;
  sizes[axis] *= terms;
  View view{with_padding ? sizes : side.lines.view.sizes, core::dense_strides(sizes, core::Layout::last)};
  for (int each = 0; each < 5; ++each) view.strides[each] *= view.sizes[each] > 1 ? 1 : 0;
  return view;
}

// `c` is the whole convolution or a slab, whose x and y start at these elements.
Part part_of(const Convolution& c, const Design& design, int axis, Index x_origin, Index y_origin) {
  const int terms = design.algorithm.terms, step = design.algorithm.step;
  const bool is_dgrad = c.pass == Pass::data_gradient, is_wgrad = c.pass == Pass::weight_gradient;
  Lines x{c.dtype, c.align, c.x, x_origin, axis, step}, y{c.dtype, c.align, c.y, y_origin, axis, step};
  Lines w{c.dtype, c.align, c.w, 0, axis};
  if (terms > 1 && is_dgrad) {
    // It is a forward pass over y, with the filter flipped.
    const Index last_tap = c.filter()[axis] - 1;
    y.pad = last_tap - c.pad[axis];
    w.origin = last_tap * c.w.strides[2 + axis];
    w.view.strides[2 + axis] *= -1;
  } else if (terms > 1) {
    x.pad = c.pad[axis];
  }
  const Index positions = core::ceil_div((is_dgrad ? c.x : c.y).sizes[2 + axis], step);
  const Side xs = image_side(x, positions, terms, is_dgrad), ws = filter_side(w, terms, is_wgrad);
  const Side ys = image_side(y, positions, terms, c.pass == Pass::forward);

  Convolution inner = c;
  inner.has_f16_operands = true;
  inner.scales_sums = !design.combines;
  inner.is_wgrad_slab = false;
  inner.w = view_of(ws, terms, 0, design.combines);
  if (design.combines || !is_dgrad) inner.x = view_of(xs, terms, 1, design.combines);
  if (design.combines || is_dgrad) inner.y = view_of(ys, terms, 1, design.combines);
  if (design.combines) {
    inner.dtype = core::DType::f32;
    inner.math = core::Math::strict;
    inner.bias = false;
    inner.on_output = {};
    inner.align = 16;
    inner.groups = terms;
    if (terms > 1) inner.pad[axis] = 0;
  }
  return is_wgrad ? Part{xs, ys, ws, inner} : is_dgrad ? Part{ys, ws, xs, inner} : Part{xs, ws, ys, inner};
}

// Of the terms that are made anew for each slab.
Index slab_bytes(const Part& part, const Design& design) {
  const bool is_wgrad = part.inner.pass == Pass::weight_gradient;
  return part.image.bytes + (is_wgrad ? part.other.bytes : design.combines ? part.result.bytes : 0);
}

// Cuts as if the image were only copied, within the copy's share of the room.
bool cut(const Convolution& c, int axis, Index room, Design& design) {
  const bool is_dgrad = c.pass == Pass::data_gradient;
  const View& image = is_dgrad ? c.y : c.x;
  core::Route route{.convolution = c, .input = core::copy_of(image, c.dtype, c.align)};
  route.input->assembled.strides = core::dense_strides(image.sizes, core::Layout::last);
  const double share = 0.9 * route.input->bytes() / slab_bytes(design.whole, design);
  const auto slabs = core::Slabs::cut(route, static_cast<Index>(share * room), std::max(design.algorithm.step, 2));
  if (!slabs || slabs->count() > kMostSlabs) return false;
  design.work_over_first = slabs->work_over_first();
  for (Index number = 0; number < slabs->count(); ++number) {
    const core::Slab slab = (*slabs)[number];
    Convolution part = slab.route.convolution;
    (is_dgrad ? part.y : part.x).strides = image.strides;
    part.w = c.w;
    const core::Position& corner = slab.route.input->origin;
    const Index of_image = offset_of(image, corner), of_cells = slab.offset / core::size_of(c.dtype);
    design.slabs.push_back(part_of(part, design, axis, is_dgrad ? of_cells : of_image, is_dgrad ? of_image : of_cells));
    design.slabs.back().first_sample = corner[0];
  }
  return true;
}

}  // namespace

// Terms are a copy already.
Index room_for(const Convolution& c, const core::Gpu& gpu) {
  return c.is_copy ? 0 : std::min(c.spare_bytes, gpu.memory_bytes / 32);
}

std::vector<Knobs> knobs_for(const Convolution& c, const core::Gpu& gpu) {
  if (c.math != core::Math::fast || c.fp8 != core::Fp8::no || c.on_input || c.on_output.moments || c.on_output.norm ||
      c.is_wgrad_slab || c.groups > 1 || std::min(c.c_per_group(), c.k_per_group()) < kLeastChannels ||
      room_for(c, gpu) <= 0 || !dense::common_rejection(c).empty())
    return {};
  for (const View* view : {&c.x, &c.y, &c.w}) {
    if (view->elements() == 0 || view->elements() / view->sizes[1] > kMostPositions) return {};
  }
  std::vector<Knobs> all;
  for (const int terms : terms_allowed(c.dtype, c.pass, gpu.arch)) {
    if (terms == 1) all.push_back({1, 0});
    for (int axis = 0; axis < 2 && terms > 1; ++axis) {
      const Index cells = (c.pass == Pass::data_gradient ? c.x : c.y).sizes[2 + axis];
      if (c.filter()[axis] == 3 && c.stride[axis] == 1 && c.dilation[axis] == 1 && 3 * cells > terms)
        all.push_back({terms, axis});
    }
  }
  return all;
}

std::optional<Design> design_of(const Convolution& c, const core::Gpu& gpu, const Knobs& knobs) {
  const bool is_wgrad = c.pass == Pass::weight_gradient, fits_f16 = c.dtype == core::DType::f16;
  const auto scales = [&](bool by_channel) {
    return fits_f16 ? Scaled::nothing : by_channel ? Scaled::channels : Scaled::samples;
  };
  Design design{.algorithm = {knobs.terms, c.pass},
                .image_scales = scales(is_wgrad),
                .other_scales = scales(c.pass != Pass::forward),
                .combines = is_wgrad || knobs.terms > 1};
  design.whole = part_of(c, design, knobs.axis, 0, 0);
  // The inner family needs room for partial sums, or to pack a filter unless that is too large.
  const Index all = room_for(c, gpu), filter = (is_wgrad ? design.whole.result : design.whole.other).bytes;
  const Index room = all - filter - (is_wgrad ? all / 4 : all / 64 + (filter <= all / 4 ? filter : 0));
  if (slab_bytes(design.whole, design) <= room) {
    design.slabs = {design.whole};
  } else if (room <= 0 || !cut(c, knobs.axis, room, design)) {
    return std::nullopt;
  }
  return design;
}

}  // namespace haloconv::cuda::transform
