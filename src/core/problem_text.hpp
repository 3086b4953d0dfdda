#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/problem.hpp"
#include "core/settings.hpp"

namespace haloconv::core {

// One line of key=value words. It is the form used in logs, errors and tuning keys.
std::string to_text(const Problem& problem);

// A line of text: a layer, and one valid problem for each of its passes.
struct Layer {
  std::string name;
  std::string category;  // The key `class`.
  std::vector<Problem> passes;
};

// `passes` uses the letters f, d, w and b; `default_passes` applies if the line has no such key.
Layer parse_layer(std::string_view text, std::string_view default_passes = "fdw");

// The same from pairs that are already split, whose values may hold spaces.
Layer parse_layer(const std::vector<Setting>& settings, std::string_view default_passes = "fdw");

// Refuses a line with several passes. The default is the forward pass.
Problem parse_problem(std::string_view text);

char letter(Pass pass);

}  // namespace haloconv::core
