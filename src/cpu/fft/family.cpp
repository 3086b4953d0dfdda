// Knobs: `planes`, `rows` and `columns`, the sides of a tile.

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/overlap_save.hpp"
#include "cpu/family.hpp"
#include "cpu/fft/transform.hpp"
#include "cpu/thread_pool.hpp"
#include "fft/params.h"

namespace haloconv::cpu {
namespace fft {
namespace {

constexpr std::size_t kMostCandidates = 4;
constexpr Index kMostScratchBytes = Index{96} << 20;
constexpr Index kPointsOfATask = 1024;

// One channel of one sample, or one pair of channels of the filter.
class Plane {
 public:
  Plane(const Tensor& tensor, Index group, Index first, Index second)
      : tensor_(tensor), start_(tensor.offset + group * tensor.group + first * tensor.first + second * tensor.second) {}

  Index offset_of(const Axes& origin, const Axes& step, Index direction = 1) const {
    Index offset = start_;
    for (int a = 0; a < 3; ++a) {
      const Index position = origin[a] + direction * step[a];
      if (position < 0 || position >= tensor_.sizes[a]) return kOutside;
      offset += position * tensor_.strides[a];
    }
    return offset;
  }

  static constexpr Index kOutside = -1;

 private:
  const Tensor& tensor_;
  Index start_;
};

// Groups and tiles whose spectra are in the workspace together.
struct Slab {
  Index group = 0, groups = 0, tile = 0, tiles = 0;
};

class FftRoutine final : public Routine {
 public:
  FftRoutine(const Layer& layer, const Design& design, int threads)
      : l_(layer),
        d_(design),
        transform_(design.tile),
        threads_(static_cast<int>(std::min<Index>(threads, kMostScratchBytes / (2 * design.spectrum_bytes())))) {
    reserve_threads(threads_);
  }

  Index workspace_bytes() const override {
    return (Index{2} * threads_ + d_.slab_groups * spectra_of_a_group()) * d_.spectrum_bytes();
  }
  Index packed_filter_bytes() const override { return 0; }
  void pack_filter(const void* /*filter*/, void* /*packed*/) const override {}

  void run(const core::Buffers& buffers) const override {
    for (Slab slab; slab.group < l_.groups; slab.group += slab.groups) {
      slab.groups = std::min(d_.slab_groups, l_.groups - slab.group);
      if (!l_.is_wgrad) transform_filters(buffers, slab);
      for (slab.tile = 0; slab.tile < d_.tiles; slab.tile += slab.tiles) {
        slab.tiles = std::min(d_.slab_tiles, d_.tiles - slab.tile);
        transform_tiles(buffers, slab);
        l_.is_wgrad ? add_to_filters(buffers, slab) : write_cells(buffers, slab);
      }
      if (l_.is_wgrad) write_filters(buffers, slab);
    }
  }

 private:
  // The workspace has two spectra for each thread; then for each group, those of its filters and of its tiles.
  Index spectra_of_a_group() const { return l_.pairs() + d_.slab_tiles * d_.spectra_of_a_tile; }
  Complex* spectrum(const core::Buffers& buffers, Index place) const {
    return static_cast<Complex*>(buffers.workspace) + place * d_.points();
  }
  Complex* of_pair(const core::Buffers& buffers, Index group, Index pair) const {
    return spectrum(buffers, Index{2} * threads_ + group * spectra_of_a_group() + pair);
  }
  // The channels of the image come first, and in a weight gradient those of the cells follow.
  Complex* of_tile(const core::Buffers& buffers, Index group, Index tile, Index channel) const {
    return of_pair(buffers, group, l_.pairs() + tile * d_.spectra_of_a_tile + channel);
  }

  // Calls body(group of the slab, i, j, the thread's two spectra).
  template <class Body>
  void for_each(const core::Buffers& buffers, const Slab& slab, Index rows, Index columns, const Body& body) const {
    parallel_for(slab.groups * rows * columns, threads_, [&](Index task, int slot) {
      body(task / columns / rows, task / columns % rows, task % columns, spectrum(buffers, Index{2} * slot));
    });
  }

  // A tile's sample, and its first cell.
  std::pair<Index, Axes> place_of(Index tile) const {
    Axes origin{};
    for (int a = 2; a >= 0; tile /= d_.counts[a--]) origin[a] = tile % d_.counts[a] * d_.steps[a];
    return {tile, origin};
  }

  void read(const void* data, const Plane& plane, const Axes& origin, const Axes& sizes, Index direction, Complex* to,
            Complex* spare) const {
    const auto real = [&](const Axes& step) {
      const Index offset = plane.offset_of(origin, step, direction);
      return offset == Plane::kOutside ? 0 : core::load_element(l_.dtype, data, offset);
    };
    transform_.forward(sizes, real, to, spare);
  }

  // A product of spectra convolves, so the operand that slides over the image is read backwards.
  void read_reversed(const void* data, const Plane& plane, Axes origin, const Axes& sizes, Complex* to,
                     Complex* spare) const {
    for (int a = 0; a < 3; ++a) origin[a] += sizes[a] - 1;
    read(data, plane, origin, sizes, -1, to, spare);
  }

  // Of a product, the last `sizes` positions have not wrapped.
  void write(const core::Buffers& buffers, const Plane& plane, const Axes& origin, const Axes& sizes, double bias,
             Complex* from, Complex* spare) const {
    const Axes first{d_.tile[0] - sizes[0], d_.tile[1] - sizes[1], d_.tile[2] - sizes[2]};
    transform_.inverse(from, spare, first, sizes, [&](const Axes& step, double sum) {
      const Index offset = plane.offset_of(origin, step);
      if (offset == Plane::kOutside) return;
      const double old = buffers.beta == 0 ? 0 : buffers.beta * core::load_element(l_.dtype, buffers.output, offset);
      core::store_element(l_.dtype, buffers.output, offset, buffers.alpha * sum + bias + old);
    });
  }

  void transform_filters(const core::Buffers& buffers, const Slab& slab) const {
    for_each(buffers, slab, l_.cell_channels, l_.image_channels, [&](Index group, Index k, Index c, Complex* own) {
      read_reversed(buffers.other, {l_.filter, slab.group + group, k, c}, {}, l_.filter.sizes,
                    of_pair(buffers, group, k * l_.image_channels + c), own);
    });
  }

  void transform_tiles(const core::Buffers& buffers, const Slab& slab) const {
    for_each(buffers, slab, slab.tiles, d_.spectra_of_a_tile, [&](Index group, Index tile, Index c, Complex* own) {
      auto [sample, origin] = place_of(slab.tile + tile);
      Complex* const to = of_tile(buffers, group, tile, c);
      if (const Index k = c - l_.image_channels; k >= 0) {
        return read_reversed(buffers.other, {l_.cells, slab.group + group, sample, k}, origin, d_.steps, to, own);
      }
      for (int a = 0; a < 3; ++a) origin[a] -= l_.pad[a];
      read(buffers.image, {l_.image, slab.group + group, sample, c}, origin, d_.tile, 1, to, own);
    });
  }

  static void add_products(const Complex* left, const Complex* right, Index count, bool is_first, Complex* sums) {
    if (is_first) std::fill_n(sums, count, Complex());
    for (Index i = 0; i < count; ++i) sums[i] += left[i] * right[i];
  }

  void write_cells(const core::Buffers& buffers, const Slab& slab) const {
    for_each(buffers, slab, slab.tiles, l_.cell_channels, [&](Index group, Index tile, Index k, Complex* own) {
      for (Index c = 0; c < l_.image_channels; ++c) {
        add_products(of_tile(buffers, group, tile, c), of_pair(buffers, group, k * l_.image_channels + c), d_.points(),
                     c == 0, own);
      }
      const auto [sample, origin] = place_of(slab.tile + tile);
      const Index channel = (slab.group + group) * l_.cell_channels + k;
      const double bias = l_.bias ? core::load_element(l_.dtype, buffers.bias, channel) : 0;
      write(buffers, {l_.cells, slab.group + group, sample, k}, origin, d_.steps, bias, own, own + d_.points());
    });
  }

  // Threads share out the points, so tiles are always added in the same order.
  void add_to_filters(const core::Buffers& buffers, const Slab& slab) const {
    const Index count = std::min(kPointsOfATask, d_.points());
    for_each(
        buffers, slab, d_.points() / count, l_.pairs(), [&](Index group, Index part, Index pair, Complex* /*own*/) {
          const Index c = pair % l_.image_channels, k = l_.image_channels + pair / l_.image_channels, at = part * count;
          for (Index tile = 0; tile < slab.tiles; ++tile) {
            add_products(of_tile(buffers, group, tile, c) + at, of_tile(buffers, group, tile, k) + at, count,
                         slab.tile + tile == 0, of_pair(buffers, group, pair) + at);
          }
        });
  }

  void write_filters(const core::Buffers& buffers, const Slab& slab) const {
    for_each(buffers, slab, l_.cell_channels, l_.image_channels, [&](Index group, Index k, Index c, Complex* own) {
      write(buffers, {l_.filter, slab.group + group, k, c}, {}, l_.filter.sizes, 0,
            of_pair(buffers, group, k * l_.image_channels + c), own);
    });
  }

  Layer l_;
  Design d_;
  Transform transform_;
  int threads_;
};

std::vector<Index> sides_of(const Layer& layer, int axis) {
  return core::tile_sides(layer.filter.sizes[axis], layer.cells.sizes[axis], axis == 2 ? 2 : 1);
}

// The fastest first.
std::vector<Design> designs_of(const Layer& layer) {
  std::vector<Design> designs;
  for (const Index planes : sides_of(layer, 0)) {
    for (const Index rows : sides_of(layer, 1)) {
      for (const Index columns : sides_of(layer, 2)) {
        if (const std::optional<Design> design = design_of(layer, {planes, rows, columns})) designs.push_back(*design);
      }
    }
  }
  std::ranges::stable_sort(designs, {}, &Design::cycles);
  designs.resize(std::min(designs.size(), kMostCandidates));
  return designs;
}

core::Candidates candidates(const core::Convolution& convolution, const core::Cpu& /*cpu*/) {
  if (std::string reason = reason_against_fft(convolution); !reason.empty()) return core::reject(std::move(reason));
  core::Candidates result;
  for (const Design& d : designs_of(Layer(convolution))) {
    result.configs.push_back({"fft", {{"columns", d.tile[2]}, {"planes", d.tile[0]}, {"rows", d.tile[1]}}});
  }
  return result.configs.empty() ? core::reject("the filter's spectra do not fit the workspace") : result;
}

double cycles(const core::Convolution& convolution, const core::Cpu& /*cpu*/) {
  const std::vector<Design> designs =
      reason_against_fft(convolution).empty() ? designs_of(Layer(convolution)) : std::vector<Design>();
  return designs.empty() ? INFINITY : designs.front().cycles;
}

std::unique_ptr<Routine> routine(const core::Convolution& convolution, const core::Cpu& cpu,
                                 const core::Config& config) {
  const Layer layer(convolution);
  const Design design = design_of(layer, {config["planes"], config["rows"], config["columns"]}).value();
  return std::make_unique<FftRoutine>(layer, design, cpu.threads);
}

}  // namespace
}  // namespace fft

extern const Family kFftFamily{"fft", fft::candidates, fft::routine, fft::cycles};

}  // namespace haloconv::cpu
