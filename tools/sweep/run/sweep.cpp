#include "sweep/run/sweep.hpp"

#include <algorithm>
#include <set>

#include "core/error.hpp"
#include "sweep/base/expression.hpp"
#include "sweep/base/hash.hpp"
#include "sweep/base/journal.hpp"
#include "sweep/base/progress.hpp"
#include "sweep/run/ahead.hpp"
#include "sweep/run/results.hpp"

namespace haloconv::sweep {
namespace {

// Each loss costs a new process, and a kernel that fails this often is wrong for most blocks.
constexpr int kMostLossesInCase = 3;

// A kernel with its workloads and its binary, or the reason why it has none.
struct Prepared {
  std::string status;
  std::vector<Workload> workloads;
  std::shared_ptr<const Binary> binary;
};

// Such kernels give a dataset one row at best, and cause nearly all of the faults and hangs.
const char* why_untunable(const Workload& workload) {
  if (workload.needs_its_block) return "not tunable: its result may depend on the block size";
  if (workload.features["open_loop"] == 1) return "not tunable: it may never end";
  return workload.features["prints"] == 1 ? "not tunable: it prints" : nullptr;
}

template <class IsWanted>
Prepared prepare(const Kernel& kernel, const SweepOptions& options, const DeviceFacts& device,
                 const WorkerOptions& workers, Compiler& compiler, const IsWanted& is_wanted) {
  Prepared prepared{kernel.status};
  if (kernel.status != kOk) return prepared;
  Compilation compilation{kernel.source, {}, {kernel.expression}, device.arch, device.driver_version};
  try {
    const Program program = parse_program(kernel);
    for (const std::int64_t side : options.sides)
      prepared.workloads.push_back(plan_workload(kernel, program, side, options.blocks));
    if (const char* reason = options.only_tunable ? why_untunable(prepared.workloads[0]) : nullptr) return {reason};
    if (!is_wanted(prepared.workloads)) return prepared;
    for (const Buffer& buffer : prepared.workloads[0].buffers) {
      if (!buffer.symbol.empty()) compilation.names.push_back('&' + buffer.symbol);
    }
  } catch (const BadExpression& error) {
    core::refuse("the spec of {}: {}", kernel.name, error.what());
  } catch (const core::Error& error) {
    prepared = {error.what()};
  }
  // Where both fail, the compiler's message is the more exact.
  prepared.binary = std::make_shared<const Binary>(compiler.compile(workers, compilation));
  return prepared.binary->error.empty() ? prepared : Prepared{"does not compile: " + prepared.binary->error};
}

std::uint64_t number_of(const Kernel& kernel) {
  const std::string place = fmt::format("{}:{}:{}", kernel.file, kernel.line, kernel.name);
  return scramble(kernel.status == kOk ? kernel.fingerprint : hash_of(place));
}

std::string id_of(const Kernel& kernel) { return fmt::format("{:016x}", number_of(kernel)); }

Value describe(const Kernel& kernel, const Prepared& prepared) {
  Value entry;
  entry.set("name", kernel.name).set("file", kernel.file).set("line", kernel.line).set("status", prepared.status);
  if (prepared.status != kOk) return entry;
  const Workload& workload = prepared.workloads[0];
  entry.set("id", id_of(kernel)).set("instance", kernel.expression).set("inputs", workload.inputs);
  entry.set("block", text_of(workload.candidates[0].block)).set("grid", text_of(workload.candidates[0].grid));
  entry.set("users_block", kernel.users_block ? Value(text_of(*kernel.users_block)) : Value());
  Value findings = Value::list({workload.findings.begin(), workload.findings.end()});
  for (const std::string& note : kernel.notes) findings.push(note);
  return entry.set("findings", findings).set("features", workload.features);
}

class Sweep {
 public:
  Sweep(const WorkerOptions& workers, const SweepOptions& options)
      : workers_(workers),
        options_(options),
        session_(workers),
        journal_(options.output, heading_record(session_.facts().name)) {}

  void run(TreeOptions tree) {
    tree.arch = session_.facts().arch;
    std::vector<Kernel> kernels = find_kernels(tree);
    forget_replaced(kernels);
    keep_own(kernels, tree.root);
    const DeviceFacts device = session_.facts();
    std::vector<Compiler> compilers(workers_.jobs);
    Ahead<Prepared> ahead(kernels.size(), workers_.jobs, [&](std::size_t index, int lane) {
      const Kernel& kernel = kernels[index];
      return prepare(kernel, options_, device, workers_, compilers[lane], [&](const std::vector<Workload>& workloads) {
        for (std::size_t at = 0; at < workloads.size(); ++at) {
          if (!missing_rows(kernel, options_.sides[at], workloads[at]).empty()) return true;
        }
        return false;
      });
    });
    Progress progress("kernels", kernels.size());
    for (const Kernel& kernel : kernels) {
      const Prepared prepared = ahead.next();
      record_status(kernel, prepared.status);
      for (std::size_t at = 0; at < prepared.workloads.size(); ++at) {
        measure(kernel, options_.sides[at], prepared.workloads[at], prepared.binary);
      }
      progress.advance();
    }
  }

 private:
  // The rows of a kernel that has since been edited would stand beside its new ones.
  void forget_replaced(const std::vector<Kernel>& kernels) {
    std::set<std::string> ids, places;
    for (const Kernel& kernel : kernels) {
      ids.insert(id_of(kernel));
      places.insert({kernel.file + ':' + kernel.name, kernel.file + ':'});
    }
    earlier_ = read_results({options_.output});
    for (const auto& [key, measured] : earlier_.cases) {
      if (places.contains(measured.file + ':' + measured.name) && !ids.contains(measured.id)) {
        journal_.append(replacement_record(measured.id, measured.side));
      }
    }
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
  Journal journal_;
  Results earlier_;
  const Kernel* endless_ = nullptr;
};

}  // namespace

Value scan_tree(const TreeOptions& tree, const WorkerOptions& workers) {
  const std::vector<Kernel> kernels = find_kernels(tree);
  const SweepOptions options{{kTypicalSide}};
  std::vector<Value> entries(kernels.size());
  std::vector<Compiler> compilers(workers.jobs);
  Progress progress("kernels", kernels.size());
  for_each_in_parallel(kernels.size(), workers.jobs, [&](std::size_t index, int lane) {
    const Kernel& kernel = kernels[index];
    entries[index] = describe(
        kernel, prepare(kernel, options, {"", tree.arch}, workers, compilers[lane], [](auto&) { return true; }));
    progress.advance();
  });
  return Value::list(std::move(entries));
}

void sweep_tree(TreeOptions tree, const WorkerOptions& workers, const SweepOptions& options) {
  Sweep(workers, options).run(std::move(tree));
}

}  // namespace haloconv::sweep
