#pragma once

#include <cstdint>

#include "cpu/vector/kernels.hpp"

namespace haloconv::cpu::vector {
// Unnamed here and in the headers beside this one, so that each vector set keeps its own copies.
namespace {

template <class T, int kLanes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kLanes * sizeof(T))));
};

template <class T, int kLanes>
using Vector = typename VectorOf<T, kLanes>::Type;

template <class Value>
inline Value read(const void* from) {
  Value value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class Value>
inline void write(void* to, Value value) {
  __builtin_memcpy(to, &value, sizeof value);
}

inline Index smaller(Index a, Index b) { return a < b ? a : b; }

}  // namespace
}  // namespace haloconv::cpu::vector
