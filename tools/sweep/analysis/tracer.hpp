#pragma once

#include <map>

#include "sweep/analysis/trace.hpp"

namespace haloconv::sweep {

// The interpreter behind trace_thread. It visits a function's blocks in their order, and runs those that a path has
// reached, so the two sides of a branch on data cost no more than their code.
class Tracer {
 public:
  Tracer(const Program& program, const std::vector<Supply>& supplies, const Thread& thread,
         const std::function<bool(const Access&)>& is_enough)
      : program_(program), supplies_(supplies), thread_(thread), is_enough_(is_enough) {}
  Trace run();

 private:
  static constexpr unsigned kLoaded = origin::kData | origin::kUnknown | origin::kIrregular;

  struct Datum {
    // A comparison leaves its truth in the lowest bit, and the difference of its operands above that.
    std::int64_t bits = 0;
    unsigned origins = kLoaded;
    int join = 0;              // It was set under a condition on data, so from this block on it is only an example.
    std::uint64_t arrays = 0;  // The inputs whose contents it was computed from.
  };
  struct Path {
    double share = 0;      // Of the threads that get here.
    bool is_real = false;  // The example values lead here.
  };
  struct Condition {
    int join = 0;
    unsigned origins = 0;
  };
  struct Frame {
    const ptx::Function& function;
    std::vector<Datum> registers;
    std::vector<Path> paths;  // To each block.
    std::vector<Condition> conditions;
    int block = 0;
    int join = 0;                             // Of the innermost condition on data.
    unsigned origins = 0, outer_origins = 0;  // Of the conditions, and of the caller's.
    Path path;
  };
  struct Cell {
    Datum value;
    int bytes = 0;
  };
  using Snapshots = std::array<std::vector<std::int64_t>, 3>;

  // Control flow.
  void run_function(const ptx::Function& function, Path path, unsigned conditions);
  void run_blocks(int begin, int end, int loop);
  void run_block(int index);
  void leave_block(const ptx::Block& block);
  void run_loop(int index);
  std::int64_t skip_rounds(const ptx::Loop& loop, const Snapshots& seen, bool heeds_guards);
  void abandon(const ptx::Loop& loop, Path entry, std::size_t last_round, std::size_t round_before);
  void call(const ptx::Instruction& instruction);

  // Instructions.
  Datum read(const ptx::Operand& operand) const;
  void write(int reg, Datum value);
  void execute(const ptx::Instruction& instruction);
  void move(const ptx::Instruction& instruction);
  void compute(const ptx::Instruction& instruction);
  void note_product(const Datum& index, const Datum& factor);
  void count(const ptx::Instruction& instruction, const Datum& second);

  // Memory.
  void access(const ptx::Instruction& instruction);
  ptx::Location touch(const ptx::Instruction& site, const Datum& pointer, std::int64_t bytes, bool is_store);
  void touch_shared(ptx::Location place, const Datum& pointer, std::int64_t bytes, bool is_store);
  int input_at(ptx::Location place) const;
  Datum load(ptx::Location place, const Datum& pointer, ptx::Type type);
  Datum load_supplied(int holder, std::int64_t offset, int bytes) const;
  Datum load_element(int input, std::int64_t offset, const Datum& pointer, ptx::Type type) const;
  Datum example(ptx::Type type) const;

  double weight() const { return rounds_ * frame_->path.share; }
  bool is_certain() const { return (frame_->origins & origin::kUnknown) == 0; }

  const Program& program_;
  const std::vector<Supply>& supplies_;
  const Thread& thread_;
  const std::function<bool(const Access&)>& is_enough_;
  Trace trace_;
  Frame* frame_ = nullptr;
  std::map<std::int64_t, Cell> cells_;  // What the thread has stored, outside its inputs.
  double rounds_ = 1;                   // How many rounds of the loops around it the current block stands for.
  int calls_open_ = 0;
  bool is_over_ = false;
};

}  // namespace haloconv::sweep
