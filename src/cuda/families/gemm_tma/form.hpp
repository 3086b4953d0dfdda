#pragma once

#include <array>
#include <optional>

#include "core/convolution.hpp"
#include "cuda/families/reduction.hpp"
#include "cuda/recipe.hpp"
#include "gemm_tma/params.h"

namespace haloconv::cuda::gemm_tma {

// A pass as one product of matrices that TMA can read, before it is tiled.
struct Form {
  const core::Convolution* convolution;
  kernels::gemm_tma::Params params{};  // But for the tiling and the output.
  std::array<TensorMap, 2> maps;
  std::array<bool, 2> transposed{};
  bool rows_are_channels = false;
  // Of a filter that TMA cannot read as it lies.
  std::optional<Launch> packing;
  core::Index packed_bytes = 0;

  // Where whole sums go, unless they would scatter, and where those of one split go.
  std::optional<kernels::gemm_tma::Output> whole;
  std::optional<TensorMap> output_map;
  kernels::gemm_tma::Output partial{};
  PartialLayout partial_layout;

  core::Index phases() const;
  // The boxes of terms that one tile sums: in all phases together, and in the longest.
  core::Index all_stages() const;
  core::Index most_stages() const;
};

// It refers to the convolution. Nothing if TMA cannot read the tensors. `sideways` makes the pixels of a channels-last
// image the columns, so that TMA can write a channels-first output.
std::optional<Form> form_of(const core::Convolution& convolution, bool sideways);

}  // namespace haloconv::cuda::gemm_tma
