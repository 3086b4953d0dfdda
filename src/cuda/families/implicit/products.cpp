#include "cuda/families/implicit/products.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <utility>

#include "cuda/families/ordinary_cores.hpp"

namespace haloconv::cuda::implicit {
namespace {

using core::Convolution;
using core::Index;
using core::Pass;
using kernels::implicit::Digit;
using kernels::implicit::Fields;
using kernels::implicit::Numbers;
using kernels::implicit::Product;

constexpr Index kMostNumber = (Index{1} << 31) - (1 << 16), kMostPosition = Index{1} << 28, kMostPhases = 64;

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
          .tap_step = -stride / gcd};
}

// With no dilation, position o * stride + phase - pad of x takes the taps phase, phase + stride, ... from the positions
// o, o - 1, ... of y. The phases from `first` to before `end` have equally many taps.
Axis joined_phases(const Convolution& c, int a, Index first, Index end) {
  const Index stride = c.stride[a], taps = (c.filter()[a] - first + stride - 1) / stride;
  const Index start = core::floor_div(c.pad[a] - end + stride, stride);
  return {.image_size = c.y.sizes[2 + a],
          .pixels = core::floor_div(c.x.sizes[2 + a] - 1 + c.pad[a] - first, stride) - start + 1,
          .taps = taps,
          .stride = 1,
          .dilation = 1,
          .pad = taps - 1 - start,
          .first_pixel = start * stride + first - c.pad[a],
          .pixel_step = stride,
          .first_tap = first + (taps - 1) * stride,
          .tap_step = -stride,
          .joined_phases = end - first};
}

// The products along one axis. Padding a phase's taps with zeros would make them fewer, but would spread a NaN.
std::vector<Axis> axes_along(const Convolution& c, int a, bool joins, bool shifts) {
  const Index size = c.x.sizes[2 + a], stride = c.stride[a], longer = c.filter()[a] % stride;
  if (shifts)
    return {
        {.image_size = size, .pixels = size, .taps = 1, .stride = 1, .dilation = 1, .joined_phases = c.filter()[a]}};
  if (c.pass != Pass::data_gradient) return {{size, c.y.sizes[2 + a], c.filter()[a], stride, c.dilation[a], c.pad[a]}};
  std::vector<Axis> axes;
  if (joins && c.dilation[a] == 1 && stride <= size) {
    if (longer > 0) axes.push_back(joined_phases(c, a, 0, longer));
    axes.push_back(joined_phases(c, a, longer, stride));
  } else {
    for (Index phase = 0; phase < std::min({stride, size, kMostPhases + 1}); ++phase)
      axes.push_back(phase_of(c, a, phase));
  }
  return axes;
}

Digit digit_of(Index size, Index first_stride, Index second_stride) {
  return {kernels::divisor_of(std::max<Index>(size, 1)), {first_stride, second_stride}};
}

// The guard bits of a word, and how much of it the fields take.
struct Guards {
  kernels::u32 bits;
  int shift = 0;

  // Gives an axis its two fields, if any tap can fall outside. False if there is no room.
  bool add(const Axis& axis, Fields& pixel, Fields& tap) {
    const Index last = axis.taps - 1, overhang = last * axis.dilation - axis.pad - (axis.image_size - 1);
    if (axis.taps == 0 || (axis.pad <= 0 && (axis.pixels - 1) * axis.stride + overhang <= 0)) return true;
    const auto width = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(last))) + 1;
    if (shift + 2 * width > kernels::implicit::kFieldBits) return false;
    const int guard = 1 << (width - 1);
    const auto fields = [&](Index step, Index low, Index high, Index unit) {
      return Fields{static_cast<int>(step),
                    static_cast<int>(low + unit - 1),
                    static_cast<int>(high + unit - 1),
                    kernels::divisor_of(unit),
                    guard,
                    shift,
                    shift + width};
    };
    pixel = fields(axis.stride, axis.pad, overhang, axis.dilation);
    tap = fields(1, guard - 1, guard - 1 - last, 1);
    bits |= guard << shift | guard << (shift + width);
    shift += 2 * width;
    return true;
  }
};

Index fastest_stride(const Numbers& numbers, int which) {
  for (const Digit& digit : numbers.digits) {
    if (digit.radix.value > 1) return std::abs(digit.strides[which]);
  }
  return kMostNumber;
}

std::optional<Product> product_of(const Convolution& c, const std::array<Axis, 3>& axes) {
  const bool backward = c.pass == Pass::data_gradient;
  const core::View& image = backward ? c.y : c.x;
  const core::View& pixel_side = backward ? c.x : c.y;
  const Index inputs = image.sizes[1] / c.groups, outputs = pixel_side.sizes[1] / c.groups;
  Product p{};
  Guards reading{kernels::implicit::kPastLastTerm};
  Guards writing{kernels::implicit::kPastLastRow | kernels::implicit::kPastLastColumn};
  p.image.group_stride = inputs * image.strides[1];
  kernels::implicit::Matrix filter{0, c.k_per_group() * c.w.strides[0]},
      pixel_matrix{0, outputs * pixel_side.strides[1]};

  Numbers pixels{static_cast<int>(c.batch())}, taps{static_cast<int>(inputs)};
  pixels.digits[3] = digit_of(c.batch(), image.strides[0], pixel_side.strides[0]);
  taps.digits[3] = digit_of(inputs, image.strides[1], c.w.strides[backward ? 0 : 1]);
  const bool weights = c.pass == Pass::weight_gradient;
  const Index filter_stride = c.w.strides[backward ? 1 : 0], pixel_stride = pixel_side.strides[1];
  p.columns.count = outputs;
  p.columns.digits[3] =
      weights ? digit_of(outputs, pixel_stride, filter_stride) : digit_of(outputs, filter_stride, pixel_stride);
  for (int a = 0; a < 3; ++a) {
    const Axis& axis = axes[a];
    const Index along = image.strides[2 + a];
    pixels.digits[2 - a] = digit_of(axis.pixels, axis.stride * along, axis.pixel_step * pixel_side.strides[2 + a]);
    taps.digits[2 - a] = digit_of(axis.taps, axis.dilation * along, axis.tap_step * c.w.strides[2 + a]);
    p.columns.digits[2 - a] = weights ? digit_of(axis.joined_phases, 0, c.w.strides[2 + a])
                                      : digit_of(axis.joined_phases, c.w.strides[2 + a], pixel_side.strides[2 + a]);
    const Axis written{pixel_side.sizes[2 + a], axis.pixels, axis.joined_phases, axis.pixel_step, 1, -axis.first_pixel};
    Digit& pixel = pixels.digits[2 - a];
    if (!reading.add(axis, pixel.fields[0], taps.digits[2 - a].fields[0]) ||
        (backward && !writing.add(written, pixel.fields[1], p.columns.digits[2 - a].fields[1])) ||
        p.columns.count * axis.joined_phases > kMostNumber || pixels.count * axis.pixels > kMostNumber) {
      return std::nullopt;
    }
    p.columns.count *= axis.joined_phases;
    pixels.count *= axis.pixels;
    taps.count *= axis.taps;
    p.image.origin -= axis.pad * along;
    pixel_matrix.origin += axis.first_pixel * pixel_side.strides[2 + a];
    filter.origin += axis.first_tap * c.w.strides[2 + a];
  }
  if (image.strides[1] == 1) std::rotate(taps.digits, taps.digits + 3, taps.digits + 4);
  const bool channels_fastest = weights || pixel_stride == 1;
  if (channels_fastest) std::rotate(p.columns.digits, p.columns.digits + 3, p.columns.digits + 4);
  p.channels = kernels::divisor_of(outputs);
  p.channel_step = kernels::divisor_of(channels_fastest ? 1 : p.columns.count / outputs);

  p.rows = weights ? taps : pixels;
  p.terms = weights ? pixels : taps;
  p.other = weights ? pixel_matrix : filter;
  p.output = weights ? filter : pixel_matrix;
  p.image.terms_adjacent = fastest_stride(p.terms, 0) < fastest_stride(p.rows, 0) + (weights ? 1 : 0) ? 1 : 0;
  p.other.terms_adjacent = fastest_stride(p.terms, 1) < fastest_stride(p.columns, 0) ? 1 : 0;
  p.guards = reading.bits;
  p.output_guards = writing.bits;
  p.slope = static_cast<float>(c.on_output.activation.slope);
  p.groups = kernels::divisor_of(c.groups);
  return p;
}

std::vector<Product> products_with(const Convolution& c, bool joins, int shifted_axis) {
  const auto along = [&](int a) { return axes_along(c, a, joins, a == shifted_axis); };
  const std::vector<Axis> depths = along(0), heights = along(1), widths = along(2);
  if (std::ssize(depths) * std::ssize(heights) * std::ssize(widths) > kMostPhases) return {};
  std::vector<Product> products;
  for (const Axis& depth : depths) {
    for (const Axis& height : heights) {
      for (const Axis& width : widths) {
        const std::optional<Product> product = product_of(c, {depth, height, width});
        if (!product) return {};
        products.push_back(*product);
      }
    }
  }
  return products;
}

}  // namespace

bool has_narrow_numbers(const Convolution& c) {
  for (int a = 0; a < 3; ++a) {
    const Index reach = (c.filter()[a] - 1) * c.dilation[a], travel = (c.y.sizes[2 + a] - 1) * c.stride[a];
    if (std::max({c.x.sizes[2 + a], std::abs(c.pad[a]), reach, travel}) > kMostPosition) return false;
  }
  const Index pixels = c.batch() * std::max(core::product(c.x.spatial()), core::product(c.y.spatial()));
  return std::max({pixels, c.w.elements()}) <= kMostNumber;
}

bool is_pointwise(const Convolution& c) {
  return core::product(c.filter()) == 1 && core::product(c.stride) == 1 && c.pad == core::Axes{} &&
         c.x.spatial() == c.y.spatial();
}

std::vector<Axis> phases_along(const Convolution& c, int axis) { return axes_along(c, axis, false, false); }

std::vector<Product> products_of(const Convolution& c, int shifted_axis) {
  if (!has_narrow_numbers(c)) return {};
  std::vector<Product> products = products_with(c, true, shifted_axis);
  return products.empty() ? products_with(c, false, shifted_axis) : products;
}

const core::View& output_of(const Convolution& c) {
  return c.pass == Pass::forward ? c.y : c.pass == Pass::data_gradient ? c.x : c.w;
}

std::vector<Product> partial_products_of(const Convolution& c, int shifted_axis) {
  Convolution dense = c;
  core::View& partial = c.pass == Pass::forward ? dense.y : c.pass == Pass::data_gradient ? dense.x : dense.w;
  Index elements = 1;
  for (const int axis : memory_order(partial))
    partial.strides[axis] = std::exchange(elements, elements * partial.sizes[axis]);
  std::vector<Product> products = products_of(dense, shifted_axis);
  for (Product& product : products) product.partial_elements = elements;
  return products;
}

void add_sum_of_partials(Recipe& recipe, const Convolution& c, Index partials) {
  cuda::add_sum_of_partials(recipe, c.dtype, output_of(c), memory_order(output_of(c)), partials, c.align, c.on_output);
}

}  // namespace haloconv::cuda::implicit
