#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "core/error.hpp"

namespace haloconv::fuzz {

// Each fuzzer defines this. Refusing the input is fine; any other exception, or a sanitizer's report, is a finding.
void try_input(std::string_view input);

inline void require(bool holds) {
  if (!holds) std::abort();
}

}  // namespace haloconv::fuzz

// NOLINTNEXTLINE(misc-definitions-in-headers): each program includes this once.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    haloconv::fuzz::try_input({reinterpret_cast<const char*>(data), size});
  } catch (const haloconv::core::Error& error) {
    if (error.failure() != haloconv::core::Failure::invalid_argument) throw;
  }
  return 0;
}
