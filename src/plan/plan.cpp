#include "plan/plan.hpp"

#include <algorithm>
#include <optional>

#include "core/error.hpp"
#include "core/problem_text.hpp"
#include "core/text.hpp"
#include "cpu/family.hpp"
#include "cuda/program.hpp"
#include "plan/devices.hpp"
#include "plan/operands.hpp"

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
  return (*family)->routine(lower(problem), std::get<core::Cpu>(device), choice.config);
}

}  // namespace

struct Plan::State {
  State(const core::Problem& given, const Options& options)
      : problem(validated(given)),
        device(resolve_device(options.device)),
        description(describe_device(device, options.threads)) {
    // Before families see it, since they may size tables by the problem.
    require_memory(Operands(problem, false, 0, 0));
    choice = choose(problem, description, options.constraints);
    routine = routine_for(problem, description, choice);
    packed_filter_bytes = routine ? routine->packed_filter_bytes() : choice.recipe.packed_filter_bytes;
    operands = Operands(problem, device != kCpuDevice, choice.workspace_bytes, packed_filter_bytes);
    require_memory(operands);
    if (device != kCpuDevice && choice.config.family != kEmptyFamily) program.emplace(device, choice.recipe);
  }

  void require_memory(const Operands& buffers) const {
    const double needed = buffers.resident_bytes(), present = memory_bytes(description);
    if (needed <= present) return;
    core::fail(core::Failure::out_of_memory, "the problem needs {} of memory, but {} has {}: {}",
               core::readable_bytes(needed), device_text(device), core::readable_bytes(present), to_text(problem));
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
};

Plan::Plan(const core::Problem& problem, const Options& options) : state_(std::make_unique<State>(problem, options)) {}
Plan::~Plan() = default;

const core::Problem& Plan::problem() const { return state_->problem; }
const Choice& Plan::choice() const { return state_->choice; }
int Plan::device() const { return state_->device; }
core::Index Plan::packed_filter_bytes() const { return state_->packed_filter_bytes; }

void Plan::pack_filter(const void* w, void* packed, std::uint64_t packed_bytes, void* stream) const {
  if (state_->packed_filter_bytes == 0) return;
  state_->operands.check_packing(w, packed, packed_bytes);
  if (state_->routine) state_->routine->pack_filter(w, packed);
  if (state_->program) state_->program->pack_filter(w, packed, stream);
}

void Plan::run(const core::Arguments& arguments) const {
  const State& state = *state_;
  state.operands.check_run(arguments);
  core::Buffers buffers = lower(state.problem, arguments);
  if (!state.operands.uses_packed_filter(arguments)) buffers.packed_filter = nullptr;
  if (state.routine) state.routine->run(buffers);
  if (state.program) state.program->run(buffers, arguments.stream);
}

}  // namespace haloconv::plan
