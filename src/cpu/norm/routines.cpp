#include "cpu/norm/routines.hpp"

#include "cpu/norm/call.hpp"

namespace haloconv::cpu {

core::Index NormRoutine::workspace_bytes() const {
  return norm_.backward() ? backward_workspace_bytes(norm_, tiling_) : forward_workspace_bytes(norm_, tiling_);
}

void NormRoutine::run(const core::NormBuffers& buffers) const {
  norm_.backward() ? backward(norm_, tiling_, buffers) : forward(norm_, tiling_, buffers);
}

OutputFinisher::OutputFinisher(const core::View& output, core::DType dtype, core::Activation activation, bool moments,
                               const core::Cpu& cpu)
    : activating_(in_place_norm(core::NormKind::scale, output, dtype, 1, activation)),
      measuring_(in_place_norm(core::NormKind::instance, output, dtype, 1, {})),
      activating_tiles_(activating_, cpu),
      measuring_tiles_(measuring_, cpu),
      moments_(moments) {}

core::Index OutputFinisher::workspace_bytes() const {
  return moments_ ? forward_workspace_bytes(measuring_, measuring_tiles_) : 0;
}

void OutputFinisher::run(void* output, void* moments, void* workspace) const {
  const core::NormBuffers buffers{.x = output, .y = output, .statistics = moments, .workspace = workspace};
  if (activating_.activation) forward(activating_, activating_tiles_, buffers);
  if (moments_) measure(measuring_, measuring_tiles_, buffers);
}

}  // namespace haloconv::cpu
