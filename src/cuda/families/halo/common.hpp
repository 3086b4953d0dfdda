#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <tuple>
#include <vector>

#include "core/config.hpp"
#include "core/device.hpp"
#include "core/dtype.hpp"
#include "cuda/families/dense/layer.hpp"
#include "cuda/families/dense/numbers.hpp"
#include "cuda/families/dense/reshape.hpp"
#include "cuda/families/shape.hpp"
#include "cuda/recipe.hpp"

// What the designers of both halo families need.
namespace haloconv::cuda::halo {

using dense::assembled_input;
using dense::ceil_div;
using dense::Layer;
using dense::overlapped;
using dense::reshaped;
using dense::round_up;
using dense::Tensor;

// The numbers in the estimates are cycles, or weights, fitted to times measured on an H100.

// Rates of an H100 in bytes a cycle: for the whole card, and for one multiprocessor alone.
constexpr double kMemoryRate = 1650, kL2Rate = 3600, kL2RatePerBlock = 56;

// A design's estimated cycles, and the terms that went into them.
struct Cost {
  static constexpr std::size_t kTerms = 18;
  double cycles = 0;
  std::array<float, kTerms> terms{};
};

inline Cost cost_of(double cycles, const std::array<double, Cost::kTerms>& terms) {
  Cost cost{cycles};
  std::copy(terms.begin(), terms.end(), cost.terms.begin());
  return cost;
}

// Under its power limit, the card runs faster while some multiprocessors idle. A short kernel never meets that limit.
inline double pace_when_idle(double busy, double cycles) { return 1 - 0.22 * (1 - busy) * std::min(cycles / 5e5, 1.0); }

// The length of segment with which `workers` get through all stacks of `planes` soonest, of those that `fewest` to
// `most` cuts give. Each segment takes `extra` steps beyond its planes.
inline int best_segment(int planes, int stacks, int workers, int extra, int fewest, int most) {
  int best = planes;
  core::Index least = std::numeric_limits<core::Index>::max();
  for (int cuts = fewest; cuts <= std::min(planes, most); cuts += 1 + cuts / 16) {
    const int length = ceil_div(planes, cuts), segments = ceil_div(planes, length);
    // Even shares would not win, now or later.
    if (stacks * (planes + 1.0 * segments * extra) >= 1.0 * least * workers) break;
    const core::Index steps = core::Index{ceil_div(stacks * segments, workers)} * (length + extra);
    if (steps < least) least = steps, best = length;
  }
  return best;
}

template <class Range, class Value>
bool is_among(const Value& value, const Range& values) {
  return std::ranges::find(values, value) != std::ranges::end(values);
}

inline std::string common_rejection(const core::Convolution& convolution, const core::Gpu& gpu) {
  if (gpu.arch != 90) return fmt::format("it needs wgmma, which sm_{} lacks", gpu.arch);
  return dense::common_rejection(convolution);
}

// A kernel whose Spec has the element type T.
inline Kernel halo_kernel(core::DType type, std::string header, std::string name) {
  Kernel kernel{"halo/" + std::move(header), "halo::" + std::move(name), {}};
  return kernel.with_type("T", core::name(type));
}

constexpr std::size_t kMostCandidates = 20;

// The configs of the designs with the fewest estimated cycles.
template <class Design>
core::Candidates best_of(const std::vector<Design>& designs) {
  if (designs.empty()) return core::reject("no tile of it fits the registers and shared memory");
  std::vector<const Design*> ranked;
  ranked.reserve(designs.size());
  for (const Design& design : designs) ranked.push_back(&design);
  const auto end = ranked.begin() + static_cast<std::ptrdiff_t>(std::min(ranked.size(), kMostCandidates));
  std::partial_sort(ranked.begin(), end, ranked.end(), [](const Design* a, const Design* b) {
    return std::tie(a->cost.cycles, a) < std::tie(b->cost.cycles, b);
  });
  ranked.erase(end, ranked.end());
  core::Candidates candidates;
  candidates.configs.reserve(ranked.size());
  candidates.estimates.reserve(ranked.size());
  for (const Design* design : ranked) {
    candidates.configs.push_back(design->knobs.config());
    candidates.estimates.push_back({design->cost.cycles, {design->cost.terms.begin(), design->cost.terms.end()}});
  }
  return candidates;
}

}  // namespace haloconv::cuda::halo
