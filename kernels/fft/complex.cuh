#pragma once

#include "common/entry.cuh"

namespace haloconv::kernels::fft {

struct alignas(8) Complex {
  float re, im;
};

HALOCONV_DEVICE Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
HALOCONV_DEVICE Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
HALOCONV_DEVICE Complex operator*(Complex a, Complex b) {
  return {ptx::fma(a.re, b.re, -a.im * b.im), ptx::fma(a.re, b.im, a.im * b.re)};
}

// sum + a * conjugate(b)
HALOCONV_DEVICE Complex correlated(Complex sum, Complex a, Complex b) {
  return {ptx::fma(a.re, b.re, ptx::fma(a.im, b.im, sum.re)), ptx::fma(a.im, b.re, ptx::fma(-a.re, b.im, sum.im))};
}

// Angles count 2^-32 of a turn, so that they are exact and wrap around by themselves.
using Angle = u32;
constexpr Angle kQuarterTurn = 1u << 30;

// numerator / 2^bits turns.
HALOCONV_DEVICE constexpr Angle angle_of(u32 numerator, int bits) { return numerator << (32 - bits); }

HALOCONV_DEVICE Complex quarter_turned(Complex z, u32 quarters) {
  if ((quarters & 1) != 0) z = {-z.im, z.re};
  return (quarters & 2) != 0 ? Complex{-z.re, -z.im} : z;
}

// By Taylor's series about the nearest axis. The card's own sine would triple the error of a transform.
HALOCONV_DEVICE Complex unit_root(Angle angle) {
  const u32 quarters = (angle + kQuarterTurn / 2) / kQuarterTurn;
  const float x = float(int(angle - quarters * kQuarterTurn)) * float(6.283185307179586 / 4294967296.0), xx = x * x;
  const float sine = ptx::fma(ptx::fma(ptx::fma(1.f / 362880, xx, -1.f / 5040), xx, 1.f / 120), xx, -1.f / 6);
  const float cosine = ptx::fma(ptx::fma(ptx::fma(-1.f / 3628800, xx, 1.f / 40320), xx, -1.f / 720), xx, 1.f / 24);
  return quarter_turned({ptx::fma(ptx::fma(cosine, xx, -0.5f), xx, 1.f), ptx::fma(sine * xx, x, x)}, quarters);
}

// For an angle that is a constant once loops are unrolled.
HALOCONV_DEVICE Complex turned(Complex z, Angle angle) {
  return angle % kQuarterTurn == 0 ? quarter_turned(z, angle / kQuarterTurn) : z * unit_root(angle);
}

}  // namespace haloconv::kernels::fft
