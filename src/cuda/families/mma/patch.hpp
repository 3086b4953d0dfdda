#pragma once

#include <array>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "cuda/families/dense/tensor.hpp"
#include "cuda/recipe.hpp"
#include "mma/params.h"

// The shapes of tiles, and how their patches are laid out and read.
namespace haloconv::cuda::mma {

using dense::Tensor;
using kernels::mma::kAxes;
using kernels::mma::kPieceBytes;
using kernels::mma::kWidth;
using Shape = std::array<int, kAxes>;

constexpr int view_axis(int axis) { return axis == 0 ? 0 : axis + 1; }

// Small warp tilings do without specialisations, so that small layers share their kernels.
constexpr bool is_small(const auto& tiling) { return tiling.rows * tiling.columns <= 4; }

// How tiles read an image along one axis.
struct Sweep {
  int positions = 1;
  int taps = 1, reach = 1;  // Those that a patch covers, and the distance between them.
  int stride = 1;
  int least = 1, most = std::numeric_limits<int>::max();  // Positions in a tile.

  int load_step() const { return taps == 1 ? stride : 1; }
  int pitch() const { return taps == 1 ? 1 : stride; }
  core::Index span(int tile) const { return core::Index{tile - 1} * pitch() + core::Index{taps - 1} * reach + 1; }
};
using Sweeps = std::array<Sweep, kAxes>;

// Adds the sweep along the batch, and the limits that the reading of the image puts on tiles.
Sweeps with_samples(Sweeps sweeps, const Tensor& image, bool is_stem);
// Why the producers cannot assemble the input; empty if they can.
std::string assembly_rejection(const core::Convolution& convolution);

// A few good tiles of at most `pixels`, in whole multiples of `multiple`.
std::vector<Shape> tiles_for(const Tensor& image, const Sweeps& sweeps, int pixels, int multiple,
                             int height_multiple = 1);
double count_tiles(const Sweeps& sweeps, const Shape& tile);

struct PatchRequest {
  Sweeps sweeps;
  Shape tile;
  int pieces;
  kernels::mma::Consumers consumers;
  bool even_corners;           // Whether every patch starts at an even column.
  bool may_lead = true;        // Whether it may start a column early, to be read in pairs.
  bool read_by_words = false;  // And not by ldmatrix.
  bool may_be_planar = false;
  int stem_taps = 0, stem_dilation = 1;
};

struct PatchPlan {
  kernels::mma::Patch patch;
  kernels::mma::Intake intake;
  int table_bytes;  // With room for the last batch to read past the end.
  // Estimates for one load. The instructions are one producer's, and it waits for memory once a round.
  double l2_bytes, shared_cycles, instructions;
  int rounds;
};

// Nothing if the patch is too large to describe.
std::optional<PatchPlan> plan_patch(const Tensor& image, const PatchRequest& request, int arch);
// Adds the patch's tensor map to the launch, if it has one.
void add_map(Launch& launch, const Tensor& image, const PatchPlan& plan, Buffer buffer);

// All but each axis's `inner`, `pad` and `dilation`.
kernels::mma::Tile tile_over(const kernels::mma::Patch& patch, const Sweeps& sweeps, const Shape& tile);

}  // namespace haloconv::cuda::mma
