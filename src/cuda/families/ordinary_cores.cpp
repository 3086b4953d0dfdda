#include "cuda/families/ordinary_cores.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

namespace haloconv::cuda {

using core::Index;

Kernel kernel_on(core::DType type, std::string header, std::string name) {
  Kernel kernel{std::move(header), std::move(name), {}};
  kernel.with_type("T", core::name(type == core::DType::tf32 ? core::DType::f32 : type));
  return kernel;
}

AxisOrder memory_order(const core::View& view) {
  AxisOrder order{4, 3, 2, 1, 0};
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return view.strides[a] < view.strides[b]; });
  return order;
}

core::View dense_copy(core::View view, const AxisOrder& order) {
  Index stride = 1;
  for (const int axis : order) {
    view.strides[axis] = view.sizes[axis] > 1 ? stride : 0;
    stride *= view.sizes[axis];
  }
  return view;
}

kernels::general::Numbering numbering_of(const core::View& view, const AxisOrder& order) {
  kernels::general::Numbering numbering{};
  numbering.count = view.elements();
  for (int digit = 0; digit < 5; ++digit) {
    numbering.axes[digit] = order[digit];
    numbering.sizes[digit] = view.sizes[order[digit]];
    numbering.strides[digit] = view.strides[order[digit]];
  }
  return numbering;
}

kernels::Teams teams_of(int threads, Index size, bool interleaved) {
  const auto members =
      static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(std::clamp<Index>(size, 1, threads))));
  return {threads / members, members, interleaved ? 1 : 0};
}

core::View bias_view(const core::Convolution& convolution) {
  return {{convolution.y.sizes[1], 1, 1, 1, 1}, {1, 0, 0, 0, 0}};
}

}  // namespace haloconv::cuda
