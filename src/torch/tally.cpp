#include "torch/tally.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

#include "cuda/per_process.hpp"
#include "torch/python.hpp"

namespace haloconv::torch {
namespace {

constexpr std::size_t kMostRows = 4096;
// A few steps of a network, so that a long run need not end before its user hears.
constexpr std::uint64_t kCallsBeforeReview = 2000;

struct Tallies {
  std::mutex mutex;
  std::vector<std::shared_ptr<Tally>> in_order;
  std::map<Row, std::weak_ptr<Tally>> by_row;
  std::atomic<std::uint64_t> passed_on = 0;
};

}  // namespace

std::shared_ptr<Tally> Tally::of(Row row) {
  auto& tallies = cuda::per_process<Tallies>();
  const std::lock_guard lock(tallies.mutex);
  row.reason = row.reason.substr(0, row.reason.find_first_of("\t\n"));
  // Inputs of ever-changing size must not grow the table without end.
  if (tallies.by_row.size() >= kMostRows && !tallies.by_row.contains(row)) {
    const bool handled = !row.kernel.empty();
    row = {"(further layers)", row.pass, handled ? "various" : "", handled ? "" : "various"};
  }
  std::weak_ptr<Tally>& found = tallies.by_row[row];
  if (found.expired()) found = tallies.in_order.emplace_back(std::make_shared<Tally>(row));
  return found.lock();
}

void prune_tallies(void (*release_routes)()) {
  auto& tallies = cuda::per_process<Tallies>();
  const std::lock_guard lock(tallies.mutex);
  if (tallies.by_row.size() < kMostRows / 2) return;
  release_routes();
  std::erase_if(tallies.in_order, [](const auto& tally) { return tally->calls == 0 && tally.use_count() == 1; });
  std::erase_if(tallies.by_row, [](const auto& entry) { return entry.second.expired(); });
}

void Tally::count() {
  calls.fetch_add(1, std::memory_order_relaxed);
  if (row.kernel.empty() && ++cuda::per_process<Tallies>().passed_on == kCallsBeforeReview) warn_if_few_were_taken();
}

std::string tallies_text() {
  auto& tallies = cuda::per_process<Tallies>();
  const std::lock_guard lock(tallies.mutex);
  std::string text;
  for (const auto& tally : tallies.in_order) {
    const auto& [row, calls] = *tally;
    text +=
        fmt::format("{}\t{}\t{}\t{}\t{}\t{}\n", row.layer, row.pass, row.kernel, row.reason, row.advice, calls.load());
  }
  return text;
}

void set_calls(std::span<const std::uint64_t> calls) {
  auto& tallies = cuda::per_process<Tallies>();
  const std::lock_guard lock(tallies.mutex);
  for (std::size_t i = 0; i < tallies.in_order.size(); ++i)
    tallies.in_order[i]->calls = i < calls.size() ? calls[i] : 0;
}

void warn_if_few_were_taken() {
  auto& tallies = cuda::per_process<Tallies>();
  std::uint64_t all = 0, taken = 0;
  std::map<std::string, std::uint64_t> reasons;
  for (const std::lock_guard lock(tallies.mutex); const auto& tally : tallies.in_order) {
    const auto& [row, calls] = *tally;
    all += calls;
    (row.kernel.empty() ? reasons[row.reason] : taken) += calls;
  }
  if (10 * taken >= all) return;
  const auto usual = std::ranges::max_element(reasons, {}, [](const auto& reason) { return reason.second; });
  warn_in_python("few", fmt::format("haloconv took {} of {} calls, so expect little gain. The usual reason: {}. "
                                    "haloconv.torch.report() lists each layer.",
                                    taken, all, usual->first));
}

}  // namespace haloconv::torch
