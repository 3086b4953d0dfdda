#pragma once

#include <cmath>
#include <map>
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

// A block's warps, and the squares of 16 by 16 sums that each one holds. Each is a kernel of its own.
struct WarpTiling {
  int warps, rows, columns;

  int threads() const { return 32 * warps; }
  int sums() const { return 8 * rows * columns; }
  int held_registers(int arch) const { return kernels::mma::held_registers(sums(), arch); }
  // That a multiprocessor's registers hold.
  int blocks() const { return std::max((sums() > 64 ? 8 : 12) / warps, 1); }
  Kernel kernel(core::DType type, const std::string& header, const std::string& name) const;
  auto operator<=>(const WarpTiling&) const = default;  // NOLINT(modernize-use-nullptr): it sees a hidden `< 0`.
};

struct Knobs {
  WarpTiling tiling;
  Shape tile;
  int inner;            // How many axes, from the width up, have all their taps in one patch.
  int chunk;            // Channels of the image in a stage.
  int splits;           // Blocks that share a sum.
  int segment = 0;      // If not 0, a dw tile has only so many taps of a long filter row.
  bool folded = false;  // Whether one read of a row of the patch serves a whole column of taps.

  bool is_inner(int axis) const { return axis > kWidth - inner; }
  static Knobs from(const core::Config& config);
  core::Config config(std::string family) const;
};

// Why neither family can serve the problem; empty if they may.
std::string rejection(const core::Convolution& convolution, const core::Gpu& gpu);

// What one block does.
struct Work {
  WarpTiling tiling;
  int shared_bytes;
  double blocks, stages, steps;
  double row_conflicts = 1;
  double row_reads = 1;          // Of each square, in one step.
  double step_instructions = 0;  // Beside products and reads of fragments.
  // Of a stage's loads.
  double l2_bytes = 0, shared_cycles = 0, instructions = 0;
  int rounds = 0;
  // Before the first stage and after the last.
  double other_instructions = 0, other_shared_cycles = 0;

  void add(const PatchPlan& load);
};

// Lays out the orders and the stages behind a block's tables.
kernels::mma::Stages plan_stages(int table_bytes, int stage_bytes, int runs, int rounds);

// Infinite if it is plainly over `cutoff`.
double estimate_cycles(const Work& work, const core::Gpu& gpu, double cutoff = INFINITY);
// Of the launch that adds the shares of a split sum.
double summing_cycles(double scratch_bytes, const core::Gpu& gpu);

// The designs of a search that may be among the fastest few of their warp tiling.
class Ranking {
 public:
  // What a design of this warp tiling must beat.
  double cutoff(const WarpTiling& tiling) const;
  // `cycles` includes `summing`.
  void add(const Knobs& knobs, const Work& work, double summing, double cycles);
  // The fastest first.
  core::Candidates best(const std::string& family, const core::Gpu& gpu) const;

 private:
  struct Rated {
    Knobs knobs;
    Work work;
    double summing, cycles;
  };
  std::vector<Rated> designs_;
  std::map<WarpTiling, Cutoff> cutoffs_;
  double least_ = INFINITY;
};

}  // namespace haloconv::cuda::mma
