#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sweep/base/dim.hpp"
#include "sweep/base/scalar.hpp"

// A launch as plain data, which is what crosses to the worker. `fields` lists the members for run/wire.hpp.
namespace haloconv::sweep {

// A value as the device holds it, with places for the addresses of buffers.
struct Bytes {
  struct Pointer {
    std::int64_t offset = 0;
    std::size_t buffer = 0;
    std::int64_t displacement = 0;  // Within the buffer.
    void fields(auto& visit) { visit(offset, buffer, displacement); }
  };
  std::string data;
  std::vector<Pointer> pointers;
  std::string file;  // If given, the worker reads the data from it.

  bool is_empty() const { return data.empty() && file.empty(); }
  void fields(auto& visit) { visit(data, pointers, file); }
};

enum class Fill : std::uint8_t {
  random,   // Reals in (0, 1), or integers from 0 to `largest`.
  centred,  // Reals in (-1, 1).
  index,
  repeat,  // `pattern`, over and over.
  keep,    // The value that the source gives the symbol.
};

struct Buffer {
  std::string name;
  Scalar scalar = Scalar::f32;
  std::int64_t bytes = 0;
  std::int64_t lead_bytes = 0;  // How many of them lie before the pointer that the kernel gets.
  Fill fill = Fill::random;
  std::int64_t largest = 0;
  Bytes pattern;
  std::string symbol;  // The variable of the module that it is copied to, if any.
  bool is_compared = true;
  Bytes expected;  // If given, what it must hold afterwards, over and over.
  void fields(auto& visit) {
    visit(name, scalar, bytes, lead_bytes, fill, largest, pattern, symbol, is_compared, expected);
  }
};

struct Launch {
  Dim grid = kOne, block = kOne;
  std::int64_t shared_bytes = 0;
  std::vector<Bytes> arguments;
  void fields(auto& visit) { visit(grid, block, shared_bytes, arguments); }
};

// Two reals agree if they differ by no more than absolute + relative * (the larger of their sizes).
struct Tolerance {
  double relative = 0, absolute = 0;
  void fields(auto& visit) { visit(relative, absolute); }
};

}  // namespace haloconv::sweep
