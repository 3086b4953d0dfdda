// Serves every problem on every GPU, with a handful of kernels a type.

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "cuda/families/ordinary_cores.hpp"
#include "cuda/rates.hpp"

namespace haloconv::cuda {
namespace {

using core::Convolution;
using core::Index;
using core::Pass;
using kernels::general::kBlockThreads;

constexpr Index kMostBlocks = Index{1} << 20;  // The kernels loop over the rest.
constexpr Index kTermsPerThread = 16;

// By Euclid's algorithm, for coprime arguments.
Index inverse_modulo(Index value, Index modulus) {
  Index remainder = modulus, next_remainder = value % modulus, factor = 0, next_factor = 1;
  while (next_remainder != 0) {
    const Index quotient = remainder / next_remainder;
    remainder = std::exchange(next_remainder, remainder - quotient * next_remainder);
    factor = std::exchange(next_factor, factor - quotient * next_factor);
  }
  return factor < 0 ? factor + modulus : factor;
}

kernels::general::Axis axis_of(const Convolution& c, int a) {
  const Index y_size = c.y.sizes[2 + a], stride = c.stride[a], dilation = c.dilation[a];
  if (c.pass == Pass::bias_gradient) return {y_size, y_size, 1, 1, 1, 0, 1, 1, 1, 0};
  const Index gcd = std::gcd(stride, dilation);
  return {.x_size = c.x.sizes[2 + a],
          .y_size = y_size,
          .taps = c.filter()[a],
          .stride = stride,
          .dilation = dilation,
          .pad = c.pad[a],
          .gcd = gcd,
          .tap_step = stride / gcd,
          .y_step = dilation / gcd,
          .inverse = inverse_modulo(dilation / gcd, stride / gcd)};
}

Index bit_floor(Index value) { return static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(value))); }

// The most turns of the loops of one sum: over the taps of each axis, and over the channels.
std::array<Index, 4> loop_counts(const Convolution& c) {
  const bool backward = c.pass == Pass::data_gradient;
  std::array<Index, 4> counts{0, 0, 0, backward ? c.k_per_group() : c.c_per_group()};
  for (int a = 0; a < 3; ++a) {
    const kernels::general::Axis axis = axis_of(c, a);
    counts[a] = backward ? std::min(core::ceil_div(axis.taps, axis.tap_step), core::ceil_div(axis.y_size, axis.y_step))
                         : std::min<Index>(axis.taps, core::ceil_div(axis.x_size, axis.dilation));
  }
  return counts;
}

// The threads that share a sum: a power of two, above 1 only if the sums are long and too few to fill the GPU.
Index useful_shares(const Convolution& c, const core::Gpu& gpu) {
  constexpr Index kThreadsPerMultiprocessor = 2048, kLeastShares = 8, kLeastTerms = 4 * kTermsPerThread;
  const Index outputs = (c.pass == Pass::data_gradient ? c.x : c.y).elements();
  const Index shares =
      std::min(kThreadsPerMultiprocessor * gpu.multiprocessors / outputs, core::product(loop_counts(c)) / kLeastTerms);
  return shares >= kLeastShares ? bit_floor(shares) : 1;
}

// A warp's lanes take neighbours of the innermost loop. The other shares divide the outer loops, which leaves each
// thread long runs of the inner ones.
void deal_loops(kernels::general::GatherParams& p, std::array<Index, 4> counts, Index shares) {
  if (p.channels_innermost == 0) std::rotate(counts.begin(), counts.begin() + 3, counts.end());
  const auto deal = [&](int level, Index most) {
    const Index parts = bit_floor(std::min({counts[level] >> p.share_bits[level], shares, most}));
    p.share_bits[level] += std::countr_zero(static_cast<std::uint64_t>(parts));
    shares /= parts;
  };
  deal(3, 32);
  for (int level = 0; level < 4; ++level) deal(level, shares);
}

Recipe gather(const Convolution& c, const core::Gpu& gpu, Index splits) {
  const bool backward = c.pass == Pass::data_gradient;
  const core::View& image = backward ? c.y : c.x;
  const core::View& output = backward ? c.x : c.y;
  kernels::general::GatherParams p{};
  const AxisOrder order = memory_order(output);
  p.output = numbering_of(output, order);
  for (int a = 0; a < 3; ++a) {
    p.axes[a] = axis_of(c, a);
    p.tap_strides[a] = c.w.strides[2 + a];
  }
  std::ranges::copy(image.strides, p.image_strides);
  p.group_stride = c.groups > 1 ? c.k_per_group() * c.w.strides[0] : 0;
  p.output_channel_stride = c.w.strides[backward ? 1 : 0];
  p.image_channel_stride = c.w.strides[backward ? 0 : 1];
  p.output_channels = backward ? c.c_per_group() : c.k_per_group();
  p.image_channels = backward ? c.k_per_group() : c.c_per_group();
  p.channels_innermost = p.image_channels >= c.filter()[2] / (backward ? p.axes[2].tap_step : 1) ? 1 : 0;
  p.teams = teams_of(kBlockThreads, useful_shares(c, gpu), false);
  p.splits = static_cast<int>(splits);
  const bool shared = p.teams.size > 1;
  if (shared) {
    p.channels_innermost = image.strides[1] == 1 ? 1 : 0;
    deal_loops(p, loop_counts(c), p.teams.size * splits);
  }

  Launch launch;
  launch.kernel = kernel_on(c.dtype, "general/gather.cuh", "general::Gather");
  launch.kernel.with("kBackward", backward ? 1 : 0).with("kShared", shared ? 1 : 0);
  launch.grid = {std::min(core::ceil_div(p.output.count, p.teams.count), kMostBlocks), splits, 1};
  launch.threads = kBlockThreads;
  launch.shared_bytes = shared ? kBlockThreads * sum_bytes(c.dtype) : 0;
  launch.set_params(p);
  Recipe recipe{.launches = {launch}};
  if (splits > 1) add_sum_of_partials(recipe, c.dtype, output, order, splits);
  return recipe;
}

core::View summed_output(const Convolution& c) { return c.pass == Pass::bias_gradient ? bias_view(c) : c.w; }
Index terms_of(const Convolution& c) { return c.batch() * core::product(c.y.spatial()); }

// Adjacent threads read adjacent memory: other channels if those are innermost, else other terms of one sum.
kernels::Teams teams_for(const Convolution& c) {
  const Index channels = c.y.sizes[1];
  const bool interleaved = c.y.strides[1] == 1 && channels >= 8;
  return teams_of(kBlockThreads, std::min<Index>(terms_of(c) / kTermsPerThread, interleaved ? 16 : kBlockThreads),
                  interleaved);
}

// Splits only until the GPU is full, which also bounds the scratch.
Index useful_splits(const Convolution& c, const core::Gpu& gpu) {
  const kernels::Teams teams = teams_for(c);
  const Index blocks = core::ceil_div(summed_output(c).elements(), teams.count);
  return std::min({16 * gpu.multiprocessors / blocks, terms_of(c) / (teams.size * kTermsPerThread), Index{4096}});
}

Recipe correlate(const Convolution& c, Index splits) {
  const bool y_only = c.pass == Pass::bias_gradient;
  const core::View output = summed_output(c);
  kernels::general::CorrelateParams p{};
  p.teams = teams_for(c);
  const AxisOrder order = p.teams.interleaved != 0 ? AxisOrder{1, 0, 4, 3, 2} : AxisOrder{4, 3, 2, 1, 0};
  p.output = numbering_of(output, order);
  for (int a = 0; a < 3; ++a) p.axes[a] = axis_of(c, a);
  if (!y_only) std::ranges::copy(c.x.strides, p.x_strides);
  std::ranges::copy(c.y.strides, p.y_strides);
  p.batch = c.batch();
  p.c_per_group = y_only ? 1 : c.c_per_group();
  p.k_per_group = y_only ? 1 : c.k_per_group();
  p.splits = static_cast<int>(splits);
  p.y_only = y_only ? 1 : 0;

  Launch launch;
  launch.kernel = kernel_on(c.dtype, "general/correlate.cuh", "general::Correlate");
  launch.grid = {std::min(core::ceil_div(p.output.count, p.teams.count), kMostBlocks), splits, 1};
  launch.threads = kBlockThreads;
  launch.shared_bytes = kBlockThreads * sum_bytes(c.dtype);
  launch.set_params(p);
  Recipe recipe{.launches = {launch}};
  if (splits > 1) add_sum_of_partials(recipe, c.dtype, output, order, splits);
  return recipe;
}

bool sums_over_pixels(const Convolution& c) { return c.pass == Pass::weight_gradient || c.pass == Pass::bias_gradient; }

// Each term is two loads that no other shares. A thread waits for its own, so few threads are slow too.
core::Estimate estimate(const Convolution& c, const core::Gpu& gpu, Index splits) {
  constexpr double kTermsPerCycle = 2, kTermsOfAnOutput = 8, kCyclesOfATerm = 100;
  const bool over_pixels = sums_over_pixels(c);
  const double outputs = (over_pixels ? summed_output(c) : c.pass == Pass::data_gradient ? c.x : c.y).elements();
  const double terms = over_pixels ? terms_of(c) : core::product(loop_counts(c));
  const double sharing = over_pixels ? teams_for(c).size : std::min<Index>(useful_shares(c, gpu), kBlockThreads);
  const double busy = outputs * (terms + kTermsOfAnOutput) / (kTermsPerCycle * gpu.multiprocessors);
  const double waiting = kCyclesOfATerm * terms / (sharing * splits);
  return {2 * kFirstLaunchCycles + busy + waiting};
}

core::Candidates candidates(const Convolution& c, const core::Gpu& gpu) {
  core::Candidates result;
  const auto offer = [&](Index splits) {
    result.configs.push_back({"general", {{"splits", splits}}});
    result.estimates.push_back(estimate(c, gpu, splits));
  };
  const Index splits = sums_over_pixels(c) ? useful_splits(c, gpu) : useful_shares(c, gpu) / kBlockThreads;
  const Index fewest = c.is_wgrad_slab ? 2 : 1;
  if (splits > fewest) offer(splits);
  offer(fewest);
  return result;
}

Recipe recipe(const Convolution& c, const core::Gpu& gpu, const core::Config& config) {
  return sums_over_pixels(c) ? correlate(c, config["splits"]) : gather(c, gpu, config["splits"]);
}

}  // namespace

extern const Family kGeneral{"general", candidates, recipe};

}  // namespace haloconv::cuda
