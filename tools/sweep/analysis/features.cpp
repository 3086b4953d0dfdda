#include "sweep/analysis/features.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

namespace haloconv::sweep {
namespace {

constexpr double kSectorBytes = 32;

// How many accesses a thread makes, by where its neighbour's matching access falls.
struct Strides {
  double same = 0, adjacent = 0, near = 0, far = 0, far_stores = 0;
  std::vector<std::string> findings;
};

Strides strides_along(int axis, const Program& program, const Guess& guess, const Dim& grid) {
  Dim position{};
  for (int other = 0; other < 3; ++other) {
    // Odd multiples keep the pair of threads clear of the ends of rows and of blocks.
    position[other] = guess.extent[other] / 2 / 64 * 64 + std::min<std::int64_t>(2, (guess.extent[other] - 1) / 2);
  }
  Thread thread = guess.layout.thread_at(position, guess.block, grid, 0);
  const Trace own = trace_thread(program, guess.supplies, thread);
  ++thread.thread_index[axis];
  std::map<std::pair<const ptx::Instruction*, int>, double> neighbours, distances;
  for (const Access& access : trace_thread(program, guess.supplies, thread).accesses) {
    neighbours.try_emplace({access.site, access.input}, access.address);
  }
  Strides strides;
  std::set<int> reported;
  for (const Access& access : own.accesses) {
    const auto neighbour = neighbours.find({access.site, access.input});
    if (neighbour == neighbours.end()) continue;
    const double distance =
        distances.try_emplace(neighbour->first, std::abs(neighbour->second - access.address)).first->second;
    const bool is_far = distance > access.bytes && distance >= kSectorBytes;
    (distance == 0              ? strides.same
     : distance <= access.bytes ? strides.adjacent
     : is_far                   ? strides.far
                                : strides.near) += access.count;
    if (is_far && access.is_store) strides.far_stores += access.count;
    if (!is_far || access.follows_data() || !reported.insert(access.input).second) continue;
    strides.findings.push_back(fmt::format(
        "uncoalesced: on line {}, neighbouring threads {} {} at addresses {:.0f} bytes apart", access.site->line,
        access.is_store ? "write" : "read", program.inputs[access.input].name, distance));
  }
  return strides;
}

}  // namespace

void describe(const Program& program, const Guess& guess, const std::vector<Trace>& traces, Workload& workload) {
  const Layout& layout = guess.layout;
  const Candidate& reference = workload.candidates[0];
  const auto set = [&](std::string_view name, double value) {
    workload.features.set(name, std::round(100 * value) / 100);
  };
  const auto set_log = [&](std::string_view name, double value) { set(name, std::log2(1 + value)); };
  const auto mean = [&](const auto& measure) {
    double sum = 0;
    for (const Trace& trace : traces) sum += static_cast<double>(measure(trace));
    return sum / static_cast<double>(traces.size());
  };
  const auto mean_over_accesses = [&](const auto& measure) {
    return mean([&](const Trace& trace) {
      double sum = 0;
      for (const Access& access : trace.accesses) sum += access.count * static_cast<double>(measure(access));
      return sum;
    });
  };

  const bool is_tiled = (layout.tiled_by[0] | layout.tiled_by[1] | layout.tiled_by[2]) != 0;
  const bool is_bounded = std::ranges::count(guess.is_bounded, false) == 0;
  const bool has_open_loop = mean([](const Trace& trace) { return trace.has_open_loop; }) > 0;
  const double shared_bytes = static_cast<double>(program.shared_bytes);
  const bool stores_per_block =
      is_tiled && mean_over_accesses([](auto& a) { return a.is_store && a.is_per_block(); }) > 0;
  workload.needs_its_block = !program.reads(ptx::kBlockSize) || program.has_shared_memory() || stores_per_block ||
                             (layout.reads_thread_y && !program.reads(ptx::kBlockSize, 1));

  set("axes", layout.axes());
  set("reads_thread_y", layout.reads_thread_y);
  set("tiled_x", layout.tiled_by[0] != 0);
  set("tiled_y", layout.tiled_by[1] != 0);
  set("bounded", is_bounded);
  set("reads_grid_size", program.reads(ptx::kGridSize));
  set("needs_its_block", workload.needs_its_block);
  set("open_loop", has_open_loop);
  set("prints", program.mentions_prefix("printf"));
  set("doubles", program.mentions_prefix("double"));
  set_log("threads", volume(reference.grid) * volume(reference.block));
  set_log("extent_x", static_cast<double>(guess.extent[0]));
  set_log("extent_y", static_cast<double>(guess.extent[1]));
  set_log("tokens", static_cast<double>(program.kernel.tokens));
  set_log("buffers", static_cast<double>(workload.buffers.size()));
  double buffer_bytes = 0;
  for (const Buffer& buffer : workload.buffers) buffer_bytes += static_cast<double>(buffer.bytes);
  set_log("buffer_bytes", buffer_bytes);
  set_log("shared_bytes", shared_bytes + static_cast<double>(reference.shared_bytes));
  set_log("local_bytes", static_cast<double>(program.local_bytes));
  for (const auto& [name, member] : {std::pair("operations", &Work::operations),
                                     {"real_operations", &Work::real_operations},
                                     {"divisions", &Work::divisions},
                                     {"calls", &Work::calls},
                                     {"atomics", &Work::atomics},
                                     {"barriers", &Work::barriers},
                                     {"shared_accesses", &Work::shared_accesses},
                                     {"loop_rounds", &Work::loop_rounds},
                                     {"data_branches", &Work::data_branches}}) {
    set_log(name, mean([member = member](const Trace& trace) { return trace.work.*member; }));
  }
  set("active_share", mean([](const Trace& trace) { return !trace.accesses.empty(); }));
  set_log("loads", mean_over_accesses([](const Access& access) { return !access.is_store; }));
  set_log("stores", mean_over_accesses([](const Access& access) { return access.is_store; }));
  set_log("gathers", mean_over_accesses([](const Access& access) { return access.follows_data(); }));
  set_log("bytes_moved", mean_over_accesses([](const Access& access) { return access.bytes; }));
  for (const int axis : {0, 1}) {
    const Strides strides = (axis == 0 ? layout.reads_thread_index : layout.reads_thread_y)
                                ? strides_along(axis, program, guess, reference.grid)
                                : Strides{};
    for (const auto& [name, count] : {std::pair("same", strides.same),
                                      {"adjacent", strides.adjacent},
                                      {"near", strides.near},
                                      {"far", strides.far},
                                      {"far_stores", strides.far_stores}}) {
      set_log(fmt::format("{}_{}", "xy"[axis], name), count);
    }
    if (axis == 0) workload.findings = strides.findings;
  }

  const auto is_open = [&](int axis) { return layout.tiled_by[axis] != 0 && !guess.is_bounded[axis]; };
  if (is_open(0) || is_open(1) || is_open(2))
    workload.findings.emplace_back("no bounds check: the block size must divide the data");
  if (stores_per_block)
    workload.findings.emplace_back("writes a result for each block, so its output depends on the block size");
  if (has_open_loop) workload.findings.emplace_back("has a loop whose end could not be worked out");
}

}  // namespace haloconv::sweep
