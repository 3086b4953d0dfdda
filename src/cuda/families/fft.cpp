// Long filters in fast math, by overlap-save. See docs/internals/kernels.md.

#include <algorithm>
#include <bit>
#include <utility>

#include "core/overlap_save.hpp"
#include "cuda/families/fft/design.hpp"
#include "cuda/families/ordinary_cores.hpp"
#include "cuda/families/shape.hpp"

namespace haloconv::cuda {
namespace fft {
namespace {

using core::ceil_div;
using core::Convolution;
using kernels::divisor_of;
using kernels::fft::kLeastTerms;
using kernels::fft::Params;
using kernels::fft::Tensor;

constexpr std::size_t kMostCandidates = 6;

std::string rejection(const Convolution& c) {
  if (std::string reason = reason_against_fft(c); !reason.empty()) return reason;
  if (c.pass == core::Pass::weight_gradient && c.batch() * core::product(c.y.spatial()) < kLeastTerms)
    return "its sums have under 64 terms";
  return direct::fits_32_bits(c) ? "" : "an image or a filter has over 2^28 elements";
}

std::vector<Index> sides_of(const direct::Axis& axis, Index least) {
  return core::tile_sides(axis.taps, axis.cell_size, least);
}

core::Candidates candidates(const Convolution& c, const core::Gpu& gpu) {
  if (std::string reason = rejection(c); !reason.empty()) return core::reject(std::move(reason));
  const Layer layer = direct::layer_of(c);
  std::vector<std::pair<Tile, core::Estimate>> options;
  for (const Index planes : sides_of(layer.depth, 1)) {
    for (const Index rows : sides_of(layer.row, 1)) {
      for (const Index columns : sides_of(layer.column, std::max<Index>(1024 / (planes * rows), 16))) {
        const std::optional<Design> design = design_of(layer, gpu, {planes, rows, columns});
        if (design) options.emplace_back(design->tile, estimate_of(layer, gpu, *design));
      }
    }
  }
  if (options.empty()) return core::reject("the filter's spectra do not fit the workspace");
  std::ranges::stable_sort(options, {}, [](const auto& option) { return option.second.cycles; });
  options.resize(std::min(options.size(), kMostCandidates));
  while (options.back().second.cycles > 4 * options.front().second.cycles) options.pop_back();
  core::Candidates result;
  for (const auto& [tile, estimate] : options) {
    result.configs.push_back({"fft", {{"columns", tile[2]}, {"planes", tile[0]}, {"rows", tile[1]}}});
    result.estimates.push_back(estimate);
  }
  return result;
}

// A tile of the image has a border; a tile of the cells has only its outputs.
Tensor tiles_of(const Layer& layer, const Design& d, const core::View& view, bool is_image) {
  Tensor tensor{.group_stride = view.sizes[1] / layer.groups * view.strides[1],
                .channel_stride = view.strides[1],
                .sample_stride = view.strides[0]};
  const std::array axes = axes_of(layer);
  for (int a = 0; a < 3; ++a) {
    tensor.strides[a] = axes[a].stride_in(view);
    tensor.sizes[a] = static_cast<int>(is_image ? axes[a].image_size : axes[a].cell_size);
    tensor.pads[a] = static_cast<int>(is_image ? axes[a].pad : 0);
    tensor.steps[a] = static_cast<int>(d.steps[a]);
    tensor.extents[a] = static_cast<int>(is_image ? d.tile[a] : d.steps[a]);
    tensor.tiles[a] = divisor_of(d.counts[a]);
  }
  return tensor;
}

Tensor taps_of(const Layer& layer, const core::View& w) {
  Tensor tensor{.group_stride = w.sizes[0] / layer.groups * w.strides[0],
                .channel_stride = w.strides[layer.flips ? 1 : 0],
                .sample_stride = w.strides[layer.flips ? 0 : 1]};
  const std::array axes = axes_of(layer);
  for (int a = 0; a < 3; ++a) {
    if (layer.flips) tensor.origin += (axes[a].taps - 1) * axes[a].stride_in(w);
    tensor.strides[a] = layer.flips ? -axes[a].stride_in(w) : axes[a].stride_in(w);
    tensor.sizes[a] = tensor.extents[a] = static_cast<int>(axes[a].taps);
    tensor.tiles[a] = divisor_of(1);
  }
  return tensor;
}

class Builder {
 public:
  Builder(const Layer& layer, const Design& design)
      : layer_(layer),
        d_(design),
        order_(memory_order(layer.output())),
        output_(design.partials > 0 ? dense_copy(layer.output(), order_) : layer.output()) {
    const Product most = product_of(layer, d_.slab_tiles);
    const Index bytes = d_.slab_groups * d_.spectrum_bytes();
    other_spectra_ = core::round_up(d_.partials * output_.elements() * 4, 256);
    image_spectra_ = other_spectra_ + most.n * most.r * bytes;
    output_spectra_ = image_spectra_ + (d_.stores_image() ? most.m * most.r * bytes : 0);
    split_bytes_ = d_.outer ? most.m * most.n * bytes : 0;
  }

  Recipe build() && {
    for (Index group = 0; group < layer_.groups; group += d_.slab_groups) {
      for (Index tile = 0; tile < d_.tiles; tile += d_.slab_tiles) add_slab(group, tile);
    }
    if (d_.partials > 0) add_sum_of_partials(recipe_, layer_.dtype, layer_.output(), order_, d_.partials, layer_.align);
    recipe_.scratch_bytes = output_spectra_ + d_.splits * split_bytes_;
    return std::move(recipe_);
  }

 private:
  void add_slab(Index first_group, Index first_tile) {
    const Index groups = std::min(d_.slab_groups, layer_.groups - first_group);
    const auto [m, n, r] = product_of(layer_, std::min(d_.slab_tiles, d_.tiles - first_tile));
    const auto in_slab = [&](Tensor tensor, Index tile) {
      tensor.origin += first_group * tensor.group_stride;
      tensor.first_tile = static_cast<int>(tile);
      return tensor;
    };
    const Tensor cells = in_slab(tiles_of(layer_, d_, layer_.cells, false), first_tile);
    const Tensor taps = in_slab(taps_of(layer_, layer_.is_wgrad ? output_ : layer_.filter), 0);
    Params p{.input = layer_.is_wgrad ? cells : taps,
             .output = layer_.is_wgrad ? taps : cells,
             .reads_other = 1,
             .r_is_tile = 1,
             .groups = divisor_of(groups),
             .n_count = divisor_of(n),
             .r_count = divisor_of(r),
             .split_length = static_cast<int>(ceil_div(r, d_.splits)),
             .input_spectra = other_spectra_,
             .other_spectra = other_spectra_,
             .output_spectra = output_spectra_,
             .split_bytes = split_bytes_,
             .partial_elements = output_.elements(),
             .first_channel = static_cast<int>(first_group * n)};
    if (d_.partials > 0) p.output.origin += first_tile / d_.slab_tiles * d_.splits * p.partial_elements;
    if (layer_.is_wgrad || first_tile == 0) add_forward(p, groups * n * r, true);

    p.input = in_slab(tiles_of(layer_, d_, layer_.image, true), first_tile);
    p.reads_other = 0;
    p.r_is_tile = layer_.is_wgrad ? 1 : 0;
    p.input_spectra = image_spectra_;
    add_forward(p, groups * m * r, !d_.transforms_image);

    const bool sums = layer_.is_wgrad || r > 1;
    add("Multiply", d_.inner, p, groups * m * n, d_.splits, sums ? 128 : 64)
        .with("kTransformsImage", d_.transforms_image ? 1 : 0)
        .with("kSums", sums ? 1 : 0)
        .with("kPartial", d_.partials > 0 ? 1 : 0);
    if (d_.outer) add("Inverse", *d_.outer, p, groups * m * n, d_.splits).with("kPartial", d_.partials > 0 ? 1 : 0);
  }

  void add_forward(const Params& p, Index tiles, bool with_inner) {
    if (d_.outer) add("Forward", *d_.outer, p, tiles, 1);
    if (with_inner) add("Forward", d_.inner, p, tiles, 1);
  }

  Kernel& add(const std::string& name, const Level& level, const Params& p, Index tiles, Index splits,
              int registers = 64) {
    Launch launch{.kernel = kernel_on(layer_.dtype, "fft/passes.cuh", "fft::" + name),
                  .grid = {tiles << level.chunk_bits(), splits, 1},
                  .threads = level.threads(),
                  .shared_bytes = level.shared_bytes()};
    launch.set_params(p);
    launch.kernel = with_shape(launch.kernel, "fft::Level", level)
                        .with("kMinBlocks", std::min(65536 / (registers * level.threads()), 16));
    return recipe_.launches.emplace_back(std::move(launch)).kernel;
  }

  const Layer& layer_;
  const Design& d_;
  AxisOrder order_;
  core::View output_;  // The layer's, or a copy of it in the scratch.
  Index other_spectra_, image_spectra_, output_spectra_, split_bytes_;
  Recipe recipe_;
};

Recipe recipe(const Convolution& c, const core::Gpu& gpu, const core::Config& config) {
  const Layer layer = direct::layer_of(c);
  const Design design = design_of(layer, gpu, {config["planes"], config["rows"], config["columns"]}).value();
  return Builder(layer, design).build();
}

}  // namespace
}  // namespace fft

extern const Family kFft{"fft", fft::candidates, fft::recipe};

}  // namespace haloconv::cuda
