#pragma once

#include "common/divisor.cuh"
#include "copy/params.h"

// Where along one axis of x a position of y finds its sources.
namespace haloconv::kernels::copy {

// For the mappings with one source. Constant padding gives a position outside x.
template <int Kind>
HALOCONV_DEVICE int source_of(const Axis& axis, int position) {
  if constexpr (Kind == kUnmapped) return position;
  if constexpr (Kind == kNearest) return divide(position * axis.step.value + axis.offset, axis.divisor);
  const int shifted = position - axis.pad, last = axis.x_size - 1;
  if constexpr (Kind == kReplicate) return lesser(greater(shifted, 0), last);
  if constexpr (Kind == kReflect) return lesser(greater(shifted, -shifted), 2 * last - shifted);
  return shifted;
}

template <int Kind>
HALOCONV_DEVICE bool lies_outside(const Axis& axis, int source) {
  return Kind == kConstant && !within(source, axis.x_size);
}

// A position between two of the `size` that are interpolated.
template <class Real>
struct Between {
  int below;
  Real fraction;

  HALOCONV_DEVICE static Real place_of(const Axis& axis, int position) {
    const Real scale = kSame<Real, f64> ? Real(axis.scale) : axis.scale_f32;
    const Real half = kSame<Real, f64> ? Real(axis.half) : axis.half_f32;
    return greater<Real>(ptx::fma(scale, Real(position) + half, -half), 0);
  }

  HALOCONV_DEVICE Between(const Axis& axis, int position, int size) {
    const Real at = place_of(axis, position);
    below = lesser(int(at), size - 1);
    fraction = at - Real(below);
  }
};

// The sources of one position, for the mappings that sum: linear, and the gradient of any.
template <int Kind, bool Gradient, class Real>
class Taps {
 public:
  HALOCONV_DEVICE Taps() {}
  HALOCONV_DEVICE Taps(const Axis& axis, int position) : position_(position), first_(position) {
    const int last = axis.size.value - 1;
    if constexpr (Kind == kUnmapped) {
      return;
    } else if constexpr (!Gradient) {
      const Between<Real> at(axis, position, axis.x_size);
      first_ = at.below, fraction_ = at.fraction, count_ = 2;
    } else if constexpr (Kind == kReplicate) {
      first_ = position == 0 ? 0 : position + axis.pad;
      count_ = (position == last ? axis.x_size : position + axis.pad + 1) - first_;
    } else if constexpr (Kind == kReflect) {
      first_ = position + axis.pad;
      count_ = 1 + is_mirrored_in_front(axis) + (position < last && mirrored_behind(axis) < axis.x_size);
    } else {
      first_ = first_reaching(axis, Kind == kLinear ? position - 1 : position);
      count_ = first_reaching(axis, position + 1) - first_;
    }
  }

  HALOCONV_DEVICE int count() const { return count_; }

  HALOCONV_DEVICE int source(const Axis& axis, int tap) const {
    if constexpr (Kind == kReflect) {
      return tap == 0 ? first_ : tap == 1 && is_mirrored_in_front(axis) ? axis.pad - position_ : mirrored_behind(axis);
    }
    return Gradient || Kind == kUnmapped ? first_ + tap : lesser(first_ + tap, axis.x_size - 1);
  }

  HALOCONV_DEVICE Real weight(const Axis& axis, int tap) const {
    if constexpr (Kind != kLinear) return 1;
    if constexpr (!Gradient) return tap == 0 ? 1 - fraction_ : fraction_;
    const Between<Real> at(axis, first_ + tap, axis.size.value);
    // At the far border both neighbours are the same.
    return at.below != position_ ? at.fraction : position_ == axis.size.value - 1 ? 1 : 1 - at.fraction;
  }

  // The first position of x whose source, or lower neighbour, is `source` or later.
  HALOCONV_DEVICE static int first_reaching(const Axis& axis, int source) {
    if (source <= 0) return 0;
    if (source >= axis.size.value) return axis.x_size;
    if constexpr (Kind == kNearest) {
      return lesser(divide(source * axis.divisor.value - axis.offset + axis.step.value - 1, axis.step), axis.x_size);
    } else {
      // The inverse is rounded, so the forward formula has the last word.
      const auto reaches = [&](int at) { return Between<Real>(axis, at, axis.size.value).below >= source; };
      int at = int(lesser((float(source) + axis.half_f32) * axis.inverse_scale, float(axis.x_size)));
      while (at < axis.x_size && !reaches(at)) ++at;
      while (at > 0 && reaches(at - 1)) --at;
      return at;
    }
  }

 private:
  HALOCONV_DEVICE bool is_mirrored_in_front(const Axis& axis) const { return within(position_ - 1, axis.pad); }
  HALOCONV_DEVICE int mirrored_behind(const Axis& axis) const {
    return axis.pad + 2 * (axis.size.value - 1) - position_;
  }

  int position_ = 0, first_ = 0, count_ = 1;
  Real fraction_ = 0;
};

}  // namespace haloconv::kernels::copy
