#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <variant>
#include <vector>

#include "core/config.hpp"
#include "core/device.hpp"
#include "core/problem.hpp"
#include "cuda/recipe.hpp"

namespace haloconv::plan {

using Device = std::variant<core::Cpu, core::Gpu>;

inline constexpr std::string_view kEmptyFamily = "empty";

struct Constraints {
  std::uint64_t workspace_limit = std::numeric_limits<std::uint64_t>::max();
  // A family, or a family and some of its knobs: the first candidate that agrees is taken. Empty for a free choice.
  std::string config;
};

struct Verdict {
  core::Candidates candidates;
  std::string family;
  std::string reason;                // Why it was not chosen; empty for the family that was.
  std::vector<double> microseconds;  // On a GPU, the estimate of each candidate. They are in this order.
};

struct Choice {
  core::Config config;  // The family is "empty" if there is nothing to write.
  bool tensor_cores = false;
  core::Index workspace_bytes = 0;
  std::vector<Verdict> verdicts;
  cuda::Recipe recipe;      // On a GPU.
  bool measured = false;    // It comes from the tuning store.
  int align = 0;            // If not 0, it was made as if the problem promised only this.
  double microseconds = 0;  // On a GPU, the time of the whole recipe: as measured, or else as estimated.
};

// Whether the families that cannot win are asked too.
enum class Verdicts { all, needed };

// The config that is estimated to be fastest for this very size. A pure function: it needs no driver.
// Refuses an invalid problem, and a forced config that cannot serve it.
Choice choose(const core::Problem& problem, const Device& device, const Constraints& constraints = {},
              Verdicts wanted = Verdicts::all);

// The choice of a config that its family offers for this problem, with no verdicts and no time.
// On the CPU it takes only as many threads as the limit has room for, or one.
Choice choice_of(const core::Problem& problem, const Device& device, const core::Config& config,
                 std::uint64_t workspace_limit = Constraints().workspace_limit);

// `other` with the verdicts of `usual`, reworded. `merit` says why its family is taken: "is the fastest".
Choice in_place_of(Choice usual, Choice other, std::string_view merit);

// Whether a candidate has the family and knobs of `forced`, which may have neither.
bool agrees(const core::Config& candidate, const core::Config& forced);
core::Config forced_config(const Constraints& constraints);
std::string over_the_limit(core::Index workspace_bytes, std::uint64_t limit);

}  // namespace haloconv::plan
