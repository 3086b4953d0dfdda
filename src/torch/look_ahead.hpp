#pragma once

#include "torch/layer.hpp"

namespace haloconv::torch {

// A model calls one layer at a time, so its kernels would compile one at a time. If this route must wait for the
// compiler, the idle cores start on the running model's other convolutions. A wrong guess changes no result.
void look_ahead(const Layer& layer, const Route& route, const Flags& flags, Passes gradients);

}  // namespace haloconv::torch
