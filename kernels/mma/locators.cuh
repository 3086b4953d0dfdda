#pragma once

#include "mma/tile.cuh"

// A locator finds a producer's piece of each entry of a patch in global memory.
namespace haloconv::kernels::mma {

// What a stage loads. That takes many instructions to work out, so each lane does it for another of the next 32 stages.
struct Order {
  Point corner;
  int channel, channels;  // The first, and how many there are from it to the group's end.
  // Adding `low` to a code carries into the guard of each coordinate that has reached the image, and adding `high` into
  // that of each one that has left it.
  u32 low = 0, high = 0;
  i64 offset;

  HALOCONV_DEVICE Order(const Patch& patch, const Point& corner, int channel, int channels)
      : corner(corner), channel(channel), channels(channels), offset(i64(channel) * patch.image.channel_bytes) {
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) {
      const Patch::Axis& a = patch.axes[axis];
      const auto index_at = [&](int edge) {
        return divide(greater(edge - corner.at[axis], 0) + a.step.value - 1, a.step);
      };
      offset += corner.at[axis] * a.bytes;
      low += carry_from(a.field, index_at(0));
      high += carry_from(a.field, index_at(a.size));
    }
  }

  // That of the order which `lane` holds.
  HALOCONV_DEVICE Corner corner_in(int lane, int further_channels) const {
    const auto from_lane = [&](int value) { return ptx::shuffle(value, lane); };
    return {from_lane(corner.at[0]),       from_lane(channel) + further_channels,
            from_lane(channel + channels), from_lane(corner.at[1]),
            from_lane(corner.at[2]),       from_lane(corner.at[3])};
  }
};

struct Spot {
  const char* address;
  u32 channel_bytes;
  bool inside, in_second;
  int column;
};

// For a tensor as it is stored, where an entry lies at the same offset in every patch.
class TableLocator {
 public:
  HALOCONV_DEVICE TableLocator(const Patch& patch, const Operands&, const void* image, const Order& order, int lane,
                               int first_channel)
      : patch_(patch), high_(ptx::shuffle(order.high, lane)) {
    const Words2 halves = ptx::bit_cast<Words2>(order.offset);
    const i64 offset = ptx::bit_cast<i64>(Words2{ptx::shuffle(halves.at[0], lane), ptx::shuffle(halves.at[1], lane)});
    const u32 low = ptx::shuffle(order.low, lane);
    low_ = ptx::here(ptx::shuffle(order.channels, lane) > first_channel ? low : 0);
    from_ = pinned(static_cast<const char*>(image) + offset + u64(patch.image.channel_bytes) * u32(first_channel));
  }

  HALOCONV_DEVICE Spot locate(const Words2& line) const {
    const u32 code = line.at[1];
    return {from_ + line.at[0], patch_.image.channel_bytes, ((~(code + low_) | (code + high_)) & patch_.guards) == 0};
  }

 private:
  const Patch& patch_;
  const char* from_;
  u32 low_, high_;
};

// For an input that is padded, upsampled or joined, and for a stem, whose loads each test their own column.
template <class From>
class MappingLocator {
 public:
  HALOCONV_DEVICE MappingLocator(const Patch& patch, const Operands& operands, const void* image, const Order& order,
                                 int lane, int first_channel)
      : patch_(patch),
        first_(image),
        second_(operands.extra[kX2]),
        corner_(order.corner_in(lane, From::intake().reading == kStem ? 0 : first_channel)) {}

  HALOCONV_DEVICE Spot locate(const Words2& line) const {
    constexpr Assembly assembly = From::intake().assembly;
    Corner at = corner_;
    at.plane += distance(line, 1);
    at = stored_corner(assembly, patch_.assembly, at);
    const bool second = assembly.join != kNoJoin && at.in_second;
    const Image image = second ? Image(patch_.assembly.second) : Image(patch_.image);
    const int row = assembly.height.stored_at(at.row + distance(line, 2), image.rows, second);
    const int column = assembly.width.stored_at(at.column + distance(line, 3), image.columns, second);
    const bool has_column = From::intake().reading == kStem || within(column, image.columns);
    const char* sample = static_cast<const char*>(second ? second_ : first_) + at.sample * image.sample_bytes;
    return {sample + image.offset(at.channel, at.plane, row, 0) + i64(column) * image.column_bytes, image.channel_bytes,
            bool(image.holds(at.plane, row) & has_column & (at.channel < at.channel_end)), second, column};
  }

 private:
  HALOCONV_DEVICE int distance(const Words2& line, int axis) const {
    const Patch::Axis& a = patch_.axes[axis];
    return int(line.at[1] >> a.field.first & (a.field.room - 1)) * a.step.value;
  }

  const Patch& patch_;
  const void *first_, *second_;
  Corner corner_;
};

}  // namespace haloconv::kernels::mma
