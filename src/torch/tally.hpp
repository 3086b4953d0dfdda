#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

// Counts of what was handled and passed on, by layer.
namespace haloconv::torch {

// One pass of one layer. It is handled if there is a kernel, and else passed on for the reason.
struct Row {
  std::string layer, pass, kernel, reason, advice;

  auto operator<=>(const Row&) const = default;  // NOLINT(modernize-use-nullptr)
};

class Tally {
 public:
  explicit Tally(Row row) : row(std::move(row)) {}
  // It lasts as long as the process.
  static std::shared_ptr<Tally> of(Row row);
  void count();

  const Row row;
  std::atomic<std::uint64_t> calls = 0;
};

// If the table is half full, drops the tallies that have no calls and that no route holds.
void prune_tallies(void (*release_routes)());

// A line for each tally, in the order in which they came: its row and its calls, separated by tabs.
std::string tallies_text();
// In that order. Further tallies start again from zero.
void set_calls(std::span<const std::uint64_t> calls);
// Says so, once, if the library has taken under a tenth of the calls that it has seen.
void warn_if_few_were_taken();

}  // namespace haloconv::torch
