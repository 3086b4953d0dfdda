#include "sweep/analysis/guess.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "core/error.hpp"
#include "sweep/analysis/block.hpp"
#include "sweep/analysis/roles.hpp"
#include "sweep/base/arrays.hpp"
#include "sweep/base/expression.hpp"
#include "sweep/base/files.hpp"

namespace haloconv::sweep {
namespace {

constexpr double kLargestFiller = 15;
constexpr std::int64_t kMostSteps = 8'000'000;

struct Attempt {
  Guess guess;
  Dim open_extent = kOne;  // For the axes along which the kernel checks no bound.
  double score = 0;
  bool stores = false;
  bool races = false;       // Two blocks write to one place.
  bool fails = false;       // An assertion, or a shift.
  bool is_endless = false;  // A loop, as when a difference of sizes is negative.
  bool is_starved = false;
  bool is_good = false;
};

std::vector<bool> sizes_among(const Program& program) {
  std::vector<bool> is_size;
  is_size.reserve(program.inputs.size());
  for (const Input& input : program.inputs) {
    is_size.push_back(input.is_number() && role_of(input, 1, program.reads(ptx::kThreadIndex, 1)).is_size &&
                      spec_of(program, input).is_null());
  }
  return is_size;
}

double largest_in(const std::string& path, Scalar scalar) {
  const std::string bytes = read_array(path, scalar);
  double largest = 0;
  for (std::size_t at = 0; at < bytes.size(); at += size_of(scalar))
    largest = std::max(largest, decode(scalar, &bytes[at]));
  return largest;
}

class Guesser {
 public:
  Guesser(const Program& program, std::int64_t side)
      : kernel_(program.kernel),
        program_(program),
        side_(side),
        length_(side),
        area_(static_cast<double>(side * side)) {}

  Guess run() {
    Attempt best = first_attempt();
    judge(best);
    if (fit_sizes_to_tiles(best)) judge(best);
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
  Trace trace(const std::vector<Supply>& supplies, const Thread& thread,
              const std::function<bool(const Access&)>& is_enough = {}) {
    Trace trace = trace_thread(program_, supplies, thread, is_enough);
    steps_ += trace.steps + 50;
    return trace;
  }

  bool is_given(std::size_t input) const { return !spec_of(program_, program_.inputs[input]).is_null(); }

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

  std::vector<Supply> first_supplies(std::int64_t side) const {
    std::vector<Supply> supplies;
    for (const Input& input : program_.inputs) {
      Role role = input.is_number() ? role_of(input, side, program_.reads(ptx::kThreadIndex, 1)) : Role{kLargestFiller};
      if (input.scalar == Scalar::boolean) role.value = 1;
      // A large size in the user's launch is the problem's, which the sweep sets.
      if (input.users_value && (!role.is_size || *input.users_value < 32)) role.value = *input.users_value;
      const Value& given = spec_of(program_, input);
      if (given.kind() == Value::Kind::object && !given["file"].is_null() && !is_real(input.scalar)) {
        role.value = within(input.name, [&] { return largest_in(given["file"].text(), filling_of(input)); });
      }
      supplies.push_back({role.value});
    }
    apply_spec(supplies);
    return supplies;
  }

  Attempt first_attempt() {
    is_size_ = sizes_among(program_);
    const std::vector<Supply> first = first_supplies(side_);
    Attempt attempt{{first, Layout(program_, first, is_size_)}};
    Guess& guess = attempt.guess;
    const Layout& layout = guess.layout;
    // Indices that count up are valid at any size, and no two threads then write to one place.
    for (std::size_t at = 0; at < first.size(); ++at) {
      const Input& input = program_.inputs[at];
      const Value& given = spec_of(program_, input);
      const bool is_filled =
          given.kind() == Value::Kind::object ? !given["fill"].is_null() || !given["file"].is_null() : !given.is_null();
      guess.supplies[at].counts_up |= (layout.index_arrays & bit_of_input(at)) != 0 && !is_filled &&
                                      input.is_pointer() && size_of(input.scalar) >= 4;
    }
    choose_reference_block(guess);
    for (std::size_t at = 0; at < first.size(); ++at) {
      if (program_.inputs[at].block_axis < 0) continue;
      guess.supplies[at].number = static_cast<double>(guess.block[program_.inputs[at].block_axis]);
      is_size_[at] = false;
    }
    if (layout.row_length >= 0) {
      guess.supplies[layout.row_length].number = static_cast<double>(guess.block[0]);
      is_size_[layout.row_length] = false;
    }
    for (int axis = 0, seen = 0; axis < 3; ++axis) {
      if (!layout.is_used[axis]) continue;
      const bool is_fine = layout.tiled_by[axis] != 0 || layout.tile[axis] != 0;
      std::int64_t extent = layout.axes() == 1 && is_fine ? side_ * side_ : side_;
      if (++seen == 3) extent = 4;
      attempt.open_extent[axis] = std::max<std::int64_t>(1, extent / std::max<std::int64_t>(1, layout.tile[axis]));
    }
    return attempt;
  }

  // The spec's, else the user's, else what the code implies.
  void choose_reference_block(Guess& guess) const {
    if (const Value& given = kernel_.spec["block"]; !given.is_null()) {
      guess.block = evaluate_dim(given, names_for_spec(program_, guess.supplies, side_));
      if (!is_legal_block(guess.block))
        core::refuse("the spec's block is {}; it must hold 1 to 1024 threads", text_of(guess.block));
    } else if (kernel_.users_block) {
      guess.block = *kernel_.users_block;
    } else {
      // The choice must not depend on the side, and this one fills any block.
      BlockChoice choice = choose_block(program_, guess.layout, first_supplies(2 * kMostThreadsInBlock));
      guess.block = choice.block;
      guess.doubt_about_block = std::move(choice.doubt);
    }
  }

  // A kernel that covers a plane in whole tiles, with no bounds check, takes for granted that they divide its sides.
  bool fit_sizes_to_tiles(Attempt& attempt) {
    Guess& guess = attempt.guess;
    const Layout& layout = guess.layout;
    const bool has_own_block = kernel_.users_block || !kernel_.spec["block"].is_null() || program_.has_shared_memory();
    std::int64_t multiple = 1;
    for (int axis = 0; axis < 2 && layout.axes() > 1; ++axis) {
      if (guess.is_bounded[axis]) continue;
      multiple = std::lcm(multiple, layout.tile[axis] > 0 ? layout.tile[axis]
                                    : has_own_block       ? layout.span(axis, guess.block)
                                                          : 1);
    }
    length_ = std::max(side_ / multiple, std::int64_t{1}) * multiple;
    for (std::size_t at = 0; at < is_size_.size(); ++at) {
      if (is_size_[at] && guess.supplies[at].number == static_cast<double>(side_))
        guess.supplies[at].number = static_cast<double>(length_);
    }
    for (int axis = 0; axis < 2 && length_ != side_; ++axis) {
      if (layout.is_used[axis])
        attempt.open_extent[axis] = std::max<std::int64_t>(1, length_ / std::max<std::int64_t>(1, layout.tile[axis]));
    }
    return length_ != side_;
  }

  // Whether an access shows that a thread has work at its position.
  static bool is_own(const Guess& guess, int axis, const Access& access) {
    return (access.origins >> (3 + axis) & 1) != 0 && (access.follows_thread() || guess.layout.tiled_by[axis] == 0);
  }

  // Stores tell best, since idle threads may still load. But a reduction stores little.
  bool is_judged_by_stores(const Guess& guess, int axis) {
    const std::vector<Access> accesses = trace(guess.supplies, {guess.block, {4, 4, 4}}).accesses;
    const auto has = [&](bool is_store) {
      return std::ranges::any_of(
          accesses, [&](const Access& access) { return access.is_store == is_store && is_own(guess, axis, access); });
    };
    return has(true) || !has(false);
  }

  // What shows that a thread has work.
  enum class Sign { store, own_access, own_load };

  bool is_active(const Attempt& attempt, int axis, std::int64_t position, Sign sign) {
    const Guess& guess = attempt.guess;
    const auto counts = [&](const Access& access) {
      if (sign != Sign::store) return is_own(guess, axis, access) && (sign == Sign::own_access || !access.is_store);
      return access.is_store &&
             (access.follows_thread() || !access.follows_block() || guess.layout.tiled_by[axis] == 0);
    };
    // Borders and triangles are often left out, so the other axes are tried at several places.
    for (const std::int64_t elsewhere : {std::int64_t{0}, std::int64_t{2}, position + 1}) {
      Dim place{}, extent = attempt.open_extent;
      for (int other = 0; other < 3; ++other) {
        place[other] = other == axis ? position : std::min(elsewhere, extent[other] / 2);
      }
      extent[axis] = position + 1;
      const Thread thread = guess.layout.thread_at(place, guess.block, guess.layout.grid_for(extent, guess.block), 0);
      if (std::ranges::any_of(trace(guess.supplies, thread, counts).accesses, counts)) return true;
      if (guess.layout.axes() == 1) break;
    }
    return false;
  }

  // One past the last position at which a thread has something to do, or 0 if there is no last.
  std::int64_t bound_along(const Attempt& attempt, int axis) {
    const bool by_stores = is_judged_by_stores(attempt.guess, axis);
    const std::int64_t bound = bound_along(attempt, axis, by_stores ? Sign::store : Sign::own_access);
    // Each block of a reduction stores a result, also past the data.
    return bound == 0 && by_stores ? bound_along(attempt, axis, Sign::own_load) : bound;
  }

  std::int64_t bound_along(const Attempt& attempt, int axis, Sign sign) {
    constexpr std::int64_t warp = 32;
    const std::int64_t span = attempt.guess.layout.span(axis, attempt.guess.block);
    if (sign == Sign::own_load && !is_active(attempt, axis, 0, sign)) return 0;
    const auto is_near_active = [&](std::int64_t position) {
      const auto leader_is_active = [&](std::int64_t group) {
        return position % group != 0 && is_active(attempt, axis, position / group * group, sign);
      };
      return is_active(attempt, axis, position, sign) || leader_is_active(warp) || leader_is_active(span);
    };
    // An index that overflows can make a far thread look active, so a nearer one has to agree.
    std::int64_t idle = std::min<std::int64_t>(64 * side_ * side_, 1 << 30);
    for (const std::int64_t nearer : {5 * side_ * side_, side_ * side_ + 64, 5 * side_}) {
      if (!is_near_active(nearer)) idle = nearer;
    }
    if (is_near_active(idle)) return 0;
    std::int64_t active = idle;
    for (; active > 0 && !is_near_active(active); active /= 8) idle = active;
    while (idle - active > 1) {
      const std::int64_t middle = (active + idle) / 2;
      (is_near_active(middle) ? active : idle) = middle;
    }
    while (active > 0 && !is_active(attempt, axis, active, sign)) --active;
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
    attempt.stores = attempt.races = attempt.fails = attempt.is_endless = false;
    guess.racing_input = -1;
    std::map<std::pair<int, double>, const Thread*> writers;
    const std::vector<Thread> sample = guess.layout.sample(guess.extent, guess.block, false);
    for (const Thread& thread : sample) {
      const Trace traced = trace(guess.supplies, thread);
      attempt.fails |= traced.trap != nullptr || traced.wide_shift != nullptr;
      attempt.is_endless |= traced.is_incomplete || traced.unbounded_arrays != 0;
      attempt.stores |= traced.stores_to_variable;
      operations = std::max(operations, traced.work.operations);
      reach = std::max(reach, traced.largest_product / 4);
      for (const Access& access : traced.accesses) {
        const Input& input = program_.inputs[access.input];
        const double element =
            std::abs(access.address) / static_cast<double>(std::max<std::int64_t>(4, input.element_bytes));
        const bool leaves_array = !input.is_pointer() && access.address >= static_cast<double>(input.bytes);
        reach = std::max(reach, leaves_array ? 32 * area_ + element : element);
        accesses += access.count / static_cast<double>(sample.size());
        attempt.stores |= access.is_store;
        if (!access.is_store || access.is_per_block() || access.site->op == ptx::Op::atomic) continue;
        const Thread& writer = *writers.try_emplace({access.input, access.address}, &thread).first->second;
        if (writer.block_index == thread.block_index || (traced.work.atomics > 0 && !access.follows_block())) continue;
        attempt.races = true;
        if (access.follows_thread() && access.follows_block() && !access.is_irregular())
          guess.racing_input = access.input;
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
    attempt.is_starved = threads < side;
    // Either would make the launch doubtful, which is worse than some excess.
    const bool is_doubtful = attempt.is_endless || (4 * threads < side && program_.reads(ptx::kBlockIndex));
    attempt.score = -8 * excess - shortfall - (attempt.races ? 12 : 0) - (is_doubtful ? 40 : 0) -
                    (attempt.stores ? 0 : 1000) - (attempt.fails ? 500 : 0);
    attempt.is_good = attempt.score == 0;
  }

  std::vector<Attempt> variations_of(const Attempt& base) const {
    const auto side = static_cast<double>(length_);
    const bool is_broken = !base.stores || base.races || base.fails;
    std::vector<Attempt> attempts;
    // With many sizes, changing one at a time would take too long to come within reason.
    for (const double ceiling : {32, 4}) {
      std::vector<Supply>& supplies = attempts.emplace_back(base).guess.supplies;
      for (std::size_t at = 0; at < supplies.size(); ++at) {
        if (is_size_[at]) supplies[at].number = std::min(supplies[at].number, ceiling);
      }
    }
    // One size may be a total, of which the others are factors.
    for (std::size_t at = 0; at < is_size_.size() && (base.is_endless || base.is_starved); ++at) {
      const bool fits = size_of(program_.inputs[at].scalar) >= 4;
      if (is_size_[at] && fits) attempts.emplace_back(Attempt(attempts[0])).guess.supplies[at].number = side * side;
    }
    for (std::size_t at = 0; at < program_.inputs.size(); ++at) {
      const Input& input = program_.inputs[at];
      const Supply& supply = base.guess.supplies[at];
      if (is_given(at) || input.block_axis >= 0) continue;
      if (supply.counts_up) attempts.emplace_back(base).guess.supplies[at].counts_up = false;
      if (!input.is_number() || is_real(input.scalar) || (!is_size_[at] && !is_broken && !base.is_starved)) continue;
      std::vector<double> values = {side * side, side, 32, 4};
      if (input.users_value && *input.users_value < side) values.insert(values.begin() + 2, *input.users_value);
      // Assertions mostly ask for multiples.
      if (base.fails)
        values.insert(values.end(), {std::ceil(area_ / 4096) * 4096, std::ceil(side / 256) * 256, 128, 64});
      if (is_broken) values.insert(values.end(), {2, 1, 0});
      for (const double value : values) {
        const bool fits = value < std::ldexp(1, 8 * size_of(input.scalar) - 1);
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
  std::int64_t length_;  // The side, in whole tiles.
  double area_;
  std::vector<bool> is_size_;
  std::int64_t steps_ = 0;
};

}  // namespace

const Value& spec_of(const Program& program, const Input& input) {
  return program.kernel.spec[program.holders[input.holder].symbol.empty() ? "arguments" : "symbols"][input.name];
}

bool is_size_given(const Program& program, const Input& input) {
  const Value& given = spec_of(program, input);
  const auto has = [&](const char* key) { return !given[key].is_null(); };
  return given.kind() == Value::Kind::object && (has("size") || has("file") || has("expected"));
}

Value names_for_spec(const Program& program, const std::vector<Supply>& supplies, std::int64_t side) {
  Value names;
  for (std::size_t at = 0; at < supplies.size(); ++at) {
    const Input& input = program.inputs[at];
    const double number = std::clamp(supplies[at].number, -0x1p62, 0x1p62);
    if (input.is_number()) names.set(input.name, is_real(input.scalar) ? Value(number) : Value(std::llround(number)));
  }
  return names.set("side", side);
}

Guess guess_inputs(const Program& program, std::int64_t side) { return Guesser(program, side).run(); }

Guess describe_launch(const Program& program, const Launch& launch) {
  std::vector<Supply> supplies;
  for (const Input& input : program.inputs) {
    const bool is_argument = input.is_number() && input.holder < launch.arguments.size();
    supplies.push_back({is_argument ? decode(input.scalar, &launch.arguments[input.holder].data[input.offset]) : 1});
  }
  Guess guess{supplies, Layout(program, supplies, sizes_among(program)), launch.block};
  for (int axis = 0; axis < 3; ++axis) guess.extent[axis] = launch.grid[axis] * guess.layout.span(axis, launch.block);
  guess.is_bounded = {true, true, true};
  return guess;
}

}  // namespace haloconv::sweep
