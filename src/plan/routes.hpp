#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/config.hpp"
#include "core/route.hpp"
#include "core/slabs.hpp"
#include "cpu/family.hpp"
#include "cuda/family.hpp"

// A family's candidates for a problem are those of every route that it accepts. Unless the problem's only route is
// the direct one, the knob `unfused` says which route a candidate takes; the family never sees that knob.
namespace haloconv::plan {

// On the CPU: the most threads that a config may use. Its family never sees this knob either.
inline constexpr std::string_view kThreadsKnob = "threads";

inline constexpr std::string_view kRouteKnob = "unfused";

struct Routes {
  Routes(const core::Problem& problem, const core::Cpu& cpu);
  // `in_halves` cuts even a small assembled tensor, to run the kernels of slabs on a small problem.
  Routes(const core::Problem& problem, const core::Gpu& gpu, bool in_halves = false);

  bool is_copy(const core::Route& route) const { return last_only_copies && &route == &routes.back(); }

  const std::optional<core::Slabs>& slabs_of(const core::Route& route) const { return slabs[&route - routes.data()]; }

  std::vector<int> names;
  std::vector<core::Route> routes;
  std::optional<core::Problem> in_fp8;  // On the CPU, whose routes are then those of a problem in f32.
  bool last_only_copies = false;        // The problem has no fusion to undo.
  // On a GPU, of each route whose assembled tensor is large. `routes` then holds the first slab's.
  std::vector<std::optional<core::Slabs>> slabs;
};

core::Candidates candidates_of(const cpu::Family& family, const Routes& routes, const core::Cpu& cpu);
core::Candidates candidates_of(const cuda::Family& family, const Routes& routes, const core::Gpu& gpu);
// See cuda::Family::adapt.
core::Candidates candidates_like(core::Config config, const cuda::Family& family, const Routes& routes,
                                 const core::Gpu& gpu);

// For a config that was offered.
std::unique_ptr<cpu::Routine> routine_of(const cpu::Family& family, const Routes& routes, const core::Cpu& cpu,
                                         core::Config config);
cuda::Recipe recipe_of(const cuda::Family& family, const Routes& routes, const core::Gpu& gpu, core::Config config);

}  // namespace haloconv::plan
