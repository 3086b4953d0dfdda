#include "core/copy.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.hpp"
#include "core/overlap.hpp"
#include "core/text.hpp"

namespace haloconv::core {
namespace {

constexpr Index kMostPositions = Index{1} << 30;
// A float holds every position and its half up to here.
constexpr Index kMostInterpolated = Index{1} << 22;

bool continues(const CopyAxis& inner, const CopyAxis& outer) {
  return !inner.map && !outer.map && inner.y_size <= kMostPositions / std::max<Index>(outer.y_size, 1) &&
         inner.x_stride * inner.y_size == outer.x_stride && inner.x2_stride * inner.y_size == outer.x2_stride &&
         inner.y_stride * inner.y_size == outer.y_stride;
}

void check_map(const Copy& copy, const CopyAxis& axis, const AxisMap& map) {
  const Index source = copy.gradient ? axis.y_size : axis.x_size, result = copy.gradient ? axis.x_size : axis.y_size;
  const Index pad_end = result - source - map.pad;
  bool is_valid = source > 0 && result > 0;
  switch (copy.mapping) {
    case Mapping::none: is_valid = false; break;
    case Mapping::constant: is_valid &= !copy.gradient && std::abs(map.pad) <= kMostPositions / 2; break;
    case Mapping::replicate: is_valid &= map.pad >= 0 && pad_end >= 0; break;
    case Mapping::reflect: is_valid &= map.pad >= 0 && pad_end >= 0 && std::max(map.pad, pad_end) < source; break;
    case Mapping::nearest:
      is_valid = is_valid && map.step > 0 && map.offset >= 0 && map.offset < map.step &&
                 map.step <= kMostPositions / result && map.divisor > 0 && map.divisor <= kMostPositions / source &&
                 ((result - 1) * map.step + map.offset) / map.divisor < source;
      break;
    case Mapping::linear:
      is_valid &= std::max(source, result) <= kMostInterpolated && map.scale > 0 &&
                  map.scale * static_cast<double>(result - 1) <= static_cast<double>(source);
      break;
  }
  if (!is_valid)
    refuse("an axis of {} positions cannot be mapped to {} in this way: {}", source, result, to_text(copy));
}

}  // namespace

Index Copy::elements() const {
  Index count = 1;
  for (const CopyAxis& axis : axes) count *= axis.y_size;
  return count;
}

View Copy::view(Tensor tensor) const {
  View result{{1, 1, 1, 1, 1}, {}};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const CopyAxis& axis = axes[i];
    const std::size_t at = kMostCopyAxes - 1 - i;
    result.sizes.at(at) = tensor == Tensor::x ? axis.x_size : axis.y_size;
    result.strides.at(at) = tensor == Tensor::x ? axis.x_stride : tensor == Tensor::x2 ? axis.x2_stride : axis.y_stride;
  }
  return result;
}

Copy simplified(Copy copy) {
  std::vector<CopyAxis> axes = std::exchange(copy.axes, {});
  std::erase_if(axes, [](const CopyAxis& axis) { return axis.y_size == 1 && !axis.map; });
  // The stride of a single position says nothing.
  std::ranges::stable_sort(axes, {}, [](const CopyAxis& axis) { return std::pair{axis.y_size == 1, axis.y_stride}; });
  for (const CopyAxis& axis : axes) {
    if (!copy.axes.empty() && continues(copy.axes.back(), axis)) {
      copy.axes.back().x_size = copy.axes.back().y_size *= axis.y_size;
    } else {
      copy.axes.push_back(axis);
    }
  }
  if (copy.axes.empty()) copy.axes.emplace_back();
  return copy;
}

void validate(const Copy& copy) {
  if (copy.axes.empty() || copy.axes.size() > kMostCopyAxes) {
    refuse("the copy has {} axes that do not merge: it must have from 1 to {}", copy.axes.size(), kMostCopyAxes);
  }
  if (copy.x_type != copy.y_type && (copy.x_type == DType::f64 || copy.y_type == DType::f64)) {
    refuse("x is {} and y is {}: a copy does not convert to or from f64", name(copy.x_type), name(copy.y_type));
  }
  if (copy.mapping != Mapping::none && copy.combine != Combine::none) refuse("a copy may map or combine, but not both");
  for (const CopyAxis& axis : copy.axes) {
    if (std::min({axis.x_size, axis.y_size}) < 1 || std::max(axis.x_size, axis.y_size) > kMostPositions) {
      refuse("an axis has {} and {} positions: it must have from 1 to 2^30", axis.x_size, axis.y_size);
    }
    if (std::min({axis.x_stride, axis.x2_stride, axis.y_stride}) < 0) refuse("a copy's strides must not be negative");
    if (axis.map) check_map(copy, axis, *axis.map);
    if (!axis.map && axis.x_size != axis.y_size) {
      refuse("an axis has {} positions in x and {} in y: with no map they must agree", axis.x_size, axis.y_size);
    }
  }
  if (self_overlap(copy.view(Tensor::y)) != Overlap::no) refuse("y overlaps itself: {}", to_text(copy));
}

std::string_view name(Mapping mapping) {
  return std::array{"none", "constant", "replicate", "reflect", "nearest", "linear"}.at(
      static_cast<std::size_t>(mapping));
}

std::string_view name(Combine combine) {
  return std::array{"none", "multiply", "divide"}.at(static_cast<std::size_t>(combine));
}

std::string to_text(const Copy& copy) {
  const auto each_axis = [&](Index CopyAxis::*member) {
    std::vector<Index> values;
    for (auto axis = copy.axes.rbegin(); axis != copy.axes.rend(); ++axis) values.push_back((*axis).*member);
    return join_sizes(values);
  };
  return fmt::format("{}{} x={} x_strides={} {} y={} y_strides={} {}",
                     copy.combine != Combine::none   ? name(copy.combine)
                     : copy.mapping != Mapping::none ? name(copy.mapping)
                                                     : "copy",
                     copy.gradient ? " gradient" : "", each_axis(&CopyAxis::x_size), each_axis(&CopyAxis::x_stride),
                     name(copy.x_type), each_axis(&CopyAxis::y_size), each_axis(&CopyAxis::y_stride),
                     name(copy.y_type));
}

}  // namespace haloconv::core
