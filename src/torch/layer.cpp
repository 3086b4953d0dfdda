#include "torch/layer.hpp"

#include "core/problem_text.hpp"
#include "core/rank.hpp"
#include "plan/advice.hpp"
#include "plan/devices.hpp"
#include "plan/peer_model.hpp"
#include "torch/race.hpp"

namespace haloconv::torch {
namespace {

using core::Pass;
using core::Problem;

// A pass takes the host so much less time here than in PyTorch. More would cost steps that wait for the GPU.
constexpr double kHostMicroseconds = 8;

std::vector<Pass> listed(const Passes& passes) {
  std::vector<Pass> list;
  for (std::size_t i = 0; i < passes.size(); ++i) {
    if (passes[i]) list.push_back(static_cast<Pass>(i));
  }
  return list;
}

int position_of(Pass pass) { return std::max(static_cast<int>(pass) - 1, 0); }

// Whether PyTorch could run the pass, with no further one over memory.
bool may_be_left(const Layer& layer, Pass pass) {
  if (!layer.is_fused_operator) return true;
  const Problem problem = layer.dense_pass(pass);
  return (pass == Pass::data_gradient || pass == Pass::weight_gradient) && !problem.on_input &&
         problem.pad == problem.pad_end;
}

constexpr Role role_of(core::Tensor tensor) { return static_cast<Role>(tensor); }

Route decide(const Layer& layer, const Placements& placements, Passes passes, const Flags& flags,
             const plan::Options& options, const Settings& chosen) {
  const bool competes =
      (layer.device >= 0 || chosen.everything) && view_of(layer.problem, core::Tensor::y).elements() > 0;
  const bool times =
      competes && chosen.most_candidates > 0 && !flags.deterministic && (flags.benchmark || survey == Survey::on);
  const auto advice_on = [&](const Problem& problem) {
    return plan::fast_math_advice(problem, plan::describe_device(layer.device));
  };
  Route route(options);
  std::vector<Pass> taken;
  for (const Pass pass : listed(passes)) {
    const Problem problem = layer.dense_pass(pass);
    const bool contested = competes && chosen.fallback && may_be_left(layer, pass);
    const bool is_banned = (chosen.passes_to_leave >> static_cast<int>(pass) & 1) != 0 && may_be_left(layer, pass);
    const std::string reason = is_banned ? "asked for" : contested ? reason_to_leave(problem, options) : "";
    reason.empty() ? taken.push_back(pass) : route.leave(layer.text(), pass_name(pass), reason, position_of(pass));
    if (!reason.empty()) route.left.back().row.advice = advice_on(problem);
    if (!times || (contested && race_times(problem, layer.device))) continue;
    if (is_banned || (!reason.empty() && !tuning::could_win(problem, options))) continue;
    route.to_search.push_back(problem);
    if (contested && flags.cudnn) route.to_race.push_back(problem);
  }
  const Arrangement arrangement = arrange(
      layer, placements, taken, [&](const Problem& problem) { return plan::choice_for(problem, options).config; });
  for (const core::Tensor tensor : tensors_of(layer.problem)) {
    if (arrangement.copied[static_cast<int>(tensor)]) route.stage(role_of(tensor), layer.blank(tensor));
  }
  for (const Problem& problem : arrangement.problems) {
    route.add_step(problem, layer.text(), pass_name(problem.pass), layer.results(problem.pass));
    route.steps.back().row.advice = advice_on(problem);
  }
  return route;
}

}  // namespace

Problem Layer::plain_pass(Pass pass) const {
  Problem plain = problem;
  plain.pass = pass;
  plain.bias &= pass == Pass::forward;
  plain.input = joined_size(problem);
  plain.on_input = {}, plain.on_output = {};
  return plain;
}

Problem Layer::dense_pass(Pass pass) const {
  const bool sums = pass == Pass::data_gradient && problem.on_output.sums;
  if (pass == Pass::bias_gradient || (pass == Pass::data_gradient && only_joins() && !sums)) return plain_pass(pass);
  Problem result = problem;
  result.pass = pass;
  if (pass != Pass::forward) result.bias = false, result.on_output = {};
  result.on_output.sums = sums;
  if (pass == Pass::data_gradient && !sums)
    result.on_input.scaling = core::Scaling::none, result.on_input.activation = {};
  return result;
}

bool Layer::only_joins() const {
  const core::InputFusion &fusion = problem.on_input, none;
  return fusion.upsample == none.upsample && fusion.pad_mode == none.pad_mode && fusion.pad_mode_end == none.pad_mode;
}

Blank Layer::blank(core::Tensor tensor) const {
  return Blank::dense(core::in_rank(view_of(problem, tensor).sizes, problem.rank), problem.layout,
                      scalar_type_of(core::dtype_of(problem, tensor)), device);
}

Blank Layer::bias_blank() const { return Blank::contiguous({problem.k}, scalar_type_of(problem.dtype), device); }

std::vector<Slot> Layer::results(Pass pass) const {
  const Layer own{dense_pass(pass), device};
  const std::optional<core::Tensor> written = written_tensor(pass);
  std::vector<Slot> slots{{Role::output, written ? own.blank(*written) : bias_blank(), position_of(pass)}};
  if (pass == Pass::forward && is_fused_operator) {
    const Ints sizes = problem.on_output.moments ? Ints{problem.n, problem.k, 2} : Ints{0};
    slots.push_back({Role::moments, Blank::contiguous(sizes, scalar_type_of(real_type(problem.dtype)), device), 1});
  }
  if (pass == Pass::data_gradient && own.problem.on_input.joins()) {
    slots.push_back({Role::x2_gradient, blank(core::Tensor::x2), 3});
  }
  if (own.problem.on_output.sums) {
    slots.push_back({Role::moments,
                     Blank::contiguous({2, problem.n, problem.c}, scalar_type_of(real_type(problem.dtype)), device),
                     4});
  }
  return slots;
}

std::optional<Placement> Layer::placement_of(core::Tensor which, const Tensor& tensor) const {
  if (!tensor || (tensor.alignment() == kFullAlignment && tensor.has_strides(blank(which).strides))) return {};
  return Placement{core::to_strides(tensor.strides()), tensor.alignment()};
}

std::string Layer::text() const {
  Problem layer = problem;
  layer.bias = false;
  const std::string line = to_text(layer);
  return line.substr(0, line.rfind(" passes="));
}

Passes gradient_passes(bool data, bool weight, bool bias) { return {false, data, weight, bias}; }

Mask<3> mask_of(Pass pass) {
  return {pass == Pass::data_gradient, pass == Pass::weight_gradient, pass == Pass::bias_gradient};
}

std::string pass_name(Pass pass) {
  return std::array{"forward", "data gradient", "weight gradient", "bias gradient"}.at(static_cast<std::size_t>(pass));
}

std::string reason_to_leave(const Problem& problem, const plan::Options& options, double saved_microseconds) {
  if (const std::optional<tuning::RaceTimes> times = race_times(problem, options.device)) {
    return times->leads(saved_microseconds) ? "" : "PyTorch was as fast, or faster, when both were timed";
  }
  if (options.device == plan::kCpuDevice) return "";
  const auto gpu = std::get<core::Gpu>(plan::describe_device(options.device));
  return reason_to_pass_on(problem, plan::choice_for(problem, options), gpu, saved_microseconds + kHostMicroseconds);
}

Route route_of(const Layer& layer, const Placements& placements, Passes passes, const Flags& flags, Passes gradients) {
  const plan::Options options = options_on(layer.device);
  const Settings chosen = settings.load();
  Route route = decide(layer, placements, passes, flags, options, chosen);
  if (gradients != Passes{})
    route.backward = [=] { return decide(layer, placements, gradients, flags, options, chosen); };
  return route;
}

}  // namespace haloconv::torch
