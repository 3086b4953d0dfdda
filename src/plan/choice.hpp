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
  std::string reason;  // Why it was not chosen; empty for the family that was.
};

struct Choice {
  core::Config config;  // The family is "empty" if there is nothing to write.
  bool tensor_cores = false;
  core::Index workspace_bytes = 0;
  std::vector<Verdict> verdicts;
  cuda::Recipe recipe;  // On a GPU.
};

// A pure function: it needs no driver. Refuses an invalid problem, and a forced config that cannot serve it.
Choice choose(const core::Problem& problem, const Device& device, const Constraints& constraints = {});

}  // namespace haloconv::plan
