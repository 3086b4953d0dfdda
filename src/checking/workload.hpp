#pragma once

#include <map>
#include <optional>
#include <string>

#include "checking/pattern.hpp"
#include "core/parameters.hpp"

namespace haloconv::checking {

enum class Values {
  real,   // Bell-shaped and never zero, scaled so that an output of the most terms has a deviation of 1.
  exact,  // Small integers, thinned so that every partial sum is exact in f32 and most outputs in their own type.
};

// The most products that one output element sums; at least 1.
double terms_per_output(const core::Convolution& convolution);

// The tensors of one problem on a device: seeded inputs, and outputs and a workspace full of NaN.
class Workload {
 public:
  Workload(const core::Problem& problem, int device, core::Index workspace_bytes, Values values, std::uint64_t seed);

  core::Arguments on_device() const;
  // The same inputs where the CPU can read them, and no output.
  core::Arguments on_host() const;

  // Fills the outputs and the workspace with NaN again.
  void erase_results();
  // The same, with a workspace of this size, so that its guard zone starts where the next kernel must stop.
  void start_over(core::Index workspace_bytes);
  // Says which guard zone around them was written, if any was.
  std::string overwritten_guard() const;

  const Memory& output(core::Role role = core::Role::output) const { return outputs_.at(role); }
  const Memory& workspace() const { return *workspace_; }

 private:
  struct Input {
    Pattern host;
    Memory device;
  };

  int device_;
  std::map<core::Role, Input> inputs_;
  std::map<core::Role, Memory> outputs_;
  std::optional<Memory> workspace_;
};

}  // namespace haloconv::checking
