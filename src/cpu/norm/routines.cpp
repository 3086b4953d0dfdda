#include "cpu/norm/routines.hpp"

#include "cpu/norm/call.hpp"

namespace haloconv::cpu {

namespace {

void save_statistics(const core::Norm& norm, const core::NormBuffers& buffers) {
  for (core::Index i = 0; i < norm.statistics(); ++i) {
    const double variance = load_element(norm.real(), buffers.statistics, 2 * i + 1);
    store_element(norm.saved_type(), buffers.mean, i, load_element(norm.real(), buffers.statistics, 2 * i));
    store_element(norm.saved_type(), buffers.inverse_deviation, i, 1 / std::sqrt(variance + norm.eps));
  }
}

void restore_statistics(const core::Norm& norm, const core::NormBuffers& buffers) {
  const bool running = norm.reads_running();
  const core::DType type = running ? norm.parameter_type() : norm.saved_type();
  for (core::Index i = 0; i < norm.statistics(); ++i) {
    const double second = load_element(type, running ? buffers.running_variance : buffers.inverse_deviation, i);
    store_element(norm.real(), buffers.statistics, 2 * i,
                  load_element(type, running ? buffers.running_mean : buffers.mean, i));
    store_element(norm.real(), buffers.statistics, 2 * i + 1, running ? second : 1 / (second * second) - norm.eps);
  }
}

}  // namespace

core::Index NormRoutine::workspace_bytes() const {
  return norm_.pair_bytes() +
         (norm_.backward() ? backward_workspace_bytes(norm_, tiling_) : forward_workspace_bytes(norm_, tiling_));
}

void NormRoutine::run(core::NormBuffers buffers) const {
  if (norm_.saved) {
    buffers.statistics = buffers.workspace;
    buffers.workspace = static_cast<std::byte*>(buffers.workspace) + norm_.pair_bytes();
  }
  if (norm_.backward()) {
    if (norm_.saved) restore_statistics(norm_, buffers);
    return backward(norm_, tiling_, buffers);
  }
  forward(norm_, tiling_, buffers);
  if (norm_.saved) save_statistics(norm_, buffers);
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
