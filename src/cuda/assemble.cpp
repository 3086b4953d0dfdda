#include "cuda/assemble.hpp"

#include <algorithm>
#include <bit>

#include "cuda/families/ordinary_cores.hpp"
#include "fusion/params.h"

namespace haloconv::cuda {
namespace {

using core::Assembly;
using core::Index;
using core::Part;
using core::View;
using kernels::fusion::kBlockThreads;
using kernels::fusion::kVectorBytes;
using kernels::fusion::MoveParams;

// Below this, a kernel's sums and differences of coordinates fit 32 bits.
constexpr Index kNarrowLimit = Index{1} << 29;

kernels::fusion::Radix radix_of(Index value) { return {kernels::divisor_of(std::min(value, kNarrowLimit)), value}; }

Index vector_channels(const Assembly& assembly) { return kVectorBytes / size_of(assembly.dtype); }

Index vectors_of(const Assembly& assembly, const Part& part) {
  const Index count = vector_channels(assembly);
  return core::ceil_div(part.first_channel % count + part.view.sizes[1], count);
}

bool has_vectors(const View& view, Index channels, int align) {
  for (const int axis : {0, 2, 3, 4}) {
    if (view.sizes[axis] > 1 && view.strides[axis] % channels != 0) return false;
  }
  return align >= kVectorBytes && view.strides[1] == 1;
}

// The positions that are written, and how many pixels and vectors of them make a tile.
struct Walk {
  core::Axes origin{}, size{};
  Index lanes = 1, tile_vectors = 1, tile_pixels = 1;
};

Launch moving(const Assembly& assembly, const Part& part, int assembled_align, const Walk& walk, Kernel kernel) {
  const View& assembled = assembly.assembled;
  const Index count = vector_channels(assembly), channels = part.view.sizes[1], pixels = core::product(walk.size);
  MoveParams p{.first_channel = part.first_channel,
               .channels = channels,
               .pixels = pixels,
               .height = radix_of(walk.size[1]),
               .width = radix_of(walk.size[2]),
               .channel_tiles = radix_of(core::ceil_div(vectors_of(assembly, part), walk.tile_vectors)),
               .pixel_tiles = radix_of(core::ceil_div(pixels, walk.tile_pixels)),
               .scale_stride = part.scaling == core::Scaling::sample ? channels : 0,
               .slope = part.activation.slope};
  p.tiles = assembled.sizes[0] * p.channel_tiles.wide * p.pixel_tiles.wide;
  std::ranges::copy(part.axes, p.axes);
  std::ranges::transform(part.axes, p.repeats, [](const auto& axis) { return radix_of(axis.repeat); });
  std::ranges::copy(part.view.strides, p.part_strides);
  std::ranges::copy(assembled.strides, p.assembled_strides);
  std::ranges::copy(walk.origin, p.origin);
  p.first_sample = assembly.origin[0];
  Index longest = std::max<Index>({p.tiles, pixels, std::ranges::max(assembled.sizes)});
  for (int a = 0; a < 3; ++a) {
    p.assembled_offset -= assembly.origin[2 + a] * assembled.strides[2 + a];
    longest = std::max<Index>(longest, part.axes[a].pad + part.axes[a].length + part.axes[a].pad_end);
  }

  const bool starts_whole = part.first_channel % count == 0;
  kernel.with("kWide", longest >= kNarrowLimit)
      .with("kLanes", walk.lanes)
      .with("kRagged", !starts_whole || channels % count != 0)
      .with("kPartVectors", starts_whole && has_vectors(part.view, count, assembly.align))
      .with("kAssembledVectors", has_vectors(assembled, count, assembled_align))
      .with("kPartByPixel", !is_channels_last(part.view))
      .with("kAssembledByPixel", !is_channels_last(assembled));
  Launch launch{
      .kernel = std::move(kernel), .grid = {std::min<Index>(p.tiles, kNarrowLimit), 1, 1}, .threads = kBlockThreads};
  launch.set_params(p);
  return launch;
}

Index power_of_two_for(Index count, Index most) { return std::bit_ceil<std::uint64_t>(std::min(count, most)); }

}  // namespace

std::optional<Launch> assembling(const Assembly& assembly, const Part& part, int assembled_align) {
  Walk walk;
  for (int a = 0; a < 3; ++a) {
    // The smallest box that holds every copy of the part, which is here taken as one position.
    kernels::fusion::Axis whole = part.axes[a];
    whole.repeat *= whole.size;
    const auto copies = whole.copies_of(Index{0});
    const int first = copies.count[1] > 0 ? 1 : 0, last = copies.count[2] > 0 ? 2 : 0;
    const Index start = assembly.origin[2 + a], end = start + assembly.assembled.sizes[2 + a];
    walk.origin[a] = std::max<Index>(copies.first[first], start);
    walk.size[a] = std::min<Index>(copies.first[last] + copies.count[last], end) - walk.origin[a];
    if (walk.size[a] <= 0) return std::nullopt;
  }
  // Eight lanes cover a line of the cache.
  const Index vectors = vectors_of(assembly, part);
  const auto lanes = static_cast<int>(power_of_two_for(vectors, vectors % 8 == 4 ? 4 : 8));
  walk.lanes = walk.tile_vectors = lanes;
  walk.tile_pixels = kernels::fusion::tile_pixels(lanes);
  Launch launch = moving(assembly, part, assembled_align, walk,
                         kernel_on(assembly.dtype, "fusion/assemble.cuh", "fusion::Assemble")
                             .with("kScales", part.scaling != core::Scaling::none)
                             .with("kActivation", static_cast<int>(part.activation.kind)));
  const bool transposes = lanes > 1 && is_channels_last(part.view) != is_channels_last(assembly.assembled);
  launch.shared_bytes = walk.tile_pixels * kVectorBytes * (1 + (transposes ? kernels::fusion::tile_pitch(lanes) : 0));
  return launch;
}

std::optional<Launch> assembling_gradient(const Assembly& assembly, const Part& part) {
  Walk walk;
  for (int a = 0; a < 3; ++a) {
    const kernels::fusion::Axis& axis = part.axes[a];
    const auto position_at = [&](Index assembled) {
      return std::clamp<Index>((assembled - axis.pad - axis.first) / axis.repeat, 0, axis.size);
    };
    walk.origin[a] = position_at(assembly.origin[2 + a]);
    walk.size[a] = position_at(assembly.origin[2 + a] + assembly.assembled.sizes[2 + a]) - walk.origin[a];
    if (walk.size[a] == 0) return std::nullopt;
  }
  // Several rounds share the work of finding a pixel's copies.
  const Index vectors = vectors_of(assembly, part);
  const bool fills_a_block = !is_channels_last(part.view) && core::product(part.view.spatial()) >= kBlockThreads;
  const Index lanes = fills_a_block ? 1 : power_of_two_for(core::ceil_div(vectors, 2), 8);
  const Index rounds = vectors > 1 ? 2 : 1;
  return moving(
      assembly, part, kVectorBytes, {walk.origin, walk.size, lanes, lanes * rounds, kBlockThreads / lanes},
      kernel_on(assembly.dtype, "fusion/assemble_gradient.cuh", "fusion::AssembleGradient").with("kRounds", rounds));
}

}  // namespace haloconv::cuda
