#if defined(__x86_64__)

#include "cpu/vector/arithmetic.hpp"

namespace haloconv::cpu::vector {

// Copies wait for memory, so those of AVX2 serve here too.
constinit const Arithmetic kAvx512Float = arithmetic<float, 64, 32>();
constinit const Arithmetic kAvx512Double = arithmetic<double, 64, 32>();

}  // namespace haloconv::cpu::vector

#endif
