#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace haloconv::trust {

struct Settings {
  std::int64_t count = 0;  // Of passes, repeats or calls; 0 for the item's own.
  std::uint64_t seed = 1;
  std::string family;  // Empty for all.
  std::string arch;    // To compile for; empty for that of the card.

  std::int64_t count_or(std::int64_t usual) const { return count > 0 ? count : usual; }
};

// Each returns a line that says what held, or throws what did not. docs/internals/testing.md describes them.
std::string compile(const Settings& settings);
std::string random_passes(const Settings& settings);
std::string each_kernel_once(const Settings& settings);
std::string repeats(const Settings& settings);
std::string cold_cache(const Settings& settings);
std::string killed_writer(const Settings& settings);
std::string full_disk(const Settings& settings);
std::string out_of_memory(const Settings& settings);
std::string growth(const Settings& settings);

template <class... Args>
void require(bool holds, fmt::format_string<Args...> otherwise, Args&&... args) {
  if (!holds) throw std::runtime_error(fmt::format(otherwise, std::forward<Args>(args)...));
}

}  // namespace haloconv::trust
