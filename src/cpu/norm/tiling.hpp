#pragma once

#include <algorithm>

#include "core/device.hpp"
#include "core/norm.hpp"
#include "cpu/thread_pool.hpp"
#include "cpu/vector/kernels.hpp"

namespace haloconv::cpu::norm {

using core::Index;

// A tile is staged as one row for each channel, in float or double, whatever the tensor's type and layout.
inline constexpr Index kTileElements = 4096, kTileChannels = 64;

// One task: some channels of some pixels of a sample.
struct Share {
  Index sample, channel, channels, split, begin, end;
};

struct Tile {
  Index sample, channel, channels, pixel, pixels;
};

// Divides a norm's tensors into tasks and tiles. The division, and so every sum, is the same for any number of threads.
class Tiling {
 public:
  Tiling(const core::Norm& norm, const core::Cpu& cpu);

  Index samples() const { return layout_.samples; }
  Index channels() const { return layout_.channels; }
  Index splits() const { return splits_; }
  Index pitch() const { return tile_pixels_; }
  // Partial sums lie as [sample][channel][split].
  Index partials() const { return samples() * channels() * splits_; }
  Index partial(Index sample, Index channel, Index split) const {
    return (sample * channels() + channel) * splits_ + split;
  }

  template <class Visit>
  void for_each_share(const Visit& visit) const {
    const Index tasks = samples() * channel_blocks_ * splits_, together = core::ceil_div(tasks, Index{16} * threads_);
    if (tasks == 0) return;
    parallel_for(core::ceil_div(tasks, together), threads_, [&](Index job, int /*slot*/) {
      for (Index task = job * together; task < std::min(tasks, (job + 1) * together); ++task) visit(share(task));
    });
  }

  // Each run of pixels that a tile can hold, with all the share's channels.
  template <class Visit>
  void for_each_run(const Share& share, const Visit& visit) const {
    for (Index pixel = share.begin; pixel < share.end;) {
      const Index row = layout_.pixel_sizes[0], count = std::min({tile_pixels_, share.end - pixel, row - pixel % row});
      visit(Tile{share.sample, share.channel, share.channels, pixel, count});
      pixel += count;
    }
  }

  // Only a norm over channels has runs of more than one tile.
  template <class Visit>
  void for_each_tile(const Tile& run, const Visit& visit) const {
    for (Index first = 0; first < run.channels; first += tile_channels_) {
      visit(
          Tile{run.sample, run.channel + first, std::min(tile_channels_, run.channels - first), run.pixel, run.pixels});
    }
  }

  void load(core::NormTensor tensor, const void* from, const Tile& tile, void* staged) const;
  void store(core::NormTensor tensor, void* to, const Tile& tile, const void* staged) const;
  void store_fp8(void* y, const Tile& tile, const float* staged, float factor) const;

 private:
  Share share(Index task) const;
  Index byte_offset(core::NormTensor tensor, const Tile& tile) const;
  std::array<vector::Loop, 3> loops(core::NormTensor tensor, const Tile& tile) const;

  core::NormLayout layout_;
  vector::Copier copier_;
  Index element_bytes_;
  int threads_;
  Index tile_channels_, tile_pixels_, share_channels_, channel_blocks_, chunk_, splits_;
};

}  // namespace haloconv::cpu::norm
