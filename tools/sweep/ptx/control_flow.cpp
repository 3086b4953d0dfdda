#include <algorithm>
#include <climits>
#include <numeric>

#include "core/error.hpp"
#include "sweep/ptx/module.hpp"

namespace haloconv::sweep::ptx {
namespace {

// The search below recurses once for each block.
constexpr std::size_t kMostBlocks = 20'000;

std::vector<Block> basic_blocks(const std::vector<Instruction>& code) {
  const auto jumps = [](const Instruction& last) { return last.op == Op::branch || last.op == Op::leave; };
  std::vector<int> block_at(code.size() + 1);
  for (std::size_t at = 0; at < code.size(); ++at) {
    if (!jumps(code[at])) continue;
    block_at[at + 1] = 1;
    for (const int target : code[at].targets) block_at[target] = 1;
  }
  block_at[0] = 0;
  std::partial_sum(block_at.begin(), block_at.end(), block_at.begin());
  std::vector<Block> blocks(block_at[code.size() - 1] + 1);
  for (int at = static_cast<int>(code.size()) - 1; at >= 0; --at) {
    Block& block = blocks[block_at[at]];
    block.begin = at;
    if (block.end != 0) continue;
    block.end = at + 1;
    const Instruction& last = code[at];
    if (last.op == Op::branch) {
      for (const int target : last.targets) block.successors.push_back(block_at[target]);
    }
    // Every return goes through the last instruction, which the parser has added.
    if (block.end == std::ssize(code)) continue;
    if (last.op == Op::leave) block.successors.push_back(block_at[code.size() - 1]);
    if (!jumps(last) || last.guard.reg >= 0) block.successors.push_back(block_at[at + 1]);
  }
  return blocks;
}

// Bourdoncle's weak topological order, built from its end.
class Ordering {
 public:
  explicit Ordering(const std::vector<Block>& blocks) : blocks_(blocks), numbers_(blocks.size()) {
    visit(static_cast<int>(blocks.size()) - 1);
    if (numbers_[0] == 0) visit(0);
  }

  std::vector<int> backwards;
  std::vector<std::pair<int, int>> loops;  // Ranges of `backwards`, inner ones first.

 private:
  int visit(int block) {
    stack_.push_back(block);
    int head = numbers_[block] = ++count_;
    bool is_in_loop = false;
    for (const int next : blocks_[block].successors) {
      const int lowest = numbers_[next] == 0 ? visit(next) : numbers_[next];
      is_in_loop |= lowest <= head;
      head = std::min(head, lowest);
    }
    if (head != numbers_[block]) return head;
    for (; stack_.back() != block; stack_.pop_back()) numbers_[stack_.back()] = 0;
    stack_.pop_back();
    numbers_[block] = INT_MAX;
    const int start = static_cast<int>(backwards.size());
    for (const int next : blocks_[block].successors) {
      if (numbers_[next] == 0) visit(next);
    }
    backwards.push_back(block);
    if (is_in_loop) loops.emplace_back(start, backwards.size());
    return head;
  }

  const std::vector<Block>& blocks_;
  std::vector<int> numbers_, stack_;
  int count_ = 0;
};

void describe_loop(Function& function, int index) {
  Loop& loop = function.loops[index];
  for (int at = loop.begin; at < loop.end; ++at) {
    Block& block = function.blocks[at];
    if (block.loop < 0) block.loop = index;
    for (int line = block.begin; line < block.end; ++line) {
      const Instruction& instruction = function.code[line];
      loop.written.insert(loop.written.end(), instruction.results.begin(), instruction.results.end());
      const bool compares = instruction.op == Op::compare && !instruction.type.is_real && !instruction.results.empty();
      if (compares && block.loop == index) loop.comparisons.push_back(line);
    }
  }
  std::ranges::sort(loop.written);
  loop.written.erase(std::unique(loop.written.begin(), loop.written.end()), loop.written.end());
}

// A back edge counts as an edge to whatever follows its loop.
void find_joins(Function& function) {
  std::vector<Block>& blocks = function.blocks;
  const int end = static_cast<int>(blocks.size());
  for (int at = end - 1; at >= 0; --at) {
    int join = -1;
    for (int next : blocks[at].successors) {
      if (next <= at) next = function.loops[blocks[next].loop].end;
      if (join < 0) join = next;
      while (join != next) {
        int& earlier = join < next ? join : next;
        earlier = blocks[earlier].join;
      }
    }
    blocks[at].join = join < 0 ? end : join;
  }
}

}  // namespace

void find_control_flow(Function& function) {
  const std::vector<Block> blocks = basic_blocks(function.code);
  if (blocks.size() > kMostBlocks) core::refuse("it has more than {} branches", kMostBlocks);
  const Ordering order(blocks);
  const int count = static_cast<int>(order.backwards.size());
  std::vector<int> position(blocks.size());
  for (int at = 0; at < count; ++at) {
    position[order.backwards[count - 1 - at]] = at;
    function.blocks.push_back(blocks[order.backwards[count - 1 - at]]);
  }
  for (Block& block : function.blocks) {
    for (int& next : block.successors) next = position[next];
  }
  for (const auto& [start, end] : order.loops) {
    function.loops.push_back({count - end, count - start});
    describe_loop(function, static_cast<int>(function.loops.size()) - 1);
  }
  find_joins(function);
}

}  // namespace haloconv::sweep::ptx
