#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "core/device.hpp"
#include "core/problem_text.hpp"

namespace haloconv::testing {

struct SizedLayer {
  std::string text;  // Of one pass, without `input`.
  int rank, least, most;

  // All different, with each side from `least` to `most`.
  std::vector<core::Problem> sizes(std::size_t count = 200) const {
    std::minstd_rand random(1);
    std::vector<core::Problem> problems;
    while (problems.size() < count) {
      std::string input;
      for (int axis = 0; axis < rank; ++axis) input += fmt::format("x{}", least + random() % (most - least + 1));
      const core::Problem problem = core::parse_problem(text + " input=" + input.substr(1));
      if (std::ranges::count(problems, problem) == 0) problems.push_back(problem);
    }
    return problems;
  }
};

// Every pass of each, in both layouts.
inline std::vector<SizedLayer> common_layers() {
  const std::vector<SizedLayer> kinds{{"n=2 c=32 k=32 filter=3 pad=1", 3, 32, 160},
                                      {"n=2 c=32 k=64 filter=3 pad=1 stride=2", 3, 32, 160},
                                      {"n=2 c=64 k=32 filter=2 stride=2 transposed=1", 3, 16, 80},
                                      {"n=1 c=64 k=64 filter=3 pad=1", 2, 200, 1400},
                                      {"n=2 c=256 k=256 filter=3 pad=1", 2, 8, 200},
                                      {"n=8 c=3 k=64 filter=7 pad=3 stride=2", 2, 128, 640},
                                      {"n=8 c=96 k=96 groups=96 filter=7 pad=3", 2, 14, 128},
                                      {"n=4 c=128 k=128 filter=7 pad=3", 1, 1000, 20000}};
  std::vector<SizedLayer> all;
  for (const SizedLayer& kind : kinds) {
    for (const char* layout : {"first", "last"}) {
      for (const char pass : {'f', 'd', 'w'}) {
        all.push_back(kind);
        all.back().text += fmt::format(" dtype=f16 layout={} passes={}", layout, pass);
      }
    }
  }
  return all;
}

}  // namespace haloconv::testing
