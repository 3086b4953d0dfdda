#include "cpu/vector/arithmetic.hpp"
#include "cpu/vector/copy.hpp"

namespace haloconv::cpu::vector {

#if defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

constinit const Arithmetic kPortableFloat = arithmetic<float, 16, kRegisters>();
constinit const Arithmetic kPortableDouble = arithmetic<double, 16, kRegisters>();
constinit const Copiers kPortableCopiers = copiers<4>();

}  // namespace haloconv::cpu::vector
