#pragma once

#include <array>
#include <optional>

#include "core/convolution.hpp"
#include "core/copy.hpp"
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
  std::optional<core::Copy> packing;  // Of a filter that TMA cannot read as it lies.

  // Where whole sums go, unless they would scatter, and where those of one split go.
  std::optional<kernels::gemm_tma::Output> whole;
  std::optional<TensorMap> output_map;
  kernels::gemm_tma::Output partial{};
  PartialLayout partial_layout;

  core::Index packed_bytes() const;
  core::Index phases() const;
};

// It refers to the convolution. Nothing if TMA cannot read the tensors.
std::optional<Form> form_of(const core::Convolution& convolution);

}  // namespace haloconv::cuda::gemm_tma
