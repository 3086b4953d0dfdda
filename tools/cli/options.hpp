#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <vector>

// The commands as plain functions of their flags, so that only commands.cpp needs CLI11. Each returns an exit status.
namespace haloconv::cli {

struct CommonOptions {
  std::string device = "auto";
  std::string config;
  std::uint64_t workspace_limit = std::numeric_limits<std::uint64_t>::max();
  int threads = 0;
  bool json = false;
};

// Values by the key of a problem line. Those of flags that were not given are empty.
using Keys = std::map<std::string, std::string>;

struct ProblemOptions : CommonOptions {
  std::vector<std::string> problems;
  Keys overrides;
};

struct ConvOptions : CommonOptions {
  std::string pass = "forward";
  std::string input, weight, bias, residual, grad_output, output;
  std::string input_size, filter_size;
  bool transposed = false;
  Keys keys;
};

struct CheckOptions : ProblemOptions {
  bool exact = false;
  bool each_family = false;
  std::uint64_t seed = 1;
  std::int64_t samples = 0;
};

struct BenchOptions : ProblemOptions {
  std::string csv, html;
  bool no_cudnn = false;
};

struct ExplainOptions : ProblemOptions {
  std::string arch;
};

struct FindOptions : ProblemOptions {
  int top = 0;
  double seconds = 0;
  bool again = false;
};

struct PrecompileOptions : ProblemOptions {
  int top = 0;
  std::vector<std::string> archs, logs;
};

int run(const ConvOptions& options);
int run(const CheckOptions& options);
int run(const BenchOptions& options);
int run(const ExplainOptions& options);
int run(const FindOptions& options);
int run(const PrecompileOptions& options);

}  // namespace haloconv::cli
