#include "sweep/analysis/workload.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "sweep/analysis/block.hpp"
#include "sweep/analysis/doubts.hpp"
#include "sweep/analysis/features.hpp"
#include "sweep/analysis/guess.hpp"
#include "sweep/base/arrays.hpp"
#include "sweep/base/expression.hpp"
#include "sweep/base/files.hpp"
#include "sweep/capture/replay.hpp"

namespace haloconv::sweep {
namespace {

constexpr double kLargestBuffer = 0x1p36;
constexpr std::int64_t kMostStepsInBlock = 1'000'000;

// The bytes of a buffer that the traced threads touch.
struct Reach {
  double first = 0, end = 0;
  bool is_irregular = false, follows_data = false;
  Scalar scalar = Scalar::u32;  // To fill it with, if its type is void.
};

std::int64_t lead_of(const Reach& reach) {
  return std::llround(std::ceil(-reach.first * (reach.is_irregular ? 2 : 1) / 256)) * 256;
}

class Planner {
 public:
  Planner(const Program& program, std::int64_t side, Guess guess)
      : kernel_(program.kernel),
        program_(program),
        side_(side),
        guess_(std::move(guess)),
        names_(names_for_spec(program, guess_.supplies, side)),
        workload_{side} {}

  Workload plan_guess(const std::vector<Dim>& blocks) {
    choose_candidates(blocks);
    measure_reach();
    supply_inputs();
    // What was computed elsewhere is rounded otherwise.
    const bool has_expected =
        std::ranges::any_of(workload_.buffers, [](auto& buffer) { return !buffer.expected.is_empty(); });
    conclude({reorders() ? 1e-3 : has_expected ? 1e-4 : 0, has_expected ? 1e-6 : 0});
    workload_.doubt = doubt_about(program_, guess_, traces_, workload_);
    workload_.spec = as_spec(program_, guess_, workload_);
    return std::move(workload_);
  }

  Workload plan_replay(Replay replay, const std::vector<Dim>& blocks) {
    const Launch& launch = replay.launch;
    choose_candidates(blocks);
    for (Candidate& candidate : workload_.candidates) {
      // What the traces do not explain of the shared memory may be the same for every block, or grow with it.
      const double growth = std::max(1.0, volume(candidate.block) / volume(launch.block));
      candidate.shared_bytes = std::max(candidate.shared_bytes,
                                        static_cast<std::int64_t>(growth * static_cast<double>(launch.shared_bytes)));
    }
    workload_.candidates[0] = {launch.block, launch.grid, launch.shared_bytes};
    measure_reach();
    workload_.inputs = Value::object();
    for (const Input& input : program_.inputs) {
      if (input.is_number() && input.holder < launch.arguments.size())
        workload_.inputs.set(input.name, names_[input.name]);
    }
    for (const Buffer& buffer : replay.buffers) show(buffer.name, buffer);
    workload_.buffers = std::move(replay.buffers);
    workload_.arguments = launch.arguments;
    conclude(kToleranceOfReplays);
    return std::move(workload_);
  }

 private:
  void conclude(Tolerance tolerance) {
    if (const Value& given = kernel_.spec["tolerance"]; !given.is_null()) tolerance.relative = given.real();
    if (tolerance.relative < 0) core::refuse("tolerance is {}; it cannot be negative", tolerance.relative);
    workload_.tolerance = tolerance;
    describe(program_, guess_, traces_, workload_);
  }

  void show(const std::string& name, const Buffer& buffer) {
    workload_.inputs.set(name, fmt::format("{}[{}]", name_of(buffer.scalar), buffer.bytes / size_of(buffer.scalar)));
  }

  // The same instructions in the same order give the same bits, unless threads combine their results.
  bool reorders() const {
    return program_.has(ptx::Op::atomic) || program_.has(ptx::Op::shuffle) || program_.has_shared_memory();
  }

  // Then another block than the chosen one may do other work.
  bool needs_chosen_block() const {
    return program_.has_shared_memory() || program_.has(ptx::Op::shuffle) || program_.has(ptx::Op::trap) ||
           !program_.reads(ptx::kBlockSize);
  }

  // Negative reals take both sides of a branch on sign. But they give NaNs that hide a wrong result, sums that cancel,
  // and negative indices.
  bool takes_negatives() const {
    const auto is_mentioned = [&](const char* prefix) { return program_.mentions_prefix(prefix); };
    return !reorders() && !is_incomplete_ && std::ranges::none_of(reach_, &Reach::follows_data) &&
           std::ranges::none_of(std::array{"sqrt", "rsqrt", "__fsqrt", "log", "__log", "pow", "__pow"}, is_mentioned);
  }

  bool overshoots(const Dim& block) const {
    for (int axis = 0; axis < 3; ++axis) {
      if (!guess_.is_bounded[axis] && guess_.extent[axis] % guess_.layout.span(axis, block) != 0) return true;
    }
    return false;
  }

  Candidate candidate_for(const Dim& block) const {
    Candidate candidate{block, guess_.layout.grid_for(guess_.extent, block), 0, "", overshoots(block)};
    Value names = names_;
    names.set("block_x", block[0]).set("block_y", block[1]).set("block_z", block[2]);
    if (!kernel_.spec["grid"].is_null()) candidate.grid = evaluate_dim(kernel_.spec["grid"], names);
    if (program_.has_shared_memory() || program_.has(ptx::Op::trap)) {
      double dynamic_bytes = 0;
      std::vector<Thread> threads = guess_.layout.sample(guess_.extent, block, false);
      threads.push_back({block, candidate.grid, {}, {block[0] - 1, block[1] - 1, block[2] - 1}});
      for (const Thread& thread : threads) {
        const Trace trace = trace_thread(program_, guess_.supplies, thread);
        if (candidate.objection.empty()) candidate.objection = objection_in(trace);
        dynamic_bytes = std::max(dynamic_bytes, trace.dynamic_shared_bytes);
      }
      if (program_.has_dynamic_shared_memory) dynamic_bytes = std::max(dynamic_bytes, 4 * volume(block));
      candidate.shared_bytes = static_cast<std::int64_t>(std::min(dynamic_bytes, kLargestBuffer));
    }
    if (const Value& given = kernel_.spec["shared_bytes"]; !given.is_null()) {
      candidate.shared_bytes = evaluated(given, names).integer();
      if (candidate.shared_bytes < 0) core::refuse("shared_bytes is {}; it cannot be negative", candidate.shared_bytes);
    }
    if (guess_.layout.tile[0] > 1 && !program_.reads(ptx::kBlockSize) && block != guess_.block &&
        kernel_.spec["grid"].is_null()) {
      candidate.objection = "its indices have the block size as a constant";
    }
    if (std::string objection = objection_to(program_, block); !objection.empty())
      candidate.objection = std::move(objection);
    if (!is_legal_grid(candidate.grid)) candidate.objection = "the grid " + text_of(candidate.grid) + " is too large";
    return candidate;
  }

  void choose_candidates(std::vector<Dim> blocks) {
    const Layout& layout = guess_.layout;
    if (!kernel_.spec["threads"].is_null()) guess_.extent = evaluate_dim(kernel_.spec["threads"], names_);
    std::erase_if(blocks, [&](const Dim& block) {
      return !layout.reads_thread_index || (block[1] > 1 && !layout.reads_thread_y) ||
             (block[2] > 1 && !program_.reads(ptx::kThreadIndex, 2));
    });
    const bool is_free = kernel_.spec["block"].is_null() && !kernel_.users_block && !needs_chosen_block();
    if (is_free && overshoots(guess_.block)) {
      const auto exact = std::ranges::find_if(
          blocks, [&](const Dim& block) { return !overshoots(block) && objection_to(program_, block).empty(); });
      if (exact != blocks.end()) guess_.block = *exact;
    }
    for (int axis = 0; axis < 3 && kernel_.spec["threads"].is_null(); ++axis) {
      if (guess_.is_bounded[axis]) continue;
      guess_.extent[axis] = layout.grid_for(guess_.extent, guess_.block)[axis] * layout.span(axis, guess_.block);
    }
    blocks.insert(blocks.begin(), guess_.block);
    if (kernel_.users_block) blocks.push_back(*kernel_.users_block);
    for (const Dim& block : blocks) {
      if (std::ranges::count(workload_.candidates, block, &Candidate::block) > 0) continue;
      workload_.candidates.push_back(candidate_for(block));
    }
  }

  // In a loop over the threads of a block, any of them may have the last element.
  void add_last_block(const Candidate& launch, std::vector<Thread>& threads) const {
    const Dim &block = launch.block, &grid = launch.grid;
    for (auto rank = static_cast<std::int64_t>(volume(block)); rank-- > 0;) {
      const Thread thread{block,
                          grid,
                          {grid[0] - 1, grid[1] - 1, grid[2] - 1},
                          {rank % block[0], rank / block[0] % block[1], rank / block[0] / block[1]}};
      const auto is_inside = [&](int axis) { return guess_.is_bounded[axis] || guess_.layout.span(axis, block) == 1; };
      if (!launch.overshoots || (is_inside(0) && is_inside(1) && is_inside(2))) threads.push_back(thread);
    }
  }

  void measure_reach() {
    reach_.resize(program_.inputs.size());
    const auto cover = [&](const Candidate& candidate, bool is_reference) {
      Dim extent = guess_.extent;
      for (int axis = 0; axis < 3 && !kernel_.spec["grid"].is_null(); ++axis) {
        extent[axis] = candidate.grid[axis] * guess_.layout.span(axis, candidate.block);
      }
      std::vector<Thread> threads = guess_.layout.sample(extent, candidate.block, is_reference);
      const std::size_t typical = is_reference ? threads.size() : 0;
      if (is_reference) add_last_block(candidate, threads);
      std::int64_t steps = 0;
      for (std::size_t at = 0; at < threads.size() && (at < typical || steps < kMostStepsInBlock); ++at) {
        Trace trace = trace_thread(program_, guess_.supplies, threads[at]);
        steps += at < typical ? 0 : trace.steps;
        is_incomplete_ |= trace.is_incomplete || trace.has_open_loop;
        for (const Access& access : trace.accesses) {
          Reach& reach = reach_[access.input];
          reach = {std::min(reach.first, access.address), std::max(reach.end, access.address + access.bytes),
                   reach.is_irregular || access.is_irregular(), reach.follows_data || access.follows_data(),
                   access.site->type.is_real && access.site->type.bits == 32 ? Scalar::f32 : reach.scalar};
        }
        if (at < typical) traces_.push_back(std::move(trace));
      }
    };
    cover(workload_.candidates[0], true);
    // Results for each block need most room with the smallest, and indices within a block with the largest.
    std::vector<Candidate> others = workload_.candidates;
    std::erase_if(others, [](const Candidate& other) { return other.overshoots || !other.objection.empty(); });
    if (others.empty()) return;
    const auto [smallest, largest] = std::ranges::minmax(others, {}, [](auto& other) { return volume(other.block); });
    cover(smallest, false);
    cover(largest, false);
  }

  // Exact for a kernel with no bounds check, so that the guard zone shows which blocks go too far.
  void size_from_reach(std::size_t input, Buffer& buffer) const {
    const Reach& reach = reach_[input];
    const auto element =
        static_cast<double>(std::max<std::int64_t>(program_.inputs[input].element_bytes, size_of(buffer.scalar)));
    double end = reach.end;
    if (reach.is_irregular) {
      end = std::max(2 * end, element * static_cast<double>(side_)) + 256 * element;
    } else if (std::ranges::count(guess_.is_bounded, false) == 0) {
      end += end / 16 + 256 * element;
    }
    if (reach.end == 0 || reach.follows_data || is_incomplete_)
      end = std::max(end, element * static_cast<double>(side_ * side_));
    const auto lead = static_cast<double>(lead_of(reach));
    if (lead + end > kLargestBuffer) {
      core::refuse("{} would need {:.0f} GiB; give its size and the kernel's numbers in a spec file", buffer.name,
                   (lead + end) / 0x1p30);
    }
    buffer.lead_bytes = static_cast<std::int64_t>(lead);
    buffer.bytes = static_cast<std::int64_t>(lead + std::ceil(end / element) * element);
  }

  static void take_files(const Value& given, bool has_size, Buffer& buffer) {
    for (const auto& [key, contents] : {std::pair("file", &buffer.pattern), {"expected", &buffer.expected}}) {
      if (given[key].is_null()) continue;
      contents->file = given[key].text();
      const std::int64_t bytes = std::ssize(read_array(contents->file, buffer.scalar)), size = size_of(buffer.scalar);
      if (std::exchange(has_size, true) && bytes != buffer.bytes) {
        core::refuse("{} has {} elements, but the array has {}", contents->file, bytes / size, buffer.bytes / size);
      }
      buffer.bytes = bytes;
    }
    if (!buffer.pattern.is_empty()) buffer.fill = Fill::repeat;
  }

  Buffer buffer_for(std::size_t index) const {
    const Input& input = program_.inputs[index];
    const Supply& supply = guess_.supplies[index];
    const Value& given = spec_of(program_, input);
    const bool is_detailed = given.kind() == Value::Kind::object;
    Buffer buffer{input.name,
                  input.scalar == Scalar::unknown ? reach_[index].scalar : input.scalar,
                  input.bytes,
                  0,
                  supply.counts_up ? Fill::index : Fill::random,
                  static_cast<std::int64_t>(std::clamp(supply.number, 0.0, 0x1p62))};
    if (input.is_pointer() && is_detailed && !given["size"].is_null()) {
      const double bytes = evaluated(given["size"], names_).real() * static_cast<double>(input.element_bytes);
      if (bytes < 1 || bytes > kLargestBuffer) core::refuse("its size is {} bytes; it must be from 1 to 2^36", bytes);
      if (given["file"].is_null() && given["expected"].is_null()) buffer.lead_bytes = lead_of(reach_[index]);
      buffer.bytes = buffer.lead_bytes + evaluated(given["size"], names_).integer() * input.element_bytes;
    } else if (input.is_pointer() && !is_size_given(program_, input)) {
      size_from_reach(index, buffer);
    }
    if (is_detailed) take_files(given, !input.is_pointer() || !given["size"].is_null(), buffer);
    if (buffer.fill == Fill::repeat) return buffer;
    const Value& fill = is_detailed ? given["fill"] : given;
    if (fill.is_null() && is_real(buffer.scalar) && takes_negatives()) buffer.fill = Fill::centred;
    if (fill.is_null() || fill == "index" || fill == "random") return buffer;
    const Value values = evaluated(fill, names_);
    buffer.fill = Fill::repeat;
    for (const Value& value : values.is_list() ? values.items() : std::vector{values}) {
      buffer.pattern.data += encode(buffer.scalar, value.real());
    }
    if (buffer.pattern.data.empty()) core::refuse("its fill is an empty list");
    return buffer;
  }

  void supply_inputs() {
    std::vector<Buffer>& buffers = workload_.buffers;
    workload_.inputs = Value::object();
    for (std::size_t at = 0; at < program_.holders.size(); ++at) {
      const Holder& holder = program_.holders[at];
      const bool is_array = holder.is_array;
      if (!is_array && !holder.has_value && holder.bytes > 1 << 16)
        core::refuse("an argument or a symbol is a struct above 64 KiB");
      Bytes bytes{std::string(is_array || holder.has_value ? 0 : holder.bytes, '\0')};
      for (std::size_t index = 0; index < program_.inputs.size(); ++index) {
        if (program_.inputs[index].holder == at) supply(index, is_array, bytes);
      }
      if (holder.symbol.empty()) {
        workload_.arguments.push_back(std::move(bytes));
      } else if (holder.bytes > 0 && (holder.has_value || !is_array)) {
        buffers.push_back({holder.symbol, holder.scalar, holder.bytes, 0, holder.has_value ? Fill::keep : Fill::repeat,
                           0, std::move(bytes), holder.symbol});
      }
    }
  }

  void supply(std::size_t index, bool is_whole_array, Bytes& holder) {
    const Input& input = program_.inputs[index];
    if (input.is_number()) {
      const std::string encoded = encode(input.scalar, guess_.supplies[index].number);
      holder.data.replace(input.offset, encoded.size(), encoded);
      workload_.inputs.set(input.name, names_[input.name]);
    }
    if (!input.is_pointer() && !is_whole_array) return;
    Buffer buffer = within(input.name, [&] { return buffer_for(index); });
    if (buffer.bytes == 0) core::refuse("the size of {} is not known", input.name);
    if (is_whole_array) buffer.symbol = program_.holders[input.holder].symbol;
    if (input.is_pointer()) holder.pointers.push_back({input.offset, workload_.buffers.size()});
    show(input.name, buffer);
    workload_.buffers.push_back(std::move(buffer));
  }

  const Kernel& kernel_;
  const Program& program_;
  std::int64_t side_;
  Guess guess_;
  Value names_;
  std::vector<Reach> reach_;
  std::vector<Trace> traces_;  // Of the reference launch.
  bool is_incomplete_ = false;
  Workload workload_;
};

}  // namespace

std::vector<Dim> default_blocks() {
  std::vector<Dim> blocks = {{8, 8, 1}, {16, 16, 1}, {24, 24, 1}, {32, 32, 1}};
  for (std::int64_t threads = 64; threads <= kMostThreadsInBlock; threads += 64) blocks.push_back({threads, 1, 1});
  return blocks;
}

std::vector<std::int64_t> default_sides() { return {240, 496, 784, 1016, 1232, 1680, 2024}; }

Workload plan_workload(const Program& program, std::int64_t side, const std::vector<Dim>& blocks) {
  const Value& captured = program.kernel.spec["captured"];
  if (captured.is_null()) return Planner(program, side, guess_inputs(program, side)).plan_guess(blocks);
  Replay replay = replay_of(captured, program.kernel);
  Planner planner(program, side, describe_launch(program, replay.launch));
  return planner.plan_replay(std::move(replay), blocks);
}

}  // namespace haloconv::sweep
