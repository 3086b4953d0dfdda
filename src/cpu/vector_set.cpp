#include "cpu/vector_set.hpp"

namespace haloconv::cpu {

using core::DType;
using core::VectorSet;

const vector::Arithmetic& arithmetic_of([[maybe_unused]] VectorSet set, DType type) {
  const bool wide = type == DType::f64;
#if defined(__x86_64__)
  if (set == VectorSet::avx512) return wide ? vector::kAvx512Double : vector::kAvx512Float;
  if (set == VectorSet::avx2) return wide ? vector::kAvx2Double : vector::kAvx2Float;
#endif
  return wide ? vector::kPortableDouble : vector::kPortableFloat;
}

const vector::Copier& copier_of([[maybe_unused]] VectorSet set, DType type) {
  const vector::Copiers* copiers = &vector::kPortableCopiers;
#if defined(__x86_64__)
  if (set != VectorSet::portable) copiers = &vector::kAvx2Copiers;
#endif
  switch (type) {
    case DType::f16: return copiers->f16;
    case DType::bf16: return copiers->bf16;
    case DType::f64: return copiers->f64;
    default: return copiers->f32;
  }
}

}  // namespace haloconv::cpu
