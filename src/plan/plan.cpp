#include "plan/plan.hpp"

#include <algorithm>
#include <optional>

#include "core/error.hpp"
#include "core/problem_text.hpp"
#include "core/text.hpp"
#include "cpu/family.hpp"
#include "cuda/program.hpp"
#include "plan/devices.hpp"
#include "plan/log.hpp"
#include "plan/numerics.hpp"
#include "plan/operands.hpp"
#include "plan/recall.hpp"
#include "plan/routes.hpp"

namespace haloconv::plan {
namespace {

const core::Problem& validated(const core::Problem& problem) {
  validate(problem);
  return problem;
}

std::unique_ptr<cpu::Routine> routine_for(const core::Problem& problem, const Device& device, const Choice& choice) {
  const auto families = cpu::families();
  const auto family = std::ranges::find(families, choice.config.family, &cpu::Family::name);
  if (!std::holds_alternative<core::Cpu>(device) || family == families.end()) return nullptr;
  const auto& cpu = std::get<core::Cpu>(device);
  return routine_of(**family, Routes(problem, cpu), cpu, choice.config);
}

}  // namespace

struct Plan::State {
  State(const core::Problem& given, const Options& options, const Choice* chosen)
      : problem(validated(given)),
        device(resolve_device(options.device)),
        description(describe_device(device, options.threads)) {
    // Before families see it, since they may size tables by the problem.
    require_memory(Operands(problem, false, 0, 0));
    const int log_level = level_in_environment("HALOCONV_LOG");
    const Verdicts wanted = log_level >= 2 ? Verdicts::all : Verdicts::needed;
    choice = chosen != nullptr ? Choice(*chosen) : recall_or_choose(problem, description, options.constraints, wanted);
    routine = routine_for(problem, description, choice);
    packed_filter_bytes = routine ? routine->packed_filter_bytes() : choice.recipe.packed_filter_bytes;
    operands = Operands(problem, device != kCpuDevice, choice.workspace_bytes, packed_filter_bytes);
    require_memory(operands);
    start_watching(log_level);
    choice.verdicts.clear();  // They would be most of a plan's memory.
    if (device != kCpuDevice && choice.config.family != kEmptyFamily) program.emplace(device, choice.recipe);
  }

  void require_memory(const Operands& buffers) const {
    const double needed = buffers.resident_bytes(), present = memory_bytes(description);
    if (needed <= present) return;
    core::fail(core::Failure::out_of_memory, "the problem needs {} of memory, but {} has {}: {}",
               core::readable_bytes(needed), device_text(device), core::readable_bytes(present), to_text(problem));
  }

  void start_watching(int log_level) {
    if (log_level >= 1) logged_command = replay_command(problem, device, choice);
    if (log_level >= 2) log_reasons(problem, device, choice);
    if (level_in_environment("HALOCONV_CHECK_NUMERICS") >= 1) {
      numerics.emplace(problem, operands, device, replay_command(problem, device, choice));
    }
  }

  void launch(const core::Arguments& arguments) const {
    core::Buffers buffers = lower(problem, arguments);
    if (!operands.uses_packed_filter(arguments)) buffers.packed_filter = nullptr;
    if (routine) routine->run(buffers);
    if (program) program->run(buffers, arguments.stream);
  }

  core::Problem problem;
  int device;
  Device description;
  Choice choice;
  core::Index packed_filter_bytes = 0;
  Operands operands;
  // With an empty output there is neither.
  std::unique_ptr<cpu::Routine> routine;
  std::optional<cuda::Program> program;
  std::string logged_command;  // Empty unless calls are logged.
  std::optional<NumericsCheck> numerics;
};

Plan::Plan(const core::Problem& problem, const Options& options)
    : state_(std::make_unique<State>(problem, options, nullptr)) {}
Plan::Plan(const core::Problem& problem, const Options& options, const Choice& choice)
    : state_(std::make_unique<State>(problem, options, &choice)) {}
Plan::~Plan() = default;

const core::Problem& Plan::problem() const { return state_->problem; }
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

void Plan::run(const core::Arguments& arguments) const {
  const State& state = *state_;
  state.operands.check_run(arguments);
  if (!state.logged_command.empty()) log_call(state.logged_command, arguments);
  if (!state.numerics) return state.launch(arguments);
  state.numerics->around_run(arguments, [&] { state.launch(arguments); });
}

}  // namespace haloconv::plan
