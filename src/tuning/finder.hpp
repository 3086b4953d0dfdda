#pragma once

#include <functional>
#include <string>
#include <vector>

#include "plan/plan.hpp"
#include "tuning/shortlist.hpp"

namespace haloconv::tuning {

struct Search {
  int most_candidates = 0;  // 0 means all.
  double seconds = 0;       // No candidate but the first is started after this long. 0 means no limit.
  bool again = false;       // Times what the store already has.
  void* stream = nullptr;   // Only to refuse a search while it is captured.
  std::function<void(std::size_t done, std::size_t total)> on_progress;
};

struct Timed {
  core::Config config;
  bool tensor_cores = false;
  core::Index workspace_bytes = 0;
  double microseconds = 0;
  std::size_t expected_place = 0;  // In the shortlist: 0 is what is chosen with no search.
  bool from_store = false;
};

struct Findings {
  std::vector<Timed> ranking;  // The fastest first. Empty if the output is.
  std::vector<Exclusion> exclusions;
  bool any_wrong = false;  // A candidate gave a wrong output or did not compile.
};

// Compiles, checks and times candidates on tensors of its own. Each result goes to the tuning store as soon as it is
// known, and later plans of this problem take the fastest.
Findings find(const core::Problem& problem, const plan::Options& options, const Search& search = {});

}  // namespace haloconv::tuning
