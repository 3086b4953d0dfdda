#pragma once

namespace haloconv::kernels {

// How a tile's sums reach global memory. At most one of the vectors is above 1.
struct Stores {
  int channel_vector, pixel_vector;   // Elements in one store.
  int ragged;                         // Whether a slice can pass the last channel.
  int partial;                        // Whether this is one share of a split reduction, kept in f32.
  int by_pixel;                       // Whether store_by_pixel.cuh stores; channel_vector is then 2.
  int staged_channels;                // If above 0, staged_rows.cuh stores so many at a time; both vectors are 1.
  int residual, activation, moments;  // Only store.cuh does these, and only to whole sums.
  int scales;                         // A Scales. Only store.cuh applies them, to partial sums too.
  int normalises;                     // Whether pixel_norm.cuh comes before the activation.
  int sums, summed_through;           // Whether gradient_sums.cuh stands in for the moments, and its activation.
};

// A pixel is scaled by `factor`, and by rsqrt(squares * weight + eps) or by `limit` if that is less.
struct PixelNorm {
  float weight, eps, limit, factor;
};

// Of store_by_pixel.cuh: eight pixels in f32, with a gap that spreads them over the banks.
constexpr int staging_bytes_per_warp(int slice) { return 8 * ((slice + 31) / 32 * 128 + 32); }

// Of staged_rows.cuh, with such a gap too.
constexpr int staged_channel_bytes(int pixels, int element_bytes) { return pixels * element_bytes + 32; }

// Of its 64 x N product a thread holds columns 8 * i + 2 * quad + {0, 1}, with quad = lane % 4. The packed filter
// puts the channels in such an order that these values, counted in turn, come as runs of `vector` adjacent channels.
constexpr int channel_of_value(int value, int quad, int vector) {
  return value / vector * 4 * vector + quad * vector + value % vector;
}
constexpr int channel_of_column(int column, int vector) {
  return channel_of_value(column / 8 * 2 + column % 2, column % 8 / 2, vector);
}

}  // namespace haloconv::kernels
