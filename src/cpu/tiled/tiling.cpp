#include "cpu/tiled/tiling.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace haloconv::cpu {
namespace {

constexpr int kSplits = kCuts;  // Searched like a cut.
constexpr Index kMostSplits = 256;
constexpr Index kPartialBlocks = 32;  // The sums of all splits may take the room of this many blocks.

class Search {
 public:
  Search(const Scheme& scheme, Index block_bytes) : scheme_(scheme), block_bytes_(block_bytes) {
    for (int cut = 0; cut < kCuts; ++cut) largest_[cut] = std::max<Index>(1, scheme.sizes[cut]);
    const Axis& width = scheme.axes[kWidth];
    // Lanes of positions need adjacent outputs to be adjacent in the window.
    if (scheme.lanes == Lanes::positions && !width.backwards && width.dilation % width.stride != 0) {
      largest_[kTaps + kWidth] = 1;
    }
    least_.fill(1);
    least_[kWidth] = scheme.position_lanes;
    least_[kOutChannels] = scheme.panel_channels();
    least_[kGroups] = scheme.group_lanes;
    grain_ = least_;
    grain_[kInChannels] = scheme.planar_window ? 1 : 8;
    for (int a = 0; a < kAxes; ++a) grain_[a] *= std::min(scheme.axes[a].phase_period(), largest_[a]);
    adopt({largest_});
  }

  Tiling run() {
    while (estimate_.block_bytes > block_bytes_ && shrink()) {
    }
    while (improve()) {
    }
    return tiling_;
  }

 private:
  void adopt(const Tiling& tiling) {
    tiling_ = tiling;
    estimate_ = estimate(scheme_, tiling);
  }

  // The least extent, in whole grains if possible, that makes no more pieces than `wanted` would.
  Index even_extent(int cut, Index wanted) const {
    const Index even = core::ceil_div(largest_[cut], core::ceil_div(largest_[cut], wanted));
    return std::min(largest_[cut], core::round_up(even, even >= grain_[cut] ? grain_[cut] : least_[cut]));
  }

  Tiling finer(Tiling tiling, int cut) const {
    if (cut != kSplits) {
      tiling.extents[cut] = even_extent(cut, core::ceil_div(tiling.extents[cut], 2));
    } else if (scheme_.writes_filter()) {
      tiling.splits = std::min(kMostSplits, tiling.splits * 2);
    }
    return tiling;
  }

  Tiling coarser(Tiling tiling, int cut) const {
    if (cut != kSplits) {
      tiling.extents[cut] = even_extent(cut, std::min(tiling.extents[cut], core::ceil_div(largest_[cut], 2)) * 2);
    } else {
      tiling.splits = core::ceil_div(tiling.splits, 2);
    }
    return tiling;
  }

  // Halves the extent that frees the most memory for its cost.
  bool shrink() {
    Tiling best = tiling_;
    double best_price = std::numeric_limits<double>::infinity();
    for (int cut = 0; cut < kCuts; ++cut) {
      const Tiling tiling = finer(tiling_, cut);
      if (tiling == tiling_) continue;
      const Estimate next = estimate(scheme_, tiling);
      if (next.block_bytes >= estimate_.block_bytes) continue;
      const double price =
          std::log(next.cycles / estimate_.cycles) / std::log(estimate_.block_bytes / next.block_bytes);
      if (price < best_price) best = tiling, best_price = price;
    }
    if (best == tiling_) return false;
    adopt(best);
    return true;
  }

  // Takes the best of halving one extent, doubling one, or both.
  bool improve() {
    Tiling best = tiling_;
    double best_score = 0.998 * estimate_.score();
    const auto consider = [&](const Tiling& tiling) {
      const Estimate next = estimate(scheme_, tiling);
      const bool fits = next.block_bytes <= block_bytes_ && next.partial_bytes <= kPartialBlocks * block_bytes_;
      if (fits && next.score() < best_score) best = tiling, best_score = next.score();
    };
    for (int cut = 0; cut <= kSplits; ++cut) {
      if (const Tiling doubled = coarser(tiling_, cut); doubled != tiling_) consider(doubled);
      const Tiling halved = finer(tiling_, cut);
      if (halved == tiling_) continue;
      consider(halved);
      for (int other = 0; other <= kSplits; ++other) {
        if (const Tiling both = coarser(halved, other); other != cut && both != halved) consider(both);
      }
    }
    if (best == tiling_) return false;
    adopt(best);
    return true;
  }

  const Scheme& scheme_;
  double block_bytes_;
  Extents largest_{}, least_{}, grain_{};  // An extent is the largest, or a multiple of the least.
  Tiling tiling_;
  Estimate estimate_;
};

}  // namespace

Tiling choose_tiling(const Scheme& scheme, Index block_bytes) { return Search(scheme, block_bytes).run(); }

}  // namespace haloconv::cpu
