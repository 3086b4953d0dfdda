#include "cuda/copy/recipe.hpp"

#include <algorithm>
#include <bit>

#include "cuda/copy/launches.hpp"

namespace haloconv::cuda {
namespace {

namespace device = kernels::copy;
using namespace copy_launches;
using core::ceil_div;
using core::Copy;
using core::CopyAxis;
using core::Index;
using kernels::divisor_of;

static_assert(device::kLinear == static_cast<int>(core::Mapping::linear));
static_assert(device::kDivide == static_cast<int>(core::Combine::divide));
static_assert(device::kOuterAxes + 1 == core::kMostCopyAxes);

// Threads that share a row cover at least one line of the cache.
constexpr Index kLineBytes = 128;

// Whether every row along `axis` starts on a multiple of so many elements.
bool rows_are_aligned(const Copy& copy, Index CopyAxis::*stride, std::size_t axis, Index vector) {
  if (copy.align < vector * size_of(stride == &CopyAxis::y_stride ? copy.y_type : copy.x_type)) return false;
  return std::ranges::all_of(
      copy.axes, [&](const CopyAxis& other) { return &other == &copy.axes[axis] || other.*stride % vector == 0; });
}

// Whether a tensor's rows along `axis` are made of whole, aligned vectors.
bool has_vectors(const Copy& copy, Index CopyAxis::*stride, std::size_t axis, Index vector) {
  const CopyAxis& along = copy.axes[axis];
  return (!along.map || stride == &CopyAxis::y_stride) && along.*stride == 1 && along.y_size % vector == 0 &&
         rows_are_aligned(copy, stride, axis, vector);
}

Launch by_rows(const Copy& copy, Kernel kernel, Index slots, Index slot_bytes) {
  const CopyAxis& row = copy.axes[0];
  checked_int(copy, std::max(row.x_size * row.x_stride, row.y_size * row.x2_stride));
  const Index lanes = std::max(ceil_div(slots, device::kTurns), std::min(slots, kLineBytes / slot_bytes));
  device::RowParams params{.row = axis_of(row),
                           .outer_axes = static_cast<int>(copy.axes.size() - 1),
                           .lanes = divisor_of(lanes),
                           .threads = checked_int(copy, copy.elements() / row.y_size * lanes),
                           .fill = copy.fill};
  std::transform(copy.axes.begin() + 1, copy.axes.end(), params.outer, axis_of);
  Launch launch{.kernel = std::move(kernel),
                .grid = {ceil_div(params.threads, device::kBlockThreads), 1, 1},
                .threads = device::kBlockThreads};
  launch.set_params(params);
  return launch;
}

Index widest_vector(const Copy& copy) { return kVectorBytes / std::max(size_of(copy.x_type), size_of(copy.y_type)); }

Launch gather(const Copy& copy) {
  const CopyAxis& row = copy.axes[0];
  const Index vector = row.y_stride == 1 ? widest_vector(copy) : 1;
  const bool combines = copy.combine != core::Combine::none, repeats = combines && row.x2_stride == 0;
  const bool whole = has_vectors(copy, &CopyAxis::x_stride, 0, vector) &&
                     has_vectors(copy, &CopyAxis::y_stride, 0, vector) &&
                     (!combines || repeats || has_vectors(copy, &CopyAxis::x2_stride, 0, vector));
  const Index lead = rows_are_aligned(copy, &CopyAxis::y_stride, 0, vector) ? 0 : vector - 1;
  Kernel kernel = kernel_of(copy, "gather", "Gather");
  kernel.with("kVector", vector).with("kCombine", static_cast<int>(copy.combine));
  kernel.with("kWhole", whole ? 1 : 0).with("kRepeats", whole && repeats ? 1 : 0);
  return by_rows(copy, std::move(kernel), ceil_div(row.y_size + lead, vector), vector * size_of(copy.y_type));
}

// `adjacent` is the axis along which x is.
Launch transpose(const Copy& copy, std::size_t adjacent) {
  const CopyAxis &along_x = copy.axes[adjacent], &along_y = copy.axes[0];
  const auto vector_of = [&](Index CopyAxis::*stride, std::size_t axis, core::DType type) {
    Index vector = kVectorBytes / size_of(type);
    while (vector > 1 && !has_vectors(copy, stride, axis, vector)) vector /= 2;
    return vector;
  };
  const Index x_vector = vector_of(&CopyAxis::x_stride, adjacent, copy.x_type);
  const Index y_vector = vector_of(&CopyAxis::y_stride, 0, copy.y_type);
  // Square, unless one side is shorter than that.
  constexpr Index kSide = 64, kLeastSide = 4;
  const auto side_for = [&](const CopyAxis& axis) {
    return std::clamp(static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(axis.y_size))), kLeastSide, kSide);
  };
  const Index width =
      side_for(along_y) < side_for(along_x) ? device::kTileElements / side_for(along_y) : side_for(along_x);
  const Index height = device::kTileElements / width;

  device::TransposeParams params{.along_x = axis_of(along_x),
                                 .along_y = axis_of(along_y),
                                 .x_tiles = divisor_of(ceil_div(along_x.y_size, width)),
                                 .y_tiles = divisor_of(ceil_div(along_y.y_size, height)),
                                 .fill = copy.fill};
  std::vector<CopyAxis> outer = copy.axes;
  outer.erase(outer.begin() + static_cast<std::ptrdiff_t>(adjacent));
  outer.resize(device::kOuterAxes);
  std::transform(outer.begin() + 1, outer.end(), params.outer, axis_of);
  const Index planes = copy.elements() / along_x.y_size / along_y.y_size;
  Launch launch{.kernel = kernel_of(copy, "transpose", "Transpose"),
                .grid = {checked_int(copy, planes * params.x_tiles.value * params.y_tiles.value), 1, 1},
                .threads = device::kBlockThreads,
                .shared_bytes = device::kTileElements * size_of(copy.x_type) + height / y_vector * kVectorBytes};
  launch.kernel.with("kXVector", x_vector).with("kYVector", y_vector).with("kWidth", width);
  launch.set_params(params);
  return launch;
}

}  // namespace

Recipe copy_recipe(const Copy& copy) {
  if (copy.sums()) return {.launches = {blend(copy)}};
  const auto adjacent = std::ranges::find(copy.axes, 1, &CopyAxis::x_stride);
  const bool changes_layout = copy.axes[0].y_stride == 1 && copy.axes[0].x_stride > 1 && adjacent != copy.axes.end();
  if (changes_layout && !adjacent->map && copy.combine == core::Combine::none) {
    return {.launches = {transpose(copy, adjacent - copy.axes.begin())}};
  }
  return {.launches = {gather(copy)}};
}

}  // namespace haloconv::cuda
