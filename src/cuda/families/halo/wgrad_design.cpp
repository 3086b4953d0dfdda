#include "cuda/families/halo/wgrad_design.hpp"

#include "cuda/families/dense/fusion.hpp"
#include "cuda/families/halo/common.hpp"
#include "cuda/families/reduction.hpp"

namespace haloconv::cuda::halo {
namespace {

using core::Index;
using kernels::divisor_of;
using kernels::halo::Axis;
using kernels::halo::Walk;
using kernels::halo::WgradParams;
using kernels::halo::WgradShape;

constexpr int kLargestPatchPixels = 4096, kMostInnerTaps = 16, kMostSums = 208, kMostStages = 8;
// Pixels that one accumulator sums before it moves to memory.
constexpr int kLongestChain = 1 << 15;

struct LayerAxis {
  int taps, dilation, stride, pad;

  LayerAxis(const core::Convolution& c, int axis)
      : taps(static_cast<int>(c.filter()[axis])),
        dilation(static_cast<int>(c.dilation[axis])),
        stride(static_cast<int>(c.stride[axis])),
        pad(static_cast<int>(c.pad[axis])) {}

  Axis tiled(int tile, bool outer) const { return {tile, outer, outer ? 1 : taps, outer ? 1 : dilation, stride, 1, 0}; }
  Walk walk(int tiles, bool outer) const { return {divisor_of(tiles), outer ? taps : 1, dilation, pad}; }
};

// Cuts the depth into segments, so that the splits' shares are as even as the extra planes of each cut allow.
bool plan_items(const WgradLayer& layer, WgradDesign& design, const core::Gpu& gpu) {
  WgradParams& p = design.params;
  const int planes = layer.y.size(0), pixels = design.knobs.rows * design.knobs.columns;
  // A stack is the tiles that lie one behind the other in depth.
  const double stacks = 1.0 * p.width.tiles.value * p.height.tiles.value * layer.y.view.sizes[0];
  if (stacks * planes > 1 << 30) return false;
  p.dw_tiles.count = divisor_of(ceil_div(design.dw_tiles, ceil_div(design.dw_tiles, gpu.multiprocessors)));
  const int splits = gpu.multiprocessors / p.dw_tiles.count.value;
  p.segment = 1;
  if (design.shape.depth_taps > 1) {
    const int fewest = ceil_div(planes, kLongestChain / pixels);
    p.segment = best_segment(planes, static_cast<int>(stacks), splits, 1, fewest, fewest + splits);
  }
  p.depth.tiles = divisor_of(ceil_div(planes, p.segment));
  p.items = static_cast<int>(stacks) * p.depth.tiles.value;
  design.multiprocessors = gpu.multiprocessors;
  p.splits = std::min(splits, p.items);
  p.chain_items = std::max(kLongestChain / pixels / p.segment, 1);
  return true;
}

// Sets the shape's axes, and its patches up to their steps.
Stem plan_patches(const WgradLayer& layer, const WgradKnobs& knobs, WgradShape& shape) {
  const LayerAxis depth(layer.convolution, 0), height(layer.convolution, 1);
  LayerAxis width(layer.convolution, 2);
  Stem stem;
  if (knobs.segment > 0) {
    width.taps = knobs.segment;
  } else if (knobs.outer < 3 && knobs.x_chunk == knobs.x_channels &&
             stem_pixel_bytes(layer.x, width.taps) == 2 * knobs.x_chunk) {
    stem = {width.taps, width.dilation};
    width.taps = 1;
  }
  shape.depth_taps = knobs.outer == 0 ? depth.taps : 1;
  shape.height = height.tiled(knobs.rows, knobs.outer >= 2);
  shape.width = width.tiled(knobs.columns, knobs.outer >= 3);

  const int y_chunk = std::min(knobs.y_channels, 64);
  // The tiles then walk the rows of x, which leaves out any padding.
  const bool shifts_y = shape.height.taps > 1 && height.stride == 1 && y_chunk < 64 && !layer.x.assembly.height.pads();
  shape.row_shifts = shifts_y ? 64 / y_chunk : 1;
  shape.x.patch = {2 * knobs.x_chunk,
                   knobs.x_channels / knobs.x_chunk,
                   shape.width.pitch(),
                   1,
                   shifts_y ? knobs.rows : shape.height.span(),
                   shape.width.span(),
                   1,
                   shape.height.load_step(),
                   shape.width.load_step()};
  shape.y.patch = {2 * y_chunk,
                   knobs.y_channels / y_chunk,
                   1,
                   1,
                   shifts_y ? shape.height.span() : knobs.rows,
                   knobs.columns,
                   1,
                   1,
                   1};
  return stem;
}

int sums_of(const WgradShape& shape, const WgradKnobs& knobs) {
  return shape.products() / knobs.consumers * shape.columns() / 2;
}

int widest_product(const WgradShape& shape, const WgradKnobs& knobs) {
  return shape.width.taps == 1 ? shape.columns() : ceil_div(shape.width.taps, shape.x.patch.parts) * knobs.x_chunk;
}

bool sums_fit(const WgradShape& shape, const WgradKnobs& knobs) {
  return std::max({shape.depth_taps, shape.height.taps, shape.width.taps}) <= kMostInnerTaps &&
         shape.products() % knobs.consumers == 0 && sums_of(shape, knobs) <= kMostSums &&
         widest_product(shape, knobs) <= 256;
}

// Sets the consumers to the first count whose registers suffice. False if there is none.
bool plan_first_roles(WgradDesign& design, std::span<const int> consumers) {
  WgradShape& shape = design.shape;
  for (const int count : consumers) {
    design.knobs.consumers = count;
    const auto roles = plan_roles({.consumers = count,
                                   .sums = sums_of(shape, design.knobs),
                                   .widest_product_sums = widest_product(shape, design.knobs) / 2,
                                   .least_spare = 32,
                                   .ample_spare = 40,
                                   .all_by_tma = uses_tma(shape.x) && uses_tma(shape.y),
                                   .activates = shape.x.assembly.changes_values()});
    if (!roles) continue;
    shape.roles = *roles;
    fit_batch(shape.x, 2, shape.roles);
    fit_batch(shape.y, 2, shape.roles);
    return true;
  }
  return false;
}

kernels::halo::Gradient gradient_of(const WgradLayer& layer) {
  const core::Strides& strides = layer.convolution.w.strides;
  return {.first_tap = layer.first_tap,
          .group_stride = layer.swapped ? layer.x.channels * strides[1] : layer.y.channels * strides[0],
          .y_stride = strides[0],
          .x_stride = strides[1],
          .tap_strides = {strides[2], strides[3], strides[4]}};
}

// Whether a thread can store four adjacent channels of the gradient at once.
bool can_store_windows(const WgradLayer& layer, const WgradDesign& design) {
  const auto& [first_tap, group_stride, y_stride, x_stride, taps] = design.params.gradient;
  const Index misfit = layer.x.channels | group_stride | y_stride | taps[0] | taps[1] | taps[2];
  return design.shape.x.access.stem_taps == 0 && x_stride == 1 && misfit % 4 == 0 && layer.x.align >= 8;
}

bool can_finish_in_place(const WgradLayer& layer, const WgradDesign& design) {
  const WgradParams& p = design.params;
  const core::Convolution& c = layer.convolution;
  return !c.is_wgrad_slab && c.dtype == c.operand_type() && design.knobs.segment == 0 && p.splits == 1 &&
         p.items <= p.chain_items && can_store_windows(layer, design);
}

}  // namespace

WgradLayer::WgradLayer(const core::Convolution& original, bool swapped)
    : convolution(original),
      x(assembled_input(original)),
      y{original.y, original.operand_type(), original.align, static_cast<int>(original.k_per_group())},
      swapped(swapped) {
  if (!swapped) return;
  std::swap(x, y);
  core::Strides& strides = convolution.w.strides;
  std::swap(strides[0], strides[1]);
  for (int axis = 0; axis < 3; ++axis) {
    const Index last_tap = original.filter()[axis] - 1;
    convolution.pad[axis] = last_tap * original.dilation[axis] - original.pad[axis];
    first_tap += last_tap * strides[2 + axis];
    strides[2 + axis] = -strides[2 + axis];
  }
}

WgradKnobs WgradKnobs::from(const core::Config& config) {
  const auto knob = [&](std::string_view name) { return static_cast<int>(config[name]); };
  return {knob("rows"),
          knob("columns"),
          knob("inputs"),
          knob("outputs"),
          knob("chunk"),
          knob("outer"),
          knob("multipliers"),
          knob("swapped"),
          config.knobs.contains("in_place"),
          config.or_zero("segment")};
}

core::Config WgradKnobs::config() const {
  core::Config config{"halo_wgrad",
                      {{"chunk", x_chunk},
                       {"columns", columns},
                       {"inputs", x_channels},
                       {"multipliers", consumers},
                       {"outer", outer},
                       {"outputs", y_channels},
                       {"rows", rows},
                       {"swapped", swapped}}};
  if (in_place) config.knobs.add("in_place", in_place);
  if (segment > 0) config.knobs.add("segment", segment);
  return config;
}

bool can_share_sums(const WgradLayer& layer, const WgradKnobs& knobs) {
  WgradShape shape{};
  plan_patches(layer, knobs, shape);
  return sums_fit(shape, knobs);
}

std::optional<WgradDesign> design_wgrad(const WgradLayer& layer, const core::Gpu& gpu, const WgradKnobs& knobs) {
  if (!can_share_sums(layer, knobs)) return std::nullopt;
  return design_with_first_roles(layer, gpu, knobs, {&knobs.consumers, 1});
}

std::optional<WgradDesign> design_with_first_roles(const WgradLayer& layer, const core::Gpu& gpu,
                                                   const WgradKnobs& knobs, std::span<const int> consumers) {
  const LayerAxis depth(layer.convolution, 0), height(layer.convolution, 1);
  LayerAxis width(layer.convolution, 2);
  WgradDesign design{knobs};
  WgradShape& shape = design.shape;
  WgradParams& p = design.params;

  const Stem stem = plan_patches(layer, knobs, shape);
  if (stem.taps > 0) width.taps = 1;
  if (shape.depth_taps > 1 && (depth.stride > 1 || depth.dilation > 1)) return std::nullopt;
  if (shape.width.pitch() > 1 && width.dilation > 1) return std::nullopt;
  if (1.0 * shape.height.span() * shape.width.span() > kLargestPatchPixels) return std::nullopt;

  if (!can_assemble(layer.x, shape.x.patch)) return std::nullopt;
  const bool shifts_y = shape.row_shifts > 1;

  const bool starts_on_pairs = !shape.width.outer && knobs.segment * width.dilation % 2 == 0;
  shape.x = plan_feed(layer.x, {.patch = shape.x.patch,
                                .first_column = starts_on_pairs ? std::optional(-width.pad) : std::nullopt,
                                .stem = stem});
  shape.y =
      plan_feed(layer.y, {.patch = shape.y.patch,
                          .spare_rows = (shape.row_groups() * shape.row_shifts - shape.height.taps) * height.dilation,
                          .first_column = 0,
                          .may_be_planar = !shifts_y || height.dilation == 1});
  const int stage_bytes = shape.stage_bytes() + shape.barrier_bytes_per_stage();
  const int room = shared_memory_room(gpu, uses_tma(shape.x) && uses_tma(shape.y), [&](int bytes, int stages) {
    return bytes / stage_bytes >= shape.depth_taps - 1 + stages;
  });
  shape.stages = std::min(room / stage_bytes, kMostStages);
  if (shape.stages <= shape.depth_taps || !plan_first_roles(design, consumers)) return std::nullopt;
  design.shared_bytes = shape.stages * stage_bytes;

  p.x = layer.x.image();
  p.y = layer.y.image();
  if (!shape.x.assembly.is_plain()) p.assembly = assembly_params(layer.x);
  p.gradient = gradient_of(layer);
  p.depth = depth.walk(1, knobs.outer >= 1);
  p.height = height.walk(ceil_div(shifts_y ? layer.x.size(1) : layer.y.size(1), knobs.rows), shape.height.outer);
  p.width = width.walk(ceil_div(layer.y.size(2), knobs.columns), shape.width.outer);
  if (knobs.segment > 0) {
    p.width.taps = ceil_div(width.taps, knobs.segment);
    p.width.dilation *= knobs.segment;
  }
  p.depth_stride = depth.stride;
  p.swapped = layer.swapped;
  p.dw_tiles = {.depth_taps = divisor_of(p.depth.taps),
                .row_taps = divisor_of(p.height.taps),
                .column_taps = divisor_of(p.width.taps),
                .x_blocks = divisor_of(stem.taps > 0 ? 1 : ceil_div(layer.x.channels, knobs.x_channels)),
                .y_blocks = divisor_of(ceil_div(layer.y.channels, knobs.y_channels)),
                .x_per_group = layer.x.channels,
                .y_per_group = layer.y.channels};
  const double dw_tiles = 1.0 * p.depth.taps * p.height.taps * p.width.taps * p.dw_tiles.x_blocks.value *
                          p.dw_tiles.y_blocks.value * layer.convolution.groups;
  if (dw_tiles > 1 << 16 || dw_tiles * shape.dw_tile() > PartialLayout::kMostElements) return std::nullopt;
  design.dw_tiles = static_cast<int>(dw_tiles);
  if (!plan_items(layer, design, gpu)) return std::nullopt;
  shape.in_place = knobs.in_place;
  if (knobs.in_place && !can_finish_in_place(layer, design)) return std::nullopt;
  design.cost = estimate_cost(layer, design);
  return design;
}

}  // namespace haloconv::cuda::halo
