#include "cuda/families/dense/fusion.hpp"

#include <algorithm>

#include "cuda/families/dense/reshape.hpp"

namespace haloconv::cuda::dense {

static_assert(static_cast<int>(core::PadMode::circular) == kernels::kPadCircular &&
              static_cast<int>(core::ActivationKind::gelu_tanh) == kernels::kGeluTanh);

std::string fusion_rejection(const core::Convolution& c) {
  const core::InputFusion& fusion = c.on_input;
  if (std::ranges::max(fusion.upsample) > 2) return "its loaders upsample only by 2";
  if (fusion.changes_values() && core::size_of(c.dtype) != 2) return "its loaders scale and activate only 16-bit types";
  if (!fusion.joins()) return {};
  if (fusion.join_front[1] > 0 || fusion.join_front[2] > 0) return "its loaders join planes, but not rows or columns";
  if (fusion.join_channels > 0 && c.groups > 1) return "its loaders do not join the channels of a grouped layer";
  if (c.x2.sizes[1] > 1 && (c.x.strides[1] == 1) != (c.x2.strides[1] == 1)) return "x and x2 have different layouts";
  return view_rejection(c.x2, c.dtype);
}

kernels::AssemblyParams assembly_params(const Tensor& tensor) {
  const int channels = static_cast<int>(tensor.view.sizes[1]);
  return {.second = tensor.second_alone().image(),
          .first_channels = channels,
          .front_planes = tensor.front_planes(),
          .planes = tensor.size(0),
          .scale_pitch = tensor.scales_by_sample ? channels : 0,
          .slope = tensor.slope};
}

int activation_instructions(int kind) {
  constexpr std::array kByKind{0, 2, 3, 8, 28, 11};
  return kByKind.at(kind);
}

}  // namespace haloconv::cuda::dense
