#include "cuda/recipe.hpp"

#include <fmt/core.h>

namespace haloconv::cuda {

Kernel& Kernel::with_type(const std::string& member, std::string_view type) {
  spec += fmt::format("  using {} = {};\n", member, type);
  return *this;
}

Kernel& Kernel::with(const std::string& member, core::Index value) {
  spec += fmt::format("  static constexpr int {} = {};\n", member, value);
  return *this;
}

std::string Kernel::entry() const {
  std::string symbol = "haloconv_" + name;
  for (auto at = symbol.find("::"); at != std::string::npos; at = symbol.find("::")) symbol.erase(at, 1)[at] = '_';
  return symbol;
}

std::string Kernel::source() const {
  return fmt::format(
      "#include \"{}\"\n"
      "namespace haloconv::kernels {{\n"
      "struct Spec {{\n{}}};\n"
      "}}\n"
      "HALOCONV_ENTRY({}, haloconv::kernels::{}<haloconv::kernels::Spec>)\n",
      header, spec, entry(), name);
}

kernels::Operands operands_for(const Recipe& recipe, const core::Buffers& buffers) {
  // Only the packing launches write it, and a call that brings its own packed filter skips them.
  void* packed_filter = const_cast<void*>(buffers.packed_filter);
  if (packed_filter == nullptr && recipe.packed_filter_bytes > 0) {
    packed_filter = static_cast<std::byte*>(buffers.workspace) + recipe.packed_filter_offset();
  }
  const core::FusedBuffers& fused = buffers.fused;
  return {.image = buffers.image,
          .other = buffers.other,
          .bias = buffers.bias,
          .output = buffers.output,
          .scratch = buffers.workspace,
          .packed_filter = packed_filter,
          .alpha = buffers.alpha,
          .beta = buffers.beta,
          .alpha_f32 = static_cast<float>(buffers.alpha),
          .beta_f32 = static_cast<float>(buffers.beta),
          .extra = {const_cast<void*>(fused.x2), const_cast<void*>(fused.scale), const_cast<void*>(fused.shift),
                    const_cast<void*>(fused.residual), fused.x2_gradient, fused.moments}};
}

const void* base_of(const TensorMap& map, const kernels::Operands& operands) {
  const void* buffer = nullptr;
  switch (map.buffer) {
    case Buffer::image: buffer = operands.image; break;
    case Buffer::other: buffer = operands.other; break;
    case Buffer::output: buffer = operands.output; break;
    case Buffer::x2: buffer = operands.extra[kernels::kX2]; break;
    case Buffer::workspace: buffer = operands.scratch; break;
  }
  return static_cast<const std::byte*>(buffer) + map.offset_bytes;
}

}  // namespace haloconv::cuda
