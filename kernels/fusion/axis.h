#pragma once

#include "common/types.h"

// Shared by host and device code. Int is i64, or int where every size is small enough.
namespace haloconv::kernels::fusion {

// The values are those of haloconv_pad_mode.
enum PadMode : int { kZeros, kReplicate, kReflect, kCircular };

// Up to three runs of positions, taken as one list.
template <class Int>
struct Copies {
  Int first[3], count[3];

  constexpr Int size() const { return count[0] + count[1] + count[2]; }
  constexpr Int operator[](Int i) const {
    if (i < count[0]) return first[0] + i;
    i -= count[0];
    return i < count[1] ? first[1] + i : first[2] + i - count[1];
  }
};

// Where one tensor, x or x2, appears along one axis of the assembled input. That axis is `pad` positions of padding,
// `length` of the joined input, and `pad_end` more of padding.
struct Axis {
  i64 pad, length, pad_end;
  i64 first, size, repeat;  // From `first` in the joined input, each of `size` positions comes `repeat` times.
  int mode, mode_end;

  // The position in the upsampled tensor that an assembled position copies. It is negative if another tensor gives it.
  template <class Int>
  constexpr Int source_of(Int position) const {
    const Int n = Int(length);
    Int at = position - Int(pad);
    if (at < 0) {
      at = mode == kReplicate ? 0 : mode == kReflect ? -at : at + n;
    } else if (at >= n) {
      at = mode_end == kReplicate ? n - 1 : mode_end == kReflect ? 2 * n - 2 - at : at - n;
    }
    at -= Int(first);
    return at < Int(size) * Int(repeat) ? at : -1;
  }

  // The assembled positions that copy one position of the tensor: those inside, then those in each padding.
  template <class Int>
  constexpr Copies<Int> copies_of(Int position) const {
    const Int n = Int(length), begin = Int(first) + position * Int(repeat), end = begin + Int(repeat);
    Copies<Int> copies{{Int(pad) + begin, 0, 0}, {Int(repeat), 0, 0}};
    // The part of an image of [begin, end) that lies in one padding.
    const auto clip = [&](int run, Int from, Int to, Int least, Int limit) {
      from = from < least ? least : from;
      to = to < limit ? to : limit;
      copies.first[run] = Int(pad) + from;
      copies.count[run] = from < to ? to - from : 0;
    };
    const Int near = -Int(pad), far = n + Int(pad_end);
    if (mode == kReplicate && begin == 0) clip(1, near, 0, near, 0);
    if (mode == kReflect) clip(1, 1 - end, 1 - begin, near, 0);
    if (mode == kCircular) clip(1, begin - n, end - n, near, 0);
    if (mode_end == kReplicate && end == n) clip(2, n, far, n, far);
    if (mode_end == kReflect) clip(2, 2 * n - 1 - end, 2 * n - 1 - begin, n, far);
    if (mode_end == kCircular) clip(2, begin + n, end + n, n, far);
    return copies;
  }
};

}  // namespace haloconv::kernels::fusion
