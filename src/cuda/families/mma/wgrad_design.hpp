#pragma once

#include "cuda/families/mma/design.hpp"
#include "reduction/params.h"

namespace haloconv::cuda::mma {

constexpr int kWindow = kernels::reduction::kLine;  // Channels of x in a unit.

struct WgradDesign {
  kernels::mma::WgradParams params;
  PatchPlan x, y;
  int dw_tiles;
  Work work;
};

Tensor y_of(const core::Convolution& c);
// As the kernel sees them: a stem has the taps of a row among its channels.
core::Index taps_of(const core::Convolution& c, const Knobs& knobs, int axis);
Sweeps sweeps_of(const core::Convolution& c, const Tensor& x, const Knobs& knobs);

// Of one dw tile: its channels of y, its sums, and the scratch that one block takes for it.
int y_block_of(const Knobs& knobs);
core::Index elements_of(const kernels::mma::DwTiles& tiles, const Knobs& knobs);
core::Index scratch_bytes_of(const kernels::mma::DwTiles& tiles, const Knobs& knobs);

// Nothing if the knobs do not fit the layer or the card.
std::optional<WgradDesign> design_wgrad(const core::Convolution& c, const Tensor& image, const core::Gpu& gpu,
                                        const Knobs& knobs);
Ranking wgrad_designs(const core::Convolution& c, const core::Gpu& gpu, const std::optional<Knobs>& like);

}  // namespace haloconv::cuda::mma
