#include "cuda/pool.hpp"

#include <fmt/core.h>

#include <bit>

#include "pool/params.h"

namespace haloconv::cuda {
namespace {

using core::Index;
using core::Pool;
using kernels::divisor_of;

constexpr Index kVectorBytes = 16;
// A thread's indices then fill one sector.
constexpr Index kMostIndices = 4;

// Along the width, whole vectors of x must map to whole vectors of y.
Index positions_of(const Pool& pool) {
  const Index stride = pool.stride[2], width = pool.output()[2];
  if (pool.channels_last || !std::has_single_bit(static_cast<std::uint64_t>(stride))) return 1;
  Index of_y = std::min(kVectorBytes / size_of(pool.dtype) / stride, kMostIndices);
  while (of_y > 0 && (width % of_y != 0 || pool.input[2] != width * stride)) of_y /= 2;
  return std::max<Index>(pool.gradient ? of_y * stride : of_y, 1);
}

Index channels_of(const Pool& pool) {
  if (!pool.channels_last) return 1;
  Index count = kVectorBytes / size_of(pool.dtype);
  while (pool.c % count != 0 || (pool.is_max && count > kMostIndices)) count /= 2;
  return count;
}

// Rows share their indexing, and where windows overlap their loads too.
Index rows_of(const Pool& pool, Index each) {
  constexpr Index kMostRows = 8;
  const Index most_sums = pool.gradient ? (pool.channels_last ? 32 : 16) : (pool.stride[1] == 1 ? 16 : 8);
  const Index unit = pool.gradient ? pool.stride[1] : 1;
  const Index load = each * (pool.is_max ? 2 : 1) * (pool.gradient ? 1 : pool.window[0]);
  return pool.input[1] == 1 ? unit : std::max<Index>(std::min(most_sums / load, kMostRows) / unit, 1) * unit;
}

bool has_one_divisor(const Pool& pool) {
  return !pool.is_max && !pool.rounds_up && (pool.counts_padding || pool.pad == core::Axes{});
}

}  // namespace

Recipe pool_recipe(const Pool& pool) {
  const Index positions = positions_of(pool), each = channels_of(pool), channels = pool.channels_last ? pool.c : 1;
  const core::Axes output = pool.output(), written = pool.gradient ? pool.input : output;
  const Index rows = rows_of(pool, positions * each), bands = core::ceil_div(written[1], rows);
  const Index threads = pool.n * pool.c * written[0] * bands * written[2] / positions / each;
  kernels::pool::PoolParams params{.channels = static_cast<int>(channels),
                                   .vectors = divisor_of(channels / each),
                                   .slots = divisor_of(written[2] / positions),
                                   .bands = divisor_of(bands),
                                   .planes = divisor_of(written[0]),
                                   .threads = static_cast<int>(threads),
                                   .counts_padding = pool.counts_padding};
  std::string windows;
  for (int axis = 0; axis < 3; ++axis) {
    params.x_size[axis] = static_cast<int>(pool.input[axis]), params.y_size[axis] = static_cast<int>(output[axis]);
    windows += fmt::format("{{{}, {}, {}}}, ", pool.window[axis], pool.stride[axis], pool.pad[axis]);
  }
  Launch launch{.kernel = {"pool/pool.cuh", pool.gradient ? "pool::Gradient" : "pool::Forward"},
                .grid = {core::ceil_div(threads, Index{kernels::pool::kBlockThreads}), 1, 1},
                .threads = kernels::pool::kBlockThreads};
  launch.kernel.with_type("T", name(pool.dtype)).with("kMax", pool.is_max ? 1 : 0);
  launch.kernel.with("kUniform", has_one_divisor(pool));
  launch.kernel.with("kChannelsLast", pool.channels_last)
      .with("kRows", rows)
      .with("kPositions", positions)
      .with("kChannels", each);
  launch.kernel.spec += fmt::format(
      "  static constexpr pool::Window window(int axis) {{ const pool::Window all[]{{{}}}; return all[axis]; }}\n",
      windows);
  launch.set_params(params);
  return {.launches = {std::move(launch)}};
}

}  // namespace haloconv::cuda
