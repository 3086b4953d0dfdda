#pragma once

#include "cuda/families/halo/convolve_design.hpp"
#include "cuda/families/mma/design.hpp"

namespace haloconv::cuda::mma {

using halo::Layer;

struct ConvolveDesign {
  kernels::mma::ConvolveParams params;
  kernels::mma::Reading reading;
  int run;
  Work work;
};

// Nothing if the knobs do not fit the layer or the card.
std::optional<ConvolveDesign> design_convolve(const Layer& layer, const core::Gpu& gpu, const Knobs& knobs);
// With `like`, only the designs that may share its kernels.
Ranking rate_designs(const Layer& layer, const core::Gpu& gpu, const std::optional<Knobs>& like);

}  // namespace haloconv::cuda::mma
