#pragma once

#include <istream>
#include <span>
#include <string>
#include <vector>

#include "core/problem.hpp"

namespace haloconv::formats {

// An array as a .npy file holds it.
struct NpyArray {
  std::vector<core::Index> shape;
  char kind = 'f';  // NumPy's letter: f, i, u or b.
  int item_bytes = 4;
  bool big_endian = false;
  bool fortran_order = false;
  std::string data;

  // The element at an offset into `data`, counted in elements.
  double at(core::Index offset) const;
  // As NumPy names it: "float32".
  std::string type_name() const;
};

// Format versions 1 to 3; float16, 32 and 64, integers and bool.
NpyArray read_npy(std::istream& stream);
NpyArray read_npy(const std::string& path);

// What precedes the data of a C-ordered array of little-endian floats.
std::string npy_header(std::span<const core::Index> shape, core::Index item_bytes);

// "(2, 3)".
std::string shape_text(std::span<const core::Index> shape);

}  // namespace haloconv::formats
