#pragma once

#include <string_view>
#include <vector>

#include "core/config.hpp"
#include "core/device.hpp"

namespace haloconv::plan {

// What tuning/fit.py has learnt of how one family's estimates err between the configs of a problem, and where it holds.
struct Correction {
  std::string_view family;
  int arch = 0, multiprocessors = 0;
  double least_cycles = 0, most_cycles = 0;
  // Of the logarithm of the time, for the features that fit.py defines: one of the cycles, two of each term and one
  // of each of `knobs`.
  std::vector<double> weights;
  std::vector<std::string_view> knobs;  // Those that were measured. One that a config lacks counts as 0.
  double margin = 0;    // Added to that logarithm for all but the first config, since the best of many looks too good.
  double reach = 1000;  // It holds for estimates of up to so many times the first.
};

const std::vector<Correction>& fitted_corrections();

// The cycles of each candidate, of which the first keeps its own. So does any that no correction covers.
std::vector<double> corrected_cycles(const core::Candidates& candidates, const core::Gpu& gpu,
                                     const std::vector<Correction>& corrections = fitted_corrections());

}  // namespace haloconv::plan
