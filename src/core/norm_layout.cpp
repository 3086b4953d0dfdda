#include <algorithm>
#include <vector>

#include "core/norm.hpp"

namespace haloconv::core {
namespace {

struct Axis {
  Index size;
  std::array<Index, kNormTensors> strides;
};

Axis axis_of(const Norm& norm, int axis) {
  Axis result{norm.sizes[axis], {}};
  for (int tensor = 0; tensor < kNormTensors; ++tensor) {
    if (result.size > 1 && norm.uses(NormTensor(tensor))) result.strides[tensor] = norm.strides[tensor][axis];
  }
  return result;
}

bool continues(const Axis& inner, const Axis& outer) {
  return std::ranges::equal(inner.strides, outer.strides, [&](Index a, Index b) { return a * inner.size == b; });
}

std::vector<Axis> merged(std::vector<Axis> axes) {
  std::ranges::stable_sort(axes, {}, &Axis::strides);
  std::vector<Axis> result;
  for (const Axis& axis : axes) {
    if (axis.size == 1) continue;
    if (!result.empty() && continues(result.back(), axis)) {
      result.back().size *= axis.size;
    } else {
      result.push_back(axis);
    }
  }
  return result;
}

// Takes the axes in among the pixels, unless those would then have over `most_axes`.
bool fold(std::vector<Axis>& pixels, std::initializer_list<Axis*> axes, std::size_t most_axes) {
  std::vector<Axis> all = pixels;
  for (const Axis* axis : axes) all.push_back(*axis);
  all = merged(all);
  if (all.size() > most_axes) return false;
  pixels = all;
  for (Axis* axis : axes) *axis = {1, {}};
  return true;
}

}  // namespace

NormLayout layout_of(const Norm& norm, Index least_pixels) {
  Axis sample = axis_of(norm, 0), channel = axis_of(norm, 1);
  std::vector<Axis> pixels = merged({axis_of(norm, 4), axis_of(norm, 3), axis_of(norm, 2)});
  const bool alike_samples = sample.size > 0 && !norm.per_sample && (!norm.measures() || norm.shares_statistics());
  const bool alike_channels = norm.kind == NormKind::scale && !norm.weight && !norm.bias && !norm.gradients.x_sum;
  const std::size_t as_many = std::max<std::size_t>(pixels.size(), 1);
  if (alike_samples && !(alike_channels && fold(pixels, {&channel, &sample}, as_many))) {
    fold(pixels, {&sample}, norm.pixels() < least_pixels ? 3 : as_many);
  }

  NormLayout layout{.samples = sample.size, .channels = channel.size};
  layout.channels_inner = channel.size > 1 && (pixels.empty() || channel.strides < pixels[0].strides);
  pixels.resize(3, {1, {}});
  for (int axis = 0; axis < 3; ++axis) layout.pixel_sizes[axis] = pixels[axis].size;
  for (int tensor = 0; tensor < kNormTensors; ++tensor) {
    layout.steps[tensor] = {sample.strides[tensor],
                            channel.strides[tensor],
                            {pixels[0].strides[tensor], pixels[1].strides[tensor], pixels[2].strides[tensor]}};
  }
  return layout;
}

}  // namespace haloconv::core
