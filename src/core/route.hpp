#pragma once

#include <optional>
#include <vector>

#include "core/assembly.hpp"
#include "core/convolution.hpp"
#include "core/norm.hpp"

// What a family does not fuse runs in passes of its own, before and after its convolution.
namespace haloconv::core {

// A set of these names a route.
enum Unfused : int { kInputUnfused = 1, kOutputUnfused = 2 };

struct Route {
  Convolution convolution;  // What the family sees.
  // Made first, and read by the convolution in place of Buffers::image or, if `replaces_other`, of Buffers::other.
  std::optional<Assembly> input;
  bool replaces_other = false;
  // Of a weight gradient: a copy of y, which takes the other of those two places.
  std::optional<Assembly> y_copy;
  // Of a data gradient: the convolution writes it, and its elements are then summed into those that they came from.
  std::optional<Assembly> gradient;
  // Copies the residual to the output, for the convolution to add to: the sum is then rounded once.
  std::optional<Assembly> residual;
  // These two are left for a pass over the output, in place.
  Activation activation;
  bool moments = false;
  std::optional<Norm> norm;  // In place of those. It has the activation, and the gain is its weight.
  std::optional<Norm> sums;  // Likewise.

  bool is_direct() const {
    return !input && !y_copy && !gradient && !residual && !activation && !moments && !norm && !sums;
  }
  // Of the forward pass, whether transposed or not.
  const View& output() const { return convolution.pass == Pass::forward ? convolution.y : convolution.x; }
  // What the passes read and write.
  double bytes_moved() const;
  int passes() const;
};

// The routes that a problem has, the most fused first. A GPU's TMA reads channels-last pixels of 16-byte pitch:
// `for_copy_engine` assembles those where tensor cores can use them. It adds a route that only copies, in fast math and
// for wide layers. core/slabs.hpp cuts large ones down.
std::vector<int> routes_of(const Problem& problem, bool for_copy_engine);
Route route_of(const Problem& problem, int unfused, bool for_copy_engine);

// The convolution that is left when nothing is fused.
Convolution plain_convolution(const Problem& problem);

}  // namespace haloconv::core
