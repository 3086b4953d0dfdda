#pragma once

// Shared by host and device code. The values are those of haloconv_activation.
namespace haloconv::kernels {

enum ActivationKind : int { kNoActivation, kRelu, kLeakyRelu, kSilu, kGelu, kGeluTanh };

}  // namespace haloconv::kernels
