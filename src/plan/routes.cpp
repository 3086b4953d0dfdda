#include "plan/routes.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "cpu/fp8.hpp"
#include "cpu/unfused.hpp"
#include "cuda/rates.hpp"
#include "cuda/slabs.hpp"
#include "cuda/unfused.hpp"

namespace haloconv::plan {
namespace {

// Each list keeps its own order, which need not be that of its estimates. With none, `first` stays in front.
core::Candidates merged(core::Candidates first, core::Candidates second) {
  if (first.configs.empty()) return second;
  if (second.configs.empty()) return first;
  const bool estimated = !first.estimates.empty() && !second.estimates.empty();
  core::Candidates all;
  for (std::size_t i = 0, j = 0; i < first.configs.size() || j < second.configs.size();) {
    const bool from_second = i == first.configs.size() || (estimated && j < second.configs.size() &&
                                                           second.estimates[j].cycles < first.estimates[i].cycles);
    core::Candidates& from = from_second ? second : first;
    const std::size_t next = from_second ? j++ : i++;
    all.configs.push_back(std::move(from.configs[next]));
    if (estimated) all.estimates.push_back(std::move(from.estimates[next]));
  }
  return all;
}

// Which routes a family is asked about.
enum class Fuses { nothing, epilogue, epilogue_after_a_copy, everything };

Fuses fusions_of(const cuda::Family& family) {
  if (family.fuses) return Fuses::everything;
  return family.gains_by_a_copy  ? Fuses::epilogue_after_a_copy
         : family.fuses_epilogue ? Fuses::epilogue
                                 : Fuses::nothing;
}

Fuses fusions_needed(const Routes& routes, const core::Route& route) {
  const core::Convolution& c = route.convolution;
  if (c.on_input || c.on_output.moments || c.on_output.norm) return Fuses::everything;
  if (routes.is_copy(route)) return Fuses::epilogue_after_a_copy;
  return c.on_output ? Fuses::epilogue : Fuses::nothing;
}

// If no route is accepted, the rejection is that of the last, which asks the least of the family.
template <class Ask>
core::Candidates over_routes(const Routes& routes, Fuses fuses, const Ask& ask) {
  if (routes.names.back() == 0) return ask(routes.routes.back());
  core::Candidates all;
  for (std::size_t i = 0; i < routes.routes.size(); ++i) {
    const core::Route& route = routes.routes[i];
    if (fuses < fusions_needed(routes, route)) continue;
    core::Candidates candidates = ask(route);
    for (core::Config& config : candidates.configs) config.knobs.add(kRouteKnob, routes.names[i]);
    all = merged(std::move(all), std::move(candidates));
  }
  return all;
}

// Takes the knob out of the config.
const core::Route& take_route(const Routes& routes, core::Config& config) {
  const auto name = std::ranges::find(routes.names, config.knobs.take(kRouteKnob).value_or(0));
  if (name == routes.names.end())
    core::fail(core::Failure::internal, "{} names no route of its problem", to_text(config));
  return routes.routes[name - routes.names.begin()];
}

core::Candidates with_passes(core::Candidates candidates, const cuda::Family& family, const Routes& routes,
                             const core::Route& route, const core::Gpu& gpu) {
  if (route.is_direct()) return candidates;
  const auto cycles_of = [&](const core::Route& passes) {
    return passes.bytes_moved() / cuda::rates_of(gpu).bytes_per_cycle + cuda::kNextLaunchCycles * passes.passes();
  };
  const std::optional<core::Slabs>& slabs = routes.slabs_of(route);
  if (slabs) candidates = serving_all(*slabs, family, gpu, std::move(candidates));
  const double own = cycles_of(route), times = slabs ? slabs->work_over_first() : 1,
               around = slabs ? cycles_of(slabs->around()) : 0;
  for (core::Estimate& estimate : candidates.estimates) estimate.cycles = (estimate.cycles + own) * times + around;
  return candidates;
}

}  // namespace

Routes::Routes(const core::Problem& problem, const core::Cpu& /*cpu*/) {
  if (problem.fp8 != core::Fp8::no) in_fp8 = problem;
  const core::Problem wide = in_fp8 ? cpu::widened(problem) : problem;
  names = routes_of(wide, false);
  for (const int name : names) routes.push_back(route_of(wide, name, false));
}

Routes::Routes(const core::Problem& problem, const core::Gpu& gpu, bool in_halves) {
  for (const int name : routes_of(problem, true)) {
    core::Route route = route_of(problem, name, true);
    const bool only_copies = !route.is_direct() && !is_fused(problem);
    const cuda::Room room = cuda::room_for(route.convolution, gpu, only_copies);
    const core::Index bytes = (route.input ? route.input->bytes() : 0) + (route.gradient ? route.gradient->bytes() : 0);
    // A weight gradient's mere copies have a limit of their own.
    const bool may_cut = problem.pass != core::Pass::weight_gradient || input_fusion(problem);
    const bool is_cut = may_cut && bytes > (in_halves ? 0 : room.whole);
    route.convolution.is_copy = only_copies;
    core::Index& spare = route.convolution.spare_bytes;
    spare = std::min(spare, gpu.memory_bytes / 8) - core::round_up(is_cut ? room.slab : bytes, 256) - 256;
    std::optional<core::Slabs> cut;
    if (is_cut) {
      // A kernel measures whole channels, and slabs assemble only one tensor. Other routes serve in their place.
      if (route.convolution.on_output.moments || (route.input && route.gradient)) continue;
      cut = core::Slabs::cut(route, in_halves ? bytes - 1 : room.slab);
      if (!cut && only_copies) continue;
    }
    last_only_copies = only_copies;
    names.push_back(name);
    routes.push_back(cut ? (*cut)[0].route : std::move(route));
    slabs.push_back(std::move(cut));
  }
}

core::Candidates candidates_of(const cpu::Family& family, const Routes& routes, const core::Cpu& cpu) {
  return over_routes(routes, Fuses::nothing,
                     [&](const core::Route& route) { return family.candidates(route.convolution, cpu); });
}

core::Candidates candidates_of(const cuda::Family& family, const Routes& routes, const core::Gpu& gpu) {
  if (routes.routes[0].convolution.fp8 != core::Fp8::no && !family.takes_fp8)
    return core::reject("it does not take fp8");
  return over_routes(routes, fusions_of(family), [&](const core::Route& route) {
    return with_passes(family.candidates(route.convolution, gpu), family, routes, route, gpu);
  });
}

core::Candidates candidates_like(core::Config config, const cuda::Family& family, const Routes& routes,
                                 const core::Gpu& gpu) {
  if (family.adapt == nullptr) return candidates_of(family, routes, gpu);
  const core::Index name = config.knobs.take(kRouteKnob).value_or(0);
  return over_routes(routes, fusions_of(family), [&](const core::Route& route) {
    if (routes.names[&route - routes.routes.data()] != name) return core::Candidates{};
    return with_passes(family.adapt(route.convolution, gpu, config), family, routes, route, gpu);
  });
}

std::unique_ptr<cpu::Routine> routine_of(const cpu::Family& family, const Routes& routes, const core::Cpu& cpu,
                                         core::Config config) {
  const core::Route& route = take_route(routes, config);
  const core::Index threads = std::min<core::Index>(config.knobs.take(kThreadsKnob).value_or(cpu.threads), cpu.threads);
  auto routine =
      cpu::with_passes(route, cpu, family.routine(route.convolution, {cpu.vectors, static_cast<int>(threads)}, config));
  return routes.in_fp8 ? cpu::in_fp8(*routes.in_fp8, cpu, std::move(routine)) : std::move(routine);
}

cuda::Recipe recipe_of(const cuda::Family& family, const Routes& routes, const core::Gpu& gpu, core::Config config) {
  const core::Route& route = take_route(routes, config);
  if (const std::optional<core::Slabs>& slabs = routes.slabs_of(route))
    return cuda::in_slabs(*slabs, family, gpu, config);
  return cuda::with_passes(route, gpu, family.recipe(route.convolution, gpu, config));
}

}  // namespace haloconv::plan
