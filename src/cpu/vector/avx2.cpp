#if defined(__x86_64__)

#include "cpu/vector/arithmetic.hpp"
#include "cpu/vector/copy.hpp"

namespace haloconv::cpu::vector {

constinit const Arithmetic kAvx2Float = arithmetic<float, 32, 16>();
constinit const Arithmetic kAvx2Double = arithmetic<double, 32, 16>();
constinit const Copiers kAvx2Copiers = copiers<8>();

}  // namespace haloconv::cpu::vector

#endif
