#pragma once

#include "cudnn_shim/descriptors.hpp"
#include "cudnn_shim/layer.hpp"

namespace haloconv::cudnn {

// The call that an execution plan makes on a variant pack, but for the handle and the size of the workspace. The graph
// must be one pass of a convolution, or a forward pass followed by a bias, an added tensor and an activation, or by
// some of these. Throws PassOn for any other, and for any attribute whose meaning we do not know.
Call call_of(const Descriptor& plan, const Descriptor& pack);

}  // namespace haloconv::cudnn
