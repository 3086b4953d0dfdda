#include "sweep/analysis/block.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

namespace haloconv::sweep {
namespace {

constexpr std::int64_t kWarp = 32, kMostSteps = 6'000'000;

bool works_by_warps(const Program& program) { return program.has(ptx::Op::shuffle) || program.has(ptx::Op::vote); }

// Such as the 256 of reduce<float, 256>.
std::vector<std::int64_t> numbers_in(const std::string& expression) {
  std::vector<std::int64_t> numbers;
  for (std::size_t at = 0; (at = expression.find_first_of("< ", at)) != std::string::npos;) {
    numbers.push_back(std::atoi(expression.c_str() + ++at));
  }
  return numbers;
}

// The likeliest first.
std::vector<Dim> likely_blocks(const Program& program, const Layout& layout) {
  const bool is_planar = layout.reads_thread_y;
  const Dim usual = !is_planar ? Dim{256, 1, 1} : works_by_warps(program) ? Dim{kWarp, 8, 1} : Dim{16, 16, 1};
  std::vector<Dim> blocks = {program.entry().required_block};
  for (const Dim& hint : {layout.compared_size, layout.stride, layout.tile}) {
    const auto size = [&](int axis) { return hint[axis] > 0 ? hint[axis] : layout.tile[axis]; };
    if (hint == Dim{}) continue;
    const std::int64_t x = size(0) > 0 ? size(0) : usual[0];
    if (!is_planar && x < kWarp && hint != layout.compared_size && layout.axes() > 1) continue;
    for (const std::int64_t y : {size(1), hint[0] > 0 && !works_by_warps(program) ? x : 0, 256 / x}) {
      blocks.push_back({x, is_planar ? y : 1, std::max<std::int64_t>(1, size(2))});
    }
  }
  if (!is_planar && program.has_shared_memory()) {
    for (const std::int64_t number : numbers_in(program.kernel.expression)) {
      if (number % kWarp == 0) blocks.push_back({number, 1, 1});
    }
  }
  if (!is_planar && program.most_threads < kMostThreadsInBlock) blocks.push_back({program.most_threads, 1, 1});
  // A shared array with a slot for each thread is most likely as large as the block.
  if (program.shared_bytes > 0 && !is_planar) {
    for (std::int64_t threads = kMostThreadsInBlock; threads >= kWarp; threads /= 2) {
      blocks.push_back({threads == kMostThreadsInBlock ? usual[0] : threads, 1, 1});
    }
  }
  blocks.push_back(usual);
  if (is_planar) {
    blocks.insert(blocks.end(), {{16, 16, 1},
                                 {32, 32, 1},
                                 {32, 8, 1},
                                 {32, 16, 1},
                                 {32, 4, 1},
                                 {64, 4, 1},
                                 {16, 8, 1},
                                 {8, 8, 1},
                                 {32, 2, 1},
                                 {8, 8, 8},
                                 {8, 8, 4},
                                 {4, 4, 1},
                                 {2, 2, 1}});
  }
  for (const std::int64_t threads : {128, 512, 64, 1024, 32, 192, 96, 384, 768, 16, 8, 4, 2, 1})
    blocks.push_back({threads, 1, 1});
  return blocks;
}

class Examiner {
 public:
  Examiner(const Program& program, const std::vector<Supply>& supplies) : program_(program), supplies_(supplies) {}

  struct Verdict {
    int faults = 0;  // Weighted by how sure they are.
    std::string doubt;
  };

  Verdict examine(const Dim& block) {
    if (std::string objection = objection_to(program_, block); !objection.empty()) return {100, std::move(objection)};
    const auto threads = static_cast<std::int64_t>(volume(block));
    std::vector<SharedUse> uses(program_.module.shared.size());
    const auto is_unwritten = [](const SharedUse& use) { return use.written > 0 && use.read > use.written; };
    // The corners show most. The other threads are needed only to find one that writes what is read.
    const std::array<std::int64_t, 6> corners = {threads - 1,
                                                 0,
                                                 block[0] - 1,
                                                 threads - block[0],
                                                 threads - 1 - (threads - 1) % kWarp,
                                                 std::min(threads, kWarp) - 1};
    for (std::int64_t count = -std::ssize(corners);
         count < threads && (count < 0 || std::ranges::any_of(uses, is_unwritten)); ++count) {
      if (count >= 0 && steps_ > kMostSteps) return {1};
      const std::int64_t rank = count < 0 ? corners[count + std::ssize(corners)] : threads - 1 - count;
      const Trace trace = trace_thread(
          program_, supplies_,
          {block, {4, 4, 4}, {}, {rank % block[0], rank / block[0] % block[1], rank / block[0] / block[1]}});
      steps_ += trace.steps;
      if (std::string objection = objection_in(trace); !objection.empty()) return {50, std::move(objection)};
      const auto leaves_table = [&](const Access& access) {
        const Input& input = program_.inputs[access.input];
        const bool follows_thread_alone = access.origins != 0 && (access.origins & ~origin::kThreadIndex) == 0;
        return !input.is_pointer() && follows_thread_alone && access.address >= static_cast<double>(input.bytes);
      };
      if (std::ranges::any_of(trace.accesses, leaves_table)) return {50};
      for (std::size_t at = 0; at < uses.size(); ++at) {
        uses[at] = {std::max(uses[at].read, trace.shared[at].read),
                    std::max(uses[at].written, trace.shared[at].written)};
      }
    }
    if (std::ranges::any_of(uses, is_unwritten)) return {10, "it reads shared memory that no thread writes"};
    if (works_by_warps(program_) && threads % kWarp != 0) return {5};
    // Less certain: an array that is left half empty, as when the kernel takes a tile of 32 for granted.
    for (std::size_t at = 1; at < uses.size(); ++at) {
      const auto bytes = static_cast<double>(program_.module.variables[program_.module.shared[at]].bytes);
      if (uses[at].written > 0 && 2 * uses[at].written <= bytes && !(works_by_warps(program_) && bytes <= 8 * kWarp))
        return {1};
    }
    return {};
  }

 private:
  const Program& program_;
  const std::vector<Supply>& supplies_;
  std::int64_t steps_ = 0;
};

}  // namespace

std::string objection_to(const Program& program, const Dim& block) {
  const Dim& required = program.entry().required_block;
  if (required[0] > 0 && block != required) return "it is compiled for the block " + text_of(required);
  return volume(block) > static_cast<double>(program.most_threads) ? "above its __launch_bounds__" : "";
}

std::string objection_in(const Trace& trace) {
  if (trace.trap != nullptr) return fmt::format("it fails the assertion on line {}", trace.trap->line);
  return trace.overflows_shared_array ? "its threads would go past a __shared__ array" : "";
}

BlockChoice choose_block(const Program& program, const Layout& layout, const std::vector<Supply>& supplies) {
  if (!layout.reads_thread_index) return {};
  Examiner examiner(program, supplies);
  BlockChoice choice;
  std::vector<Dim> tried;
  int fewest = 1000;
  for (Dim block : likely_blocks(program, layout)) {
    for (int axis = 0; axis < 3; ++axis) {
      if (const std::int64_t side = program.kernel.users_sides[axis]; side > 0) block[axis] = side;
    }
    if (!is_legal_block(block) || std::ranges::count(tried, block) > 0) continue;
    tried.push_back(block);
    const Examiner::Verdict verdict = examiner.examine(block);
    if (verdict.faults >= fewest) continue;
    fewest = verdict.faults;
    // The sizes may yet settle the other objections.
    choice = {block, fewest == 10 ? verdict.doubt : ""};
    // What the code spells out counts for more than a half-empty array.
    if (fewest == 0 || (fewest == 1 && (block[0] == layout.compared_size[0] || block[0] == layout.stride[0]))) break;
  }
  return choice;
}

}  // namespace haloconv::sweep
