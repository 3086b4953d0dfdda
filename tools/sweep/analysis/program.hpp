#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "sweep/source/kernel.hpp"
#include "sweep/source/syntax.hpp"

namespace haloconv::sweep {

// A parameter, or a __constant__ or __device__ variable.
struct Holder {
  std::string symbol;  // The variable's qualified name. Empty for a parameter.
  Type type;
  bool has_value = false;  // The source initialises it.
};

// One number, pointer or array that a launch must supply. A struct gives one for each field.
struct Input {
  std::string name;
  Type type;
  std::size_t holder = 0;
  std::int64_t offset = 0;

  bool is_pointer() const { return type.pointers > 0; }
  bool is_number() const { return type.pointers == 0 && type.extents.empty(); }
};

// A kernel's parsed form.
struct Program {
  Function kernel;
  std::unordered_multimap<std::uint64_t, Function> functions;  // By the hash of the name.
  std::vector<Node> globals;                                   // Those that are not inputs.
  Scope scope;
  std::vector<Holder> holders;  // The parameters come first.
  std::vector<Input> inputs;
  std::set<std::string, std::less<>> words;  // With "threadIdx.x" and its like.
  std::int64_t most_threads = kMostThreadsInBlock;
  std::size_t tokens = 0;

  bool mentions(std::string_view builtin, int axis) const;
  bool mentions_prefix(std::string_view prefix) const;
};

// Refuses a kernel that takes something which no launch here could supply.
Program parse_program(const Kernel& kernel);

}  // namespace haloconv::sweep
