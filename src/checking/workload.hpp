#pragma once

#include <array>
#include <optional>

#include "checking/pattern.hpp"
#include "core/convolution.hpp"

namespace haloconv::checking {

enum class Values {
  real,   // Bell-shaped and never zero, scaled so that an output of the most terms has a deviation of 1.
  exact,  // Small integers, thinned so that every partial sum is exact in f32 and most outputs in their own type.
};

// The most products that one output element sums; at least 1.
double terms_per_output(const core::Convolution& convolution);

// The tensors of one problem on a device: seeded inputs, and an output and a workspace full of NaN.
class Workload {
 public:
  Workload(const core::Problem& problem, int device, core::Index workspace_bytes, Values values, std::uint64_t seed);

  core::Arguments on_device() const;
  // The same inputs where the CPU can read them, and no output.
  core::Arguments on_host() const;

  // Fills the output and the workspace with NaN again.
  void erase_results() {
    output_->erase();
    workspace_->erase();
  }

  const Memory& output() const { return *output_; }
  const Memory& workspace() const { return *workspace_; }

 private:
  struct Input {
    Pattern host;
    Memory device;
  };

  std::array<std::optional<Input>, 4> inputs_;  // x, w, y and bias.
  std::optional<Memory> output_, workspace_;
};

}  // namespace haloconv::checking
