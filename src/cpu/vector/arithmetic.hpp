#pragma once

#include <type_traits>

#include "cpu/vector/lanes.hpp"

namespace haloconv::cpu::vector {
namespace {

template <class T, int kLanes, Form kForm, int kRows, int kColumns>
void multiply(const Product& product) {
  using Sum = Vector<T, kLanes>;
  using A = std::conditional_t<kForm == kScalarTimesVector, T, Sum>;
  using B = std::conditional_t<kForm == kVectorTimesScalar, T, Sum>;
  const Product p = product;  // Stores to c cannot change a copy.
  const Index b_column = kForm == kVectorTimesVector ? p.b_column : kForm == kVectorTimesScalar ? 1 : kLanes;

  for (Index first = 0; first < p.row_count; first += kRows) {
    const Offsets* rows = p.rows + first;
    const Index valid_rows = p.row_count - first;
    const T* a[kRows];
#pragma GCC unroll 16
    for (int i = 0; i < kRows; ++i) a[i] = static_cast<const T*>(p.a) + rows[smaller(i, valid_rows - 1)].a;

    Sum sums[kRows][kColumns];
#pragma GCC unroll 16
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < kColumns; ++j) sums[i][j] = Sum{};
    }
    for (const Offsets* step = p.steps; step != p.steps + p.step_count; ++step) {
      B b[kColumns];
#pragma GCC unroll 4
      for (int j = 0; j < kColumns; ++j) b[j] = read<B>(static_cast<const T*>(p.b) + step->other + j * b_column);
#pragma GCC unroll 16
      for (int i = 0; i < kRows; ++i) {
        const A value = read<A>(a[i] + step->a);
#pragma GCC unroll 4
        for (int j = 0; j < kColumns; ++j) sums[i][j] += value * b[j];
      }
    }

    const T alpha = static_cast<T>(p.alpha), keep = static_cast<T>(p.keep);
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j) {
      const B bias = p.bias == nullptr ? B{} : read<B>(static_cast<const T*>(p.bias) + j * b_column);
#pragma GCC unroll 16
      for (int i = 0; i < kRows; ++i) sums[i][j] = alpha * sums[i][j] + bias;
    }
#pragma GCC unroll 16
    for (int i = 0; i < kRows; ++i) {
      if (i == valid_rows) break;
      T* c = static_cast<T*>(p.c) + rows[i].other;
      if (p.keep != 0) {
#pragma GCC unroll 4
        for (int j = 0; j < kColumns; ++j) sums[i][j] += keep * read<Sum>(c + j * p.c_column);
      }
#pragma GCC unroll 4
      for (int j = 0; j < kColumns; ++j) write(c + j * p.c_column, sums[i][j]);
    }
  }
}

template <class T, int kLanes>
void blend(void* to, double to_scale, const void* from, double from_scale, Index count) {
  using Values = Vector<T, kLanes>;
  for (Index i = 0; i < count; i += kLanes) {
    T* target = static_cast<T*>(to) + i;
    write(target, static_cast<T>(to_scale) * read<Values>(target) +
                      static_cast<T>(from_scale) * read<Values>(static_cast<const T*>(from) + i));
  }
}

template <class T, int kLanes>
double burn(Index rounds) {
  constexpr int kChains = 14;  // Enough to hide the latency, and they fit in 16 registers.
  using Values = Vector<T, kLanes>;
  volatile T opaque = 0.5;
  const Values factor = Values{} + opaque;
  Values chains[kChains];
#pragma GCC unroll 16
  for (auto& chain : chains) chain = Values{} + opaque;
  for (Index round = 0; round < rounds; ++round) {
#pragma GCC unroll 16
    for (auto& chain : chains) chain = chain * factor + factor;
  }
  Values total{};
#pragma GCC unroll 16
  for (const auto& chain : chains) total += chain;
  for (int lane = 0; lane < kLanes; ++lane) opaque = total[lane];
  return 2.0 * kChains * kLanes * static_cast<double>(rounds);
}

// As many rows as leave a register for each column of b and one for a. Each row also needs an address register,
// and nine divides the commonest filters.
template <class T, int kLanes, int kRegisters, Form kForm, int kColumns>
constexpr Multiplier multiplier() {
  constexpr int kFitting = (kRegisters - kColumns - 1) / kColumns;
  constexpr int kRows = kFitting < 9 ? kFitting : 9;
  if constexpr (kRows < 4) {
    return {};
  } else {
    return {kRows, multiply<T, kLanes, kForm, kRows, kColumns>};
  }
}

template <class T, int kVectorBytes, int kRegisters>
constexpr Arithmetic arithmetic() {
  constexpr int kLanes = kVectorBytes / sizeof(T);
  Arithmetic result{kLanes, kRegisters > 16 ? 4 : 3, {}, blend<T, kLanes>, burn<T, kLanes>};
  const auto fill = [&]<Form kForm>() {
    result.multipliers[kForm][0] = multiplier<T, kLanes, kRegisters, kForm, 1>();
    result.multipliers[kForm][1] = multiplier<T, kLanes, kRegisters, kForm, 2>();
    result.multipliers[kForm][2] = multiplier<T, kLanes, kRegisters, kForm, 3>();
    result.multipliers[kForm][3] = multiplier<T, kLanes, kRegisters, kForm, 4>();
  };
  fill.template operator()<kScalarTimesVector>();
  fill.template operator()<kVectorTimesVector>();
  fill.template operator()<kVectorTimesScalar>();
  return result;
}

}  // namespace
}  // namespace haloconv::cpu::vector
