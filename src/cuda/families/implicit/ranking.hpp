#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "core/config.hpp"
#include "core/device.hpp"

// How the implicit GEMMs on tensor cores choose their split-K, and order their designs.
namespace haloconv::cuda::implicit {

// Tensor cores round toward zero, so a longer sum would drift.
inline core::Index fewest_splits(core::Index terms) {
  constexpr core::Index kLongestChain = 1 << 16;
  return std::max<core::Index>(core::ceil_div(terms, kLongestChain), 1);
}

template <class Knobs>
struct Rated {
  Knobs knobs;
  core::Estimate estimate;
};

// Nothing if the family's design_of refuses the knobs.
template <class Form, class Knobs>
std::optional<Rated<Knobs>> rated(const Form& form, const core::Gpu& gpu, const Knobs& knobs) {
  const auto design = design_of(form, gpu, knobs);
  return design ? std::optional(Rated<Knobs>{knobs, estimate(*design, gpu)}) : std::nullopt;
}

struct SplitRange {
  core::Index tiles;  // Of one split.
  core::Index fewest, most;
  core::Index further_waves;
};

// Tries the fewest splits, and those that fill the card once, twice, and so on.
template <class Form, class Knobs>
std::optional<Rated<Knobs>> best_splits(const Form& form, const core::Gpu& gpu, Knobs knobs, const SplitRange& range) {
  const core::Index least_waves = range.fewest * range.tiles / gpu.multiprocessors;
  std::optional<Rated<Knobs>> best;
  for (core::Index waves = least_waves, tried = 0; waves <= least_waves + range.further_waves; ++waves) {
    const core::Index splits =
        std::clamp(waves * gpu.multiprocessors / range.tiles, range.fewest, std::max(range.most, range.fewest));
    if (splits == std::exchange(tried, splits)) continue;
    knobs.splits = static_cast<int>(splits);
    auto next = rated(form, gpu, knobs);
    if (!next) break;
    if (!best || next->estimate.cycles < best->estimate.cycles) best = std::move(next);
  }
  return best;
}

template <class Knobs>
core::Candidates in_order(std::vector<Rated<Knobs>> ranked, const char* reason_for_none) {
  if (ranked.empty()) return core::reject(reason_for_none);
  std::ranges::stable_sort(ranked, {}, [](const Rated<Knobs>& each) { return each.estimate.cycles; });
  core::Candidates result;
  for (auto& [knobs, rating] : ranked) {
    result.configs.push_back(knobs.config());
    result.estimates.push_back(std::move(rating));
  }
  return result;
}

}  // namespace haloconv::cuda::implicit
