#include "checking/pattern.hpp"

#include <algorithm>

#include "checking/parallel.hpp"
#include "core/error.hpp"
#include "platform/repeated_block.hpp"

namespace haloconv::checking {
namespace {

using core::Index;

bool is_prime(Index number) {
  for (Index divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return false;
  }
  return true;
}

Index period_for(Index bytes, int lane) {
  constexpr Index kLeastBytes = 4 << 20;
  constexpr Index kMostRepeats = 2048;  // A process may have 65,530 mappings.
  const auto page = static_cast<Index>(platform::mapping_granularity());
  Index pages = std::max(kLeastBytes, bytes / kMostRepeats) / page;
  for (int primes = 0; primes <= lane;) primes += is_prime(++pages) ? 1 : 0;
  return std::min(pages * page, core::round_up(std::max<Index>(bytes, 1), page));
}

}  // namespace

Pattern::Pattern(core::DType dtype, Index elements, const Distribution& distribution, std::uint64_t seed, int lane)
    : bytes_(elements * core::size_of(dtype)),
      period_(period_for(bytes_, lane)),
      mapping_(platform::map_repeatedly(period_, core::ceil_div(std::max<Index>(bytes_, 1), period_))) {
  if (!mapping_) core::fail(core::Failure::out_of_memory, "cannot map {} bytes of memory for the inputs", bytes_);
  const std::uint64_t first = scramble(scramble(seed) + lane);
  for_each_range(std::min(elements, period_ / core::size_of(dtype)), 1 << 14, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i)
      core::store_element(dtype, mapping_.get(), i, distribution(scramble(first + i)));
  });
}

void Pattern::copy_to(Memory& memory) const {
  for (Index offset = 0; offset < bytes_; offset += period_) {
    memory.upload(data(), std::min(period_, bytes_ - offset), offset);
  }
}

}  // namespace haloconv::checking
