#include <algorithm>
#include <utility>

#include "sweep/analysis/tracer.hpp"

namespace haloconv::sweep {
namespace {

constexpr std::int64_t kMostSteps = 300'000;
constexpr int kDeepestCall = 6;
// Enough for a stride that halves or doubles. Off the path of the example values, counters need not add up.
constexpr int kMostRounds = 40, kMostRoundsOffThePath = 10;

std::int64_t difference(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) - static_cast<std::uint64_t>(b));
}

}  // namespace

Trace trace_thread(const Program& program, const std::vector<Supply>& supplies, const Thread& thread,
                   const std::function<bool(const Access&)>& is_enough) {
  return Tracer(program, supplies, thread, is_enough).run();
}

Trace Tracer::run() {
  trace_.shared.resize(program_.module.shared.size());
  run_function(program_.entry(), {1, true}, 0);
  return std::move(trace_);
}

void Tracer::run_function(const ptx::Function& function, Path path, unsigned conditions) {
  Frame frame{function, std::vector<Datum>(function.registers), std::vector<Path>(function.blocks.size())};
  int reg = 0;
  for (const Dim& dim : {thread_.thread_index, thread_.block_index, thread_.block, thread_.grid}) {
    for (int axis = 0; axis < 3; ++axis, ++reg) frame.registers[reg] = {dim[axis], 1U << reg};
  }
  const Dim &index = thread_.thread_index, &block = thread_.block;
  const std::int64_t rank = index[0] + block[0] * (index[1] + block[1] * index[2]);
  frame.registers[ptx::kLane] = {rank % 32, 1 | origin::kIrregular};
  frame.registers[ptx::kWarp] = {rank / 32, 1 | origin::kIrregular};
  frame.paths[0] = path;
  frame.outer_origins = conditions;
  Frame* const caller = std::exchange(frame_, &frame);
  run_blocks(0, static_cast<int>(function.blocks.size()), -1);
  frame_ = caller;
}

void Tracer::run_blocks(int begin, int end, int loop) {
  const ptx::Function& function = frame_->function;
  for (int at = begin; at < end && !is_over_;) {
    const int inner = function.blocks[at].loop;
    if (inner != loop)
      run_loop(inner);
    else if (frame_->paths[at].share > 0)
      run_block(at);
    at = inner != loop ? function.loops[inner].end : at + 1;
  }
}

void Tracer::run_block(int index) {
  Frame& frame = *frame_;
  const ptx::Block& block = frame.function.blocks[index];
  frame.block = index;
  frame.path = std::exchange(frame.paths[index], {});
  std::erase_if(frame.conditions, [&](const Condition& condition) { return condition.join <= index; });
  frame.origins = frame.outer_origins;
  frame.join = 0;
  for (const Condition& condition : frame.conditions) {
    frame.origins |= condition.origins;
    const bool is_inner = frame.join == 0 || condition.join < frame.join;
    if ((condition.origins & origin::kUnknown) != 0 && is_inner) frame.join = condition.join;
  }
  for (int at = block.begin; at < block.end && !is_over_; ++at) execute(frame.function.code[at]);
  leave_block(block);
  if ((trace_.steps += block.end - block.begin) > kMostSteps) trace_.is_incomplete = is_over_ = true;
}

void Tracer::leave_block(const ptx::Block& block) {
  Frame& frame = *frame_;
  const std::vector<int>& successors = block.successors;
  const ptx::Loop* const loop = block.loop >= 0 ? &frame.function.loops[block.loop] : nullptr;
  const auto leaves = [&](int next) { return loop != nullptr && next >= loop->end; };
  const auto go = [&](int next, double share, bool is_real) {
    Path& path = frame.paths[next];
    path = {leaves(next) ? std::max(path.share, share) : std::min(1.0, path.share + share), path.is_real || is_real};
  };
  if (successors.size() == 1) go(successors[0], frame.path.share, frame.path.is_real);
  if (successors.size() <= 1) return;

  const ptx::Instruction& jump = frame.function.code[block.end - 1];
  const bool is_table = !jump.operands.empty();
  const Datum choice = read(is_table ? jump.operands[0] : jump.guard);
  const int taken =
      successors[is_table ? static_cast<std::uint32_t>(choice.bits) % successors.size() : ~choice.bits & 1];
  // The condition at the end of a loop goes by the example values, so that the loop ends.
  const bool is_latch = loop != nullptr && frame.block + 2 >= loop->end && std::ranges::any_of(successors, leaves);
  const unsigned origins = choice.origins & (is_latch ? origin::kIrregular : origin::kIrregular | origin::kUnknown);
  const auto same = std::ranges::find(frame.conditions, block.join, &Condition::join);
  if (same != frame.conditions.end())
    same->origins |= origins;
  else if (origins != 0)
    frame.conditions.push_back({block.join, origins});
  if ((origins & origin::kUnknown) == 0) return go(taken, frame.path.share, frame.path.is_real);

  trace_.work.data_branches += weight();
  const bool may_leave = std::ranges::any_of(successors, leaves);
  const double share = frame.path.share / (may_leave ? 1 : static_cast<double>(successors.size()));
  for (const int next : successors) go(next, std::max(share, 1e-9), frame.path.is_real && next == taken);
}

// Moves the registers that change by the same amount in each round to just before the round in which a comparison
// turns, and gives the number of rounds that are skipped. The last comparison is the loop's own, and the others guard
// parts of its body.
std::int64_t Tracer::skip_rounds(const ptx::Loop& loop, const Snapshots& seen, bool heeds_guards) {
  const auto change_of = [&](std::size_t at) {
    const std::int64_t change = difference(seen[2][at], seen[1][at]);
    return change == difference(seen[1][at], seen[0][at]) ? change : 0;
  };
  std::int64_t rounds = -1;
  for (auto line = loop.comparisons.rbegin(); line != loop.comparisons.rend() && (heeds_guards || rounds < 0); ++line) {
    const int result = frame_->function.code[*line].results[0];
    const std::size_t at = std::ranges::lower_bound(loop.written, result) - loop.written.begin();
    const std::int64_t margin = seen[2][at] >> 1, change = change_of(at) / 2;
    if (change == 0 || (margin != 0 && (margin < 0) == (change < 0))) continue;
    // A guard's last round before it turns reaches furthest, so that one is run.
    const std::int64_t alike = (std::abs(margin) - 1) / std::abs(change) - (line == loop.comparisons.rbegin() ? 0 : 1);
    rounds = std::max<std::int64_t>(0, rounds < 0 ? alike : std::min(rounds, alike));
  }
  if (rounds <= 0 || rounds >= std::int64_t{1} << 32) return 0;
  for (std::size_t at = 0; at < loop.written.size(); ++at) {
    Datum& value = frame_->registers[loop.written[at]];
    value.bits = static_cast<std::int64_t>(value.bits + static_cast<std::uint64_t>(rounds) * change_of(at));
    if (change_of(at) == 0 && seen[2][at] != seen[1][at]) value.origins |= origin::kIrregular;
  }
  return rounds;
}

// Leaves a loop whose end is not in sight. The two indices are where the accesses of its last rounds start.
void Tracer::abandon(const ptx::Loop& loop, Path entry, std::size_t last_round, std::size_t round_before) {
  const std::vector<Access>& accesses = trace_.accesses;
  const bool is_real = std::exchange(frame_->paths[loop.begin], {}).is_real;
  trace_.has_open_loop |= is_real;
  for (std::size_t at = last_round; is_real && at < accesses.size(); ++at) {
    const Access& access = accesses[at];
    const auto before = std::ranges::find(&accesses[round_before], &accesses[last_round], access.site, &Access::site);
    const bool moves_on = before != &accesses[last_round] && before->address != access.address;
    if (moves_on && !access.is_irregular()) trace_.unbounded_arrays |= bit_of_input(access.input);
  }
  for (int at = loop.end - 1; at >= loop.begin; --at) {
    for (const int next : frame_->function.blocks[at].successors) {
      if (next < loop.end) continue;
      frame_->paths[next] = entry;
      return;
    }
  }
}

void Tracer::run_loop(int index) {
  const ptx::Loop& loop = frame_->function.loops[index];
  const Path entry = frame_->paths[loop.begin];
  const double outer_rounds = rounds_;
  Snapshots seen;
  std::size_t round_before = 0;
  for (int round = 1, in_a_row = 1, skips = 0;; ++round, ++in_a_row) {
    const std::size_t this_round = trace_.accesses.size();
    trace_.work.loop_rounds += rounds_ * frame_->paths[loop.begin].share;
    run_blocks(loop.begin, loop.end, index);
    rounds_ = outer_rounds;
    const Path again = frame_->paths[loop.begin];
    if (again.share == 0 || is_over_) return;

    std::ranges::rotate(seen, seen.begin() + 1);
    seen[2].clear();
    for (const int reg : loop.written) seen[2].push_back(frame_->registers[reg].bits);
    const std::int64_t skipped = in_a_row >= 3 ? skip_rounds(loop, seen, skips < 2) : 0;
    if (skipped > 0) {
      rounds_ = std::min(rounds_ * static_cast<double>(skipped + 1), 1e30);
      in_a_row = 0;
      ++skips;
    } else if (seen[2] == seen[1] || round >= (again.is_real ? kMostRounds : kMostRoundsOffThePath + 4 * skips)) {
      return abandon(loop, entry, this_round, round_before);
    }
    round_before = this_round;
  }
}

void Tracer::call(const ptx::Instruction& instruction) {
  const ptx::Module& module = program_.module;
  const auto copy = [&](std::int64_t from, std::int64_t to) {
    constexpr std::int64_t largest = 1 << 16;
    if (from == to || from == 0 || to == 0) return;
    cells_.erase(cells_.lower_bound(to), cells_.lower_bound(to + largest));
    const std::map<std::int64_t, Cell> cells(cells_.lower_bound(from), cells_.lower_bound(from + largest));
    for (const auto& [address, cell] : cells) cells_[to + (address - from)] = cell;
  };
  const std::int64_t result = instruction.operands.back().constant;
  const ptx::Function* const function =
      instruction.targets.empty() ? nullptr : &module.functions[instruction.targets[0]];
  // The slow paths of the maths library touch no input.
  if (function == nullptr || function->code.empty() || function->name.starts_with("__internal") ||
      calls_open_ == kDeepestCall) {
    trace_.work.calls += weight();
    trace_.is_incomplete |= function == nullptr;
    cells_.erase(result);
    return;
  }
  for (std::size_t at = 0; at < std::min(function->parameters.size(), instruction.operands.size() - 1); ++at) {
    copy(instruction.operands[at].constant, ptx::address_of(module, function->parameters[at]));
  }
  ++calls_open_;
  run_function(*function, frame_->path, frame_->origins);
  --calls_open_;
  if (function->returned >= 0) copy(ptx::address_of(module, function->returned), result);
}

}  // namespace haloconv::sweep
