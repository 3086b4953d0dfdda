#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "cuda/recipe.hpp"
#include "instructions.h"

namespace haloconv::emulator {

// Up to 16 bytes of a transfer by TMA.
struct Piece {
  u32 shared = 0;
  u32 bytes = 0;  // How many lie inside the tensor. A load fills the rest of the 16 with zeros.
  std::byte* global = nullptr;
  bool rounds_to_tf32 = false;
};

// A tensor map with its base address.
class TiledMap {
 public:
  // Faults on whatever the driver refuses.
  TiledMap(const cuda::TensorMap& map, const void* base);

  // The box at `coordinates`, in the order of shared memory. Faults on what TMA refuses.
  std::vector<Piece> box(const int* coordinates, u32 shared) const;
  // The same of an im2col map.
  std::vector<Piece> pixels(int axes, const int* coordinates, const int* offsets, u32 shared) const;

 private:
  // Appends the row of a box that starts there.
  void add_row(std::vector<Piece>& pieces, const std::array<core::Index, 5>& at, u32& shared) const;

  cuda::TensorMap map_;
  std::byte* base_;
  std::array<int, 5> counts_{};  // Elements of a box along each axis.
};

}  // namespace haloconv::emulator
