// Estimates a design's time on an H100, in cycles, from its products, its traffic and its waves.

#include <algorithm>
#include <array>

#include "cuda/families/dense/fusion.hpp"
#include "cuda/families/dense/numbers.hpp"
#include "cuda/families/dense/tensor.hpp"
#include "cuda/families/gemm_tma/design.hpp"
#include "cuda/families/implicit/products.hpp"

namespace haloconv::cuda::gemm_tma {
namespace {

using core::Index;
using dense::overlapped;

using kernels::gemm_tma::kBoxes;
using kernels::gemm_tma::kSingles;

// Every number here is fitted to times on an H100. Rates are in bytes a cycle, and the others in cycles.
constexpr double kLaunch = 11100, kLatency = 1000, kPacking = 4000, kSumming = 1300;
constexpr double kMemoryRate = 1520, kL2Rate = 7400, kRateOfABlock = 83, kPackingRate = 620, kSummingRate = 1200;

// What a side's bytes count as. TMA is slower by im2col, and on lines that straddle those of the cache or its sectors.
double loading_weight(const Form& form, int side) {
  const Index pitch = form.maps.at(side).stride_bytes[0];
  return 1 + (form.params.image_side == side ? 0.24 : 0) + (pitch % 128 != 0 ? 0.6 : 0) + (pitch % 32 != 0 ? 0.42 : 0);
}

double stage_cycles(const Design& design, double blocks, double busy) {
  const auto& shape = design.shape;
  // A busy card meets its power limit.
  const double tensor = 2.0 * shape.boxes(0) * shape.columns * (0.87 + 0.16 * busy);
  const double bytes = kernels::gemm_tma::kBoxBytes * (shape.boxes(0) * loading_weight(*design.form, 0) +
                                                       shape.boxes(1) * loading_weight(*design.form, 1));
  return overlapped({tensor, bytes / kRateOfABlock, bytes * blocks / kL2Rate, kLatency / (shape.stages - 1)});
}

// Of the busiest block, which has its share of each phase, and of the longest the share rounded up.
double stages_of(const Design& design, Index blocks, double waves) {
  const Form& form = *design.form;
  const Index of_a_phase = design.items() / form.phases();
  const Index longest = core::ceil_div(form.most_stages(), design.knobs.splits) * core::ceil_div(of_a_phase, blocks);
  const double others = 1.0 * (form.all_stages() - form.most_stages()) / design.knobs.splits * of_a_phase / blocks;
  return static_cast<double>(longest) + others * (1 - 1 / waves / waves);
}

// Of one tile. A residual is read while its consumer waits.
double store_cycles(const Design& design) {
  const auto& shape = design.shape;
  const core::Convolution& c = *design.form->convolution;
  const core::OutputFusion fusion = design.is_partial() ? core::OutputFusion{} : c.on_output;
  const bool fills_sectors = design.is_partial() || core::size_of(c.dtype) == 4;
  const double in_a_cycle = shape.stores == kBoxes ? 14.3 : shape.stores == kSingles ? 2.25 : fills_sectors ? 8.8 : 3.4;
  const double elements = design.knobs.rows * shape.columns;
  const double residual = elements / std::min(in_a_cycle, 3.4) + 800.0 * shape.blocks * shape.boxes(1);
  return elements / in_a_cycle + (fusion.residual ? residual : 0) +
         elements * dense::activation_instructions(static_cast<int>(fusion.activation.kind)) / 128;
}

// What stores of less than a sector add, as a multiple of the output.
double split_sector_weight(const Design& design, double output_bytes) {
  constexpr double kCachedBytes = 32e6;
  if (design.is_partial() || design.shape.stores == kBoxes) return 0;
  const kernels::gemm_tma::Output& output = design.output();
  const Index pitch = output.column_stride == 1 ? output.strides[0] : output.column_stride;
  const double ragged = pitch * core::size_of(design.form->convolution->dtype) % 32 != 0 ? 2.4 : 0;
  if (design.shape.stores != kSingles) return ragged;
  return 1.5 + (output.column_stride == 1 ? 9 : ragged * std::min(output_bytes / kCachedBytes, 1.0));
}

// Phases run one after another, so each reads the image again, and channels first each writes a part of every sector.
double memory_cycles(const Design& design) {
  const core::Convolution& c = *design.form->convolution;
  const core::View& output = implicit::output_of(c);
  const Index size = core::size_of(c.dtype), phases = design.form->phases();
  const double output_bytes = 1.0 * output.elements() * size;
  const double once = 1.0 * size * (c.x.elements() + c.w.elements()) + 1.0 * size * phases * c.y.elements();
  const double parts = dense::split_sector_bytes(output, size, phases > 1 ? 2.0 * c.stride[2] : 0);
  return (once + parts + output_bytes * (split_sector_weight(design, output_bytes) + (c.on_output.residual ? 1 : 0))) /
         kMemoryRate;
}

}  // namespace

core::Estimate estimate(const Design& design, const core::Gpu& gpu) {
  const Form& form = *design.form;
  const auto& shape = design.shape;
  const Index blocks = std::min<Index>(design.items(), gpu.multiprocessors);
  const double waves = 1.0 * core::ceil_div(design.items(), blocks), busy = 1.0 * blocks / gpu.multiprocessors;
  const double stages = stages_of(design, blocks, waves), products = stages * stage_cycles(design, 1.0 * blocks, busy);
  const double last_store = store_cycles(design), stores = (waves - 1) * last_store;
  // One consumer's stores slow the loads of the other's tile.
  const double main = last_store + (shape.alternates != 0 ? overlapped({products, stores}) +
                                                                stores * (shape.stores == kSingles ? 1 : 0.37)
                                                          : products + stores);
  const double memory = memory_cycles(design);
  const double packing = form.packing ? kPacking + 1.0 * form.packed_bytes / kPackingRate : 0;
  const double summing = design.is_partial() ? kSumming + 1.0 * design.scratch_bytes() / kSummingRate : 0;
  const std::array terms{products,          stores, last_store, memory, packing,
                         summing,           stages, waves,      busy,   1.0 * shape.stages,
                         1.0 * shape.stores};
  return {kLaunch + overlapped({main, memory}) + packing + summing, {terms.begin(), terms.end()}};
}

}  // namespace haloconv::cuda::gemm_tma
