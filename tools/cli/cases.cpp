#include "cli/cases.hpp"

#include <algorithm>
#include <cstdio>
#include <set>

#include "checking/memory.hpp"
#include "cli/device_flag.hpp"
#include "core/precision.hpp"
#include "core/text.hpp"
#include "cuda/compiler.hpp"
#include "cuda/driver.hpp"
#include "formats/files.hpp"
#include "formats/problems.hpp"
#include "plan/devices.hpp"
#include "plan/recall.hpp"
#include "tuning/shortlist.hpp"

namespace haloconv::cli {
namespace {

void compile_ahead(const std::vector<Case>& cases, int device) {
  const core::Gpu& gpu = cuda::gpu_at(device);
  try {
    cuda::binaries_for(kernels_of(cases, gpu), cuda::target_of(device));
  } catch (const core::Error&) {
    return;  // The case that needs that kernel meets the error again, and reports it.
  }
}

}  // namespace

std::string printable(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }, ' ');
  return text;
}

std::string Case::label() const { return name.empty() ? to_text(problem) : printable(name); }

Record Case::record() const {
  return {{"name", name},
          {"class", category},
          {"pass", std::string(1, letter(problem.pass))},
          {"problem", to_text(problem)}};
}

std::vector<Case> read_cases(const ProblemOptions& options) {
  formats::Overrides overrides;
  for (const auto& [key, value] : options.overrides) {
    if (value.empty()) continue;
    // Tried alone, so that a bad flag is not blamed on a line of the file.
    core::parse_layer({{"c", "1"}, {"k", "1"}, {"input", "1"}, {"filter", "1"}, {key, value}});
    overrides.push_back({key, value});
  }
  const plan::Constraints constraints = constraints_of(options);
  std::vector<Case> cases;
  for (const core::Layer& layer : formats::read_problems(options.problems, overrides)) {
    for (core::Problem problem : layer.passes) {
      problem.dtype = core::permitted(problem.dtype);
      cases.push_back({layer.name, layer.category, problem, constraints});
    }
  }
  return cases;
}

void check_output(std::string_view flag, const std::string& path, const CommonOptions& options) {
  if (options.json && path == formats::kStandardStream) core::refuse("{} is -, but --json needs standard output", flag);
  formats::require_writable(path);
}

plan::Constraints constraints_of(const CommonOptions& options) {
  if (!options.config.empty()) core::parse_config(options.config);
  return {options.workspace_limit, options.config};
}

int device_of(const CommonOptions& options) {
  const int device = parse_device(options.device);
  if (device >= 0) cuda::require_usable(device);
  return plan::resolve_device(device);
}

std::string describe(const plan::Device& device) {
  if (const auto* gpu = std::get_if<core::Gpu>(&device)) return fmt::format("{} (sm_{})", gpu->name, gpu->arch);
  const auto& cpu = std::get<core::Cpu>(device);
  constexpr std::array kVectors{"portable vectors", "AVX2", "AVX-512"};
  return fmt::format("the CPU ({}, {} thread{})", kVectors.at(static_cast<int>(cpu.vectors)), cpu.threads,
                     cpu.threads == 1 ? "" : "s");
}

Record record_of(const plan::Choice& choice) {
  return {{"family", choice.config.family},
          {"config", to_text(choice.config)},
          {"tensor_cores", choice.tensor_cores},
          {"workspace_bytes", choice.workspace_bytes}};
}

std::vector<cuda::Kernel> kernels_of(const std::vector<Case>& cases, const core::Gpu& gpu, int top) {
  std::vector<cuda::Kernel> kernels;
  std::set<std::string> sources;
  for (const Case& each : cases) {
    std::vector<plan::Choice> choices;
    try {
      if (top > 0) choices = tuning::shortlist(each.problem, gpu, each.constraints, top).choices;
      choices.push_back(plan::recall_or_choose(each.problem, gpu, each.constraints, plan::Verdicts::needed));
    } catch (const core::Error&) {
      continue;
    }
    for (const cuda::Kernel& kernel : tuning::kernels_of(choices)) {
      if (sources.insert(kernel.source()).second) kernels.push_back(kernel);
    }
  }
  return kernels;
}

ExitStatus for_each_case(const std::vector<Case>& cases, JsonList& json,
                         const std::function<void(const Case&)>& visit) {
  ExitStatus status = kDone;
  for (const Case& each : cases) {
    try {
      visit(each);
      std::fflush(stdout);
    } catch (const core::Error& error) {
      const std::string where =
          each.name.empty() ? each.label() : fmt::format("{}, pass {}", each.label(), letter(each.problem.pass));
      const bool says_where = std::string_view(error.what()).find(where) != std::string_view::npos;
      fmt::print(stderr, "haloconv: {}{}\n", says_where ? "" : where + ": ", error.what());
      Record record = each.record();
      record.push_back({"error", error.what()});
      json.add(record);
      status = worse(status, status_of(error.failure()));
      if (error.failure() == core::Failure::device || error.failure() == core::Failure::unavailable) break;
    }
  }
  return status;
}

ExitStatus for_each_plan(const std::vector<Case>& cases, int device, int threads, JsonList& json,
                         const std::function<void(const Case&, const plan::Plan&)>& visit) {
  if (device != plan::kCpuDevice) compile_ahead(cases, device);
  return for_each_case(cases, json, [&](const Case& each) {
    checking::require_fit(each.problem, 0, device);
    visit(each, plan::Plan(each.problem, {device, threads, each.constraints, /*vetted=*/false}));
  });
}

}  // namespace haloconv::cli
