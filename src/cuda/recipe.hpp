#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "common/types.h"
#include "core/convolution.hpp"
#include "core/integers.hpp"

namespace haloconv::cuda {

// The verdict that a launch needs if it is to do anything: the value at Rebinding::verdict.
enum class Guard { none = -1, usual, fallback };

// One specialisation of a kernel template. See kernels/common/entry.cuh for what the template provides.
struct Kernel {
  std::string header;  // Under kernels/: "halo/convolve.cuh".
  std::string name;    // The template, in namespace haloconv::kernels: "halo::Convolve".
  std::string spec;    // The members of the struct that it is given.
  Guard guard = Guard::none;

  Kernel& with_type(const std::string& member, std::string_view type);  // using member = type;
  Kernel& with(const std::string& member, core::Index value);           // static constexpr int member = value;

  // The translation unit, for NVRTC and for the emulator.
  std::string source() const;
  // The symbol in it, which is what profilers show: "haloconv_halo_Convolve".
  std::string entry() const;
  bool operator==(const Kernel&) const = default;
};

// The workspace is the scratch.
enum class Buffer {
  image,
  other,
  output,
  workspace,
  x2,
  residual,
  x2_gradient,
  gain,
  scale,
  shift,
  moments,
  bias,
  packed_filter
};

struct Place {
  Buffer buffer = Buffer::image;
  core::Index offset_bytes = 0;

  Place further(core::Index bytes) const { return {buffer, offset_bytes + bytes}; }
};

// What one launch receives in place of the call's own operands. Its tensor maps follow.
struct Rebinding {
  std::optional<Place> image, other, output, bias, residual, scratch, x_scale, w_scale, verdict;
  std::optional<Place> norm_weight, norm_weight_gradient, norm_bias_gradient;
  std::optional<double> alpha, beta;
  bool drops_bias = false;
};

// For a launch of a recipe that runs as part of another, which gives it `outer`.
Rebinding within(const Rebinding& outer, Rebinding own);

// A tensor map of five axes, the innermost first. Reads outside the tensor give zeros.
struct TensorMap {
  static constexpr int kMostStep = 8;

  // The axes are then the channels, those of space, and the sample, and a box is so many channels by so many pixels.
  // Pixels run from `lower` to before the size plus `upper`, and on into the next row, plane and sample.
  struct Im2col {
    int axes;
    std::array<int, 3> lower{}, upper{};

    // The axes share 16 bits, for each corner and for a load's offsets.
    int span() const { return 1 << 16 / axes; }
    bool fits() const;
  };

  Buffer buffer = Buffer::image;
  core::Index offset_bytes = 0;
  int element_bytes = 2;
  std::array<core::Index, 5> sizes{};
  std::array<core::Index, 4> stride_bytes{};  // Of axes 1 to 4.
  std::array<int, 5> box{};
  std::array<int, 5> steps{1, 1, 1, 1, 1};  // A box holds ceil(box / step) elements of an axis.
  int swizzle_bytes = 0;                    // 0, 32, 64 or 128.
  bool rounds_to_tf32 = false;              // Loads round each f32 to nearest.
  std::optional<Im2col> im2col;
};

struct Launch {
  Kernel kernel;
  std::array<core::Index, 3> grid{1, 1, 1};
  int threads = 0;
  core::Index shared_bytes = 0;
  std::vector<std::byte> params;
  std::vector<TensorMap> maps;  // Become Operands::maps.
  // From sm_90 it may start while the launch before it still runs; the kernel must call ptx::wait_for_previous_grid.
  bool starts_early = false;
  bool waits_first = false;  // It calls that before it reads anything, so any launch may be put before it.
  Rebinding rebinding;
  bool serves_any_layer = false;  // Its kernel depends on types and layouts, but on no size.

  template <class Params>
  void set_params(const Params& value) {
    static_assert(std::is_trivially_copyable_v<Params>);
    params.resize(sizeof value);
    std::memcpy(params.data(), &value, sizeof value);
  }
};

// Everything that a pass does on a GPU, as data. The runner, the emulator and the precompiler all take it.
struct Recipe {
  // Write Operands::packed_filter from Operands::other. Skipped when the caller brings a packed filter.
  std::vector<Launch> packing;
  std::vector<Launch> launches;
  core::Index packed_filter_bytes = 0;
  core::Index scratch_bytes = 0;  // At Operands::scratch.
  bool tensor_cores = false;

  // Of the packed filter that a caller may bring in place of the filter. A fallback reads the filter as it is, and so
  // do the launches that pack it a slice at a time.
  core::Index prepacked_bytes() const;

  // The caller's workspace holds the scratch, then the packed filter.
  core::Index packed_filter_offset() const { return core::round_up(scratch_bytes, 256); }
  core::Index workspace_bytes() const {
    return packed_filter_bytes > 0 ? packed_filter_offset() + packed_filter_bytes : scratch_bytes;
  }
};

// What each kernel of one call receives, but for the tensor maps, which are left zero.
kernels::Operands operands_for(const Recipe& recipe, const core::Buffers& buffers);

// What one launch of that call receives.
kernels::Operands rebound(const kernels::Operands& call, const Rebinding& rebinding);

// Where a map's tensor starts.
const void* base_of(const TensorMap& map, const kernels::Operands& operands);

}  // namespace haloconv::cuda
