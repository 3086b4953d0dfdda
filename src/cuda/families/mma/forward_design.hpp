#pragma once

#include "cuda/families/dense/layer.hpp"
#include "cuda/families/mma/design.hpp"

namespace haloconv::cuda::mma {

using dense::Layer;

constexpr int kStepBytes = 2 * kPieceBytes;

struct ForwardDesign {
  kernels::mma::ForwardParams params;
  kernels::mma::ForwardShape shape;
  PatchPlan load;
  Work work;
};

// As the kernel sees it: a stem has the taps of a row among its channels.
Layer::Axis axis_of(const Layer& layer, const Knobs& knobs, int axis);
double phases_of(const Layer& layer);
Sweeps sweeps_of(const Layer& layer, const Knobs& knobs);

// Nothing if the knobs do not fit the layer or the card.
std::optional<ForwardDesign> design_forward(const Layer& layer, const core::Gpu& gpu, const Knobs& knobs);
Ranking rate_designs(const Layer& layer, core::Math math, const core::Gpu& gpu, const std::optional<Knobs>& like);

}  // namespace haloconv::cuda::mma
