#pragma once

#include "emulator/machine/block.hpp"

namespace haloconv::emulator {

// Reads both operands through their descriptors, which claims them, and multiplies.
// The values are in the order of the accumulators: those of thread 0, then those of thread 1, and so on.
Product multiply(SharedMemory& shared, const WgmmaShape& shape, u64 a, u64 b);

// The same for one warp's rows of the product, from its lanes' four registers.
void multiply_fragments(SharedMemory& shared, const std::array<const u32*, kLanes>& fragments, int warp,
                        Product& product);

}  // namespace haloconv::emulator
