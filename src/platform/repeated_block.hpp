#pragma once

#include <cstddef>
#include <memory>

namespace haloconv::platform {

// What the size of a block must be a multiple of.
std::size_t mapping_granularity();

// One block of memory, seen `repeats` times in a row. Null if that much cannot be mapped.
std::shared_ptr<std::byte> map_repeatedly(std::size_t block_bytes, std::size_t repeats);

}  // namespace haloconv::platform
