#pragma once

#include "common/activation.cuh"

namespace haloconv::kernels::epilogues {

// What every family does with its sums, `Count` adjacent elements at a time:
//   output = activate(round(alpha * sum + bias + residual + beta * output))
// Its callers say only where a sum belongs. They start the loads of several residuals before they store any.
template <class T, int Count, bool AddsResidual = false, int Activation = kNoActivation>
struct Epilogue {
  using Sum = Accumulator<T>;
  using Words = Vector<u32, ceil_div<int>(Count * sizeof(T), 4)>;

  const Operands& operands;
  float slope = 0;

  HALOCONV_DEVICE Sum alpha() const { return kSame<T, f64> ? Sum(operands.alpha) : operands.alpha_f32; }
  HALOCONV_DEVICE Sum beta() const { return kSame<T, f64> ? Sum(operands.beta) : operands.beta_f32; }
  HALOCONV_DEVICE bool adds_old() const { return !AddsResidual && beta() != 0; }

  HALOCONV_DEVICE Sum bias_if(bool wanted, i64 channel) const {
    const T* from = static_cast<const T*>(operands.bias) + channel;
    return Epilogue<T, 1>::element_of(ptx::load_input_if<sizeof(T)>(wanted & (operands.bias != nullptr), from), 0);
  }

  // The residual lies as the output does.
  HALOCONV_DEVICE const void* in_residual(const void* address) const {
    const u64 shift = reinterpret_cast<u64>(operands.extra[kResidual]) - reinterpret_cast<u64>(operands.output);
    return reinterpret_cast<const void*>(reinterpret_cast<u64>(address) + shift);
  }

  HALOCONV_DEVICE Words residual_if(bool wanted, const void* address) const {
    if constexpr (!AddsResidual) return {};
    return ptx::load_input_if<Count * sizeof(T)>(wanted, in_residual(address));
  }

  // The steps before the rounding. `bias(i)` is that of element i.
  template <class Bias>
  HALOCONV_DEVICE Vector<Sum, Count> completed(const void* address, Vector<Sum, Count> sums, Bias bias,
                                               const Words& residual, bool with_old) const {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      sums.at[i] = ptx::fma(alpha(), sums.at[i], bias(i));
      if constexpr (AddsResidual) sums.at[i] += element_of(residual, i);
    }
    if (with_old) {
      const auto old = ptx::load_global<Vector<T, Count>>(address);
#pragma unroll
      for (int i = 0; i < Count; ++i) sums.at[i] = ptx::fma(beta(), ptx::widen(old.at[i]), sums.at[i]);
    }
    return sums;
  }

  // The activation takes the rounded sum, as it would in a pass of its own.
  HALOCONV_DEVICE Vector<Sum, Count> activated(Vector<Sum, Count> sums) const {
    if constexpr (Activation != kNoActivation) {
      const Words rounded = narrowed(sums);
#pragma unroll
      for (int i = 0; i < Count; ++i) sums.at[i] = activate<Activation>(element_of(rounded, i), Sum(slope));
    }
    return sums;
  }

  // All the steps. Returns what it stored.
  template <class Bias>
  HALOCONV_DEVICE Words store_if(bool wanted, void* address, const Vector<Sum, Count>& sums, Bias bias,
                                 const Words& residual, bool with_old) const {
    return store_rounded_if(wanted, address, activated(completed(address, sums, bias, residual, with_old && wanted)));
  }

  // One sum by itself, where nothing is gained by overlapping its loads with others'.
  HALOCONV_DEVICE void store(T* to, Sum sum, Sum bias = 0) const {
    static_assert(Count == 1);
    store_if(
        true, to, {sum}, [&](int) { return bias; }, residual_if(true, to), adds_old());
  }

  // Without any of the steps, as partial sums are stored.
  HALOCONV_DEVICE static Words store_rounded_if(bool wanted, void* address, const Vector<Sum, Count>& sums) {
    const Words words = narrowed(sums);
    ptx::store_global_if(wanted, address, as_stored(words));
    return words;
  }

  HALOCONV_DEVICE static auto as_stored(const Words& words) {
    if constexpr (Count * sizeof(T) == 2) {
      return T{u16(words.at[0])};
    } else {
      return words;
    }
  }

  HALOCONV_DEVICE static Sum element_of(const Words& words, int i) {
    if constexpr (sizeof(T) == 2) {
      return ptx::widen(T{u16(words.at[i / 2] >> i % 2 * 16)});
    } else {
      return ptx::bit_cast<Vector<Sum, Count>>(words).at[i];
    }
  }

  HALOCONV_DEVICE static Words narrowed(const Vector<Sum, Count>& sums) {
    if constexpr (sizeof(T) > 2) {
      return ptx::bit_cast<Words>(sums);
    } else if constexpr (Count == 1) {
      return {ptx::narrow(sums.at[0], T{}).bits};
    } else {
      Words words;
#pragma unroll
      for (int i = 0; i < Count / 2; ++i) words.at[i] = ptx::narrow_pair(sums.at[2 * i], sums.at[2 * i + 1], T{});
      return words;
    }
  }
};

// What the sums of an output channel are multiplied by, where the operands were scaled to fit their type.
template <int Kind>
HALOCONV_DEVICE float scale_if(const Operands& operands, bool wanted, int sample, i64 channel) {
  const auto load = [&](int operand, i64 index) {
    return ptx::bit_cast<float>(
        ptx::load_input_if<4>(wanted, static_cast<const float*>(operands.extra[operand]) + index));
  };
  if constexpr (Kind == kUnscaled) return 1;
  return load(kXScale, Kind == kBySampleAndChannel ? sample : 0) * load(kWScale, Kind == kByTensor ? 0 : channel);
}

// For a kernel whose Spec has T, kResidual and kActivation.
template <class Spec, int Count>
using EpilogueOf = Epilogue<typename Spec::T, Count, Spec::kResidual != 0, Spec::kActivation>;

}  // namespace haloconv::kernels::epilogues
