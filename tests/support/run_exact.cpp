// Runs problems through the checks of exact.hpp, for work on a kernel.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <fstream>

#include "core/error.hpp"
#include "core/problem_text.hpp"
#include "support/exact.hpp"

namespace haloconv::testing {
namespace {

struct Request {
  std::string target;
  std::vector<std::string> problems, configs;
  Trial trial;
  int seeds = 1;
  bool nan = false, real = false;
};

Target parse_target(const std::string& text, const std::string& config) {
  if (text == "cpu") return on_cpu(config);
  if (text == "gpu") return on_gpu(config);
  int arch = 90, multiprocessors = 3;
  if (text != "emulator" && std::sscanf(text.c_str(), "emulator:%4d:%4d", &arch, &multiprocessors) < 1) {
    core::refuse("the target is {}: it must be cpu, gpu or emulator[:arch[:multiprocessors]]", text);
  }
  if (multiprocessors < 1) core::refuse("the target is {}: there must be at least 1 multiprocessor", text);
  return on_emulator(config, arch, multiprocessors);
}

std::vector<std::string> lines_of(const std::string& argument) {
  if (argument.find('=') != std::string::npos) return {argument};
  std::ifstream file(argument);
  if (!file) core::refuse("{} is neither a problem nor a file that can be read", argument);
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) {
    line = line.substr(0, line.find('#'));
    if (line.find_first_not_of(" \t\r") != std::string::npos) lines.push_back(line);
  }
  return lines;
}

std::vector<Job> jobs_of(const Request& request) {
  std::vector<Job> jobs;
  for (const std::string& argument : request.problems) {
    for (const std::string& line : lines_of(argument)) {
      for (const core::Problem& problem : core::parse_layer(line).passes) {
        for (const std::string& config : request.configs)
          jobs.push_back({problem, parse_target(request.target, config)});
      }
    }
  }
  return jobs;
}

::testing::AssertionResult check(const Job& job, const Request& request) {
  Trial trial = request.trial;
  for (int left = request.seeds;; ++trial.seed) {
    ::testing::AssertionResult result = is_exact(job.problem, job.target, trial);
    if (result && request.nan) result = confines_nan(job.problem, job.target, trial.seed);
    if (result && request.real) result = is_accurate_and_repeatable(job.problem, job.target, trial.seed);
    if (!result || --left <= 0) return result;
  }
}

int run(int argc, char** argv) {
  Request request{.configs = {""}};
  CLI::App app("Runs convolutions on small integers and compares them with the reference for equality.");
  app.add_option("target", request.target, "cpu, gpu or emulator[:arch[:multiprocessors]]")->required();
  app.add_option("problems", request.problems, "Quoted lines of key=value words, or files of such lines")->required();
  app.add_option("--config", request.configs, "A family, or family:knob=value,...; may be repeated")
      ->allow_extra_args(false);
  app.add_option("--alpha", request.trial.alpha, "Scales the result");
  app.add_option("--beta", request.trial.beta, "Scales the output's old values");
  app.add_option("--seed", request.trial.seed, "Picks the data and the emulator's order of warps");
  app.add_option("--seeds", request.seeds, "How many seeds to try");
  app.add_flag("--prepack", request.trial.prepack, "Pack the filter in a call of its own");
  app.add_flag("--nan", request.nan, "Also check that a NaN stays in its receptive field");
  app.add_flag("--real", request.real, "Also check the error and repeatability on real values");
  CLI11_PARSE(app, argc, argv);

  const std::vector<Job> jobs = jobs_of(request);
  compile_ahead(jobs);
  std::size_t failures = 0;
  for (const Job& job : jobs) {
    const ::testing::AssertionResult result = check(job, request);
    failures += result ? 0 : 1;
    if (result) {
      fmt::print("pass  {}  ->  {}\n", to_text(job.problem), result.message());
    } else {
      fmt::print("FAIL  {}\n", result.message());
    }
    std::fflush(stdout);
  }
  fmt::print("{} of {} passed\n", jobs.size() - failures, jobs.size());
  return failures == 0 ? 0 : 1;
}

}  // namespace
}  // namespace haloconv::testing

int main(int argc, char** argv) {
  try {
    return haloconv::testing::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "run_exact: %s\n", error.what());
    return 2;
  }
}
