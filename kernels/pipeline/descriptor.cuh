#pragma once

#include "common/entry.cuh"

namespace haloconv::kernels {

// A wgmma operand in shared memory. Swizzling follows address bits, so an operand may start at any pixel of a patch:
// that is what makes a filter tap no more than another start address.
class Descriptor {
 public:
  // `stride` separates groups of eight pixels (or filter columns). `leading` separates the 16-byte halves of an
  // unswizzled K-major operand, or the chunks of channels of an MN-major one, which may overlap.
  HALOCONV_DEVICE Descriptor(u32 address, u32 leading, u32 stride, int swizzle_bytes)
      : low_((address & 0x3ffff) >> 4 | leading >> 4 << 16), high_(stride >> 4 | swizzle_code(swizzle_bytes) << 30) {}

  HALOCONV_DEVICE u64 at(int offset_bytes) const { return u64(high_) << 32 | (low_ + offset_bytes / 16); }

 private:
  HALOCONV_DEVICE static constexpr u32 swizzle_code(int bytes) {
    return bytes == 128 ? 1 : bytes == 64 ? 2 : bytes == 32 ? 3 : 0;
  }

  u32 low_, high_;
};

}  // namespace haloconv::kernels
