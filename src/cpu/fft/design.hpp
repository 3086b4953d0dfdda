#pragma once

#include <complex>
#include <optional>

#include "core/convolution.hpp"

// Long filters in fast math, by overlap-save. See docs/internals/kernels.md.
namespace haloconv::cpu::fft {

using core::Axes;
using core::Index;
using Complex = std::complex<double>;

// A tensor as [group][first][second][position]. A negative stride reverses an axis.
struct Tensor {
  Index offset = 0, group = 0, first = 0, second = 0;
  Axes sizes{}, strides{};
};

// Each pass relates three tensors, of which the weight gradient writes the filter and the others the cells:
//   cells[sample][k][o] ~ sum of image[sample][c][o + t - pad] * filter[k][c][t]
struct Layer {
  explicit Layer(const core::Convolution& convolution);

  bool is_wgrad, bias;
  core::DType dtype;
  Index batch, groups, image_channels, cell_channels;
  Axes pad;
  Tensor image, cells, filter;

  Index pairs() const { return image_channels * cell_channels; }
};

struct Design {
  Axes tile{}, steps{}, counts{};  // Along each axis: a tile's reals and outputs, and the tiles of a sample.
  Index tiles = 0, slab_tiles = 0, slab_groups = 0;
  Index spectra_of_a_tile = 0;
  double cycles = 0;  // On one core.

  Index points() const { return core::product(tile) / 2; }
  Index spectrum_bytes() const { return points() * Index{sizeof(Complex)}; }
};

// Nothing if the spectra of one group and one tile are too large. Sides are powers of two that hold the filter.
std::optional<Design> design_of(const Layer& layer, const Axes& tile);

}  // namespace haloconv::cpu::fft
