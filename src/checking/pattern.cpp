#include "checking/pattern.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "checking/parallel.hpp"
#include "core/error.hpp"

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
  const Index page = sysconf(_SC_PAGESIZE);
  Index pages = std::max(kLeastBytes, bytes / kMostRepeats) / page;
  for (int primes = 0; primes <= lane;) primes += is_prime(++pages) ? 1 : 0;
  return std::min(pages * page, core::round_up(std::max<Index>(bytes, 1), page));
}

[[noreturn]] void cannot_map(int cause) {
  core::fail(core::Failure::out_of_memory, "cannot map memory for the inputs: {}", std::strerror(cause));
}

}  // namespace

Pattern::Pattern(core::DType dtype, Index elements, const Distribution& distribution, std::uint64_t seed, int lane)
    : bytes_(elements * core::size_of(dtype)), period_(period_for(bytes_, lane)) {
  const std::size_t reserved = core::round_up(std::max<Index>(bytes_, 1), period_);
  const bool repeats = bytes_ > period_;
  void* start = mmap(nullptr, reserved, repeats ? PROT_NONE : PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) cannot_map(errno);
  mapping_ = {static_cast<std::byte*>(start), Unmap{reserved}};
  if (repeats) map_block_repeatedly();

  const std::uint64_t first = scramble(scramble(seed) + lane);
  for_each_range(std::min(elements, period_ / core::size_of(dtype)), 1 << 14, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) core::store_element(dtype, start, i, distribution(scramble(first + i)));
  });
}

void Pattern::map_block_repeatedly() {
  const int block = memfd_create("haloconv-pattern", MFD_CLOEXEC);
  if (block < 0) cannot_map(errno);
  bool mapped = ftruncate(block, period_) == 0;
  for (Index offset = 0; mapped && offset < bytes_; offset += period_) {
    mapped =
        mmap(mapping_.get() + offset, period_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, block, 0) != MAP_FAILED;
  }
  const int cause = errno;
  close(block);
  if (!mapped) cannot_map(cause);
}

void Pattern::copy_to(Memory& memory) const {
  for (Index offset = 0; offset < bytes_; offset += period_) {
    memory.upload(data(), std::min(period_, bytes_ - offset), offset);
  }
}

void Pattern::Unmap::operator()(std::byte* start) const { munmap(start, bytes); }

}  // namespace haloconv::checking
