// The fast family. Knobs: `bits`, the width of the vectors; `lanes`, what they hold (0 channels, 1 groups,
// 2 positions); and `block_kb`, about what one thread keeps in cache and in the workspace.

#include <algorithm>

#include "cpu/tiled/routines.hpp"

namespace haloconv::cpu {
namespace {

using core::VectorSet;

constexpr Index bits_of(VectorSet set) { return Index{128} << static_cast<int>(set); }

// Half the second-level cache of the smallest processors that have these vectors.
constexpr Index cache_kb(VectorSet set) { return set == VectorSet::avx512 ? 512 : 256; }
// For callers who limit the workspace.
constexpr Index kSmallBlockKb = 4;

Estimate estimate_with(Lanes lanes, const core::Convolution& convolution, const core::Cpu& cpu) {
  const Scheme scheme(convolution, cpu.vectors, lanes);
  return estimate(scheme, choose_tiling(scheme, cache_kb(cpu.vectors) * 1024));
}

double cycles(const core::Convolution& convolution, const core::Cpu& cpu) {
  const auto with = [&](Lanes lanes) { return estimate_with(lanes, convolution, cpu).cycles; };
  return std::min({with(Lanes::channels), with(Lanes::groups), with(Lanes::positions)});
}

core::Candidates candidates(const core::Convolution& convolution, const core::Cpu& cpu) {
  std::array<std::pair<double, Index>, 3> ranking;
  for (const Lanes lanes : {Lanes::channels, Lanes::groups, Lanes::positions}) {
    const auto knob = static_cast<Index>(lanes);
    ranking[knob] = {estimate_with(lanes, convolution, cpu).score(), knob};
  }
  std::ranges::sort(ranking);

  core::Candidates result;
  for (const VectorSet set : {VectorSet::avx512, VectorSet::avx2, VectorSet::portable}) {
    if (set > cpu.vectors) continue;
    for (const auto& [score, lanes] : ranking) {
      for (const Index block_kb : {cache_kb(set), kSmallBlockKb}) {
        result.configs.push_back({"tiled", {{"bits", bits_of(set)}, {"lanes", lanes}, {"block_kb", block_kb}}});
      }
    }
  }
  return result;
}

std::unique_ptr<Routine> routine(const core::Convolution& convolution, const core::Cpu& cpu,
                                 const core::Config& config) {
  VectorSet set = cpu.vectors;
  for (const VectorSet narrower : {VectorSet::portable, VectorSet::avx2}) {
    if (narrower < cpu.vectors && config["bits"] == bits_of(narrower)) set = narrower;
  }
  const Scheme scheme(convolution, set, static_cast<Lanes>(config["lanes"]));
  const Tiling tiling = choose_tiling(scheme, config["block_kb"] * 1024);
  return (scheme.writes_filter() ? filter_writer : tile_writer)(scheme, tiling, cpu.threads);
}

}  // namespace

extern const Family kTiledFamily{"tiled", candidates, routine, cycles};

}  // namespace haloconv::cpu
