#pragma once

#include "core/device.hpp"
#include "cuda/families/transform/algorithm.hpp"
#include "cuda/recipe.hpp"

// The launches of kernels/transform.
namespace haloconv::cuda::transform {

// A box of an operand or of the result, and its lines.
struct Lines {
  core::DType dtype;
  int align;
  core::View view;  // Strides may be negative.
  core::Index origin = 0;
  int axis = 0, step = 1;
  core::Index pad = 0;
};

// Where the terms of some lines lie, in elements.
struct Terms {
  std::array<core::Index, 5> sizes;  // Of one term.
  core::Index pitch, stride;

  core::Index positions() const { return sizes[0] * sizes[2] * sizes[3] * sizes[4]; }
};

// What has a scale of its own, numbered as the axes are.
enum class Scaled { nothing = -1, samples, channels };

// The scales of an operand, followed by its verdict and by the shares from which both are found.
core::Index scales_bytes(const core::View& view, Scaled scaled, const core::Gpu& gpu);
Place verdict_behind(Place scales, const core::View& view, Scaled scaled);
// The verdict calls for the fallback also if an earlier one does.
std::array<Launch, 2> find_scales(const Lines& operand, Buffer buffer, Scaled scaled, const Matrix& matrix,
                                  Place scales, std::optional<Place> earlier, const core::Gpu& gpu);

// These two are left to be rebound.
Launch make_terms(const Lines& operand, const Matrix& matrix, const Terms& terms, Scaled scaled);
Launch combine_terms(const Terms& sums, const Matrix& matrix, const Lines& result, bool is_scaled,
                     const core::OutputFusion& fusion);

}  // namespace haloconv::cuda::transform
