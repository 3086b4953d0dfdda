#include "cpu/copy.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/thread_pool.hpp"

namespace haloconv::cpu {
namespace {

using core::Index;
using core::Mapping;

constexpr Index kTaskElements = 4096;

// In the precision of the arithmetic, as PyTorch has it.
template <class Real>
double interpolated_position(const core::AxisMap& map, Index position) {
  const Real half = map.centred ? 0.5 : 0;
  return std::max<Real>(std::fma(static_cast<Real>(map.scale), static_cast<Real>(position) + half, -half), 0);
}

}  // namespace

CopyRoutine::CopyRoutine(core::Copy copy, const core::Cpu& cpu) : copy_(std::move(copy)), threads_(cpu.threads) {
  for (const core::CopyAxis& axis : copy_.axes) taps_.push_back(axis.map ? taps_of(copy_, axis, *axis.map) : Taps{});
}

// The gradient is the transpose of the mapping.
CopyRoutine::Taps CopyRoutine::taps_of(const core::Copy& copy, const core::CopyAxis& axis, const core::AxisMap& map) {
  const Index last = (copy.gradient ? axis.y_size : axis.x_size) - 1;
  Taps taps(axis.y_size);
  for (Index result = 0; result < (copy.gradient ? axis.x_size : axis.y_size); ++result) {
    const auto add = [&](Index source, double weight) {
      taps[copy.gradient ? source : result].push_back({copy.gradient ? result : source, weight});
    };
    const Index shifted = result - map.pad;
    if (copy.mapping == Mapping::constant && shifted >= 0 && shifted <= last) add(shifted, 1);
    if (copy.mapping == Mapping::replicate) add(std::clamp<Index>(shifted, 0, last), 1);
    if (copy.mapping == Mapping::reflect) add(last - std::abs(last - std::abs(shifted)), 1);
    if (copy.mapping == Mapping::nearest) add((result * map.step + map.offset) / map.divisor, 1);
    if (copy.mapping == Mapping::linear) {
      const double at = copy.x_type == core::DType::f64 ? interpolated_position<double>(map, result)
                                                        : interpolated_position<float>(map, result);
      const Index below = std::min(static_cast<Index>(at), last);
      add(below, 1 - (at - static_cast<double>(below)));
      add(std::min(below + 1, last), at - static_cast<double>(below));
    }
  }
  return taps;
}

std::optional<double> CopyRoutine::sum(const void* x, Index offset, const core::Position& position,
                                       std::size_t axis) const {
  if (axis == copy_.axes.size()) return load_element(copy_.x_type, x, offset);
  const Index stride = copy_.axes[axis].x_stride;
  if (taps_[axis].empty()) return sum(x, offset + position[axis] * stride, position, axis + 1);
  std::optional<double> total;
  for (const Tap& tap : taps_[axis][position[axis]]) {
    if (const auto term = sum(x, offset + tap.source * stride, position, axis + 1)) {
      // A sum starts at zero, but a plain copy keeps the sign of one.
      total = total.value_or(copy_.sums() ? 0.0 : -0.0) + tap.weight * *term;
    }
  }
  return total;
}

void CopyRoutine::run(const void* x, const void* x2, void* y) const {
  const Index elements = copy_.elements();
  parallel_for(core::ceil_div(elements, kTaskElements), threads_, [&](Index task, int /*slot*/) {
    for (Index element = task * kTaskElements; element < std::min((task + 1) * kTaskElements, elements); ++element) {
      core::Position position{};
      Index rest = element, x2_offset = 0, y_offset = 0;
      for (std::size_t axis = 0; axis < copy_.axes.size(); rest /= copy_.axes[axis++].y_size) {
        position[axis] = rest % copy_.axes[axis].y_size;
        x2_offset += position[axis] * copy_.axes[axis].x2_stride;
        y_offset += position[axis] * copy_.axes[axis].y_stride;
      }
      double value = sum(x, 0, position, 0).value_or(copy_.gradient ? 0 : copy_.fill);
      if (copy_.combine == core::Combine::multiply) value *= load_element(copy_.x_type, x2, x2_offset);
      if (copy_.combine == core::Combine::divide) value /= load_element(copy_.x_type, x2, x2_offset);
      store_element(copy_.y_type, y, y_offset, rounded(real_type(copy_.x_type), value));
    }
  });
}

}  // namespace haloconv::cpu
