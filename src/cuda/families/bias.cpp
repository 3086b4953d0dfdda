// The bias gradient at the speed of memory, in either layout.

#include <algorithm>
#include <numeric>
#include <optional>

#include "bias/params.h"
#include "cuda/families/ordinary_cores.hpp"
#include "cuda/rates.hpp"

namespace haloconv::cuda {
namespace {

using core::Convolution;
using core::Index;
using kernels::bias::kBlockThreads;

constexpr Index kMostChannels = Index{1} << 20;
constexpr Index kVectorsPerThread = 8;
// A thread reads so many in about the time of the launch that would add the splits.
constexpr Index kMostUnsplitVectors = 24;

// The stride of the axes taken as one, if they are evenly spaced.
std::optional<Index> merged_stride(const core::View& view, std::initializer_list<int> fastest_first) {
  std::optional<Index> stride;
  Index count = 1;
  for (const int axis : fastest_first) {
    if (view.sizes[axis] == 1) continue;
    if (!stride) stride = view.strides[axis];
    if (view.strides[axis] != *stride * count) return std::nullopt;
    count *= view.sizes[axis];
  }
  return stride.value_or(1);
}

bool in_columns(const core::View& y) {
  return y.strides[1] == 1 && merged_stride(y, {4, 3, 2, 0}).value_or(0) >= y.sizes[1];
}
bool in_runs(const core::View& y) { return merged_stride(y, {4, 3, 2}) == 1; }

Index widest_vector(const Convolution& c) { return c.align >= 16 ? 16 / core::size_of(c.dtype) : 1; }

Index splits_for(Index blocks, Index vectors_per_thread, const core::Gpu& gpu) {
  if (vectors_per_thread <= kMostUnsplitVectors) return 1;
  const Index resident = kernels::bias::kResidentBlocks * gpu.multiprocessors;
  return std::max<Index>(1, std::min(resident / blocks, vectors_per_thread / kVectorsPerThread));
}

Recipe finish(const Convolution& c, Launch launch, const char* name, Index vector, Index partials) {
  launch.kernel = kernel_on(c.dtype, "bias/sums.cuh", name).with("kVector", vector);
  launch.threads = kBlockThreads;
  launch.shared_bytes = kBlockThreads * vector * sum_bytes(c.dtype);
  Recipe recipe{.launches = {launch}};
  if (partials > 1) add_sum_of_partials(recipe, c.dtype, bias_view(c), {0, 1, 2, 3, 4}, partials);
  return recipe;
}

Index run_vectors(const Convolution& c) {
  const Index vector = widest_vector(c);
  const Index worst_start = vector - std::gcd(vector, std::gcd(c.y.strides[0], c.y.strides[1]));
  return core::ceil_div(worst_start + core::product(c.y.spatial()), vector);
}

Recipe runs(const Convolution& c, const core::Gpu& gpu) {
  const Index channels = c.y.sizes[1], vectors = c.batch() * run_vectors(c);
  const kernels::Teams teams = teams_of(kBlockThreads, vectors / 4, false);
  const Index blocks = core::ceil_div(channels, teams.count), splits = splits_for(blocks, vectors / teams.size, gpu);
  Launch launch;
  launch.grid = {blocks, splits, 1};
  launch.set_params(kernels::bias::RunsParams{c.y.span(), core::product(c.y.spatial()), c.y.strides[0], c.y.strides[1],
                                              static_cast<int>(channels), static_cast<int>(vectors),
                                              kernels::divisor_of(run_vectors(c)), teams, splits == 1});
  return finish(c, launch, "bias::Runs", widest_vector(c), splits);
}

Recipe columns(const Convolution& c, const core::Gpu& gpu) {
  const Index channels = c.y.sizes[1], pitch = merged_stride(c.y, {4, 3, 2, 0}).value_or(channels);
  const Index vector = pitch == channels || pitch % widest_vector(c) == 0 ? widest_vector(c) : 1;
  const Index row_pixels = vector / std::gcd(vector, pitch);
  const Index width = row_pixels * channels, rows = core::ceil_div(c.y.elements() / channels, row_pixels);
  const Index vectors = core::ceil_div(width, vector), blocks = core::ceil_div(vectors, 64);
  const Index block_vectors = core::ceil_div(vectors, blocks), block_rows = kBlockThreads / block_vectors;
  const Index splits = splits_for(blocks, rows / block_rows, gpu);
  Launch launch;
  launch.grid = {blocks, splits, 1};
  launch.set_params(kernels::bias::ColumnsParams{c.y.span(), rows, row_pixels * pitch, static_cast<int>(width),
                                                 static_cast<int>(block_vectors), static_cast<int>(block_rows),
                                                 splits * row_pixels == 1});
  return finish(c, launch, "bias::Columns", vector, splits * row_pixels);
}

core::Candidates candidates(const Convolution& c, const core::Gpu& gpu) {
  if (c.pass != core::Pass::bias_gradient) return core::reject("it serves only the bias gradient");
  if (c.batch() == 0) return core::reject("the batch is empty");
  if (c.y.sizes[1] > kMostChannels) return core::reject("there are over 2^20 channels");
  if (!in_columns(c.y)) {
    if (!in_runs(c.y)) return core::reject("neither the channels nor the pixels are adjacent");
    if (run_vectors(c) > (Index{1} << 30) / c.batch()) return core::reject("a channel has over 2^30 vectors");
  }
  const double memory = 1.0 * c.y.elements() * core::size_of(c.dtype) / rates_of(gpu).bytes_per_cycle;
  return {.configs = {{"bias", {}}}, .estimates = {{kFirstLaunchCycles + kNextLaunchCycles + 1.05 * memory}}};
}

Recipe recipe(const Convolution& c, const core::Gpu& gpu, const core::Config&) {
  return in_columns(c.y) ? columns(c, gpu) : runs(c, gpu);
}

}  // namespace

extern const Family kBias{"bias", candidates, recipe};

}  // namespace haloconv::cuda
