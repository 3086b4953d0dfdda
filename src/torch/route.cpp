#include "torch/route.hpp"

#include <mutex>
#include <unordered_map>

#include "cuda/per_process.hpp"
#include "plan/devices.hpp"
#include "torch/background.hpp"
#include "torch/copy.hpp"
#include "torch/race.hpp"
#include "tuning/shortlist.hpp"

namespace haloconv::torch {
namespace {

constexpr std::size_t kMostRoutes = 4096;

struct Routes {
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  std::mutex mutex;
  std::unordered_map<std::string, RoutePointer, Hash, std::equal_to<>> by_key;
  std::vector<Route> surveyed;  // Those with anything to time.
};

bool wants_timing(const Route& route) { return !route.to_search.empty(); }

void measure(const Route& route) {
  for (const core::Problem& problem : route.to_search) search(problem, route.options);
  for (const core::Problem& problem : route.to_race) race(problem, route.options);
}

void warn_of_failure(const core::Error& error, const std::string& layer) {
  if (error.failure() == core::Failure::unavailable) {
    return warn_in_python("unavailable",
                          fmt::format("haloconv cannot run here, so PyTorch keeps its work: {}", error.what()));
  }
  warn_in_python("failed", fmt::format("haloconv has no plan for {}, so PyTorch runs it: {}", layer, error.what()));
}

// A step that cannot be loaded is left to PyTorch, if it may be.
void load(Route& route, bool may_leave) {
  for (Step& step : std::exchange(route.steps, {})) {
    try {
      if (step.operation) step.plan = std::make_shared<plan::Plan>(*step.operation, route.options, step.choice);
      step.choice = {};
      if (step.operation) step.tally = Tally::of(step.row);
      route.steps.push_back(std::move(step));
    } catch (const core::Error& error) {
      if (!may_leave) throw;
      warn_of_failure(error, step.row.layer);
      route.leave(step.row.layer, step.row.pass, error.what(), step.results.empty() ? 0 : step.results[0].position);
    }
  }
  for (Left& each : route.left) each.tally = Tally::of(each.row);
  route.backward = nullptr;
}

Route decided(const std::function<Route()>& decide, bool may_leave) {
  try {
    return decide();
  } catch (const core::Error& error) {
    if (!may_leave) throw;
    warn_of_failure(error, "a layer");
    return Route({});
  }
}

void run_step(const Step& step, core::Call call, Results& results) {
  for (const Slot& slot : step.results) {
    const Tensor& result = results.at(slot.position) = slot.blank.allocate();
    if (slot.role) call[*slot.role] = result.data();
    if (step.plan == nullptr) fill_with_zeros(result);
  }
  if (step.plan == nullptr) return;
  step.plan->run(call);
  step.tally->count();
}

}  // namespace

void Route::add_step(core::Operation operation, std::string layer, std::string pass, std::vector<Slot> results) {
  plan::Choice choice = plan::choice_for(operation, options);
  choice.verdicts.clear();
  workspace_bytes = std::max(workspace_bytes, choice.workspace_bytes);
  Row row{std::move(layer), std::move(pass), choice.config.family};
  steps.push_back({std::move(operation), std::move(choice), std::move(row), std::move(results)});
}

void Route::leave(std::string layer, std::string pass, std::string reason, int position) {
  left.push_back({{std::move(layer), std::move(pass), "", std::move(reason)}, position});
}

Results Route::run(std::initializer_list<Binding> bindings, double momentum) const {
  core::Call call;
  call.momentum = momentum;
  call.stream = current_stream(options.device);
  std::vector<std::pair<const Binding*, Tensor>> copies;
  for (const Binding& binding : bindings) {
    if (!binding.tensor) continue;
    const auto slot = std::ranges::find(staged, binding.role, &Slot::role);
    if (slot == staged.end()) {
      call[binding.role] = binding.is_written ? binding.tensor.mutable_data() : binding.tensor.data();
      continue;
    }
    const Tensor& copy = copies.emplace_back(&binding, slot->blank.allocate()).second;
    copy_into(copy, binding.tensor);
    call[binding.role] = copy.data();
  }
  const Tensor workspace = workspace_bytes > 0 ? allocate_bytes(workspace_bytes, options.device) : Tensor();
  if (workspace_bytes > 0) call[Role::workspace] = workspace.data();
  call.workspace_bytes = workspace_bytes;
  Results results;
  for (const Step& step : steps) run_step(step, call, results);
  if (converted) {
    const Tensor computed = std::exchange(results[0], converted->allocate());
    copy_into(results[0], computed);
  }
  for (const auto& [binding, copy] : copies) {
    if (binding->is_written) copy_into(binding->tensor, copy);
  }
  return results;
}

std::optional<Results> Route::try_run(std::initializer_list<Binding> bindings, double momentum) const {
  count_left();
  if (steps.empty()) return {};
  try {
    return run(bindings, momentum);
  } catch (const core::Error& error) {
    if (error.failure() != core::Failure::invalid_argument) throw;
    return {};
  }
}

void Route::count_left() const {
  for (const Left& each : left) each.tally->count();
}

void Key::add(const Tensor& tensor) {
  const int device = tensor ? tensor.device() : kMetaDevice;
  add(device);
  if (device < plan::kCpuDevice) return;
  add(tensor.sizes()), add(tensor.strides()), add(tensor.type()), add(tensor.alignment());
  if (device == plan::kCpuDevice) add(options_on(device).threads);
}

RoutePointer cached_route(const Key& key) {
  auto& routes = cuda::per_process<Routes>();
  const std::lock_guard lock(routes.mutex);
  const auto found = routes.by_key.find(key.bytes());
  return found == routes.by_key.end() ? nullptr : found->second;
}

// Two threads may make the same route at once. That is cheap, since each kernel compiles once.
RoutePointer new_route(const Key& key, Operator owner, const std::function<Route()>& decide) {
  const bool may_leave = owner == Operator::pytorchs && settings.load().fallback;
  const bool is_surveying = survey != Survey::off, only_compiles = is_surveying && owner == Operator::pytorchs;
  Route route = only_compiles && survey == Survey::paused ? Route({}) : decided(decide, may_leave);
  start_compiling(route);
  if (only_compiles) return std::make_shared<Route>(route.options);
  if (wants_timing(route) && !is_surveying && can_time_on(route.options.device)) {
    measure(route);
    route = decided(decide, may_leave);
  }
  load(route, may_leave);

  auto loaded = std::make_shared<const Route>(std::move(route));
  auto& routes = cuda::per_process<Routes>();
  const std::lock_guard lock(routes.mutex);
  if (routes.by_key.size() >= kMostRoutes) routes.by_key.clear();
  if (!is_surveying) routes.by_key.emplace(key.bytes(), loaded);
  return loaded;
}

std::size_t forget_routes() {
  auto& routes = cuda::per_process<Routes>();
  const std::lock_guard lock(routes.mutex);
  return std::exchange(routes.by_key, {}).size();
}

void start_compiling(const Route& route) {
  const int device = route.options.device;
  for (const Step& step : route.steps) compile_in_background(tuning::kernels_of({&step.choice, 1}), device);
  for (const core::Problem& problem : route.to_search) {
    in_background([problem, device, most = settings.load().most_candidates] {
      const auto choices = tuning::shortlist(problem, plan::describe_device(device), {}, most).choices;
      compile_in_background(tuning::kernels_of(choices), device);
    });
  }
  if (survey == Survey::on && wants_timing(route)) {
    auto& routes = cuda::per_process<Routes>();
    const std::lock_guard lock(routes.mutex);
    routes.surveyed.push_back(route);
  }
  if (!route.backward || (device < 0 && survey == Survey::off)) return;
  in_background([backward = route.backward, callers = survey] {
    survey = callers;
    start_compiling(backward());
  });
}

void measure_surveyed() {
  auto& routes = cuda::per_process<Routes>();
  std::unique_lock lock(routes.mutex);
  const std::vector<Route> surveyed = std::exchange(routes.surveyed, {});
  lock.unlock();
  // What is measured may change any decision.
  if (!surveyed.empty()) forget_routes();
  for (const Route& route : surveyed) {
    if (can_time_on(route.options.device)) measure(route);
  }
}

}  // namespace haloconv::torch
