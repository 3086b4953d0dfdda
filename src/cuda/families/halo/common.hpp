#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <initializer_list>
#include <vector>

#include "core/config.hpp"
#include "core/dtype.hpp"
#include "cuda/recipe.hpp"

// What the designers of both halo families need.
namespace haloconv::cuda::halo {

constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
constexpr int round_up(int a, int b) { return ceil_div(a, b) * b; }

// Rates of an H100 in bytes a cycle: for the whole card, and for one multiprocessor alone.
constexpr double kMemoryRate = 1650, kL2Rate = 3600, kL2RatePerBlock = 56;

// The time of activities that overlap, though never perfectly.
inline double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

// A kernel whose Spec has the element type T.
inline Kernel halo_kernel(core::DType type, std::string header, std::string name) {
  Kernel kernel{"halo/" + std::move(header), "halo::" + std::move(name), {}};
  return kernel.with_type("T", core::name(type));
}

// Adds shape() to a Spec. A shape is nothing but ints, so a flat list initialises it.
template <class Shape>
Kernel with_shape(Kernel kernel, std::string_view type, const Shape& shape) {
  std::array<int, sizeof(Shape) / sizeof(int)> numbers{};
  std::memcpy(numbers.data(), &shape, sizeof shape);
  std::string list;
  for (const int number : numbers) list += std::to_string(number) + ",";
  kernel.spec += fmt::format("  HALOCONV_DEVICE static constexpr halo::{} shape() {{ return {{{}}}; }}\n", type, list);
  return kernel;
}

// The configs of the designs with the fewest estimated cycles.
template <class Design>
core::Candidates best_of(std::vector<Design> designs) {
  constexpr std::size_t kMostCandidates = 24;
  if (designs.empty()) return core::reject("no tile of it fits the registers and shared memory");
  std::vector<const Design*> ranked;
  ranked.reserve(designs.size());
  for (const Design& design : designs) ranked.push_back(&design);
  std::stable_sort(ranked.begin(), ranked.end(),
                   [](const Design* a, const Design* b) { return a->cycles < b->cycles; });
  ranked.resize(std::min(ranked.size(), kMostCandidates));
  core::Candidates candidates;
  for (const Design* design : ranked) candidates.configs.push_back(design->knobs.config());
  return candidates;
}

}  // namespace haloconv::cuda::halo
