#pragma once

#include <array>
#include <vector>

#include "sweep/analysis/trace.hpp"

namespace haloconv::sweep {

// How a kernel spreads its work over a grid. A position along an axis counts threads if the axis is tiled, and
// otherwise blocks.
struct Layout {
  std::array<bool, 3> is_used{};
  std::array<unsigned, 3> tiled_by{};
  // What the code says of the block along each axis, or 0.
  Dim tile{};           // A block covers this constant number of threads' work.
  Dim stride{};         // A thread steps over this constant number of threads' work.
  Dim compared_size{};  // blockDim is compared with this.
  int row_length = -1;  // The input that must equal the block's width, as in a[blockIdx.x * n + threadIdx.x].
  std::uint64_t index_arrays = 0;
  bool reads_thread_index = false;
  bool reads_thread_y = false;

  // It tries the inputs that are sizes with large values.
  Layout(const Program& program, const std::vector<Supply>& supplies, const std::vector<bool>& is_size);

  int axes() const { return is_used[0] + is_used[1] + is_used[2]; }
  // How many positions one block covers.
  std::int64_t span(int axis, const Dim& block) const;
  Dim grid_for(const Dim& extent, const Dim& block) const;
  // `lane`, from 0 to 1, places the thread along the axes of the block that its position leaves open.
  Thread thread_at(const Dim& position, const Dim& block, const Dim& grid, double lane) const;
  // The corners, edges and middle of the extent, and a few other places.
  std::vector<Thread> sample(const Dim& extent, const Dim& block, bool is_thorough) const;
};

}  // namespace haloconv::sweep
