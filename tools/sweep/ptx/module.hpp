#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// The PTX that NVRTC makes of a kernel, decoded as far as it takes to follow addresses.
namespace haloconv::sweep::ptx {

enum class Op : std::uint8_t {
  other,  // Its results are not worked out.
  move,
  convert,
  add,
  subtract,
  multiply,  // With an addend, if there is a third operand.
  divide,
  remainder,
  absolute,
  negate,
  minimum,
  maximum,
  bit_and,
  bit_or,
  bit_xor,
  bit_not,
  shift_left,
  shift_right,
  extract_bits,
  insert_bits,
  leading_zeros,
  count_bits,
  square_root,
  reciprocal,
  exp2,
  log2,
  compare,
  select,
  load,
  store,
  atomic,
  copy,  // cp.async
  shuffle,
  vote,
  barrier,
  texture,
  call,
  branch,
  leave,
  trap,
};

struct Type {
  std::uint8_t bits = 0;
  bool is_signed = false, is_real = false;
};

// A comparison is the set of the outcomes for which it holds.
inline constexpr unsigned kLess = 1, kEqual = 2, kGreater = 4;

// The registers of every function start with x, y and z of each of these.
enum Builtin { kThreadIndex = 0, kBlockIndex = 3, kBlockSize = 6, kGridSize = 9, kLane = 12, kWarp, kBuiltins };

// A register plus a constant. A variable's name stands for its address.
struct Operand {
  int reg = -1;
  std::int64_t constant = 0;
  bool is_negated = false;
  bool is_address = false;
};

struct Instruction {
  Op op = Op::other;
  Type type, source_type;
  bool is_wide = false, is_high = false, is_shared = false;
  char rounding = 0;  // To an integer: PTX's letter n, z, m or p.
  unsigned relation = 0;
  Op joiner = Op::other;  // How a comparison combines with its third operand.
  int matrix_lines = 0;   // The rows or columns of a wmma load or store, whose last operand is the stride.
  Operand guard{-1, 1};
  std::vector<int> results;
  std::vector<Operand> operands;  // An address comes first.
  std::vector<int> targets;       // The instructions of a branch, or the function of a call.
  int line = 0;
};

struct Block {
  int begin = 0, end = 0;       // Instructions.
  std::vector<int> successors;  // A branch's targets, then the next block if it can fall through.
  int join = 0;                 // Where all paths from here meet again: the immediate post-dominator.
  int loop = -1;                // The innermost that holds it.
};

struct Loop {
  int begin = 0, end = 0;  // Blocks. The first is the header.
  std::vector<int> written;
  std::vector<int> comparisons;  // Of integers, outside inner loops.
};

struct Function {
  std::string name;
  std::vector<int> parameters;  // Variables.
  int returned = -1;
  int registers = kBuiltins;
  std::int64_t most_threads = 0;
  std::array<std::int64_t, 3> required_block{};
  std::vector<Instruction> code;
  // Only a loop's back edges lead to earlier blocks, and the blocks of each loop stand together.
  std::vector<Block> blocks;
  std::vector<Loop> loops;
};

enum class Space : std::uint8_t { global, shared, local, parameter };

struct Variable {
  std::string name;
  Space space = Space::global;
  std::int64_t bytes = 0;
  std::string initial;
};

struct Module {
  // The first stands for all dynamic shared memory.
  std::vector<Variable> variables = {{"", Space::shared}};
  std::vector<int> shared = {0};
  std::vector<Function> functions;
};

// Each object lies in the middle of a range of addresses of its own, so that an address tells where it points.
// Shared addresses have 32 bits. Objects are the module's variables, then whatever the caller numbers after them.
struct Location {
  int object = -1;
  std::int64_t offset = 0;
};
std::int64_t address_of(const Module& module, int object);
Location locate(const Module& module, std::int64_t address);

Module parse(std::string_view text);
// Fills in the blocks and loops.
void find_control_flow(Function& function);

}  // namespace haloconv::sweep::ptx
