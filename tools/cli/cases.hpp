#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/exit_status.hpp"
#include "cli/options.hpp"
#include "cli/record.hpp"
#include "core/problem_text.hpp"
#include "plan/plan.hpp"

// What the commands that take PROBLEMS share.
namespace haloconv::cli {

// Without control characters, which a terminal would obey.
std::string printable(std::string text);

// One pass of one layer.
struct Case {
  std::string name, category;
  core::Problem problem;
  plan::Constraints constraints;

  // The printable name, or the problem if it has none.
  std::string label() const;
  Record record() const;
};

std::vector<Case> read_cases(const ProblemOptions& options);

// Call it once the inputs are read, and before the work.
void check_output(std::string_view flag, const std::string& path, const CommonOptions& options);

plan::Constraints constraints_of(const CommonOptions& options);

// The ordinal of a usable GPU, or plan::kCpuDevice.
int device_of(const CommonOptions& options);
std::string describe(const plan::Device& device);

Record record_of(const plan::Choice& choice);

// The distinct kernels of the cases that can be planned, and of the `top` candidates of each.
std::vector<cuda::Kernel> kernels_of(const std::vector<Case>& cases, const core::Gpu& gpu, int top = 0);

// Calls `visit` for each case. One that fails is reported and the rest go on, unless the device itself has failed.
ExitStatus for_each_case(const std::vector<Case>& cases, JsonList& json, const std::function<void(const Case&)>& visit);

// The same with each case's plan. On a GPU, all kernels are first compiled in parallel.
ExitStatus for_each_plan(const std::vector<Case>& cases, int device, int threads, JsonList& json,
                         const std::function<void(const Case&, const plan::Plan&)>& visit);

}  // namespace haloconv::cli
