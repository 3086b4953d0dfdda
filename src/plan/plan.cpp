#include "plan/plan.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>

#include "core/error.hpp"
#include "core/text.hpp"
#include "cpu/copy.hpp"
#include "cpu/family.hpp"
#include "cpu/norm/routines.hpp"
#include "cpu/pool.hpp"
#include "cuda/norm/recipes.hpp"
#include "cuda/program.hpp"
#include "plan/devices.hpp"
#include "plan/log.hpp"
#include "plan/numerics.hpp"
#include "plan/only_recipe.hpp"
#include "plan/operands.hpp"
#include "plan/recall.hpp"
#include "plan/routes.hpp"
#include "plan/vetting.hpp"

namespace haloconv::plan {
namespace {

using core::Call;
using core::Role;

const core::Operation& validated(const core::Operation& operation) {
  validate_operation(operation);
  return operation;
}

// Norms, copies and pooling have one way to run on each device.
Choice only_choice(const core::Operation& operation, const Device& device, const Constraints& constraints) {
  const auto* norm = std::get_if<core::Norm>(&operation);
  const auto* pool = std::get_if<core::Pool>(&operation);
  Choice choice{.config = {norm != nullptr ? "norm" : pool != nullptr ? "pool" : "copy"}};
  if (!constraints.config.empty()) {
    core::refuse("config is {}: a {} has no kernels to choose from, so it must be null",
                 core::quote(constraints.config), choice.config.family);
  }
  if (const auto* gpu = std::get_if<core::Gpu>(&device)) {
    choice.recipe = only_recipe(operation, *gpu);
    choice.workspace_bytes = choice.recipe.workspace_bytes();
  } else if (norm != nullptr) {
    choice.workspace_bytes = cpu::NormRoutine(*norm, std::get<core::Cpu>(device)).workspace_bytes();
  }
  if (static_cast<std::uint64_t>(choice.workspace_bytes) > constraints.workspace_limit) {
    core::refuse("workspace_limit is {}: this {} needs {} bytes", constraints.workspace_limit, choice.config.family,
                 choice.workspace_bytes);
  }
  return choice;
}

Choice choice_on(const core::Operation& operation, const Device& device, const Constraints& constraints,
                 Verdicts wanted) {
  const auto* problem = std::get_if<core::Problem>(&operation);
  return problem != nullptr ? recall_or_choose(*problem, device, constraints, wanted)
                            : only_choice(operation, device, constraints);
}

std::unique_ptr<cpu::Routine> routine_for(const core::Problem& problem, const core::Cpu& cpu, const Choice& choice) {
  const auto families = cpu::families();
  const auto family = std::ranges::find(families, choice.config.family, &cpu::Family::name);
  return family == families.end() ? nullptr : routine_of(**family, Routes(problem, cpu), cpu, choice.config);
}

}  // namespace

Choice choice_for(const core::Operation& operation, const Options& options) {
  return choice_for(operation, describe_device(resolve_device(options.device), options.threads), options.constraints);
}

Choice choice_for(const core::Operation& operation, const Device& device, const Constraints& constraints) {
  return choice_on(validated(operation), device, constraints, Verdicts::needed);
}

struct Plan::State {
  State(const core::Operation& given, const Options& options, const Choice* chosen)
      : operation(validated(given)),
        device(resolve_device(options.device)),
        description(describe_device(device, options.threads)) {
    // Before families see it, since they may size tables by the problem.
    require_memory(Operands(operation, false, 0, 0));
    const int log_level = options.watched ? level_in_environment("HALOCONV_LOG") : 0;
    const Verdicts wanted = log_level >= 2 ? Verdicts::all : Verdicts::needed;
    choice = chosen != nullptr ? Choice(*chosen) : choice_on(operation, description, options.constraints, wanted);
    std::visit([this](const auto& kind) { bind(kind); }, operation);
    operands = Operands(operation, device != kCpuDevice, choice.workspace_bytes, packed_filter_bytes);
    require_memory(operands);
    if (options.watched) start_watching(log_level);
    choice.verdicts.clear();  // They would be most of a plan's memory.
    if (device != kCpuDevice && choice.config.family != kEmptyFamily) program.emplace(device, choice.recipe);
    if (program && options.vetted) vet(operation, choice, device);
  }

  void bind(const core::Problem& problem) {
    if (device == kCpuDevice) routine = routine_for(problem, std::get<core::Cpu>(description), choice);
    packed_filter_bytes = routine ? routine->packed_filter_bytes() : choice.recipe.prepacked_bytes();
    launch = [this, &problem, fusion = output_fusion(problem)](const Call& call) {
      if ((fusion.residual || fusion.norm) && call.beta != 0)
        core::refuse("beta is {}: with a {} it must be 0", call.beta, fusion.residual ? "residual" : "norm");
      core::Buffers buffers = lower(problem, call.of_convolution());
      if (!operands.uses_packed_filter(call)) buffers.packed_filter = nullptr;
      if (routine) routine->run(buffers);
      if (program) program->run(buffers, call.stream);
    };
  }

  void bind(const core::Norm& norm) {
    std::optional<cpu::NormRoutine> on_cpu;
    if (device == kCpuDevice) on_cpu.emplace(norm, std::get<core::Cpu>(description));
    launch = [this, &norm, on_cpu](const Call& call) {
      if (norm.updates_running && !norm.backward() && !std::isfinite(call.momentum)) {
        core::refuse("momentum is {}: it must be finite", call.momentum);
      }
      if (on_cpu) on_cpu->run(call.of_norm());
      if (program) program->launch_all(cuda::norm_operands(norm, call.of_norm()), call.stream);
    };
  }

  void bind(const core::Copy& copy) {
    std::optional<cpu::CopyRoutine> on_cpu;
    if (device == kCpuDevice) on_cpu.emplace(copy, std::get<core::Cpu>(description));
    launch = [this, on_cpu](const Call& call) {
      if (on_cpu) on_cpu->run(call[Role::x], call[Role::x2], call.written(Role::y));
      if (program) {
        program->launch_all({.image = call[Role::x], .other = call[Role::x2], .output = call.written(Role::y)},
                            call.stream);
      }
    };
  }

  void bind(const core::Pool& pool) {
    launch = [this, &pool](const Call& call) {
      void *const output = call.written(Role::output), *const indices = call.written(Role::indices);
      if (!program) return cpu::pool(pool, call[Role::x], output, static_cast<std::int64_t*>(indices));
      program->launch_all({.image = call[Role::x], .other = indices, .output = output, .extra = {indices}},
                          call.stream);
    };
  }

  void require_memory(const Operands& buffers) const {
    const double needed = buffers.resident_bytes(), present = memory_bytes(description);
    if (needed <= present) return;
    core::fail(core::Failure::out_of_memory, "the problem needs {} of memory, but {} has {}: {}",
               core::readable_bytes(needed), device_text(device), core::readable_bytes(present),
               operation_text(operation));
  }

  void start_watching(int log_level) {
    const auto* problem = std::get_if<core::Problem>(&operation);
    if (log_level >= 1) logged_command = replay_command(operation, device, choice);
    if (log_level >= 2 && problem != nullptr) log_reasons(*problem, device, choice);
    if (level_in_environment("HALOCONV_CHECK_NUMERICS") >= 1 && problem != nullptr) {
      numerics.emplace(*problem, operands, device, replay_command(operation, device, choice));
    }
  }

  core::Operation operation;
  int device;
  Device description;
  Choice choice;
  core::Index packed_filter_bytes = 0;
  Operands operands;
  // With an empty output there is neither.
  std::unique_ptr<cpu::Routine> routine;  // Of a convolution.
  std::optional<cuda::Program> program;
  std::function<void(const Call&)> launch;
  std::string logged_command;  // Empty unless calls are logged.
  std::optional<NumericsCheck> numerics;
};

Plan::Plan(const core::Operation& operation, const Options& options)
    : state_(std::make_unique<State>(operation, options, nullptr)) {}
Plan::Plan(const core::Operation& operation, const Options& options, const Choice& choice)
    : state_(std::make_unique<State>(operation, options, &choice)) {}
Plan::~Plan() = default;

const core::Problem& Plan::problem() const { return std::get<core::Problem>(state_->operation); }
const Choice& Plan::choice() const { return state_->choice; }
int Plan::device() const { return state_->device; }
core::Index Plan::packed_filter_bytes() const { return state_->packed_filter_bytes; }

void Plan::pack_filter(const void* w, void* packed, std::uint64_t packed_bytes, void* stream) const {
  if (state_->packed_filter_bytes == 0) return;
  state_->operands.check_packing(w, packed, packed_bytes);
  if (state_->numerics) state_->numerics->before_packing(w, stream);
  if (state_->routine) state_->routine->pack_filter(w, packed);
  if (state_->program) state_->program->pack_filter(w, packed, stream);
}

void Plan::run(const Call& call) const {
  const State& state = *state_;
  state.operands.check_run(call);
  if (!state.logged_command.empty()) log_call(state.logged_command, call);
  if (!state.numerics) return state.launch(call);
  state.numerics->around_run(call.of_convolution(), [&] { state.launch(call); });
}

}  // namespace haloconv::plan
