// Dense layers on the ordinary cores: f32, f64, and every type on cards without tensor cores.

#include <algorithm>
#include <utility>

#include "cuda/families/implicit/products.hpp"
#include "cuda/families/ordinary_cores.hpp"
#include "cuda/rates.hpp"
#include "gemm/params.h"

namespace haloconv::cuda {
namespace gemm {
namespace {

using core::ceil_div;
using core::Convolution;
using core::Index;
using implicit::output_of;
using implicit::products_of;
using kernels::implicit::Product;

constexpr Index kMostScratch = Index{48} << 20;
constexpr Index kLeastSplitTerms = 256, kMostSplitTerms = 1 << 16;  // The latter bounds the rounding error.

struct Tile {
  Index row_warps, column_warps, lane_rows, lane_columns;

  Index rows() const { return 8 * lane_rows * row_warps; }
  Index columns() const { return 4 * lane_columns * column_warps; }
  Index threads() const { return 32 * row_warps * column_warps; }
};

constexpr std::array kTiles{Tile{4, 2, 8, 8}, Tile{2, 4, 8, 8}, Tile{2, 2, 16, 8}, Tile{1, 4, 16, 8},
                            Tile{3, 2, 8, 8}, Tile{2, 2, 8, 8}, Tile{4, 1, 8, 8},  Tile{2, 4, 8, 4},
                            Tile{2, 2, 8, 4}, Tile{4, 1, 4, 4}, Tile{2, 2, 4, 4}};

bool has_wide_offsets(const Convolution& c) { return std::max({c.x.span(), c.w.span(), c.y.span()}) > Index{1} << 32; }
bool copies_async(const Convolution& c, const core::Gpu& gpu) { return gpu.arch >= 80 && core::size_of(c.dtype) >= 4; }
Index depth_for(const Convolution& c, const core::Gpu& gpu, const Tile& t) {
  return copies_async(c, gpu) && t.lane_rows <= 8 && c.dtype != core::DType::f64 ? 16 : 8;
}

// Loads of one thread for kTermsAtOnce terms.
Index slots_of(Index width, const Tile& t) { return ceil_div(width * kernels::gemm::kTermsAtOnce, t.threads()); }

// By an estimate of the registers that ptxas needs; 0 if a thread cannot have so many.
Index resident_blocks(const Convolution& c, const core::Gpu& gpu, const Tile& t) {
  const Index words = sum_bytes(c.dtype) / 4, rows = slots_of(t.rows(), t), slots = rows + slots_of(t.columns(), t);
  const Index needed = 24 + words * (t.lane_rows * t.lane_columns + t.lane_rows + t.lane_columns) + rows +
                       slots * ((has_wide_offsets(c) ? 2 : 1) + (copies_async(c, gpu) ? 0 : words));
  return needed > 240 ? 0 : 65536 / (t.threads() * (needed <= 128 ? 128 : needed <= 168 ? 168 : 256));
}

Index tiles_of(const Product& p, const Tile& t) {
  return ceil_div(p.rows.count, t.rows()) * ceil_div(p.columns.count, t.columns()) * p.groups.value;
}

// Whole waves of blocks, and enough of them to keep the sums short.
Index splits_for(const Convolution& c, const Product& p, const Tile& t, Index room) {
  const Index tiles = tiles_of(p, t), waves = ceil_div(ceil_div(p.terms.count, kMostSplitTerms) * tiles, room);
  const Index most =
      std::min(p.terms.count / kLeastSplitTerms, kMostScratch / sum_bytes(c.dtype) / output_of(c).elements());
  // The other passes have larger outputs and shorter sums, and split only to occupy idle multiprocessors.
  if (c.pass != core::Pass::weight_gradient) return tiles > room / 8 ? 1 : std::clamp<Index>(most, 1, room / tiles);
  return std::max<Index>(1, std::min((tiles > room / 4 ? waves + 3 : waves) * room / tiles, most));
}

// From the instructions that the busiest multiprocessor issues, four a cycle, counted dearer where it has too few warps
// to hide latencies.
core::Estimate estimate(const Convolution& c, const std::vector<Product>& products, const core::Gpu& gpu, const Tile& t,
                        Index splits) {
  constexpr double kSummingCycles = 4000, kSummedBytesPerCycle = 10;  // The latter, of one multiprocessor.
  constexpr double kIssuedFlops = 200;                                // Likewise, with the other instructions between.
  const double multiplies = t.lane_rows * t.lane_columns, reads = 0.5 * (t.lane_rows + t.lane_columns) + 3;
  const double loads = 0.8 * slots_of(t.rows(), t) + 0.5 * slots_of(t.columns(), t), ends = 400 + 80 * multiplies;
  double turns = 0, starts = 0, latency = 0;
  for (const Product& p : products) {
    const Index warps = ceil_div(tiles_of(p, t) * splits, gpu.multiprocessors) * t.threads() / 32;
    const double terms = ceil_div(p.terms.count, splits);
    turns += warps * terms / 4;
    starts += warps / 4.0;
    latency += (terms * (multiplies + reads + loads) + ends) / 2;
  }
  const double scratch = splits > 1 ? 1.0 * splits * output_of(c).elements() * sum_bytes(c.dtype) : 0;
  const double summing = splits > 1 ? kSummingCycles + scratch / (kSummedBytesPerCycle * gpu.multiprocessors) : 0;
  const std::array terms{turns * multiplies,
                         turns * reads,
                         turns * loads,
                         starts * ends,
                         latency,
                         summing,
                         1.0 * resident_blocks(c, gpu, t)};
  // Nearly every candidate of a weight gradient splits, so the last launch does not rank them.
  const double charged = c.pass == core::Pass::weight_gradient ? kSummingCycles : summing;
  // Where the cores take fewer multiplications than can be issued, they set the pace.
  const double pace = std::max(1.0, kIssuedFlops / rates_of(gpu).ordinary_flops(c.dtype));
  const double launches = kFirstLaunchCycles + kNextLaunchCycles * static_cast<double>(products.size());
  return {launches + pace * (terms[0] + terms[1] + terms[2] + terms[3] + latency + charged),
          {terms.begin(), terms.end()}};
}

// Whether long sums for a handful of outputs would leave all but a corner of the smallest tile idle.
bool is_mostly_padding(const Product& p) {
  constexpr Index kLongSum = 1 << 14, kLeastShare = 32;
  const Tile& t = kTiles.back();
  const Index used = std::min<Index>(p.rows.count, t.rows()) * std::min<Index>(p.columns.count, t.columns());
  return p.terms.count > kLongSum && used * kLeastShare < t.rows() * t.columns();
}

core::Candidates candidates(const Convolution& c, const core::Gpu& gpu) {
  if (c.pass == core::Pass::bias_gradient) return core::reject("it does not serve the bias gradient");
  if (c.batch() == 0) return core::reject("the batch is empty");
  if (c.groups > 1 && c.c_per_group() * c.k_per_group() < 16) return core::reject("its groups are too small to tile");
  const std::vector<Product> products = products_of(c);
  if (products.empty()) return core::reject("it has too many pixels or phases, or too wide a padded filter");
  if (c.pass != core::Pass::weight_gradient && is_mostly_padding(products[0])) {
    return core::reject("its outputs are too few to tile");
  }

  std::vector<std::pair<core::Estimate, core::Config>> ranked;
  for (const Tile& t : kTiles) {
    const Index room = resident_blocks(c, gpu, t) * gpu.multiprocessors;
    if (room == 0 || tiles_of(products[0], t) > Index{1} << 30) continue;
    const auto offer = [&](Index splits) {
      const core::Config config{"gemm",
                                {{"row_warps", t.row_warps},
                                 {"column_warps", t.column_warps},
                                 {"lane_rows", t.lane_rows},
                                 {"lane_columns", t.lane_columns},
                                 {"splits", splits}}};
      ranked.emplace_back(estimate(c, products, gpu, t, splits), config);
    };
    const Index splits = splits_for(c, products[0], t, room);
    offer(splits);
    // Whole sums need no workspace, and no second launch.
    if (splits > 1 && (&t == &kTiles.back() || c.pass != core::Pass::weight_gradient)) offer(1);
  }
  if (ranked.empty()) return core::reject("it has over 2^30 tiles");
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return entry.first.cycles; });
  core::Candidates result;
  for (auto& [estimate, config] : ranked) {
    result.configs.push_back(std::move(config));
    result.estimates.push_back(std::move(estimate));
  }
  return result;
}

Recipe recipe(const Convolution& c, const core::Gpu& gpu, const core::Config& config) {
  const Tile t{config["row_warps"], config["column_warps"], config["lane_rows"], config["lane_columns"]};
  const Index depth = depth_for(c, gpu, t), wide = has_wide_offsets(c) ? 1 : 0;
  Launch launch{kernel_on(c.dtype, "gemm/multiply.cuh", "gemm::Multiply")};
  launch.kernel.with("kRowWarps", t.row_warps).with("kColumnWarps", t.column_warps);
  launch.kernel.with("kLaneRows", t.lane_rows).with("kLaneColumns", t.lane_columns).with("kDepth", depth);
  launch.kernel.with("kMinBlocks", resident_blocks(c, gpu, t)).with("kWideOffsets", wide);
  launch.kernel.with("kCopiesAsync", copies_async(c, gpu) ? 1 : 0);
  launch.threads = t.threads();
  launch.shared_bytes = 2 * (depth * (t.rows() + t.columns() + 8) * sum_bytes(c.dtype) + t.threads() * (16 << wide));

  std::vector<Product> products = products_of(c);
  const auto split_terms = [&](const Product& p) {
    return core::round_up(ceil_div(p.terms.count, config["splits"]), depth);
  };
  // Every phase writes the same number of partials, some of them perhaps of no terms.
  Index splits = 1;
  for (const Product& p : products)
    splits = std::max(splits, ceil_div(p.terms.count, std::max<Index>(split_terms(p), 1)));
  const bool is_partial = splits > 1 || c.is_wgrad_slab;
  if (is_partial) products = implicit::partial_products_of(c);
  launch.kernel = with_epilogue(launch.kernel, is_partial ? core::OutputFusion{} : c.on_output);
  Recipe recipe;
  for (Product& p : products) {
    p.row_tiles = kernels::divisor_of(ceil_div(p.rows.count, t.rows()));
    p.column_tiles = kernels::divisor_of(ceil_div(p.columns.count, t.columns()));
    p.split_terms = split_terms(p);
    launch.grid = {tiles_of(p, t) * splits, 1, 1};
    launch.set_params(p);
    recipe.launches.push_back(launch);
  }
  if (is_partial) implicit::add_sum_of_partials(recipe, c, splits);
  return recipe;
}

}  // namespace
}  // namespace gemm

extern const Family kGemm{
    .name = "gemm", .candidates = gemm::candidates, .recipe = gemm::recipe, .fuses_epilogue = true};

}  // namespace haloconv::cuda
