#pragma once

#include <span>
#include <utility>

#include "cpu/tiled/tiling.hpp"

namespace haloconv::cpu {

// A range along each cut.
using Block = std::array<Range, kCuts>;

// Lists of cuts, the fastest first.
inline constexpr std::array kTileCuts{+kWidth, +kHeight, +kDepth, +kBatch};
inline constexpr std::array kFilterCuts{+kInChannels, kTaps + kWidth, kTaps + kHeight, kTaps + kDepth};
inline constexpr std::array kChannelCuts{+kOutChannels, +kGroups};

// A table of offsets for the kernel, built as nested loops from the inside out.
class Table {
 public:
  Table(std::byte* memory, vector::Offsets first) : entries_(reinterpret_cast<vector::Offsets*>(memory)) {
    entries_[0] = first;
  }

  void repeat(Index count, vector::Offsets step);
  const vector::Offsets* data() const { return entries_; }
  Index size() const { return size_; }

 private:
  vector::Offsets* entries_;
  Index size_ = 1;
};

// Hands out parts of a workspace, each on its own cache lines.
class Parts {
 public:
  static constexpr Index kAlignment = 64;
  static std::byte* aligned(void* workspace);

  Index add(Index bytes) { return std::exchange(bytes_, bytes_ + core::round_up(bytes, kAlignment)); }
  Index bytes() const { return bytes_; }

 private:
  Index bytes_ = 0;
};

// What all passes do with a block: copy its window of the image and its tile between the user's tensors and memory of
// their own, where the type and layout are the kernel's and the padding is real zeros; then multiply them.
class Stage {
 public:
  Stage(const Scheme& scheme, const Tiling& tiling);

  const Scheme& scheme() const { return scheme_; }
  const Mover& mover() const { return mover_; }
  Index extent(int cut) const { return extents_[cut]; }
  Index bytes(Index elements) const { return elements * scheme_.element_bytes; }
  Index units(Index groups) const { return core::ceil_div(groups, scheme_.group_lanes); }
  // Fewer than allowed if there is too little work to pay for waking them.
  int useful_threads(int allowed) const;

  Index count_blocks(std::span<const int> cuts) const;
  // Sets the block's ranges along these cuts. Returns what is left of the index, for further cuts.
  Index place(Block& block, std::span<const int> cuts, Index index) const;

  const Layout& window_layout() const { return window_; }
  const Layout& tile_layout() const { return tile_; }
  Index window_step(int axis) const { return window_steps_[axis]; }
  // The most rows or steps in a table of a tile's positions, and of a filter block's entries.
  Index most_positions() const;
  Index most_filter_entries() const;

  void load_window(const Block& block, const void* image, std::byte* window) const;
  Region tile_region(const Block& block) const;
  void load_tile(const Block& block, const void* tensor, std::byte* tile) const;
  void store_tile(const Block& block, const std::byte* tile, void* tensor) const;
  Region filter_region(const Block& block) const;

  // How far an operand advances, in elements, from one unit and from one panel to the next.
  struct Advance {
    Index unit, panel;
  };
  // Runs the product for each unit and panel of the block, with `a` in the window.
  void multiply(const Block& block, const vector::Product& product, Advance b, Advance bias, Advance c) const;

 private:
  template <class Visit>
  void for_each_width_part(const Block& block, Visit visit) const;

  Scheme scheme_;
  Extents extents_;
  Estimate estimate_;
  Mover mover_;
  std::array<Index, kAxes> window_steps_{};
  Index window_width_ = 0;
  Layout window_, tile_;
};

}  // namespace haloconv::cpu
