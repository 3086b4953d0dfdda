#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/cases.hpp"
#include "cli/roof.hpp"

namespace haloconv::cli {

// A row of bench. A ratio is missing where it has no meaning, as with an empty batch.
struct Measurement {
  Case subject;
  plan::Choice choice;
  double us = 0, floor_us = 0;
  std::optional<double> peer_us;  // cuDNN's time.

  double flops_per_second() const { return us > 0 ? 1e6 * core::flops(subject.problem) / us : 0; }
  std::optional<double> over_floor() const {
    return us > 0 && floor_us > 0 ? std::optional(us / floor_us) : std::nullopt;
  }
  std::optional<double> speedup() const { return us > 0 && peer_us ? std::optional(*peer_us / us) : std::nullopt; }
};

// Geometric means over the rows of one class.
struct Summary {
  std::string category;
  int rows = 0;
  std::optional<double> over_floor, speedup;
};

// The classes in order of appearance, then "all".
std::vector<Summary> summarise(const std::vector<Measurement>& rows);

// One self-contained page.
std::string bench_page(const std::vector<Measurement>& rows, const Roof& roof, const std::string& device);

}  // namespace haloconv::cli
