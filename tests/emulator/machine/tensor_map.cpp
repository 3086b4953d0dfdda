#include "emulator/machine/tensor_map.hpp"

#include <algorithm>
#include <cstdint>

#include "emulator/machine/fault.hpp"
#include "emulator/machine/shared_memory.hpp"

namespace haloconv::emulator {
namespace {

using core::Index;
constexpr int kChunk = SharedMemory::kChunk;

void require(bool holds, const char* field, int axis, Index value, const char* rule) {
  if (!holds) fault("tensor map: {}[{}] is {}, but must be {}", field, axis, value, rule);
}

}  // namespace

TiledMap::TiledMap(const cuda::TensorMap& map, const void* base)
    : map_(map), base_(static_cast<std::byte*>(const_cast<void*>(base))) {
  if (reinterpret_cast<std::uintptr_t>(base_) % 16 != 0) fault("tensor map: the base must be a multiple of 16");
  const int element = map.element_bytes, swizzle = map.swizzle_bytes, row_bytes = map.box[0] * element;
  if (element != 1 && element != 2 && element != 4 && element != 8) fault("tensor map: elements of {} bytes", element);
  if (swizzle != 0 && swizzle != 32 && swizzle != 64 && swizzle != 128) fault("tensor map: a swizzle of {}", swizzle);
  for (int axis = 0; axis < 5; ++axis) {
    const Index size = map.sizes[axis], box = map.box[axis], step = map.steps[axis];
    require(size >= 1 && size <= Index{1} << 32, "sizes", axis, size, "1 to 2^32");
    require(box >= 1 && box <= 256, "box", axis, box, "1 to 256");
    require(step >= 1 && step <= 8, "steps", axis, step, "1 to 8");
    counts_[axis] = core::ceil_div(box, step);
    if (axis == 4) break;
    const Index stride = map.stride_bytes[axis];
    require(stride >= 0 && stride < Index{1} << 40 && stride % 16 == 0, "stride_bytes", axis, stride,
            "a multiple of 16 under 2^40");
  }
  require(map.steps[0] == 1, "steps", 0, map.steps[0], "1");
  require(row_bytes % 16 == 0, "box", 0, map.box[0], "a multiple of 16 bytes");
  require(swizzle == 0 || row_bytes == swizzle, "box", 0, map.box[0], "as wide as the swizzle");
  if (map.im2col && !map.im2col->fits()) fault("tensor map: a corner is too far out for {} axes", map.im2col->axes);
}

void TiledMap::add_row(std::vector<Piece>& pieces, const std::array<Index, 5>& at, u32& shared) const {
  const Index element = map_.element_bytes, first_byte = at[0] * element;
  if (pieces.empty() && shared % 128 != 0)
    fault("a box's shared offset, {}, must be a multiple of 128", shared - SharedMemory::kBase);
  if (first_byte % kChunk != 0) fault("a box's innermost coordinate, {}, must fall on 16 bytes", at[0]);
  Index offset = 0;
  bool inside = true;
  for (int axis = 1; axis < 5; ++axis) {
    inside = inside && at[axis] >= 0 && at[axis] < map_.sizes[axis];
    if (inside) offset += at[axis] * map_.stride_bytes[axis - 1];
  }
  for (Index byte = first_byte; byte < first_byte + counts_[0] * element; byte += kChunk, shared += kChunk) {
    const u32 bytes = inside && byte >= 0 ? std::clamp<Index>(map_.sizes[0] * element - byte, 0, kChunk) : 0;
    pieces.push_back({swizzled(shared, map_.swizzle_bytes), bytes, bytes > 0 ? base_ + offset + byte : nullptr,
                      map_.rounds_to_tf32});
  }
}

std::vector<Piece> TiledMap::box(const int* coordinates, u32 shared) const {
  if (map_.im2col) fault("a box needs a tiled map, but this one is for im2col");
  const Index rows = Index{counts_[1]} * counts_[2] * counts_[3] * counts_[4];
  const Index bytes = rows * counts_[0] * map_.element_bytes;
  if (bytes > Index{256} << 10) fault("a box of {} bytes exceeds shared memory", bytes);

  std::vector<Piece> pieces;
  pieces.reserve(bytes / kChunk);
  for (Index row = 0; row < rows; ++row) {
    std::array<Index, 5> at{coordinates[0]};
    for (Index axis = 1, rest = row; axis < 5; rest /= counts_[axis++])
      at[axis] = coordinates[axis] + rest % counts_[axis] * map_.steps[axis];
    add_row(pieces, at, shared);
  }
  return pieces;
}

std::vector<Piece> TiledMap::pixels(int axes, const int* coordinates, const int* offsets, u32 shared) const {
  if (!map_.im2col || map_.im2col->axes != axes) fault("load_pixels: the map is not for im2col in {} axes", axes);
  const cuda::TensorMap::Im2col& walk = *map_.im2col;
  const auto end_of = [&](int axis) { return map_.sizes[1 + axis] + walk.upper[axis]; };
  std::array<Index, 5> corner{};
  std::copy_n(coordinates, axes + 2, corner.begin());
  for (int axis = 0; axis < axes; ++axis) {
    const Index at = corner[1 + axis];
    require(at >= walk.lower[axis] && at < end_of(axis), "a load's corner", axis, at, "within the map's corners");
    require(offsets[axis] >= 0 && offsets[axis] < walk.span(), "a load's offsets", axis, offsets[axis], "in range");
  }
  std::vector<Piece> pieces;
  for (int pixel = 0; pixel < map_.box[1]; ++pixel) {
    std::array<Index, 5> at = corner;
    for (int axis = 0; axis < axes; ++axis) at[1 + axis] += offsets[axis];
    add_row(pieces, at, shared);
    int axis = 0;
    for (; axis < axes && (corner[1 + axis] += map_.steps[1 + axis]) >= end_of(axis); ++axis)
      corner[1 + axis] = walk.lower[axis];
    if (axis == axes) ++corner[1 + axes];
  }
  return pieces;
}

}  // namespace haloconv::emulator
