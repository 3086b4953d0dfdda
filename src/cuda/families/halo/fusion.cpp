#include "cuda/families/halo/fusion.hpp"

#include <algorithm>

#include "cuda/families/dense/reshape.hpp"

namespace haloconv::cuda::halo {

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
  return dense::view_rejection(c.x2, c.dtype);
}

bool can_assemble(const Tensor& tensor, const kernels::Patch& patch) {
  if (tensor.assembly.moves_planes() && patch.planes > 1) return false;
  const int patch_channels = patch.chunks * patch.pixel_bytes / tensor.element_bytes();
  return tensor.assembly.join != kernels::kJoinChannels || tensor.view.sizes[1] % patch_channels == 0;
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

}  // namespace haloconv::cuda::halo
