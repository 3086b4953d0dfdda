#include "cuda/norm/recipes.hpp"

#include <algorithm>
#include <limits>

#include "core/error.hpp"
#include "cuda/families/ordinary_cores.hpp"
#include "cuda/norm/sweep.hpp"

namespace haloconv::cuda {
namespace {

namespace device = kernels::norm;
using core::Index;
using core::Norm;
using core::NormKind;
using device::Source;
using norm::Sweep;

device::Terms terms_of(const Norm& norm, Source source) {
  const auto channels = static_cast<int>(norm.channels());
  return {.source = source,
          .statistics_per_sample = norm.shares_statistics() ? 0 : static_cast<int>(channels / norm.group_channels()),
          .group = kernels::divisor_of(norm.group_channels()),
          .parameters_per_sample = norm.per_sample ? channels : 0,
          .weight = norm.weight,
          .bias = norm.bias,
          .narrow = norm.narrow_parameters,
          .saves = norm.saved,
          .narrow_saved = source == Source::saved_variance ? norm.narrow_parameters : norm.narrow_saved,
          .y_scale = norm.y_scale,
          .eps = norm.eps,
          .factor = norm.factor,
          .slope = norm.activation.slope};
}

template <class Params>
void add(Recipe& recipe, Launch launch, std::string_view file, std::string_view name, const Params& params) {
  launch.kernel.header = fmt::format("norm/{}.cuh", file);
  launch.kernel.name = fmt::format("norm::{}", name);
  launch.set_params(params);
  recipe.launches.push_back(std::move(launch));
}

// Pools the sweep's partial sums over `width` channels, and over all samples or none.
device::Pool pool_of(const Sweep& sweep, Index width, bool over_samples) {
  const Index channels = sweep.walk.channels,
              members = (over_samples ? sweep.samples : 1) * width * sweep.walk.splits.value;
  const Index sets = (over_samples ? 1 : sweep.samples) * (channels / width);
  // With many sets, smaller teams keep the launch within one wave.
  constexpr Index kEnoughThreads = 1 << 16, kMostLoads = 8;
  const Index wanted = std::max(kEnoughThreads / std::max<Index>(sets, 1), members / kMostLoads);
  const kernels::Teams teams = teams_of(device::kBlockThreads, std::min(members, wanted), false);
  if (std::max(members, sets / teams.count) > std::numeric_limits<int>::max() / 2) {
    core::refuse("n is {}: with c={}, that is more sums than a GPU's grid holds", sweep.samples, channels);
  }
  return {teams,
          sets,
          static_cast<int>(members),
          static_cast<int>(channels),
          sweep.walk.splits,
          kernels::divisor_of(width),
          sweep.pixels,
          sweep.chunk_pixels};
}

Index blocks_of(const device::Pool& pool) { return core::ceil_div(pool.sets, pool.teams.count); }

Launch pooling(const Norm& norm, Index blocks) {
  return {.kernel = kernel_on(norm.dtype, "", ""),
          .grid = {blocks, 1, 1},
          .threads = device::kBlockThreads,
          .shared_bytes = device::kBlockThreads * 3 * sum_bytes(norm.dtype),
          .starts_early = true};
}

void add_pool_of_moments(Recipe& recipe, const Norm& norm, const Sweep& sweep, Source source, Source destination) {
  const device::Pool pool = pool_of(sweep, norm.group_channels(), norm.shares_statistics());
  const auto count = static_cast<double>(norm.population());
  const bool updates = norm.updates_running && count > 1;
  const device::PoolMomentsParams params{
      pool, source, destination, updates, norm.narrow_parameters, updates ? count / (count - 1) : 1};
  add(recipe, pooling(norm, blocks_of(pool)), "pool", "PoolMoments", params);
}

// Any activation of `norm` is applied in place first.
void add_moments(Recipe& recipe, const Norm& norm, const core::Gpu& gpu, bool in_place, Source destination) {
  const Sweep sweep = norm::channel_sweep(norm, gpu, true);
  const bool whole =
      !norm.updates_running && pool_of(sweep, norm.group_channels(), norm.shares_statistics()).members == 1;
  add(recipe, sweep.launch, "forward", "Moments",
      device::SweepParams{sweep.walk, terms_of(norm, Source::none), in_place, whole ? destination : Source::scratch});
  if (whole) return;
  add_pool_of_moments(recipe, norm, sweep, Source::scratch, destination);
  recipe.scratch_bytes = 2 * sweep.partials() * sum_bytes(norm.dtype);
}

void add_apply(Recipe& recipe, const Norm& norm, const core::Gpu& gpu, bool in_place, Source source) {
  const Sweep sweep = norm::channel_sweep(norm, gpu, false);
  add(recipe, sweep.launch, "forward", "Apply", device::SweepParams{sweep.walk, terms_of(norm, source), in_place});
}

void add_factors(Recipe& recipe, const Norm& norm, Source source) {
  const Index count = norm.samples() * norm.channels();
  add(recipe, pooling(norm, core::ceil_div(count, device::kBlockThreads)), "pool", "Factors",
      device::FactorsParams{terms_of(norm, source), count, norm.channels()});
}

// As if one had left the sums that a convolution has.
Sweep sweep_of_given(const Norm& norm) {
  Sweep given{.samples = norm.samples(), .pixels = norm.pixels(), .chunk_pixels = norm.pixels()};
  given.walk.channels = static_cast<int>(norm.channels());
  given.walk.splits = kernels::divisor_of(1);
  return given;
}

// Returns where the statistics then are.
Source add_statistics(Recipe& recipe, const Norm& norm, const core::Gpu& gpu) {
  if (!norm.measures()) return norm.kind == NormKind::running ? Source::running : Source::none;
  if (norm.moments && norm.kind == NormKind::instance) return Source::moments;
  if (norm.moments) {
    add_pool_of_moments(recipe, norm, sweep_of_given(norm), Source::moments, Source::statistics);
  } else {
    Norm plain = norm;
    plain.activation = {};
    plain.residual = plain.fp8 = false;
    add_moments(recipe, plain, gpu, false, Source::statistics);
  }
  return Source::statistics;
}

void add_pixel_pass(Recipe& recipe, const Norm& norm, const Sweep& sweep, device::SweepParams params) {
  const auto [weight, eps, limit] = pixel_scale(norm);
  params.walk = sweep.walk;
  add(recipe, sweep.launch, "pixel", norm.backward() ? "PixelBackward" : "PixelForward",
      device::PixelParams{params, weight, eps, limit, norm.gradients.of_parameters() && !sweep.leaves_sums});
}

device::XGradientSum x_gradient_sum(const Norm& norm) {
  if (!norm.gradients.x_sum) return device::XGradientSum::unwanted;
  if (!norm.measures()) return device::XGradientSum::direct;
  return norm.x_gradient_sums_to_zero() ? device::XGradientSum::zero : device::XGradientSum::corrected;
}

void add_pools_of_gradients(Recipe& recipe, const Norm& norm, const Sweep& sweep, const device::SweepParams& shared) {
  device::PoolGradientsParams params{.corrections = pool_of(sweep, norm.group_channels(), norm.shares_statistics()),
                                     .parameters = pool_of(sweep, 1, !norm.per_sample),
                                     .terms = shared.terms,
                                     .weight_gradient = norm.gradients.weight,
                                     .bias_gradient = norm.gradients.bias,
                                     .x_gradient_sum = x_gradient_sum(norm),
                                     .scratch_offset = shared.scratch_offset,
                                     .inverse_count = 1 / static_cast<double>(std::max<Index>(norm.population(), 1)),
                                     .given_sums = norm.sums ? norm.samples() * norm.channels() : 0};
  const auto add_blocks = [&](Index for_corrections, Index for_parameters) {
    params.correction_blocks = static_cast<int>(for_corrections);
    add(recipe, pooling(norm, for_corrections + for_parameters), "pool", "PoolGradients", params);
  };
  if (params.x_gradient_sum == device::XGradientSum::corrected) {
    add_blocks(blocks_of(params.corrections), 0);
    add_blocks(0, blocks_of(params.parameters));
  } else {
    add_blocks(shared.corrected ? blocks_of(params.corrections) : 0,
               norm.gradients.of_parameters() ? blocks_of(params.parameters) : 0);
  }
}

Source source_in_backward(const Norm& norm) {
  if (!norm.has_statistics()) return Source::none;
  if (norm.saved) return norm.reads_running() ? Source::saved_variance : Source::saved;
  return Source::statistics;
}

// The scratch holds the partial sums of `sums`, and then `rest` numbers.
device::SweepParams start_backward(Recipe& recipe, const Norm& norm, const Sweep& sums, Index rest) {
  const device::SweepParams params{.walk = sums.walk,
                                   .terms = terms_of(norm, source_in_backward(norm)),
                                   .x_gradient = norm.gradients.x,
                                   .residual_gradient = norm.gradients.residual,
                                   .corrected = norm.measures() && norm.gradients.x,
                                   .scratch_offset = device::kSumsPitch * sums.partials(),
                                   .means_offset = core::round_up(norm.samples() * norm.pixels(), 8)};
  if (params.corrected || norm.gradients.of_parameters())
    recipe.scratch_bytes = (params.scratch_offset + rest) * sum_bytes(norm.dtype);
  return params;
}

void add_gradient_sums(Recipe& recipe, const Norm& norm, Sweep sums, const device::SweepParams& params) {
  sums.launch.kernel.with("kPixelScales", norm.over_channels() ? 1 : 0);
  sums.launch.kernel.with("kPixelMeans", norm.kind == NormKind::layer ? 1 : 0);
  add(recipe, sums.launch, "backward", "GradientSums", params);
}

// Where a team cannot hold the sums of all its channels, it leaves each pixel's scale and mean for a second pass.
Recipe backward_over_channels(const Norm& norm, const core::Gpu& gpu) {
  Recipe recipe;
  const Sweep pixels = norm::pixel_sweep(norm, gpu);
  const Sweep sums = pixels.leaves_sums ? pixels : norm::channel_sweep(norm, gpu, true);
  const Index kept = pixels.leaves_sums ? 0 : 2 * core::round_up(norm.samples() * norm.pixels(), 8);
  const device::SweepParams params = start_backward(recipe, norm, sums, kept);
  add_pixel_pass(recipe, norm, pixels, params);
  if (!norm.gradients.of_parameters()) return recipe;
  if (!pixels.leaves_sums) add_gradient_sums(recipe, norm, sums, params);
  add_pools_of_gradients(recipe, norm, sums, params);
  return recipe;
}

Recipe backward(const Norm& norm, const core::Gpu& gpu) {
  if (norm.over_channels()) return backward_over_channels(norm, gpu);
  Recipe recipe;
  const Sweep sums = norm.sums ? sweep_of_given(norm) : norm::channel_sweep(norm, gpu, true);
  device::SweepParams params = start_backward(recipe, norm, sums, 2 * norm.statistics());
  if (params.corrected || norm.gradients.of_parameters()) {
    if (!norm.sums) add_gradient_sums(recipe, norm, sums, params);
    add_pools_of_gradients(recipe, norm, sums, params);
  }
  if (norm.gradients.of_tensors()) {
    const Sweep sweep = norm::channel_sweep(norm, gpu, false);
    params.walk = sweep.walk;
    add(recipe, sweep.launch, "backward", "ApplyGradient", params);
  }
  return recipe;
}

}  // namespace

Recipe norm_recipe(const Norm& norm, const core::Gpu& gpu) {
  if (norm.fp8 && gpu.arch < 89) core::refuse("fp8 is set, but sm_{} has no fp8", gpu.arch);
  if (norm.backward()) return backward(norm, gpu);
  Recipe recipe;
  if (norm.over_channels()) {
    add_pixel_pass(recipe, norm, norm::pixel_sweep(norm, gpu), {.terms = terms_of(norm, Source::none)});
  } else if (norm.factors) {
    add_factors(recipe, norm, add_statistics(recipe, norm, gpu));
  } else {
    add_apply(recipe, norm, gpu, false, add_statistics(recipe, norm, gpu));
  }
  recipe.scratch_bytes += norm.pair_bytes();
  return recipe;
}

kernels::Operands norm_operands(const Norm& norm, const core::NormBuffers& buffers) {
  const auto either = [&](const void* forward, void* backward) {
    return norm.backward() ? backward : const_cast<void*>(forward);
  };
  kernels::Operands operands{.image = buffers.x,
                             .other = norm.backward() ? buffers.y_gradient : buffers.y_scale,
                             .bias = buffers.bias,
                             .output = either(buffers.y, buffers.x_gradient),
                             .scratch = buffers.workspace,
                             .alpha = buffers.momentum};
  operands.extra[device::kWeight] = const_cast<void*>(buffers.weight);
  operands.extra[device::kStatistics] = buffers.statistics;
  operands.extra[kernels::kResidual] = const_cast<void*>(buffers.residual);
  operands.extra[device::kWeightGradient] = either(buffers.running_mean, buffers.weight_gradient);
  operands.extra[device::kBiasGradient] = either(buffers.running_variance, buffers.bias_gradient);
  operands.extra[device::kResidualGradient] = either(buffers.moments, buffers.residual_gradient);
  operands.extra[device::kXGradientSum] = buffers.x_gradient_sum;
  if (norm.sums) operands.extra[device::kGivenSums] = const_cast<void*>(buffers.moments);
  if (norm.factors) operands.output = buffers.scale, operands.extra[device::kShiftFactor] = buffers.shift;
  if (norm.saved) {
    operands.extra[device::kSavedMean] = norm.reads_running() ? buffers.running_mean : buffers.mean;
    operands.extra[device::kSavedSpread] = norm.reads_running() ? buffers.running_variance : buffers.inverse_deviation;
  }
  if (norm.saved && !norm.backward()) {
    operands.extra[device::kStatistics] = buffers.workspace;
    operands.scratch = static_cast<std::byte*>(buffers.workspace) + norm.pair_bytes();
  }
  return operands;
}

Recipe finish_output(const core::View& output, core::DType dtype, int align, core::Activation activation, bool moments,
                     const core::Gpu& gpu) {
  Recipe recipe;
  if (output.elements() == 0) return recipe;
  const Norm norm = in_place_norm(moments ? NormKind::instance : NormKind::scale, output, dtype, align, activation);
  if (moments) {
    add_moments(recipe, norm, gpu, true, Source::moments);
  } else if (activation) {
    add_apply(recipe, norm, gpu, true, Source::none);
  }
  return recipe;
}

}  // namespace haloconv::cuda
