#include "cuda/families/gemm/products.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <utility>

namespace haloconv::cuda::gemm {
namespace {

using core::Convolution;
using core::Index;
using core::Pass;
using kernels::gemm::Digit;
using kernels::gemm::Numbers;
using kernels::gemm::Params;

constexpr Index kMostNumber = (Index{1} << 31) - (1 << 16), kMostPosition = Index{1} << 28, kMostPhases = 64;

// Pixel u and tap j meet at position u * stride + j * dilation - pad of the image.
struct Axis {
  Index image_size, pixels, taps, stride, dilation, pad;
  Index first_pixel = 0, pixel_step = 1, first_tap = 0, tap_step = 1;  // Where u and j lie in their tensors.
  Index joined_phases = 1;  // Further phases that differ only in starting a pixel and a tap later. They become columns.
};

bool phases_join(const Convolution& c, int a) {
  const Index stride = c.stride[a];
  return c.dilation[a] == 1 && c.filter()[a] % stride == 0 && c.pad[a] % stride == 0 && c.x.sizes[2 + a] % stride == 0;
}

// The positions phase, phase + stride, ... of x are a dense convolution of y with some of the taps, in reverse.
Axis phase_of(const Convolution& c, int a, Index phase) {
  const Index stride = c.stride[a], dilation = c.dilation[a], gcd = std::gcd(stride, dilation);
  Index last = c.filter()[a] - 1;
  while (last >= 0 && (phase + c.pad[a] - last * dilation) % stride != 0) --last;
  return {.image_size = c.y.sizes[2 + a],
          .pixels = core::ceil_div(c.x.sizes[2 + a] - phase, stride),
          .taps = last < 0 ? 0 : last / (stride / gcd) + 1,
          .stride = 1,
          .dilation = dilation / gcd,
          .pad = (last * dilation - phase - c.pad[a]) / stride,
          .first_pixel = phase,
          .pixel_step = stride,
          .first_tap = last,
          .tap_step = -stride / gcd,
          .joined_phases = phases_join(c, a) ? stride : 1};
}

Digit digit_of(Index size, Index first_stride, Index second_stride) {
  return {kernels::divisor_of(std::max<Index>(size, 1)), {first_stride, second_stride}};
}

// Gives an axis its two fields from bit `shift` on, if any tap can fall outside. False if there is no room.
bool add_fields(Params& p, int& shift, const Axis& axis, Digit& pixel, Digit& tap) {
  const Index reach = (axis.taps - 1) * axis.dilation, overhang = reach - axis.pad - (axis.image_size - 1);
  if (axis.taps == 0 || (axis.pad <= 0 && (axis.pixels - 1) * axis.stride + overhang <= 0)) return true;
  const auto bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(reach))) + 1;
  if (shift + 2 * bits > 31) return false;
  const int guard = 1 << (bits - 1);
  for (Digit* digit : {&pixel, &tap}) {
    digit->guard = guard;
    digit->low_shift = shift;
    digit->high_shift = shift + bits;
  }
  pixel.step = axis.stride;
  pixel.low = axis.pad;
  pixel.high = overhang;
  tap.step = axis.dilation;
  tap.low = guard - 1;
  tap.high = guard - 1 - reach;
  p.guards |= guard << shift | guard << (shift + bits);
  shift += 2 * bits;
  return true;
}

Index fastest_stride(const Numbers& numbers, int which) {
  for (const Digit& digit : numbers.digits) {
    if (digit.radix.value > 1) return std::abs(digit.strides[which]);
  }
  return kMostNumber;
}

std::optional<Params> product_of(const Convolution& c, const std::array<Axis, 3>& axes) {
  const bool backward = c.pass == Pass::data_gradient;
  const core::View& image = backward ? c.y : c.x;
  const core::View& pixel_side = backward ? c.x : c.y;
  const Index inputs = image.sizes[1] / c.groups, outputs = pixel_side.sizes[1] / c.groups;
  Params p{};
  p.guards = kernels::gemm::kPastLastTerm;
  p.image.group_stride = inputs * image.strides[1];
  kernels::gemm::Matrix filter{0, c.k_per_group() * c.w.strides[0]}, pixel_matrix{0, outputs * pixel_side.strides[1]};

  Numbers pixels{static_cast<int>(c.batch())}, taps{static_cast<int>(inputs)};
  pixels.digits[3] = digit_of(c.batch(), image.strides[0], pixel_side.strides[0]);
  taps.digits[3] = digit_of(inputs, image.strides[1], c.w.strides[backward ? 0 : 1]);
  const bool weights = c.pass == Pass::weight_gradient;
  const Index filter_stride = c.w.strides[backward ? 1 : 0], pixel_stride = pixel_side.strides[1];
  p.columns.count = outputs;
  p.columns.digits[3] =
      weights ? digit_of(outputs, pixel_stride, filter_stride) : digit_of(outputs, filter_stride, pixel_stride);
  int shift = 0;
  for (int a = 0; a < 3; ++a) {
    const Axis& axis = axes[a];
    const Index along = image.strides[2 + a];
    pixels.digits[2 - a] = digit_of(axis.pixels, axis.stride * along, axis.pixel_step * pixel_side.strides[2 + a]);
    taps.digits[2 - a] = digit_of(axis.taps, axis.dilation * along, axis.tap_step * c.w.strides[2 + a]);
    if (!add_fields(p, shift, axis, pixels.digits[2 - a], taps.digits[2 - a])) return std::nullopt;
    p.columns.digits[2 - a] = digit_of(axis.joined_phases, c.w.strides[2 + a], pixel_side.strides[2 + a]);
    p.columns.count *= axis.joined_phases;
    pixels.count *= axis.pixels;
    taps.count *= axis.taps;
    p.image.origin -= axis.pad * along;
    pixel_matrix.origin += axis.first_pixel * pixel_side.strides[2 + a];
    filter.origin += axis.first_tap * c.w.strides[2 + a];
  }
  if (image.strides[1] == 1) std::rotate(taps.digits, taps.digits + 3, taps.digits + 4);
  if (pixel_stride == 1) std::rotate(p.columns.digits, p.columns.digits + 3, p.columns.digits + 4);
  p.channels = kernels::divisor_of(outputs);
  p.channel_step = kernels::divisor_of(pixel_stride == 1 ? 1 : p.columns.count / outputs);

  p.rows = weights ? taps : pixels;
  p.terms = weights ? pixels : taps;
  p.other = weights ? pixel_matrix : filter;
  p.output = weights ? filter : pixel_matrix;
  p.image.terms_adjacent = fastest_stride(p.terms, 0) < fastest_stride(p.rows, 0) + (weights ? 1 : 0) ? 1 : 0;
  p.other.terms_adjacent = fastest_stride(p.terms, 1) < fastest_stride(p.columns, 0) ? 1 : 0;
  p.groups = kernels::divisor_of(c.groups);
  return p;
}

bool fits(const Convolution& c) {
  for (int a = 0; a < 3; ++a) {
    const Index reach = (c.filter()[a] - 1) * c.dilation[a], travel = (c.y.sizes[2 + a] - 1) * c.stride[a];
    if (std::max({c.x.sizes[2 + a], std::abs(c.pad[a]), reach, travel}) > kMostPosition) return false;
  }
  const Index pixels = c.batch() * std::max(core::product(c.x.spatial()), core::product(c.y.spatial()));
  return std::max({pixels, c.w.elements()}) <= kMostNumber;
}

}  // namespace

std::vector<Params> products_of(const Convolution& c) {
  if (!fits(c)) return {};
  const bool backward = c.pass == Pass::data_gradient;
  core::Axes phases{1, 1, 1};
  for (int a = 0; backward && a < 3; ++a) {
    if (!phases_join(c, a)) phases[a] = std::min({c.stride[a], c.x.sizes[2 + a], kMostPhases + 1});
  }
  if (core::product(phases) > kMostPhases) return {};

  std::vector<Params> products;
  for (Index number = 0; number < core::product(phases); ++number) {
    const core::Axes phase{number / (phases[1] * phases[2]), number / phases[2] % phases[1], number % phases[2]};
    std::array<Axis, 3> axes{};
    for (int a = 0; a < 3; ++a) {
      axes[a] = backward ? phase_of(c, a, phase[a]) : Axis{c.x.sizes[2 + a], c.y.sizes[2 + a], c.filter()[a],
                                                           c.stride[a],      c.dilation[a],    c.pad[a]};
    }
    const std::optional<Params> product = product_of(c, axes);
    if (!product) return {};
    products.push_back(*product);
  }
  return products;
}

const core::View& output_of(const Convolution& c) {
  return c.pass == Pass::forward ? c.y : c.pass == Pass::data_gradient ? c.x : c.w;
}

AxisOrder write_partials(std::vector<Params>& products, const Convolution& c) {
  // Neighbouring lanes hold neighbouring rows.
  const AxisOrder order = c.pass != Pass::weight_gradient ? AxisOrder{4, 3, 2, 0, 1}
                          : c.x.strides[1] == 1           ? AxisOrder{1, 4, 3, 2, 0}
                                                          : AxisOrder{4, 3, 2, 1, 0};
  Convolution dense = c;
  core::View& partial = c.pass == Pass::forward ? dense.y : c.pass == Pass::data_gradient ? dense.x : dense.w;
  Index elements = 1;
  for (const int axis : order) partial.strides[axis] = std::exchange(elements, elements * partial.sizes[axis]);
  products = products_of(dense);
  for (Params& product : products) product.partial_elements = elements;
  return order;
}

}  // namespace haloconv::cuda::gemm
