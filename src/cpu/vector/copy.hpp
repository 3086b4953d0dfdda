#pragma once

#include "cpu/vector/formats.hpp"

namespace haloconv::cpu::vector {
namespace {

template <class V>
inline void transpose(V (&rows)[2]) {
  const V first = __builtin_shufflevector(rows[0], rows[1], 0, 2);
  rows[1] = __builtin_shufflevector(rows[0], rows[1], 1, 3);
  rows[0] = first;
}

template <class V>
inline void transpose(V (&rows)[4]) {
  V pairs[4];
#pragma GCC unroll 2
  for (int i = 0; i < 4; i += 2) {
    pairs[i] = __builtin_shufflevector(rows[i], rows[i + 1], 0, 4, 1, 5);
    pairs[i + 1] = __builtin_shufflevector(rows[i], rows[i + 1], 2, 6, 3, 7);
  }
#pragma GCC unroll 2
  for (int i = 0; i < 2; ++i) {
    rows[2 * i] = __builtin_shufflevector(pairs[i], pairs[i + 2], 0, 1, 4, 5);
    rows[2 * i + 1] = __builtin_shufflevector(pairs[i], pairs[i + 2], 2, 3, 6, 7);
  }
}

// Only the last round crosses the halves of a register, which costs more.
template <class V>
inline void transpose(V (&rows)[8]) {
  V pairs[8], quads[8];
#pragma GCC unroll 4
  for (int i = 0; i < 8; i += 2) {
    pairs[i] = __builtin_shufflevector(rows[i], rows[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    pairs[i + 1] = __builtin_shufflevector(rows[i], rows[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const int source = i / 2 * 4 + i % 2;
    quads[2 * i] = __builtin_shufflevector(pairs[source], pairs[source + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    quads[2 * i + 1] = __builtin_shufflevector(pairs[source], pairs[source + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    rows[i] = __builtin_shufflevector(quads[i], quads[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    rows[i + 4] = __builtin_shufflevector(quads[i], quads[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
  }
}

// A loop whose length is not a multiple of the width ends with a step that overlaps the one before. One shorter than
// the width takes the next width down. So nothing is masked, and nothing outside the loops is touched.
template <class From, class To, bool kLoading, int kWidth>
struct Copying {
  using Narrower = Copying<From, To, kLoading, kWidth / 2>;
  using Source = const typename From::Stored*;
  using Target = typename To::Stored*;

  static Index from_step(const Loop& loop) { return kLoading ? loop.user : loop.staged; }
  static Index to_step(const Loop& loop) { return kLoading ? loop.staged : loop.user; }

  static void rows(Loop along, Loop middle, Loop outer, Source from, Target to) {
    if constexpr (kWidth > 1) {
      if (along.count < kWidth) return Narrower::rows(along, middle, outer, from, to);
    }
    const Index last = along.count - kWidth;
    const Index from_along = kWidth > 1 ? 1 : from_step(along), to_along = kWidth > 1 ? 1 : to_step(along);
    for (Index k = 0; k < outer.count; ++k) {
      Source source = from + k * from_step(outer);
      Target target = to + k * to_step(outer);
      for (Index j = 0; j < middle.count; ++j, source += from_step(middle), target += to_step(middle)) {
        const auto move = [&](Index i) {
          To::template store<kWidth>(target + i * to_along, From::template load<kWidth>(source + i * from_along));
        };
        for (Index i = 0; i < last; i += kWidth) move(i);
        move(last);
      }
    }
  }

  // `along` is contiguous for the user, and `across` in the staged block.
  static void squares(Loop along, Loop across, Loop outer, Source from, Target to) {
    if constexpr (kWidth == 1) {
      along.count > across.count ? rows(along, across, outer, from, to) : rows(across, along, outer, from, to);
    } else if (along.count < kWidth || across.count < kWidth) {
      Narrower::squares(along, across, outer, from, to);
    } else {
      // Follow the user's memory, which is the side that is not in cache.
      const Index together = outer.user < across.user ? outer.count : 1;
      for (Index first = 0; first < outer.count; first += together) {
        for (Index next = 0; next < across.count; next += kWidth) {
          const Index j = smaller(next, across.count - kWidth);
          for (Index k = first; k < first + together; ++k) {
            strip(along, across, from + j * from_step(across) + k * from_step(outer),
                  to + j * to_step(across) + k * to_step(outer));
          }
        }
      }
    }
  }

  static void strip(Loop along, Loop across, Source from, Target to) {
    const Index from_row = kLoading ? across.user : along.staged, to_row = kLoading ? along.staged : across.user;
    for (Index next = 0; next < along.count; next += kWidth) {
      const Index i = smaller(next, along.count - kWidth);
      Source source = from + i * from_step(along);
      Target target = to + i * to_step(along);
      Vector<typename From::Staged, kWidth> square[kWidth];
#pragma GCC unroll 8
      for (int row = 0; row < kWidth; ++row) square[row] = From::template load<kWidth>(source + row * from_row);
      transpose(square);
#pragma GCC unroll 8
      for (int row = 0; row < kWidth; ++row) To::template store<kWidth>(target + row * to_row, square[row]);
    }
  }

  static void run(const Loop* loops, const void* from, void* to) {
    const auto source = static_cast<Source>(from);
    const auto target = static_cast<Target>(to);
    if (loops[0].user == 1 && loops[0].staged == 1) return rows(loops[0], loops[1], loops[2], source, target);
    if (loops[0].user == 1 && loops[1].staged == 1) return squares(loops[0], loops[1], loops[2], source, target);
    Copying<From, To, kLoading, 1>::rows(loops[0], loops[1], loops[2], source, target);
  }
};

template <class Format, int kWidth>
constexpr Copier copier() {
  using Staged = Plain<typename Format::Staged>;
  return {Copying<Format, Staged, true, kWidth>::run, Copying<Staged, Format, false, kWidth>::run};
}

template <int kFloats>
constexpr Copiers copiers() {
  return {copier<SixteenBits<F16Codec<kFloats>, kFloats>, kFloats>(),
          copier<SixteenBits<Bf16Codec<kFloats>, kFloats>, kFloats>(), copier<Plain<float>, kFloats>(),
          copier<Plain<double>, kFloats / 2>()};
}

}  // namespace
}  // namespace haloconv::cpu::vector
