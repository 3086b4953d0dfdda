#include "cuda/recipe.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "norm/params.h"

namespace haloconv::cuda {
namespace {

const void* address_of(const Place& place, const kernels::Operands& operands) {
  const void* buffer = nullptr;
  switch (place.buffer) {
    case Buffer::image: buffer = operands.image; break;
    case Buffer::other: buffer = operands.other; break;
    case Buffer::output: buffer = operands.output; break;
    case Buffer::workspace: buffer = operands.scratch; break;
    case Buffer::x2: buffer = operands.extra[kernels::kX2]; break;
    case Buffer::residual: buffer = operands.extra[kernels::kResidual]; break;
    case Buffer::x2_gradient: buffer = operands.extra[kernels::kX2Gradient]; break;
    case Buffer::gain: buffer = operands.extra[kernels::kGain]; break;
    case Buffer::scale: buffer = operands.extra[kernels::kScale]; break;
    case Buffer::shift: buffer = operands.extra[kernels::kShift]; break;
    case Buffer::moments: buffer = operands.extra[kernels::kMoments]; break;
    case Buffer::bias: buffer = operands.bias; break;
    case Buffer::packed_filter: buffer = operands.packed_filter; break;
  }
  return static_cast<const std::byte*>(buffer) + place.offset_bytes;
}

}  // namespace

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
  const std::string plain = fmt::format("haloconv::kernels::{}<haloconv::kernels::Spec>", name);
  const bool is_guarded = guard != Guard::none;
  return fmt::format(
      "#include \"{}\"\n{}"
      "namespace haloconv::kernels {{\n"
      "struct Spec {{\n{}}};\n"
      "}}\n"
      "using Entered = {};\n"
      "HALOCONV_ENTRY({}, Entered)\n",
      header, is_guarded ? "#include \"common/guard.cuh\"\n" : "", spec,
      is_guarded ? fmt::format("haloconv::kernels::Guarded<{}, {}>", plain, static_cast<int>(guard)) : plain, entry());
}

bool TensorMap::Im2col::fits() const {
  const auto is_near = [&](int corner) { return corner >= -span() / 2 && corner < span() / 2; };
  return std::ranges::all_of(lower, is_near) && std::ranges::all_of(upper, is_near);
}

core::Index Recipe::prepacked_bytes() const {
  const auto falls_back = [](const Launch& launch) { return launch.kernel.guard == Guard::fallback; };
  return packing.empty() || std::ranges::any_of(launches, falls_back) ? 0 : packed_filter_bytes;
}

kernels::Operands operands_for(const Recipe& recipe, const core::Buffers& buffers) {
  // Only the packing launches write it, and a call that brings its own packed filter skips them.
  void* packed_filter = const_cast<void*>(buffers.packed_filter);
  if (packed_filter == nullptr && recipe.packed_filter_bytes > 0) {
    packed_filter = static_cast<std::byte*>(buffers.workspace) + recipe.packed_filter_offset();
  }
  const core::FusedBuffers& fused = buffers.fused;
  return {
      .image = buffers.image,
      .other = buffers.other,
      .bias = buffers.bias,
      .output = buffers.output,
      .scratch = buffers.workspace,
      .packed_filter = packed_filter,
      .alpha = buffers.alpha,
      .beta = buffers.beta,
      .alpha_f32 = static_cast<float>(buffers.alpha),
      .beta_f32 = static_cast<float>(buffers.beta),
      .extra = {const_cast<void*>(fused.x2), const_cast<void*>(fused.x_scale != nullptr ? fused.x_scale : fused.scale),
                const_cast<void*>(fused.w_scale != nullptr ? fused.w_scale : fused.shift),
                const_cast<void*>(fused.residual), fused.x2_gradient, fused.moments, const_cast<void*>(fused.gain)}};
}

Rebinding within(const Rebinding& outer, Rebinding own) {
  static constexpr std::pair<Buffer, std::optional<Place> Rebinding::*> kMoved[] = {
      {Buffer::image, &Rebinding::image},   {Buffer::other, &Rebinding::other},
      {Buffer::output, &Rebinding::output}, {Buffer::bias, &Rebinding::bias},
      {Buffer::shift, &Rebinding::w_scale}, {Buffer::residual, &Rebinding::residual}};
  for (const auto& [buffer, member] : kMoved) {
    const Place place = (own.*member).value_or(Place{buffer});
    for (const auto& [source, moved] : kMoved) {
      if (place.buffer == source && outer.*moved) own.*member = (outer.*moved)->further(place.offset_bytes);
    }
  }
  if (!own.alpha) own.alpha = outer.alpha;
  if (!own.beta) own.beta = outer.beta;
  return own;
}

kernels::Operands rebound(const kernels::Operands& call, const Rebinding& rebinding) {
  kernels::Operands operands = call;
  const auto move = [&](const std::optional<Place>& place, auto*& pointer) {
    if (place) pointer = const_cast<void*>(address_of(*place, call));
  };
  move(rebinding.image, operands.image), move(rebinding.other, operands.other);
  move(rebinding.output, operands.output), move(rebinding.scratch, operands.scratch);
  move(rebinding.residual, operands.extra[kernels::kResidual]);
  move(rebinding.x_scale, operands.extra[kernels::kXScale]), move(rebinding.w_scale, operands.extra[kernels::kWScale]);
  move(rebinding.norm_weight, operands.extra[kernels::norm::kWeight]), move(rebinding.bias, operands.bias);
  move(rebinding.norm_weight_gradient, operands.extra[kernels::norm::kWeightGradient]);
  move(rebinding.norm_bias_gradient, operands.extra[kernels::norm::kBiasGradient]);
  move(rebinding.verdict, operands.extra[kernels::kVerdict]);
  if (rebinding.drops_bias) operands.bias = nullptr;
  if (rebinding.alpha) {
    operands.alpha = *rebinding.alpha;
    operands.alpha_f32 = static_cast<float>(*rebinding.alpha);
  }
  if (rebinding.beta) {
    operands.beta = *rebinding.beta;
    operands.beta_f32 = static_cast<float>(*rebinding.beta);
  }
  return operands;
}

const void* base_of(const TensorMap& map, const kernels::Operands& operands) {
  return address_of({map.buffer, map.offset_bytes}, operands);
}

}  // namespace haloconv::cuda
