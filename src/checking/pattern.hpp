#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "checking/memory.hpp"
#include "core/hash.hpp"

namespace haloconv::checking {

using core::scramble;

// Turns 64 random bits into an element.
using Distribution = std::function<double(std::uint64_t bits)>;

// Random elements on the host that take a few MiB however many they are: one block, mapped again and again.
// The block is a prime number of pages, so that an offset which wraps at 32 bits, or slips by a row, reads other
// values.
class Pattern {
 public:
  // Patterns of different `lane` (0, 1, 2...) have different periods, so their products do not repeat with them.
  Pattern(core::DType dtype, core::Index elements, const Distribution& distribution, std::uint64_t seed, int lane);

  const void* data() const { return mapping_.get(); }
  core::Index bytes() const { return bytes_; }
  void copy_to(Memory& memory) const;

 private:
  core::Index bytes_, period_;
  std::shared_ptr<std::byte> mapping_;
};

}  // namespace haloconv::checking
