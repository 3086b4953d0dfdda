#pragma once

#include <kissfft.hh>
#include <numbers>
#include <vector>

#include "cpu/fft/design.hpp"

namespace haloconv::cpu::fft {

// Between a tile of reals and its spectrum. The halves of a row are the real and imaginary parts of half as many
// points, twisted so that a product of spectra is a convolution whose rows wrap with their sign changed.
class Transform {
 public:
  explicit Transform(const Axes& tile);

  // `real(position)` is asked for the positions of the tile that are under `sizes`. The rest is zero.
  template <class Real>
  void forward(const Axes& sizes, const Real& real, Complex* spectrum, Complex* spare) const {
    Complex* point = axes_.size() % 2 == 0 ? spectrum : spare;
    Complex* const start = point;
    const Index half = tile_[2] / 2;
    for (Index z = 0; z < tile_[0]; ++z) {
      for (Index y = 0; y < tile_[1]; ++y) {
        const Index width = z < sizes[0] && y < sizes[1] ? sizes[2] : 0;
        const auto at = [&](Index x) { return x < width ? real(Axes{z, y, x}) : 0.0; };
        for (Index x = 0; x < half; ++x) *point++ = Complex(at(x), at(x + half)) * twist_[x];
      }
    }
    along_each_axis(start, start == spare ? spectrum : spare, false);
  }

  // Calls `take(i, real)` with the real at `first` + i, for i under `sizes`. It overwrites both buffers.
  template <class Take>
  void inverse(Complex* spectrum, Complex* spare, const Axes& first, const Axes& sizes, const Take& take) const {
    const Complex* const points = along_each_axis(spectrum, spare, true);
    const Index half = tile_[2] / 2;
    const double scale = 2.0 / core::product(tile_);
    for (Index z = 0; z < sizes[0]; ++z) {
      for (Index y = 0; y < sizes[1]; ++y) {
        const Complex* const row = points + ((first[0] + z) * tile_[1] + first[1] + y) * half;
        for (Index x = 0; x < sizes[2]; ++x) {
          const Index place = first[2] + x, point = place < half ? place : place - half;
          const Complex pair = row[point] * std::conj(twist_[point]);
          take(Axes{z, y, x}, scale * (place < half ? pair.real() : pair.imag()));
        }
      }
    }
  }

 private:
  struct Axis {
    Index size;
    kissfft<double> forward, inverse;
  };

  // Each step transforms along the slowest axis and makes it the fastest. Returns the buffer that has the result.
  Complex* along_each_axis(Complex* from, Complex* to, bool inverts) const {
    const Index points = core::product(tile_) / 2;
    for (const Axis& axis : axes_) {
      const Index lines = points / axis.size;
      for (Index line = 0; line < lines; ++line) {
        (inverts ? axis.inverse : axis.forward).transform(from + line, to + line * axis.size, 0, 1, lines);
      }
      std::swap(from, to);
    }
    return from;
  }

  Axes tile_;
  std::vector<Axis> axes_;  // Those of more than one point.
  std::vector<Complex> twist_;
};

inline Transform::Transform(const Axes& tile) : tile_(tile) {
  for (const Index size : {tile[0], tile[1], tile[2] / 2}) {
    if (size > 1) axes_.push_back({size, kissfft<double>(size, false), kissfft<double>(size, true)});
  }
  for (Index x = 0; x < tile[2] / 2; ++x) twist_.push_back(std::polar(1.0, std::numbers::pi * x / tile[2]));
}

}  // namespace haloconv::cpu::fft
