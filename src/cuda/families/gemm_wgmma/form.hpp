#pragma once

#include <optional>
#include <vector>

#include "core/convolution.hpp"
#include "cuda/recipe.hpp"
#include "gemm_wgmma/params.h"

namespace haloconv::cuda::gemm_wgmma {

using Products = std::vector<kernels::implicit::Product>;

struct FormKnobs {
  bool in_place;  // TMA reads the other matrix where it lies, which spares the launch that packs it.
  bool shifts;    // A weight gradient has the taps of one axis in its columns, which widens a narrow product.
  bool swapped;   // A pointwise weight gradient gathers y, and has x as its other matrix.
};

// The other matrix as TMA sees it: [plane][channel][term].
struct InPlace {
  TensorMap map;                       // But for the height of its box.
  kernels::gemm_wgmma::Planes planes;  // But for its stages.
};

// One way to write a pass as products, before they are tiled.
struct Form {
  FormKnobs knobs;
  core::Convolution convolution;                                // With x and y exchanged, if `swapped`.
  Products whole, partial;                                      // Those that write the output, and those of split-K.
  kernels::gemm_wgmma::Vectors whole_vectors, partial_vectors;  // The widest that the tensors allow.
  std::optional<InPlace> in_place;
};

// Nothing if the pass cannot take that form.
std::optional<Form> form_of(const core::Convolution& convolution, const FormKnobs& knobs);

}  // namespace haloconv::cuda::gemm_wgmma
