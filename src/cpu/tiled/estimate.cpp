// A rough model of a core with two multiply-add units. It only has to rank tilings, and uses of the lanes.

#include <algorithm>
#include <cmath>

#include "cpu/tiled/tiling.hpp"

namespace haloconv::cpu {
namespace {

constexpr double kCyclesPerCopyCall = 300, kCyclesPerPhase = 200, kCyclesPerTableEntry = 1.5;
constexpr double kCyclesPerCachedElement = 0.15, kCyclesPerDistantElement = 0.4;
constexpr double kCyclesPerRun = 150;  // Before the prefetcher has found a run of memory.

double whole(double count, double grain) { return std::ceil(count / grain) * grain; }

class Model {
 public:
  Model(const Scheme& scheme, const Tiling& tiling) : s_(scheme), e_(tiling.extents), splits_(tiling.splits) {
    units_ = std::ceil(static_cast<double>(e_[kGroups]) / s_.group_lanes);
    columns_ = std::ceil(static_cast<double>(e_[kOutChannels]) / s_.channel_lanes);
    window_count_ = {e_[kGroups], e_[kInChannels]};
    tile_count_ = {e_[kGroups], e_[kOutChannels]};
    window_strides_ = s_.image;
    window_ = units_ * s_.group_lanes * e_[kInChannels];
    for (int a = 0; a < kAxes; ++a) {
      const Axis& axis = s_.axes[a];
      const Index size = axis.window_size(e_[a], e_[kTaps + a]), step = axis.window_step(e_[a], e_[kTaps + a]);
      window_count_[kFirstAxisDim + a] = std::min(size, axis.image / step + (step > 1 ? 1 : 0));
      if (step > 1) window_strides_[kFirstAxisDim + a] = 0;
      tile_count_[kFirstAxisDim + a] = e_[a];
      window_ *= static_cast<double>(size) + (a == kWidth ? s_.position_lanes - 1 : 0);

      const double period = axis.phase_period(), outputs = std::ceil(e_[a] / period);
      phases_ *= std::min<double>(period, e_[a]);
      phase_vectors_ *= a == kWidth ? std::ceil(outputs / s_.position_lanes) : outputs;
      taps_ *= e_[kTaps + a];
      phase_taps_ *= e_[kTaps + a] / period;
      tiles_ *= pieces(a);
      filter_chunks_ *= pieces(kTaps + a);
    }
    filter_chunks_ *= pieces(kInChannels);
    channel_blocks_ = pieces(kOutChannels) * pieces(kGroups);
    tile_ = phases_ * phase_vectors_ * units_ * columns_ * s_.arithmetic->lanes;
  }

  Estimate writing_tiles() const {
    const double steps = phase_taps_ * e_[kInChannels];
    const double weights = units_ * s_.group_lanes * columns_ * s_.channel_lanes * taps_ * e_[kInChannels];
    const double stage =
        window_cycles() + phases_ * product_cycles(phase_vectors_, steps) + weights * kCyclesPerDistantElement;
    const double tasks = tiles_ * channel_blocks_;
    const double packing = channel_blocks_ * filter_chunks_ * (weights + kCyclesPerCopyCall);
    const double tables = (phase_vectors_ + taps_ * e_[kInChannels]) * sizeof(vector::Offsets);
    return {tasks * (filter_chunks_ * stage + tile_cycles()) + packing, tasks,
            (window_ + tile_) * s_.element_bytes + tables};
  }

  Estimate writing_filter() const {
    const double rows = taps_ * e_[kInChannels];
    const double sums = units_ * rows * columns_ * s_.arithmetic->lanes;
    const double stage = window_cycles() + tile_cycles() + product_cycles(rows, phase_vectors_);
    const double blocks = filter_chunks_ * channel_blocks_, tasks = blocks * splits_;
    const double tables = (phase_vectors_ + rows) * sizeof(vector::Offsets);
    return {tasks * (std::ceil(tiles_ / splits_) * stage + sums + kCyclesPerCopyCall) + blocks * sums, tasks,
            (window_ + tile_ + sums) * s_.element_bytes + tables, splits_ > 1 ? tasks * sums * s_.element_bytes : 0};
  }

 private:
  double pieces(int cut) const { return std::max<Index>(1, core::ceil_div(s_.sizes[cut], e_[cut])); }

  int lanes_dim() const {
    return s_.lanes == Lanes::channels ? kChannelDim : s_.lanes == Lanes::groups ? kGroupDim : kWidthDim;
  }

  static double copy_cycles(const Dims& count, const Dims& strides, int staged_dim, bool in_place) {
    double elements = 1;
    for (const Index size : count) elements *= size;
    // Follow the dimensions that continue each other in the user's memory.
    Index run = 1;
    int user_dim = -1;
    for (int dim = 0; dim <= kWidthDim; ++dim) {
      if (count[dim] <= 1 || strides[dim] != run) continue;
      if (run == 1) user_dim = dim;
      run *= count[dim];
      dim = -1;
    }
    if (user_dim < 0) return kCyclesPerCopyCall + elements * (2 + 8.0 / std::max<Index>(1, count[kWidthDim]));

    const double along = count[user_dim], across = count[staged_dim];
    double per_element = in_place ? 0 : kCyclesPerCachedElement + 3 / along;
    if (user_dim != staged_dim && across > 1) {
      const double side = std::min({along, across, 8.0});
      per_element = (side == 8   ? 0.45
                     : side >= 4 ? 0.7
                                 : 1.2) *
                    whole(along, side) / along * whole(across, side) / across;
    }
    return kCyclesPerCopyCall + elements * (kCyclesPerDistantElement + per_element + kCyclesPerRun / run);
  }

  double window_cycles() const {
    const int staged_dim = s_.lanes == Lanes::groups ? kGroupDim : s_.planar_window ? kWidthDim : kChannelDim;
    return copy_cycles(window_count_, window_strides_, staged_dim, false) + window_ * kCyclesPerCachedElement / 2;
  }

  double tile_cycles() const {
    Dims strides = s_.tile;
    if (s_.width_parts(e_[kWidth]) > 1) strides[kWidthDim] = 0;
    return copy_cycles(tile_count_, strides, lanes_dim(), s_.tile_in_place);
  }

  double panel_cycles(Index columns, double rows, double steps) const {
    const double held = s_.multiplier(columns).rows;
    // Vectors of positions are unaligned, and so often take two loads. One as wide as a cache line always does.
    const double unaligned = s_.arithmetic->lanes * s_.element_bytes < 64 ? 1.8 : 4;
    const double loads = held * (s_.lanes == Lanes::positions ? unaligned : 1) + columns + 1;
    const double per_step = std::max(held * columns, loads) / 2 + loads / 16;
    const double calls = std::max(1.0, std::ceil(steps / s_.steps_per_call()));
    return std::ceil(rows / held) * (steps * per_step + calls * (20 + 2 * held * columns)) + calls * 40;
  }

  double product_cycles(double rows, double steps) const {
    const auto columns = static_cast<Index>(columns_);
    const Index whole_panels = columns / s_.columns;
    double cycles = whole_panels * panel_cycles(s_.columns, rows, steps);
    if (columns % s_.columns != 0) cycles += panel_cycles(columns % s_.columns, rows, steps);
    return units_ * cycles + (rows + steps) * kCyclesPerTableEntry + kCyclesPerPhase;
  }

  const Scheme& s_;
  const Extents& e_;
  double splits_;
  Dims window_count_{}, window_strides_{}, tile_count_{};
  // Of one block:
  double units_, columns_, window_, tile_, taps_ = 1, phases_ = 1, phase_vectors_ = 1, phase_taps_ = 1;
  // How many there are:
  double tiles_ = 1, filter_chunks_ = 1, channel_blocks_;
};

}  // namespace

Estimate estimate(const Scheme& scheme, const Tiling& tiling) {
  const Model model(scheme, tiling);
  return scheme.writes_filter() ? model.writing_filter() : model.writing_tiles();
}

}  // namespace haloconv::cpu
