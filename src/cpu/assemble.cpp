// Both directions work on tiles of some channels by some pixels of a row, which are staged in the arithmetic's type.

#include "cpu/assemble.hpp"

#include <algorithm>
#include <utility>

#include "cpu/norm/rows.hpp"
#include "cpu/thread_pool.hpp"
#include "cpu/vector_set.hpp"

namespace haloconv::cpu {
namespace {

using core::Index;
using core::Part;
using core::View;

constexpr Index kTileElements = 2048, kLeastTaskElements = 1 << 15;

struct Tile {
  Index sample, first_channel, channels, depth, height, first_pixel, pixels;
};

// A tile's values, in the order of the tensors' memory so that copies are vectorised.
template <class Real>
class Stage {
 public:
  Stage(const core::Assembly& assembly, const core::Cpu& cpu, const Tile& tile)
      : copier_(copier_of(cpu.vectors, assembly.dtype)),
        element_bytes_(size_of(assembly.dtype)),
        channels_(tile.channels),
        channels_last_(is_channels_last(assembly.assembled)),
        channel_step_(channels_last_ ? 1 : tile.pixels),
        pixel_step_(channels_last_ ? tile.channels : 1) {}

  // All the channels of `count` pixels, which lie `step` apart in the tensor from the position `at`.
  struct Run {
    std::array<Index, 5> at;
    Index count, step = 1;
  };
  void load(const void* tensor, const View& view, const Run& run) {
    copier_.load(loops(view, run).data(), static_cast<const std::byte*>(tensor) + bytes_to(view, run), values_.data());
  }
  void store(void* tensor, const View& view, const Run& run) const {
    copier_.store(loops(view, run).data(), values_.data(), static_cast<std::byte*>(tensor) + bytes_to(view, run));
  }

  Real& at(Index channel, Index pixel) { return values_[channel * channel_step_ + pixel * pixel_step_]; }

  template <class Visit>
  void for_each(Index pixels, const Visit& visit) {
    for (Index outer = 0; outer < (channels_last_ ? pixels : channels_); ++outer) {
      if (channels_last_) {
        for (Index channel = 0; channel < channels_; ++channel) visit(at(channel, outer), channel, outer);
      } else {
        for (Index pixel = 0; pixel < pixels; ++pixel) visit(at(outer, pixel), outer, pixel);
      }
    }
  }

  template <class Visit>
  void for_each_row(Index pixels, const Visit& visit) {
    if (channels_last_) return visit(values_.data(), channels_ * pixels);
    for (Index channel = 0; channel < channels_; ++channel) visit(&at(channel, 0), pixels);
  }

 private:
  std::array<vector::Loop, 3> loops(const View& view, const Run& run) const {
    const vector::Loop channels{channels_, view.strides[1], channel_step_};
    const vector::Loop pixels{run.count, run.count > 1 ? run.step * view.strides[4] : 1, pixel_step_};
    return {channels_last_ ? channels : pixels, channels_last_ ? pixels : channels, {1, 0, 0}};
  }
  Index bytes_to(const View& view, const Run& run) const {
    Index offset = 0;
    for (int axis = 0; axis < 5; ++axis) offset += run.at[axis] * view.strides[axis];
    return offset * element_bytes_;
  }

  const vector::Copier& copier_;
  Index element_bytes_, channels_;
  bool channels_last_;
  Index channel_step_, pixel_step_;
  std::array<Real, kTileElements> values_;
};

template <class Visit>
void for_each_tile(const std::array<Index, 5>& sizes, bool channels_last, int threads, const Visit& visit) {
  const Index channels = std::min<Index>(sizes[1], channels_last ? 128 : 8);
  const Index pixels = std::min(sizes[4], kTileElements / channels);
  const Index channel_tiles = core::ceil_div(sizes[1], channels), pixel_tiles = core::ceil_div(sizes[4], pixels);
  const Index tiles = sizes[0] * channel_tiles * sizes[2] * sizes[3] * pixel_tiles;
  const Index share = core::ceil_div(kLeastTaskElements, channels * pixels);
  parallel_for(core::ceil_div(tiles, share), threads, [&](Index task, int /*slot*/) {
    for (Index number = task * share; number < std::min(tiles, (task + 1) * share); ++number) {
      Index rest = number;
      const auto digit = [&](Index radix) { return std::exchange(rest, rest / radix) % radix; };
      Tile tile{};
      if (channels_last) tile.first_channel = digit(channel_tiles) * channels;
      tile.first_pixel = digit(pixel_tiles) * pixels;
      tile.height = digit(sizes[3]);
      tile.depth = digit(sizes[2]);
      if (!channels_last) tile.first_channel = digit(channel_tiles) * channels;
      tile.sample = rest;
      tile.channels = std::min(channels, sizes[1] - tile.first_channel);
      tile.pixels = std::min(pixels, sizes[4] - tile.first_pixel);
      visit(tile);
    }
  });
}

// Calls visit(i, position(i), length) for each longest run of i in [0, count) whose positions lie `step` apart.
// Negative positions are left out.
template <class Position, class Visit>
void for_each_run(Index count, Index step, const Position& position, const Visit& visit) {
  for (Index begin = 0, end = 0; begin < count; begin = end) {
    const Index first = position(begin);
    for (end = begin + 1; first >= 0 && end < count && position(end) - first == (end - begin) * step;) ++end;
    if (first >= 0) visit(begin, first, end - begin);
  }
}

template <class Real>
void change_values(const Part& part, const core::FusedBuffers& fused, const Tile& tile, Index pixels,
                   Stage<Real>& stage) {
  if (part.scaling != core::Scaling::none) {
    const Index first =
        (part.scaling == core::Scaling::sample ? tile.sample * part.view.sizes[1] : 0) + tile.first_channel;
    const Real* const scale = static_cast<const Real*>(fused.scale) + first;
    const Real* const shift = static_cast<const Real*>(fused.shift) + first;
    // In double the product of two floats is exact, so this rounds as a GPU's multiply-add does.
    stage.for_each(pixels, [&](Real& value, Index c, Index) { value = Real(double{value} * scale[c] + shift[c]); });
  }
  stage.for_each_row(pixels, [&](Real* row, Index size) { norm::activate(part.activation, row, size); });
}

// The tile has the part's channels, and the assembled tensor's pixels.
template <class Real>
void assemble_tile(const core::Assembly& assembly, const Part& part, const core::Cpu& cpu, const Tile& tile,
                   const void* from, const core::FusedBuffers& fused, void* to) {
  const auto source = [&](int axis, Index position) {
    const Index upsampled = part.axes[axis].source_of(position), repeat = part.axes[axis].repeat;
    return upsampled < 0 || repeat == 1 ? upsampled : upsampled / repeat;
  };
  const Index depth = source(0, tile.depth), height = source(1, tile.height), repeat = part.axes[2].repeat;
  if (depth < 0 || height < 0) return;
  Stage<Real> stage(assembly, cpu, tile);
  for (Index phase = 0; phase < std::min(repeat, tile.pixels); ++phase) {
    const auto pixel = [&](Index i) { return tile.first_pixel + phase + i * repeat; };
    const auto copy = [&](Index i, Index width, Index count) {
      stage.load(from, part.view, {{tile.sample, tile.first_channel, depth, height, width}, count});
      change_values(part, fused, tile, count, stage);
      stage.store(
          to, assembly.assembled,
          {{tile.sample, part.first_channel + tile.first_channel, tile.depth, tile.height, pixel(i)}, count, repeat});
    };
    for_each_run(
        core::ceil_div(tile.pixels - phase, repeat), 1, [&](Index i) { return source(2, pixel(i)); }, copy);
  }
}

template <class Real>
void fold_tile(const core::Assembly& assembly, const Part& part, const core::Cpu& cpu, const Tile& tile,
               const void* from, Real beta, void* to) {
  Stage<Real> sums(assembly, cpu, tile), terms(assembly, cpu, tile);
  const typename Stage<Real>::Run whole{{tile.sample, tile.first_channel, tile.depth, tile.height, tile.first_pixel},
                                        tile.pixels};
  if (beta != 0) sums.load(to, part.view, whole);
  sums.for_each(tile.pixels, [&](Real& sum, Index, Index) { sum = beta != 0 ? beta * sum : 0; });

  const auto depths = part.axes[0].copies_of(tile.depth), heights = part.axes[1].copies_of(tile.height);
  const Index repeat = part.axes[2].repeat;
  const auto add = [&](Index first_pixel, Index width, Index count) {
    for (Index d = 0; d < depths.size(); ++d) {
      for (Index h = 0; h < heights.size(); ++h) {
        terms.load(
            from, assembly.assembled,
            {{tile.sample, part.first_channel + tile.first_channel, depths[d], heights[h], width}, count, repeat});
        terms.for_each(count, [&](Real term, Index c, Index pixel) { sums.at(c, first_pixel + pixel) += term; });
      }
    }
  };
  // The copies inside are evenly spaced. Only pixels near an end have more.
  for (Index i = 0; i < repeat; ++i) add(0, part.axes[2].copies_of(tile.first_pixel)[i], tile.pixels);
  for (Index pixel = 0; pixel < tile.pixels; ++pixel) {
    const auto widths = part.axes[2].copies_of(tile.first_pixel + pixel);
    for (Index i = repeat; i < widths.size(); ++i) add(pixel, widths[i], 1);
  }
  sums.store(to, part.view, whole);
}

}  // namespace

void assemble(const core::Assembly& assembly, const core::Cpu& cpu, const void* x, const core::FusedBuffers& fused,
              void* assembled) {
  const auto run = assembly.dtype == core::DType::f64 ? assemble_tile<double> : assemble_tile<float>;
  for (const Part& part : assembly.parts) {
    auto sizes = assembly.assembled.sizes;
    sizes[1] = part.view.sizes[1];
    for_each_tile(sizes, is_channels_last(assembly.assembled), cpu.threads, [&](const Tile& tile) {
      run(assembly, part, cpu, tile, part.is_x2 ? fused.x2 : x, fused, assembled);
    });
  }
}

void fold(const core::Assembly& assembly, const core::Cpu& cpu, const void* assembled, const core::Buffers& buffers) {
  for (const Part& part : assembly.parts) {
    void* const to = part.is_x2 ? buffers.fused.x2_gradient : buffers.output;
    for_each_tile(part.view.sizes, is_channels_last(assembly.assembled), cpu.threads, [&](const Tile& tile) {
      if (assembly.dtype == core::DType::f64) return fold_tile(assembly, part, cpu, tile, assembled, buffers.beta, to);
      fold_tile(assembly, part, cpu, tile, assembled, static_cast<float>(buffers.beta), to);
    });
  }
}

}  // namespace haloconv::cpu
