#pragma once

#include "loaders/reader.cuh"

namespace haloconv::kernels::loaders {

// The tensors that make up a layer's input.
struct Sources {
  Source first;
  const TensorMap& second_map;
  const AssemblyParams& assembly;
  const Operands& operands;
};

// Finds the tensor and the plane that hold a patch, and reads it there. A patch never straddles a join, and where
// planes move it has only one. Rows and columns are left to the reader.
template <class T, class Fed, int Threads>
struct Joining {
  static constexpr int kArrivals = Reader<T, Fed, Threads>::kArrivals, kLandings = 0;

  template <class Ring>
  HALOCONV_DEVICE static void load(const Sources& from, const Corner& corner, u32 to, const Ring& ring, int thread) {
    const Corner at = stored_corner(Fed::feed().assembly, from.assembly, corner);
    if constexpr (Fed::feed().assembly.join == kNoJoin) {
      Reader<T, Fed, Threads>::load(from.first, at, to, ring, thread);
    } else {
      const Image image = at.in_second ? Image(from.assembly.second) : Image(from.first.image);
      const Source source{at.in_second ? from.operands.extra[kX2] : from.first.data,
                          at.in_second ? from.second_map : from.first.map, image};
      Reader<T, Fed, Threads>::load(source, at, to, ring, thread);
    }
  }
};

}  // namespace haloconv::kernels::loaders
