#pragma once

#include <optional>
#include <vector>

#include "core/device.hpp"
#include "core/problem.hpp"
#include "cuda/families/halo/common.hpp"
#include "cuda/recipe.hpp"
#include "halo/axis.h"
#include "loaders/patch.h"
#include "pipeline/warp_roles.h"

// The host's side of the loaders: which one reads a tensor, how, and at what cost.
namespace haloconv::cuda::halo {

// A filter row that the stem loader turns into channels.
struct Stem {
  int taps = 0, dilation = 1;
};

struct PatchRequest {
  kernels::Patch patch;  // Up to its steps; the layout in bytes is worked out.
  int spare_rows = 0;    // Read by products whose results are dropped.
  // The column where a patch starts, if every patch starts a whole number of pairs from there.
  std::optional<int> first_column;
  Stem stem;
  bool may_be_planar = false;
};

// Access::batch is left to fit_batch.
kernels::Feed plan_feed(const Tensor& tensor, const PatchRequest& request);
void fit_batch(kernels::Feed& feed, int element_bytes, const kernels::WarpRoles& roles, bool paired = false);
// None, one, or with a join two.
std::vector<TensorMap> tensor_maps(const Tensor& tensor, const kernels::Feed& feed, Buffer buffer);

inline bool uses_tma(const kernels::Feed& feed) {
  return feed.access.loader == kernels::kTmaLoader || feed.access.loader == kernels::kPlanarLoader;
}

struct RolesRequest {
  int consumers;
  int sums, widest_product_sums;  // Registers of a thread.
  int least_spare, ample_spare;   // Registers that it needs beside them, and that it can use.
  bool all_by_tma;
  bool streams_filter;
  bool activates;     // Whether producers rework what TMA brings.
  int pairing_teams;  // If they add pairs of patches, the teams that three warps form; else 0.
};

// With two warpgroups to load through registers, or one if registers are short. Nothing if they do not suffice.
std::optional<kernels::WarpRoles> plan_roles(const RolesRequest& request);

// Shared memory and L1 split one array, and a load holds a line of L1 until its data comes. So a loader that goes
// through registers gets the least shared memory that suffices(bytes, stages), and runs with more loads in flight.
template <class Suffices>
int shared_memory_room(const core::Gpu& gpu, bool all_by_tma, Suffices suffices) {
  for (const auto& [kibibytes, stages] : {std::pair{131, 3}, {163, 3}, {195, 2}}) {
    if (!all_by_tma && suffices(kibibytes << 10, stages)) return kibibytes << 10;
  }
  return static_cast<int>(gpu.shared_bytes);
}

// The cycles that `lines` take to pass through what a block's shared memory leaves of L1.
double l1_cycles(double lines, int shared_bytes);

// Of one patch.
struct LoadCost {
  double bytes = 0;          // From L2.
  double shared_cycles = 0;  // Of the data path that L1 and wgmma share.
  double lines = 0;          // Of L1.
  double team_cycles = 0;    // That it takes its team, or TMA.
  double stolen_cycles = 0;  // From the multiplying warps, however well it keeps up with them.
};
LoadCost load_cost(const Tensor& tensor, const kernels::Feed& feed, const kernels::WarpRoles& roles,
                   bool paired = false);

// Whether every such patch lies in one stored tensor.
bool can_assemble(const Tensor& tensor, const kernels::Patch& patch);

}  // namespace haloconv::cuda::halo
