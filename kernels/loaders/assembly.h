#pragma once

#include "common/activation.h"

// How a layer's input is put together from stored tensors. Host and device share these compile-time constants.
namespace haloconv::kernels {

// The values are those of core::PadMode.
enum PadMode : int { kPadZeros, kPadReplicate, kPadReflect, kPadCircular };

// One axis.
struct Mapping {
  int pad_mode, pad_mode_end;
  int doubled;  // Whether x is upsampled by two.

  constexpr bool pads() const { return pad_mode != kPadZeros || pad_mode_end != kPadZeros; }
  constexpr bool is_plain() const { return !pads() && !doubled; }

  // The position that a padded one copies. It stays outside where the padding is zero, and may past the padding's end.
  constexpr int unpadded(int at, int size) const {
    if (pad_mode != kPadZeros && at < 0)
      return pad_mode == kPadReplicate ? 0 : pad_mode == kPadReflect ? -at : at + size;
    if (pad_mode_end == kPadZeros || at < size) return at;
    return pad_mode_end == kPadReplicate ? size - 1 : pad_mode_end == kPadReflect ? 2 * (size - 1) - at : at - size;
  }

  // For rows and columns, of which the tensor has `stored`. The second input is never upsampled.
  constexpr int stored_at(int at, int stored, bool in_second) const {
    const int shift = doubled && !in_second;
    return unpadded(at, stored << shift) >> shift;
  }
};

enum Join : int { kNoJoin, kJoinChannels, kJoinPlanes };

struct Assembly {
  Mapping depth, height, width;
  int join;                // A Join.
  int scaled, activation;  // An ActivationKind.

  constexpr bool moves_planes() const { return !depth.is_plain() || join == kJoinPlanes; }
  constexpr bool moves_pixels() const { return !height.is_plain() || !width.is_plain(); }
  constexpr bool changes_values() const { return scaled || activation != kNoActivation; }
  constexpr bool is_plain() const { return !moves_planes() && !moves_pixels() && !changes_values() && join == kNoJoin; }
};

}  // namespace haloconv::kernels
