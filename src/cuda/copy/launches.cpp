#include "cuda/copy/launches.hpp"

#include <limits>

#include "core/error.hpp"

namespace haloconv::cuda::copy_launches {

namespace device = kernels::copy;
using core::Copy;
using core::CopyAxis;
using core::Index;
using kernels::divisor_of;

int checked_int(const Copy& copy, Index value) {
  if (value <= std::numeric_limits<int>::max() - device::kBlockThreads) return static_cast<int>(value);
  core::refuse("the copy is past what a GPU's grid can number: {}", to_text(copy));
}

// With no map, the defaults leave each position where it is.
device::Axis axis_of(const CopyAxis& axis) {
  const core::AxisMap map = axis.map.value_or(core::AxisMap{});
  const double half = map.centred ? 0.5 : 0;
  return {.size = divisor_of(axis.y_size),
          .x_size = static_cast<int>(axis.x_size),
          .x_stride = axis.x_stride,
          .x2_stride = axis.x2_stride,
          .y_stride = axis.y_stride,
          .pad = static_cast<int>(map.pad),
          .offset = static_cast<int>(map.offset),
          .step = divisor_of(map.step),
          .divisor = divisor_of(map.divisor),
          .scale = map.scale,
          .half = half,
          .scale_f32 = static_cast<float>(map.scale),
          .inverse_scale = static_cast<float>(1 / map.scale),
          .half_f32 = static_cast<float>(half)};
}

Kernel kernel_of(const Copy& copy, std::string_view file, std::string_view name) {
  Kernel kernel{fmt::format("copy/{}.cuh", file), fmt::format("copy::{}", name), {}};
  return kernel.with("kMapping", static_cast<int>(copy.mapping))
      .with_type("X", core::name(copy.x_type))
      .with_type("Y", core::name(copy.y_type));
}

}  // namespace haloconv::cuda::copy_launches
