#pragma once

#include "common/divisor.cuh"
#include "epilogues/epilogue.cuh"
#include "fft/transform.cuh"

namespace haloconv::kernels::fft {

// Between a tensor and the points of a first stage. The two halves of a row of N reals become the two parts of N / 2
// points, and point c is turned by c / 2N. Spectra of such rows multiply as polynomials do modulo x^N + 1. So real data
// costs half, and only the sign of the outputs that wrap around changes, which overlap-save drops anyway.
template <Level L>
struct Tile {
  static constexpr int kHalfRow = 1 << L.bits[2];
  const Tensor& tensor;
  i64 offset;
  int places[3], counts[3];  // Of the thread's first point, among the positions that exist.
  int column;

  HALOCONV_DEVICE Tile(const Tensor& of, int group, int channel, int number, u32 chunk) : tensor(of) {
    constexpr Level level = L;
    const u32 index = Fft<L>::first_index(0, chunk);
    number += of.first_tile;
    offset = of.origin + group * of.group_stride + channel * of.channel_stride;
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      const int start = take_digit(number, of.tiles[axis]) * of.steps[axis] - of.pads[axis],
                skipped = greater(-start, 0);
      places[axis] = level.coordinate(index, axis) - skipped;
      counts[axis] = greater(lesser(of.extents[axis], of.sizes[axis] - start) - skipped, 0);
      offset += (start + level.coordinate(index, axis)) * of.strides[axis];
    }
    offset += number * of.sample_stride;
    column = level.coordinate(index, 2);
  }

  template <class T>
  HALOCONV_DEVICE void load(Points& points, const T* from) const {
    using Element = epilogues::Epilogue<T, 1>;
    for_each_real(points, [&](float& real, bool exists, i64 at) {
      real = Element::element_of(ptx::load_input_if<sizeof(T)>(exists, from + at), 0);
    });
    twist<false>(points, 1);
  }

  // Calls store(exists, offset, value).
  template <class Store>
  HALOCONV_DEVICE void store(Points& points, const Store& store) const {
    constexpr float kScale = 1.f / (1 << L.tile_bits());
    twist<true>(points, kScale);
    for_each_real(points, [&](float real, bool exists, i64 at) { store(exists, at, real); });
  }

 private:
  template <class Visit>
  HALOCONV_DEVICE void for_each_real(Points& points, const Visit& visit) const {
    constexpr Level level = L;
#pragma unroll
    for (int i = 0; i < 2 * kRadix; ++i) {
      bool exists = true;
      i64 at = offset;
#pragma unroll
      for (int axis = 0; axis < 3; ++axis) {
        const int step = level.coordinate(Fft<L>::index_step(0, i / 2), axis) + (axis == 2 ? i % 2 * kHalfRow : 0);
        exists &= within(places[axis] + step, counts[axis]);
        at += step * tensor.strides[axis];
      }
      visit(i % 2 == 0 ? points[i / 2].re : points[i / 2].im, exists, at);
    }
  }

  template <bool Inverse>
  HALOCONV_DEVICE void twist(Points& points, float scale) const {
    constexpr Level level = L;
    const auto angle = [](int columns) { return angle_of(Inverse ? -columns : columns, L.bits[2] + 2); };
    const Complex root = unit_root(angle(column)), factor{root.re * scale, root.im * scale};
#pragma unroll
    for (int j = 0; j < kRadix; ++j) {
      points[j] = points[j] * turned(factor, angle(level.coordinate(Fft<L>::index_step(0, j), 2)));
    }
  }
};

}  // namespace haloconv::kernels::fft
