#pragma once

#include <cmath>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/config.hpp"
#include "core/device.hpp"
#include "cuda/families/cutoff.hpp"
#include "cuda/families/mma/patch.hpp"
#include "cuda/recipe.hpp"

// What the two mma families share: their knobs, their limits, and the model that ranks their designs.
namespace haloconv::cuda::mma {

constexpr core::Index kLargestScratch = core::Index{64} << 20;

// A block's consumer warps, and the squares of 16 by 16 results that each one holds. Each is a kernel of its own.
struct WarpTiling {
  int warps, rows, columns;

  int sums() const { return 8 * rows * columns; }
  // With `sets` sums for each result. Two blocks leave a thread 128 registers, and sm_75's half products take more.
  kernels::mma::Consumers consumers(int arch, int sets = 1) const {
    return {warps, rows, columns, warps == 4 && sets * sums() <= (arch >= 80 ? 64 : 32) ? 2 : 1};
  }
  bool fits(int arch) const { return arch >= 80 || (warps <= 8 && sums() <= 160); }
  auto operator<=>(const WarpTiling&) const = default;  // NOLINT(modernize-use-nullptr): it sees a hidden `< 0`.
};

struct Knobs {
  WarpTiling tiling;
  Shape tile;
  int inner;        // How many axes, from the width up, have all their taps in one patch.
  int chunk;        // Channels of the image in a stage.
  int splits;       // Blocks that share a sum.
  int segment = 0;  // If not 0, a dw tile has only so many taps of a long filter row.
  // Whether one read of a row of the patch serves a whole column of taps. In a weight gradient, the rows of a strip.
  int folded = 0;
  int winograd = 0;  // 2 if rows come in pairs, as in the halo family. The taps are then folded.
  int stem = 0;      // Whether the taps of a filter row are channels.
  int slice = 0;     // Channels of y in a dw tile with folded taps.

  bool is_inner(int axis) const { return axis > kWidth - inner; }
  // Whether a search with `like` should try these. It wants only the designs that may share its kernels.
  bool is_wanted(const std::optional<Knobs>& like) const;
  static Knobs from(const core::Config& config);
  core::Config config(std::string family) const;
};

// Why neither family can serve the problem; empty if they may.
std::string rejection(const core::Convolution& convolution, const core::Gpu& gpu);

// What one block does.
struct Work {
  kernels::mma::Consumers consumers;
  int shared_bytes;
  double blocks, stages;
  // Of one consumer in one stage: its products, its reads of fragments with their conflicts, and all else.
  double products, reads, instructions;
  // Of a stage's loads.
  double l2_bytes = 0, shared_cycles = 0, load_instructions = 40;
  int rounds = 0;
  double start_instructions = 700, store_instructions = 0;  // Of one warp, over the whole block.

  void add(const PatchPlan& load);
};

// Lays out the slots behind a block's tables, for so many stages in all. Nothing if too few fit.
std::optional<kernels::mma::Stages> plan_stages(int table_end, int stage_bytes, double stages,
                                                const kernels::mma::Consumers& consumers, const core::Gpu& gpu);
int resident_blocks(const kernels::mma::Consumers& consumers, int shared_bytes, const core::Gpu& gpu);

// Of the launch that adds the shares of a split sum.
double summing_cycles(double scratch_bytes, const core::Gpu& gpu);

// The designs of a search that may be among the fastest few of their warp tiling.
class Ranking {
 public:
  // The layer must move `bytes` to and from memory.
  Ranking(const core::Gpu& gpu, double bytes);

  // Infinite if it is plainly over `cutoff`.
  double cycles_of(const Work& work, double cutoff) const;
  // What a design of this warp tiling must beat.
  double cutoff(const WarpTiling& tiling) const;
  // `cycles` includes `summing`.
  void add(const Knobs& knobs, const Work& work, double summing, double cycles);
  // The fastest first.
  core::Candidates best(const std::string& family) const;

 private:
  struct Rated {
    Knobs knobs;
    Work work;
    double summing, cycles;
  };
  const core::Gpu& gpu_;
  double product_cycles_, memory_cycles_;
  std::vector<Rated> designs_;
  std::map<WarpTiling, Cutoff> cutoffs_;
  double least_ = INFINITY;
};

}  // namespace haloconv::cuda::mma
