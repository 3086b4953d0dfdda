#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sweep/base/dim.hpp"
#include "sweep/base/scalar.hpp"

// What the scanner reads from source. It crosses from the worker, and `fields` lists the members for run/wire.hpp.
namespace haloconv::sweep {

inline constexpr const char* kOk = "ok";

// A parameter, or a __constant__ or __device__ variable.
struct Holder {
  std::string symbol;  // The variable's qualified name. Empty for a parameter.
  Scalar scalar = Scalar::unknown;
  std::int64_t bytes = 0;
  bool is_array = false;
  bool has_value = false;  // The source initialises it.
  void fields(auto& visit) { visit(symbol, scalar, bytes, is_array, has_value); }
};

// One number, pointer or array that a launch must supply. A struct gives one for each field.
struct Input {
  enum class Kind : std::uint8_t { number, pointer, array };

  std::string name;
  Kind kind = Kind::number;
  // For a struct, the kind that its bytes are filled and compared as. Unknown for a pointer to void.
  Scalar scalar = Scalar::unknown;
  std::int64_t element_bytes = 0;
  std::size_t holder = 0;
  std::int64_t offset = 0, bytes = 0;  // Within the holder.
  bool is_enum = false;
  std::optional<double> users_value;  // In the user's launch.
  int block_axis = -1;                // That launch also gives it as this side of the block.

  bool is_pointer() const { return kind == Kind::pointer; }
  bool is_number() const { return kind == Kind::number; }
  void fields(auto& visit) {
    visit(name, kind, scalar, element_bytes, holder, offset, bytes, is_enum, users_value, block_axis);
  }
};

// A kernel, cut out of its file with all that it needs. A file that cannot be read is one with no name.
struct Kernel {
  std::string name;
  std::string file;
  int line = 0;
  std::string status = kOk;  // Or why it is left out.
  std::vector<std::string> notes;

  std::string source;      // Compiles alone.
  std::string expression;  // Names it in `source`, as in "blas::scale<float>".
  std::vector<std::string> options;
  std::vector<std::string> paths;  // Of the files that `source` is taken from.
  std::vector<std::string> words;  // That it mentions, sorted.
  std::size_t tokens = 0;
  bool is_included = false;       // It was read as part of another file.
  std::uint64_t fingerprint = 0;  // The same for kernels that differ only in layout and in their own names.

  std::vector<Holder> holders;  // The parameters come first.
  std::vector<Input> inputs;
  std::string unsupplied;  // Why no launch here could supply its inputs, if so.
  std::optional<Dim> users_block;
  Dim users_sides{};  // Where only some sides of that block are constants, the others are 0.

  Value spec;

  void fields(auto& visit) {
    visit(name, file, line, status, notes, source, expression, options, paths, words, tokens, fingerprint, holders,
          inputs, unsupplied, users_block, users_sides);
  }
};

}  // namespace haloconv::sweep
