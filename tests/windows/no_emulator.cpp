// The tests' support refers to the emulator, which needs Linux.
#include "core/error.hpp"
#include "emulator/emulator.hpp"

namespace haloconv::emulator {

void compile(const Machine&, const std::vector<cuda::Kernel>&) {
  core::fail(core::Failure::unavailable, "the emulator needs Linux");
}

void run(const Machine& machine, const std::vector<cuda::Launch>&, const kernels::Operands&,
         const std::vector<Region>&) {
  compile(machine, {});
}

}  // namespace haloconv::emulator
