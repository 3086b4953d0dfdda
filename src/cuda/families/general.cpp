// Serves every problem on every GPU, with three kernels a type.

#include <algorithm>
#include <numeric>
#include <utility>

#include "cuda/families/ordinary_cores.hpp"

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

Recipe gather(const Convolution& c) {
  const bool backward = c.pass == Pass::data_gradient;
  const core::View& image = backward ? c.y : c.x;
  const core::View& output = backward ? c.x : c.y;
  kernels::general::GatherParams p{};
  p.output = numbering_of(output, memory_order(output));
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

  Launch launch;
  launch.kernel = kernel_on(c.dtype, "general/gather.cuh", "general::Gather").with("kBackward", backward ? 1 : 0);
  launch.grid = {std::min(core::ceil_div(p.output.count, kBlockThreads), kMostBlocks), 1, 1};
  launch.threads = kBlockThreads;
  launch.set_params(p);
  return {.launches = {launch}};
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

core::Candidates candidates(const Convolution& c, const core::Gpu& gpu) {
  core::Candidates result;
  const Index splits = sums_over_pixels(c) ? useful_splits(c, gpu) : 1;
  if (splits > 1) result.configs.push_back({"general", {{"splits", splits}}});
  result.configs.push_back({"general", {{"splits", 1}}});
  return result;
}

Recipe recipe(const Convolution& c, const core::Gpu&, const core::Config& config) {
  return sums_over_pixels(c) ? correlate(c, config["splits"]) : gather(c);
}

}  // namespace

extern const Family kGeneral{"general", candidates, recipe};

}  // namespace haloconv::cuda
