#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sweep/run/results.hpp"

namespace haloconv::sweep {

// A gain of 0.25 means that the other block takes 1.25 times as long, as a geometric mean over the problem sizes.
struct Verdict {
  std::vector<const Case*> cases;  // By side.
  std::string status;              // "ok", or why no block is.
  Dim best = kOne;
  std::optional<double> gain_over_users;
  std::vector<std::pair<Dim, double>> gains_over_usual;
  std::vector<std::string> findings;

  const Case& about() const { return *cases.back(); }
};

// It points into the results.
struct Summary {
  std::string gpu;
  std::vector<Verdict> kernels;  // By file and line.
  // The paper's measure: for each kernel and size, the gain of the best block over 1024 threads.
  std::vector<double> gains_over_1024;

  double mean_gain() const;
  double share_above_a_fifth() const;
  std::string statistics_text() const;
};

Summary summarise(const Results& results);

std::string percent_text(std::optional<double> gain);
Value summary_as_json(const Summary& summary);
std::string summary_as_text(const Summary& summary);
// One page that loads nothing else.
std::string summary_as_html(const Summary& summary);

}  // namespace haloconv::sweep
