#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "haloconv/haloconv.hpp"

namespace haloconv::testing {

inline Options cpu_options() {
  Options options;
  options.device = HALOCONV_DEVICE_CPU;
  return options;
}

// A plan on the CPU, with buffers for all its operands. Inputs start as ones, and the output as sevens.
template <class Element = float>
struct HostCall {
  explicit HostCall(const std::string& text, Element one = 1)
      : problem(text),
        plan(problem, cpu_options()),
        x(problem.span(HALOCONV_X), one),
        w(problem.span(HALOCONV_W), one),
        y(problem.span(HALOCONV_Y), one),
        bias(problem.k, one),
        output(std::vector{y.size(), x.size(), w.size(), bias.size()}[problem.pass], 7),
        workspace(plan.workspace_bytes()) {}

  Arguments arguments(double alpha = 1, double beta = 0) {
    Arguments result;
    result.x = x.data();
    result.w = w.data();
    result.y = y.data();
    result.bias = bias.data();
    result.output = output.data();
    result.alpha = alpha;
    result.beta = beta;
    result.workspace = workspace.data();
    result.workspace_bytes = workspace.size();
    return result;
  }

  const std::vector<Element>& run(double alpha = 1, double beta = 0) {
    plan.run(arguments(alpha, beta));
    return output;
  }

  Problem problem;
  Plan plan;
  std::vector<Element> x, w, y, bias, output;
  std::vector<char> workspace;
};

}  // namespace haloconv::testing
