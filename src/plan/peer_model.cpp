#include "plan/peer_model.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

#include "cuda/rates.hpp"
#include "plan/floor.hpp"

namespace haloconv::plan {
namespace {

using core::Index;
using core::Pass;

// By how much our estimate must lead, which covers the errors of both models.
constexpr double kLeadWhereMeasured = 1.3, kLeadElsewhere = 2;
constexpr double kStartMicroseconds = 8, kNextLaunchMicroseconds = 2;

// Regression trees, each in preorder: a split's lower branch follows it.
struct Node {
  std::int8_t feature;  // -1 in a leaf.
  std::uint8_t upper;   // Nodes from this one to its upper branch, or from a leaf to the next tree.
  float value;          // The threshold, or the leaf's share of the logarithm of the time.
};

constexpr Node kNodes[] = {
#include "plan/peer_trees.inc"
};

double sum_of_trees(const PeerFeatures& features) {
  double sum = 0;
  for (const Node* node = kNodes; node != std::end(kNodes);) {
    if (node->feature < 0) sum += node->value;
    node += node->feature >= 0 && features.at(node->feature) <= node->value ? 1 : node->upper;
  }
  return sum;
}

double elements_of(const core::Problem& problem, core::Tensor tensor) {
  return static_cast<double>(view_of(problem, tensor).elements());
}

bool has_channels_last(const core::Problem& problem) {
  if (problem.layout != core::Layout::strided) return problem.layout == core::Layout::last;
  return problem.c > 1 ? problem.x_strides[1] == 1 : problem.y_strides[1] == 1;
}

// The share of tiles of this size that the channels fill.
double filling(Index channels, Index tile) { return 1.0 * channels / core::round_up(channels, tile); }

// Roughly, of the products that meet no padding. Some of cuDNN's kernels skip the others.
double share_inside(const core::Problem& p) {
  double share = 1;
  for (int axis = 0; axis < 3 && !p.transposed; ++axis) {
    const double overhang = std::min(p.pad[axis], p.input[axis]) * (p.filter[axis] + 1.0) / p.filter[axis] / 2;
    share *= 1 - overhang / std::max(1.0, p.input[axis] + 1.0);
  }
  return share;
}

// PyTorch adds a bias in a further pass over the output.
double bias_microseconds(const core::Problem& problem, const core::Gpu& gpu) {
  if (!problem.bias || problem.pass != Pass::forward) return 0;
  const cuda::Rates rates = cuda::rates_of(gpu);
  const double bytes = 2 * elements_of(problem, core::Tensor::y) * static_cast<double>(size_of(problem.dtype));
  return kNextLaunchMicroseconds + bytes / (rates.bytes_per_cycle * rates.cycles_per_microsecond);
}

}  // namespace

PeerFeatures peer_features(const core::Problem& p) {
  const Floor floor(p, measured_gpu());
  const bool last = has_channels_last(p), sums_only = p.pass == Pass::bias_gradient;
  const bool tensor_cores = p.dtype != core::DType::f32 && p.dtype != core::DType::f64;
  // A transposed layer is an ordinary one with its images, and its first two passes, exchanged.
  const bool writes_image = p.pass == Pass::forward || p.pass == Pass::data_gradient;
  const bool scatters = writes_image && (p.pass == Pass::data_gradient) != p.transposed;
  const bool swapped = writes_image ? p.pass == Pass::data_gradient : p.transposed && !sums_only;
  const Index inputs = (swapped ? p.k : p.c) / p.groups, outputs = (swapped ? p.c : p.k) / p.groups;
  const core::View pixels = view_of(p, p.transposed && !sums_only ? core::Tensor::x : core::Tensor::y);
  const double count = std::max<double>(1, static_cast<double>(p.n) * core::product(pixels.spatial()));
  const double taps = core::product(p.filter);
  const double strides = 1.0 * p.stride[0] * p.stride[1] * p.stride[2];
  // cuDNN copies channels-first tensors to channels-last and back, unless the layer is a plain matrix product.
  const bool copies = !last && tensor_cores && !sums_only && (taps > 1 || strides > 1);
  const double guess = kStartMicroseconds + std::hypot(floor.arithmetic, floor.memory) +
                       (copies ? 2 * floor.memory + 3 * kNextLaunchMicroseconds : 0);
  const double products = writes_image ? count * outputs : taps * inputs * outputs;
  return {std::log(guess),
          sums_only       ? 3.0
          : !writes_image ? 2.0
          : scatters      ? 1.0
                          : 0.0,
          last ? 1.0 : 0.0,
          tensor_cores ? static_cast<double>(size_of(p.dtype)) : 8.0,
          p.dtype == core::DType::bf16 ? 1.0 : 0.0,
          static_cast<double>(p.rank),
          static_cast<double>(p.groups),
          static_cast<double>(inputs),
          static_cast<double>(outputs),
          static_cast<double>(std::min(inputs, outputs)),
          static_cast<double>(std::gcd(inputs, 64)),
          static_cast<double>(std::gcd(outputs, 64)),
          static_cast<double>(std::gcd(std::gcd(inputs, outputs), 256)),
          filling(inputs, 64) * filling(outputs, 64),
          filling(outputs, 128),
          filling(outputs, 256),
          taps,
          strides,
          taps / strides,
          static_cast<double>(std::ranges::max(p.dilation)),
          count,
          static_cast<double>(std::gcd(core::product(pixels.spatial()), 8)),
          floor.arithmetic / std::max(floor.memory, 1e-9),
          products * p.groups,
          share_inside(p),
          !tensor_cores && p.rank == 2 && p.groups == 1 && taps == 9 && strides == 1
              ? 1.0
              : 0.0};  // It has Winograd for these.
}

double peer_microseconds(const core::Problem& problem, const core::Gpu& gpu) {
  const PeerFeatures features = peer_features(problem);
  const double on_h100 = std::exp(features[0] + sum_of_trees(features));
  const auto pace = [](const core::Gpu& card) {
    return card.multiprocessors * cuda::rates_of(card).cycles_per_microsecond;
  };
  const double start = std::min(on_h100, kStartMicroseconds);
  return start + Floor(problem, gpu).on_this_card((on_h100 - start) * pace(measured_gpu()) / pace(gpu));
}

std::string reason_to_pass_on(const core::Problem& problem, const Choice& choice, const core::Gpu& gpu,
                              double saved_microseconds) {
  const bool is_known_card = gpu.arch == measured_gpu().arch, is_known_type = problem.dtype != core::DType::f64;
  // Depthwise layers use no tensor cores, so what was measured carries over to other cards.
  const bool is_depthwise = problem.groups > 1 && problem.groups == problem.c && problem.pass != Pass::bias_gradient;
  const double lead = (is_known_card || is_depthwise) && is_known_type ? kLeadWhereMeasured : kLeadElsewhere;
  const double saved = saved_microseconds + bias_microseconds(problem, gpu);
  if (choice.microseconds - saved <= peer_microseconds(problem, gpu) / lead) return {};
  if (!is_known_card) return fmt::format("no wide lead is expected, and sm_{} has not been measured", gpu.arch);
  return is_known_type ? "cuDNN is expected to be about as fast, or faster"
                       : "no wide lead is expected, and f64 has not been measured";
}

}  // namespace haloconv::plan
