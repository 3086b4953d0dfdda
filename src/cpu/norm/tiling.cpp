#include "cpu/norm/tiling.hpp"

#include "cpu/vector_set.hpp"

namespace haloconv::cpu::norm {
namespace {

constexpr Index kWantedTasks = 256, kLeastTaskElements = 16384;
// In a norm over channels: rows long enough for the prefetcher, and few enough pixels to stay cached between passes.
constexpr Index kRunPixels = 256;

}  // namespace

Tiling::Tiling(const core::Norm& norm, const core::Cpu& cpu)
    : layout_(layout_of(norm)),
      copier_(copier_of(cpu.vectors, norm.dtype)),
      element_bytes_(size_of(norm.dtype)),
      threads_(norm.view(core::kNormX).elements() > kLeastTaskElements ? cpu.threads : 1) {
  const Index most_channels = std::min(channels(), kTileChannels);
  const Index most_pixels = layout_.channels_inner ? kTileElements / most_channels / 8 * 8
                            : norm.over_channels() ? kRunPixels
                                                   : kTileElements;
  tile_pixels_ = std::min(layout_.pixel_sizes[0], most_pixels);
  tile_channels_ = std::min(most_channels, kTileElements / tile_pixels_);
  share_channels_ = norm.over_channels() ? channels() : tile_channels_;
  channel_blocks_ = core::ceil_div(channels(), share_channels_);
  const Index pixels = layout_.pixels(), unsplit = std::max<Index>(samples(), 1) * channel_blocks_;
  const Index wanted =
      std::max<Index>(1, std::min(kWantedTasks / unsplit, pixels * share_channels_ / kLeastTaskElements));
  chunk_ = core::round_up(core::ceil_div(pixels, wanted), tile_pixels_);
  splits_ = core::ceil_div(pixels, chunk_);
  reserve_threads(threads_);
}

Share Tiling::share(Index task) const {
  const Index split = task % splits_, channel = task / splits_ % channel_blocks_ * share_channels_;
  return {task / splits_ / channel_blocks_,
          channel,
          std::min(share_channels_, channels() - channel),
          split,
          split * chunk_,
          std::min(layout_.pixels(), (split + 1) * chunk_)};
}

Index Tiling::byte_offset(core::NormTensor tensor, const Tile& tile) const {
  const auto& steps = layout_.steps[tensor];
  Index offset = tile.sample * steps.sample + tile.channel * steps.channel, rest = tile.pixel;
  for (int axis = 0; axis < 3; rest /= layout_.pixel_sizes[axis++]) {
    offset += rest % layout_.pixel_sizes[axis] * steps.pixel[axis];
  }
  return offset * element_bytes_;
}

std::array<vector::Loop, 3> Tiling::loops(core::NormTensor tensor, const Tile& tile) const {
  const auto& steps = layout_.steps[tensor];
  const vector::Loop pixels{tile.pixels, steps.pixel[0], 1}, rows{tile.channels, steps.channel, pitch()}, once{1, 0, 0};
  return steps.channel == 1 ? std::array{rows, pixels, once} : std::array{pixels, rows, once};
}

void Tiling::load(core::NormTensor tensor, const void* from, const Tile& tile, void* staged) const {
  copier_.load(loops(tensor, tile).data(), static_cast<const std::byte*>(from) + byte_offset(tensor, tile), staged);
}

void Tiling::store(core::NormTensor tensor, void* to, const Tile& tile, const void* staged) const {
  copier_.store(loops(tensor, tile).data(), staged, static_cast<std::byte*>(to) + byte_offset(tensor, tile));
}

void Tiling::store_fp8(void* y, const Tile& tile, const float* staged, float factor) const {
  const auto& steps = layout_.steps[core::kNormY];
  auto* const first = static_cast<std::uint8_t*>(y) + byte_offset(core::kNormY, tile) / element_bytes_;
  for (Index row = 0; row < tile.channels; ++row) {
    for (Index i = 0; i < tile.pixels; ++i)
      first[row * steps.channel + i * steps.pixel[0]] = core::to_e4m3(staged[row * pitch() + i] * factor);
  }
}

}  // namespace haloconv::cpu::norm
