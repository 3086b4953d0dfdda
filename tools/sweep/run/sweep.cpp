#include "sweep/run/sweep.hpp"

#include <algorithm>
#include <set>

#include "core/error.hpp"
#include "sweep/base/files.hpp"
#include "sweep/base/journal.hpp"
#include "sweep/base/progress.hpp"
#include "sweep/run/ahead.hpp"
#include "sweep/run/prepare.hpp"
#include "sweep/run/results.hpp"

namespace haloconv::sweep {
namespace {

// Each loss costs a new process, and a kernel that fails this often is wrong for most blocks.
constexpr int kMostLossesInCase = 3;

// Such kernels give a dataset one row at best, and cause nearly all of the faults and hangs.
const char* why_untunable(const Workload& workload) {
  if (workload.needs_its_block) return "not tunable: its result may depend on the block size";
  if (workload.features["open_loop"] == 1) return "not tunable: it may never end";
  return workload.features["prints"] == 1 ? "not tunable: it prints" : nullptr;
}

// The sizes of buffers are left out. Only a launch that is not ok can tell them apart.
bool is_same_launch(const Case& measured, const Workload& workload) {
  const auto agrees = [&](const Value& input) { return input.is_text() || measured.inputs[input.key()] == input; };
  return std::ranges::all_of(workload.inputs.members(), agrees) &&
         workload.doubt.empty() == (measured.rows.empty() || measured.rows[0].outcome.status != "doubtful") &&
         (measured.rows.empty() || measured.rows[0].block == workload.candidates[0].block);
}

class Sweep {
 public:
  Sweep(const WorkerOptions& workers, const SweepOptions& options)
      : workers_(workers),
        options_(options),
        session_(workers),
        last_written_(time_of(options.output)),
        journal_(options.output, heading_record(session_.facts().name)) {}

  void run(TreeOptions tree) {
    tree.arch = session_.facts().arch;
    std::vector<Kernel> kernels = find_kernels(tree, workers_);
    forget_replaced(kernels);
    keep_own(kernels, tree.root);
    const DeviceFacts device = session_.facts();
    std::vector<Compiler> compilers(workers_.jobs);
    Ahead<Prepared> ahead(kernels.size(), workers_.jobs, [&](std::size_t index, int lane) {
      Prepared prepared = prepare(kernels[index], options_.sides, options_.blocks, device, workers_, compilers[lane]);
      const char* const reason =
          options_.only_tunable && prepared.status == kOk ? why_untunable(prepared.workloads[0]) : nullptr;
      return reason != nullptr ? Prepared{reason} : prepared;
    });
    Progress progress("kernels", kernels.size());
    for (const Kernel& kernel : kernels) {
      const Prepared prepared = ahead.next();
      record_status(kernel, prepared.status);
      for (const Workload& workload : prepared.workloads) {
        const Case* const done = earlier(kernel, workload.side);
        if (done != nullptr && !is_same_launch(*done, workload)) withdraw(*done);
        if (prepared.status == kOk) measure(kernel, workload.side, workload, prepared.binary);
      }
      progress.advance();
    }
  }

 private:
  void withdraw(const Case& measured) {
    journal_.append(replacement_record(measured.id, measured.side));
    earlier_.cases.erase(std::pair(measured.id, measured.side));
  }

  // The rows of a kernel that has since been edited would stand beside its new ones.
  void forget_replaced(const std::vector<Kernel>& kernels) {
    std::set<std::string> ids, files;
    std::multimap<std::string, const Kernel*> by_place;
    for (const Kernel& kernel : kernels) {
      ids.insert(id_of(kernel));
      files.insert(kernel.file + ':');
      by_place.emplace(kernel.file + ':' + kernel.name, &kernel);
    }
    const Results stored = earlier_ = read_results({options_.output});
    for (const auto& [key, measured] : stored.cases) {
      const std::string place = measured.file + ':' + measured.name;
      if (ids.contains(measured.id) || !(by_place.contains(place) || files.contains(place))) continue;
      for (auto [at, end] = by_place.equal_range(place); at != end; ++at) carry_over(measured, *at->second);
      withdraw(measured);
    }
  }

  // The first release made its ids from text that is no longer at hand, so the files' times tell what was edited.
  void carry_over(Case measured, const Kernel& kernel) {
    const auto is_older = [&](const std::string& path) { return time_of(path) <= last_written_; };
    if (measured.id.starts_with('k') || measured.rows.empty() || measured.line != kernel.line || kernel.status != kOk ||
        !std::ranges::all_of(kernel.paths, is_older)) {
      return;
    }
    measured.id = id_of(kernel);
    journal_.append(case_record(measured));
    for (const Row& row : measured.rows) journal_.append(row_record(measured, row));
    earlier_.cases.try_emplace({measured.id, measured.side}, measured);
  }

  void keep_own(std::vector<Kernel>& kernels, const std::string& root) const {
    for (const std::string& name : options_.only) {
      if (std::ranges::count(kernels, name, &Kernel::name) == 0)
        core::refuse("--kernel is {}, which is not in {}", name, root);
    }
    std::erase_if(kernels, [&](const Kernel& kernel) {
      const bool is_named = options_.only.empty() || std::ranges::count(options_.only, kernel.name) > 0;
      return !is_named || number_of(kernel) % options_.shards != options_.shard % options_.shards;
    });
  }

  const Case* earlier(const Kernel& kernel, std::int64_t side) const {
    const auto found = earlier_.cases.find({id_of(kernel), side});
    return found == earlier_.cases.end() ? nullptr : &found->second;
  }

  void record_status(const Kernel& kernel, const std::string& status) {
    const Case* const left_out = earlier(kernel, 0);
    if (status == kOk && left_out != nullptr) journal_.append(replacement_record(id_of(kernel), 0));
    if (status == kOk || (left_out != nullptr && left_out->left_out == status)) return;
    journal_.append(case_record({id_of(kernel), 0, kernel.name, kernel.file, kernel.line, status}));
  }

  std::vector<Candidate> missing_rows(const Kernel& kernel, std::int64_t side, const Workload& workload) const {
    std::vector<Candidate> missing = workload.candidates;
    const Case* const done = earlier(kernel, side);
    if (done == nullptr) return missing;
    const Row* const reference = done->row(missing[0].block);
    if (reference != nullptr && !reference->is_ok()) return {};
    std::erase_if(missing, [&](const Candidate& candidate) { return done->row(candidate.block) != nullptr; });
    return missing;
  }

  void measure(const Kernel& kernel, std::int64_t side, const Workload& workload,
               const std::shared_ptr<const Binary>& binary) {
    std::vector<Candidate> missing = missing_rows(kernel, side, workload);
    if (missing.empty()) return;
    const Case measured{id_of(kernel),      side,
                        kernel.name,        kernel.file,
                        kernel.line,        "",
                        kernel.users_block, workload.inputs,
                        workload.features,  workload.findings};
    if (earlier(kernel, side) == nullptr) journal_.append(case_record(measured));
    // A resumed case needs its reference again. Readers keep the first of the two rows.
    if (missing[0].block != workload.candidates[0].block) missing.insert(missing.begin(), workload.candidates[0]);
    session_.begin(workload.buffers, workload.tolerance);
    const int lost_before = session_.workers_lost();
    for (const Candidate& candidate : missing) {
      Outcome outcome{"skipped", candidate.objection};
      if (session_.workers_lost() - lost_before >= kMostLossesInCase) {
        outcome.detail = "three other blocks faulted or hung";
      }
      if (endless_ == &kernel) outcome.detail = "its reference launch hung at a smaller size";
      if (!workload.doubt.empty()) outcome = {"doubtful", workload.doubt};
      if (outcome.detail.empty()) {
        outcome =
            session_.attempt(binary, {candidate.grid, candidate.block, candidate.shared_bytes, workload.arguments});
      }
      if (outcome.status == "timeout" && !session_.has_reference()) endless_ = &kernel;
      journal_.append(row_record(measured, {candidate.block, std::move(outcome)}));
      if (!session_.has_reference()) return;
    }
  }

  const WorkerOptions& workers_;
  const SweepOptions& options_;
  Session session_;
  std::int64_t last_written_;
  Journal journal_;
  Results earlier_;
  const Kernel* endless_ = nullptr;
};

}  // namespace

void sweep_tree(TreeOptions tree, const WorkerOptions& workers, const SweepOptions& options) {
  Sweep(workers, options).run(std::move(tree));
}

}  // namespace haloconv::sweep
