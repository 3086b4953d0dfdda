#pragma once

#include "loaders/factors.cuh"
#include "loaders/joining.cuh"

namespace haloconv::kernels::loaders {

// Scales, shifts and activates a patch of 16-bit values in place, once it has landed. A thread keeps to one 16-byte
// piece of the channels, so that their factors stay in registers. Zero padding and the second input stay as they are.
template <class T, class Fed, int Threads>
struct Activating {
  static constexpr int kArrivals = Threads, kLandings = Joining<T, Fed, Threads>::kArrivals;

  template <class Ring>
  HALOCONV_DEVICE static void load(const Sources& from, const Corner& corner, u32 to, const Ring& ring, int thread) {
    constexpr Patch patch = Fed::feed().patch;
    const auto landing = ring.landing();
    Plain::load(from, corner, to, landing, thread);
    const Corner at = stored_corner(Fed::feed().assembly, from.assembly, corner);
#pragma unroll 1
    for (int chunk = 0; chunk < patch.chunks; ++chunk) {
      const Factors factors(from.operands, from.assembly, at,
                            at.channel + (chunk * kPieces + u32(thread) % kPieces) * kChannels);
      if (chunk == 0) landing.wait_for_data();
      if (!at.in_second) activate_chunk(from, at, factors, to + chunk * patch.chunk_bytes(), ptx::here(thread));
    }
    hand_over(ring, thread);
  }

 private:
  using Plain = Joining<T, Fed, Threads>;
  using Factors = loaders::Factors<T, Fed::feed().assembly.scaled, Fed::feed().assembly.activation>;
  static constexpr int kChannels = Factors::kChannels, kBatch = 2;
  static constexpr u32 kPieces = Fed::feed().patch.pixel_bytes / 16;
  static constexpr u32 kSpan = Fed::feed().patch.span, kRows = Fed::feed().patch.rows;
  static constexpr u32 kPixels = Fed::feed().patch.planes * kRows * kSpan, kPixelsAtOnce = Threads / kPieces;

  HALOCONV_DEVICE static void activate_chunk(const Sources& from, const Corner& at, const Factors& factors, u32 chunk,
                                             u32 thread) {
    constexpr Patch patch = Fed::feed().patch;
#pragma unroll 1
    for (u32 first = thread / kPieces; first < kPixels; first += kBatch * kPixelsAtOnce) {
      u32 addresses[kBatch];
      Words4 pieces[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        // Past the end a thread reads its first piece again, which no other thread writes.
        const u32 next = first + i * kPixelsAtOnce, pixel = next < kPixels ? next : first;
        addresses[i] = chunk + patch.swizzled(patch.offset(0, 0, pixel / kSpan, pixel % kSpan) + thread % kPieces * 16);
        pieces[i] = ptx::load_shared<Words4>(addresses[i]);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const u32 pixel = first + i * kPixelsAtOnce;
        const Words4 piece = factors.applied_to(pieces[i], from.assembly.slope);
        if (pixel < kPixels && is_stored(from.first.image, at, pixel)) ptx::store_shared(addresses[i], piece);
      }
    }
  }

  HALOCONV_DEVICE static bool is_stored(const Image& image, const Corner& at, u32 pixel) {
    constexpr Feed feed = Fed::feed();
    const int plane = at.plane + (feed.patch.planes == 1 ? 0 : int(pixel / (kSpan * kRows)) * feed.patch.plane_step);
    const int row = at.row + int(pixel / kSpan % kRows) * feed.patch.row_step;
    const int column = at.column + int(pixel % kSpan) * feed.patch.column_step;
    return image.holds(plane, feed.assembly.height.stored_at(row, image.rows, false)) &
           within(feed.assembly.width.stored_at(column, image.columns, false), image.columns);
  }
};

}  // namespace haloconv::kernels::loaders
