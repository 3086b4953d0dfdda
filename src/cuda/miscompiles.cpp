#include "cuda/miscompiles.hpp"

#include <array>
#include <cstdint>
#include <cstring>

namespace haloconv::cuda {

bool is_miscompiled(std::string_view cubin, int arch) {
  if (arch != 90) return false;
  // ULDC's opcode with the lowest bit of its destination, and its size field.
  constexpr std::uint64_t kFirstMask = 0x10fff, kOddLoad = 0x10ab9, kSecondMask = 0xffffffff, kWide = 0xa00;
  // Code sections are aligned in the file, so instructions are too.
  for (std::array<std::uint64_t, 2> words{}; cubin.size() >= sizeof words; cubin.remove_prefix(sizeof words)) {
    std::memcpy(words.data(), cubin.data(), sizeof words);
    if ((words[0] & kFirstMask) == kOddLoad && (words[1] & kSecondMask) == kWide) return true;
  }
  return false;
}

}  // namespace haloconv::cuda
