#include "cudnn_shim/copy.hpp"

#include <algorithm>

namespace haloconv::cudnn {
namespace {

using kernels::elementwise::CopyAxis;
using kernels::elementwise::CopyParams;
using kernels::elementwise::kBlockThreads;

// In the order of memory, with neighbours that are evenly spaced taken as one.
CopyParams merged_axes(const Shape& shape, bool flip) {
  CopyParams params{};
  std::vector<CopyAxis> axes;
  for (int axis = 0; axis < shape.axes; ++axis) {
    const core::Index size = shape.sizes[axis], stride = shape.strides[axis];
    const bool reversed = flip && axis >= 2;
    if (size > 1) axes.push_back({size, reversed ? -stride : stride, stride});
    if (reversed) params.from_offset += (size - 1) * stride;
  }
  if (axes.empty()) axes.push_back({1, 1, 1});
  std::ranges::sort(axes, {}, &CopyAxis::to_stride);
  CopyAxis* last = nullptr;
  for (const CopyAxis& axis : axes) {
    if (last != nullptr && axis.from_stride == last->from_stride * last->size &&
        axis.to_stride == last->to_stride * last->size) {
      last->size *= axis.size;
    } else {
      *(last = &params.axes[params.rank++]) = axis;
    }
  }
  return params;
}

bool moves_in_vectors(const CopyParams& params, core::Index vector) {
  const CopyAxis& first = params.axes[0];
  return first.from_stride == 1 && first.size % vector == 0 &&
         std::all_of(params.axes + 1, params.axes + params.rank,
                     [&](const CopyAxis& axis) { return axis.to_stride % vector == 0; });
}

}  // namespace

core::Index element_bytes(haloconv_dtype dtype) {
  return dtype == HALOCONV_F64 ? 8 : dtype == HALOCONV_F16 || dtype == HALOCONV_BF16 ? 2 : 4;
}

cuda::Recipe copy_recipe(const Shape& shape, haloconv_dtype dtype, int align, const Copy& copy) {
  CopyParams params = merged_axes(shape, copy.flip);
  params.activation = copy.activation;
  const core::Index widest = 16 / element_bytes(dtype);
  const core::Index vector = align >= 16 && moves_in_vectors(params, widest) ? widest : 1;
  CopyAxis& first = params.axes[0];
  first = {first.size / vector, first.from_stride * vector, first.to_stride * vector};
  params.vectors = 1;
  for (int axis = 0; axis < params.rank; ++axis) params.vectors *= params.axes[axis].size;

  constexpr const char* kTypeNames[] = {"f16", "bf16", "f32", "f32", "f64"};
  cuda::Launch launch{.kernel = {"elementwise/copy.cuh", "elementwise::Copy"},
                      .grid = {core::ceil_div(params.vectors, kBlockThreads), 1, 1},
                      .threads = kBlockThreads};
  launch.kernel.with_type("T", kTypeNames[dtype]).with("kVector", vector);
  launch.set_params(params);
  return {.launches = {launch}};
}

}  // namespace haloconv::cudnn
