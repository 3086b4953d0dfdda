#include "sweep/analysis/guess.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/error.hpp"
#include "sweep/analysis/roles.hpp"
#include "sweep/base/expression.hpp"

namespace haloconv::sweep {
namespace {

constexpr double kLargestFiller = 15;
constexpr std::int64_t kMostSteps = 6'000'000;

struct Attempt {
  Guess guess;
  Dim open_extent = kOne;  // For the axes along which the kernel checks no bound.
  double score = 0;
  bool stores = false;
  bool races = false;  // Two blocks write to one place.
  bool is_good = false;
};

class Guesser {
 public:
  Guesser(const Kernel& kernel, const Program& program, std::int64_t side)
      : kernel_(kernel), program_(program), side_(side), area_(static_cast<double>(side * side)) {}

  Guess run() {
    Attempt best = first_attempt();
    judge(best);
    for (int round = 0; round < 8 && !best.is_good; ++round) {
      const double before = best.score;
      for (Attempt& attempt : variations_of(best)) {
        if (steps_ > kMostSteps) break;
        judge(attempt);
        if (attempt.score > best.score + 0.05) best = std::move(attempt);
      }
      if (best.score == before) break;
    }
    return std::move(best.guess);
  }

 private:
  Trace trace(const std::vector<Supply>& supplies, const Thread& thread) {
    Trace trace = trace_thread(program_, supplies, thread);
    steps_ += trace.steps + 50;
    return trace;
  }

  bool is_given(std::size_t input) const { return !spec_of(kernel_, program_, program_.inputs[input]).is_null(); }

  void apply_spec(std::vector<Supply>& supplies) const {
    for (const char* group : {"arguments", "symbols"}) {
      for (const Value& given : kernel_.spec[group].members()) {
        const auto input = std::ranges::find(program_.inputs, given.key(), &Input::name);
        if (input == program_.inputs.end())
          core::refuse("the spec sets {}, which the kernel does not have", given.key());
        Supply& supply = supplies[input - program_.inputs.begin()];
        const Value names = names_for_spec(program_, supplies, side_);
        const Value& fill = given.kind() == Value::Kind::object ? given["fill"] : given;
        if (input->is_number()) {
          supply.number = evaluated(given, names).real();
        } else if (fill == "index" || fill == "random") {
          supply = {kLargestFiller, fill == "index"};
        } else if (!fill.is_null()) {
          const Value values = evaluated(fill, names);
          supply = {values.is_list() ? 0 : values.real()};
          for (std::size_t at = 0; values.is_list() && at < values.items().size(); ++at) {
            supply.number = std::max(supply.number, values.items()[at].real());
          }
        }
      }
    }
  }

  Attempt first_attempt() {
    const bool is_planar = program_.mentions("threadIdx", 1);
    std::vector<Supply> supplies;
    for (const Input& input : program_.inputs) {
      const Role role = input.is_number() ? role_of(input, side_, is_planar) : Role{kLargestFiller};
      supplies.push_back({input.type.scalar == Scalar::boolean ? 1 : role.value});
      is_size_.push_back(role.is_size);
    }
    apply_spec(supplies);
    const Dim usual = is_planar ? Dim{16, 16, 1} : Dim{256, 1, 1};
    Trace first = trace(supplies, {usual, {4, 4, 4}});
    const Trace inner = trace(supplies, {usual, {4, 4, 4}, {}, {2, is_planar ? 2 : 0, 0}});
    for (int axis = 0; axis < 3; ++axis) first.tiled_by[axis] |= inner.tiled_by[axis];

    // Indices that count up are valid at any size, and no two threads then write to one place.
    const std::uint64_t index_arrays =
        (first.index_arrays | inner.index_arrays) & ~(first.bin_arrays | inner.bin_arrays);
    for (std::size_t at = 0; at < supplies.size(); ++at) {
      supplies[at].counts_up |= (index_arrays & bit_of_input(at)) != 0 && !is_given(at) &&
                                program_.inputs[at].is_pointer() && size_of(program_.inputs[at].type.scalar) >= 4;
    }
    Attempt attempt{{std::move(supplies), Layout(program_, first)}};
    const Layout& layout = attempt.guess.layout;
    attempt.guess.block = reference_block(attempt.guess);
    for (int axis = 0, seen = 0; axis < 3; ++axis) {
      if (!layout.is_used[axis]) continue;
      const bool is_fine = layout.tiled_by[axis] != 0 || layout.tile[axis] != 0;
      std::int64_t extent = layout.axes() == 1 && is_fine ? side_ * side_ : side_;
      if (++seen == 3) extent = 4;
      attempt.open_extent[axis] = std::max<std::int64_t>(1, extent / std::max<std::int64_t>(1, layout.tile[axis]));
    }
    return attempt;
  }

  // The spec's, else the user's, else what the source implies, else the usual.
  Dim reference_block(const Guess& guess) {
    const Layout& layout = guess.layout;
    if (const Value& given = kernel_.spec["block"]; !given.is_null()) {
      const Dim block = evaluate_dim(given, names_for_spec(program_, guess.supplies, side_));
      if (!is_legal_block(block))
        core::refuse("the spec's block is {}; it must hold 1 to 1024 threads", text_of(block));
      return block;
    }
    if (kernel_.users_block) return *kernel_.users_block;
    if (!layout.reads_thread_index) return kOne;
    const auto fits = [&](const Dim& block) {
      const Thread last{block, {4, 4, 4}, {}, {block[0] - 1, block[1] - 1, 0}};
      return volume(block) <= static_cast<double>(program_.most_threads) &&
             !trace(guess.supplies, last).overflows_shared_array;
    };
    const auto square = [&](std::int64_t edge) { return Dim{edge, layout.reads_thread_y ? edge : 1, 1}; };
    if (layout.tile[0] > 1) {
      const Dim tiled = {layout.tile[0], layout.tile[1] > 1 ? layout.tile[1] : square(layout.tile[0])[1], 1};
      if (fits(tiled)) return tiled;
    }
    // A shared array with a slot for each thread is most likely as large as the block.
    const std::int64_t largest = layout.reads_thread_y ? 32 : kMostThreadsInBlock;
    std::int64_t edge = largest;
    while (edge > 1 && !fits(square(edge))) edge /= 2;
    return square(edge == largest ? (layout.reads_thread_y ? 16 : 256) : edge);
  }

  bool is_active(const Attempt& attempt, int axis, std::int64_t position) {
    const Guess& guess = attempt.guess;
    const bool cooperates = program_.mentions_prefix("__syncthreads") || program_.mentions_prefix("__shfl");
    // Borders and triangles are often left out, so the other axes are tried at several places.
    for (const std::int64_t elsewhere : {std::int64_t{0}, std::int64_t{2}, position + 1}) {
      Dim place{}, extent = attempt.open_extent;
      for (int other = 0; other < 3; ++other) {
        place[other] = other == axis ? position : std::min(elsewhere, extent[other] / 2);
      }
      extent[axis] = position + 1;
      const Thread thread = guess.layout.thread_at(place, guess.block, guess.layout.grid_for(extent, guess.block), 0);
      const auto counts = [&](const Access& access) {
        return cooperates ? !access.is_per_block || guess.layout.tiled_by[axis] == 0 : access.is_store;
      };
      if (std::ranges::any_of(trace(guess.supplies, thread).accesses, counts)) return true;
      if (guess.layout.axes() == 1) break;
    }
    return false;
  }

  // One past the last position at which a thread has something to do, or 0 if there is no last.
  std::int64_t bound_along(const Attempt& attempt, int axis) {
    constexpr std::int64_t warp = 32;
    const std::int64_t span = attempt.guess.layout.span(axis, attempt.guess.block);
    const auto is_near_active = [&](std::int64_t position) {
      const auto leader_is_active = [&](std::int64_t group) {
        return position % group != 0 && is_active(attempt, axis, position / group * group);
      };
      return is_active(attempt, axis, position) || leader_is_active(warp) || leader_is_active(span);
    };
    std::int64_t idle = std::min<std::int64_t>(64 * side_ * side_, 1 << 30);
    if (is_near_active(idle)) return 0;
    std::int64_t active = idle;
    for (; active > 0 && !is_near_active(active); active /= 8) idle = active;
    while (idle - active > 1) {
      const std::int64_t middle = (active + idle) / 2;
      (is_near_active(middle) ? active : idle) = middle;
    }
    while (active > 0 && !is_active(attempt, axis, active)) --active;
    return active + 1;
  }

  void judge(Attempt& attempt) {
    Guess& guess = attempt.guess;
    apply_spec(guess.supplies);
    for (int axis = 0; axis < 3; ++axis) {
      const std::int64_t bound = guess.layout.is_used[axis] ? bound_along(attempt, axis) : 1;
      guess.is_bounded[axis] = bound > 0;
      guess.extent[axis] = bound > 0 ? bound : attempt.open_extent[axis];
    }
    double reach = 1, operations = 1, accesses = 0;
    attempt.stores = attempt.races = false;
    std::map<std::pair<int, double>, const Thread*> writers;
    const std::vector<Thread> sample = guess.layout.sample(guess.extent, guess.block, false);
    for (const Thread& thread : sample) {
      const Trace traced = trace(guess.supplies, thread);
      operations = std::max(operations, traced.work.operations);
      reach = std::max(reach, traced.largest_product / 4);
      for (const Access& access : traced.accesses) {
        const Input& input = program_.inputs[access.input];
        const double element =
            std::abs(access.address) / static_cast<double>(std::max<std::int64_t>(4, input.type.base_bytes));
        const bool leaves_array = !input.is_pointer() && access.address >= static_cast<double>(input.type.bytes());
        reach = std::max(reach, leaves_array ? 32 * area_ + element : element);
        accesses += access.count / static_cast<double>(sample.size());
        attempt.stores |= access.is_store;
        if (!access.is_store || access.is_per_block || traced.work.atomics > 0) continue;
        const Thread& writer = *writers.try_emplace({access.input, access.address}, &thread).first->second;
        attempt.races |= writer.block_index != thread.block_index;
      }
      if (traced.overflows_shared_array || traced.dynamic_shared_bytes > 48 << 10) reach = std::max(reach, 32 * area_);
    }
    double threads = volume(guess.block);
    for (int axis = 0; axis < 3; ++axis) {
      threads *= static_cast<double>(guess.extent[axis]) / static_cast<double>(guess.layout.span(axis, guess.block));
    }
    const auto side = static_cast<double>(side_);
    const auto over = [](double amount, double limit) { return std::max(0.0, std::log2(amount / limit)); };
    const double excess = over(threads, 4.5 * area_) + over(reach, 12 * area_) + over(operations, 256 * side) +
                          over(threads * operations, 48 * area_ * side) +
                          (is_legal_grid(guess.layout.grid_for(guess.extent, kOne)) ? 0 : 1);
    const double shortfall = over(area_ / 2, threads) + over(area_ / 2, 1 + threads * accesses) / 2;
    attempt.score = -8 * excess - shortfall - (attempt.races ? 12 : 0) - (attempt.stores ? 0 : 1000);
    attempt.is_good = attempt.score == 0;
  }

  std::vector<Attempt> variations_of(const Attempt& base) const {
    const auto side = static_cast<double>(side_);
    std::vector<Attempt> attempts;
    // With many sizes, changing one at a time would take too long to come within reason.
    for (const double ceiling : {32, 4}) {
      std::vector<Supply>& supplies = attempts.emplace_back(base).guess.supplies;
      for (std::size_t at = 0; at < supplies.size(); ++at) {
        if (is_size_[at]) supplies[at].number = std::min(supplies[at].number, ceiling);
      }
    }
    for (std::size_t at = 0; at < program_.inputs.size(); ++at) {
      const Input& input = program_.inputs[at];
      const Supply& supply = base.guess.supplies[at];
      if (is_given(at)) continue;
      if (supply.counts_up) attempts.emplace_back(base).guess.supplies[at].counts_up = false;
      if (!input.is_number() || is_real(input.type.scalar) || (!is_size_[at] && base.stores && !base.races)) continue;
      std::vector<double> values = {area_, side, 32, 4};
      if (!base.stores || base.races) values.insert(values.end(), {2, 1, 0});
      for (const double value : values) {
        const bool fits = value < std::ldexp(1, 8 * size_of(input.type.scalar) - 1);
        if (value != supply.number && fits) attempts.emplace_back(base).guess.supplies[at].number = value;
      }
    }
    for (int axis = 0; axis < 3; ++axis) {
      for (const std::int64_t extent : {side_, std::int64_t{32}, std::int64_t{4}}) {
        if (!base.guess.is_bounded[axis] && extent != base.open_extent[axis]) {
          attempts.emplace_back(base).open_extent[axis] = extent;
        }
      }
    }
    return attempts;
  }

  const Kernel& kernel_;
  const Program& program_;
  std::int64_t side_;
  double area_;
  std::vector<bool> is_size_;
  std::int64_t steps_ = 0;
};

}  // namespace

const Value& spec_of(const Kernel& kernel, const Program& program, const Input& input) {
  return kernel.spec[program.holders[input.holder].symbol.empty() ? "arguments" : "symbols"][input.name];
}

Value names_for_spec(const Program& program, const std::vector<Supply>& supplies, std::int64_t side) {
  Value names;
  for (std::size_t at = 0; at < supplies.size(); ++at) {
    const Input& input = program.inputs[at];
    const double number = std::clamp(supplies[at].number, -0x1p62, 0x1p62);
    if (input.is_number())
      names.set(input.name, is_real(input.type.scalar) ? Value(number) : Value(std::llround(number)));
  }
  return names.set("side", side);
}

Guess guess_inputs(const Kernel& kernel, const Program& program, std::int64_t side) {
  return Guesser(kernel, program, side).run();
}

}  // namespace haloconv::sweep
