#pragma once

#include <string_view>
#include <vector>

#include "core/config.hpp"
#include "core/device.hpp"

namespace haloconv::plan {

// What tuning/fit.py has learnt of the errors of one family's estimates, and where it holds.
struct Correction {
  std::string_view family;
  int arch = 0, multiprocessors = 0;
  double least_cycles = 0, most_cycles = 0;
  // Of the logarithm of the time, for the features that fit.py defines: one of the cycles, two of each term and one
  // of each of `knobs`.
  std::vector<double> weights;
  std::vector<std::string_view> knobs;  // Those that were measured. One that a config lacks counts as 0.
  double margin = 0;    // The least gain, in that logarithm, for which the family's own first candidate gives way.
  double reach = 1000;  // The most that a first choice's estimate may be, over the least.
};

const std::vector<Correction>& fitted_corrections();

// Moves the candidates that a dataset would have measured to the front, in the order of their corrected times.
// With no correction for this family, card, size and knobs, the family's own order stays.
void correct_order(core::Candidates& candidates, const core::Gpu& gpu,
                   const std::vector<Correction>& corrections = fitted_corrections());

}  // namespace haloconv::plan
