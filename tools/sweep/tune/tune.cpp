#include "sweep/tune/tune.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>

#include "sweep/base/files.hpp"
#include "sweep/base/hash.hpp"
#include "sweep/base/journal.hpp"
#include "sweep/base/progress.hpp"
#include "sweep/report/tables.hpp"
#include "sweep/run/ahead.hpp"
#include "sweep/tune/job.hpp"
#include "sweep/tune/search.hpp"

namespace haloconv::sweep {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }
double speed_of(const Trial& trial) { return trial.is_correct() ? 1 / trial.time : 0; }

struct Plan {
  Strategy strategy = Strategy::exhaustive;
  std::size_t tries = 0;
  double seconds = INFINITY;
};

// The command line's word stands above the job's. With a budget and no strategy, the search is guided.
Plan plan_of(const TuneOptions& options, const Value& t1, std::size_t points) {
  Plan plan;
  double tries = options.budget > 0 ? static_cast<double>(options.budget) : INFINITY;
  for (const Value& limit : t1["Budget"].items()) {
    if (options.budget > 0) break;
    const double value = limit.at("BudgetValue").real();
    if (value <= 0) core::refuse("BudgetValue is {}; it must be above 0", value);
    switch (hash_of(limit.at("Type").text())) {
      case "ConfigurationCount"_key: tries = std::min(tries, value); break;
      case "ConfigurationFraction"_key: tries = std::min(tries, value * static_cast<double>(points)); break;
      case "TuningDuration"_key: plan.seconds = value; break;
      default: core::refuse("a budget's Type is {}, which T1 does not have", to_json(limit["Type"]));
    }
  }
  plan.tries = static_cast<std::size_t>(std::ceil(std::min(tries, static_cast<double>(points))));
  if (plan.tries < points || std::isfinite(plan.seconds)) plan.strategy = Strategy::bayes;
  if (!options.strategy.empty() || !t1["Search"].is_null()) {
    plan.strategy = parse_strategy(options.strategy.empty() ? t1["Search"].at("Name").text() : options.strategy);
  }
  return plan;
}

Job::Reader reader_of(Compiler& compiler, const WorkerOptions& workers, int arch) {
  return [&compiler, &workers, arch](Reading reading) {
    reading.arch = arch;
    return compiler.read(workers, reading);
  };
}

class LiveTuner {
 public:
  LiveTuner(const Job& job, const WorkerOptions& workers, const Plan& plan, std::vector<Buffer> buffers,
            const std::string& journal)
      : job_(job),
        workers_(workers),
        plan_(plan),
        session_(workers),
        device_(session_.facts()),
        compilers_(workers.jobs),
        journal_(journal, heading(journal)),
        progress_("configurations", plan.tries) {
    session_.begin(std::move(buffers), job.tolerance());
    read_journal(journal, [&](const Value& record, bool is_heading) {
      if (is_heading) return;
      const std::size_t point = job.space().find(record.at("configuration"));
      if (point >= job.space().points.size())
        core::refuse("it is another job's configuration; choose another --output");
      earlier_[point] = trial_from_t4(record);
    });
  }

  std::vector<double> measure(const std::vector<std::size_t>& points) {
    Ahead<Built> ahead(points.size(), workers_.jobs, [&](std::size_t index, int lane) {
      return earlier_.contains(points[index]) ? Built{} : build(points[index], compilers_[lane]);
    });
    std::vector<double> speeds;
    for (const std::size_t point : points) {
      if (!trials.empty() && seconds_since(start_) > plan_.seconds) break;
      const Built built = ahead.next();
      if (const auto found = earlier_.find(point); found != earlier_.end()) {
        trials.push_back(found->second);
        if (!session_.has_reference() && found->second.is_correct()) {
          Compiler compiler;
          attempt(point, build(point, compiler));
        }
      } else {
        journal_.append(t4_record(trials.emplace_back(attempt(point, built))));
      }
      speeds.push_back(speed_of(trials.back()));
      progress_.advance();
    }
    return speeds;
  }

  const std::string& gpu() const { return device_.name; }
  std::vector<Trial> trials;

 private:
  struct Built {
    Outcome failure;
    Launch launch;
    std::shared_ptr<const Binary> binary;
    double seconds = 0;
  };

  Value heading(const std::string& journal) {
    const auto with = [&](int version, const Value& job) {
      return Value()
          .set("format", "haloconv-tune-journal")
          .set("version", version)
          .set("gpu", device_.name)
          .set("job", job);
    };
    // Version 1 has a hash of text that is no longer at hand, so the files' times tell whether it is this job's.
    if (time_of(journal) >= std::max(time_of(job_.path()), time_of(job_.kernel_file()))) {
      const std::string text = read_file(journal), start = to_json(with(1, ""));
      if (text.starts_with(start.substr(0, start.size() - 2))) return with(1, text.substr(start.size() - 2, 16));
    }
    const Job::Reader read = reader_of(compilers_[0], workers_, device_.arch);
    const std::string source = job_.compilation(job_.first_configuration(), device_, read).source;
    return with(2, fmt::format("{:016x}", hash_of(source, hash_of(to_json(job_.t1())))));
  }

  Built build(std::size_t point, Compiler& compiler) const {
    const Clock::time_point start = Clock::now();
    const Value configuration = job_.space().configuration(point);
    Built built;
    Compilation compilation;
    try {
      built.launch = job_.launch(configuration);
      if (!is_legal_block(built.launch.block) || !is_legal_grid(built.launch.grid)) {
        return {{"skipped", fmt::format("no GPU takes a grid of {} blocks of {}", text_of(built.launch.grid),
                                        text_of(built.launch.block))}};
      }
      compilation = job_.compilation(configuration, device_, reader_of(compiler, workers_, device_.arch));
    } catch (const core::Error& error) {
      if (error.failure() != core::Failure::invalid_argument) throw;
      return {{"compile", error.what()}};
    }
    built.binary = std::make_shared<const Binary>(compiler.compile(workers_, compilation));
    if (!built.binary->error.empty()) built.failure = {"compile", built.binary->error};
    built.seconds = seconds_since(start);
    return built;
  }

  Trial attempt(std::size_t point, const Built& built) {
    const Outcome outcome = built.failure.status.empty() ? session_.attempt(built.binary, built.launch) : built.failure;
    Trial trial = trial_of(job_.space().configuration(point), outcome);
    trial.compile_time = 1000 * built.seconds;
    return trial;
  }

  const Job& job_;
  const WorkerOptions& workers_;
  const Plan& plan_;
  Session session_;
  DeviceFacts device_;
  std::vector<Compiler> compilers_;
  Journal journal_;
  Progress progress_;
  std::map<std::size_t, Trial> earlier_;
  Clock::time_point start_ = Clock::now();
};

// The paper's columns, then the parameters.
std::string to_csv(const std::vector<Trial>& trials, const Space& space, const Job* job) {
  const Value kernel = job != nullptr ? job->t1()["KernelSpecification"] : Value();
  const auto text = [&](const char* key) { return kernel[key].is_text() ? kernel[key].text() : ""; };
  std::string csv = kPaperColumns;
  for (const Value& range : space.ranges.members()) csv += ',' + csv_field(range.key());
  for (const Trial& trial : trials) {
    if (!trial.is_correct()) continue;
    const std::string block = kernel.is_null() ? "" : tuple_text(job->block(trial.configuration));
    const std::string matrix = kernel["ProblemSize"].is_null()
                                   ? ""
                                   : tuple_text(evaluate_dim(kernel["ProblemSize"], trial.configuration, space.ranges));
    csv += '\n' + paper_row(text("KernelFile"), text("KernelName"), 1000 * trial.time, block, matrix);
    for (const Value& range : space.ranges.members()) {
      const Value& value = trial.configuration[range.key()];
      csv += ',' + (value.is_text() ? csv_field(value.text()) : to_json(value));
    }
  }
  return csv + '\n';
}

Value conclude(const TuneOptions& options, const Space& space, const Job* job, const std::vector<Trial>& trials,
               const std::string& gpu) {
  if (!options.output.empty()) write_file(options.output, to_t4(trials, gpu));
  if (!options.csv.empty()) write_file(options.csv, to_csv(trials, space, job));
  Value summary = Value().set("configurations", space.points.size()).set("tried", trials.size());
  summary.set("correct", std::ranges::count_if(trials, &Trial::is_correct));
  const Trial& best = *std::ranges::max_element(trials, {}, speed_of);
  if (!best.is_correct()) return summary.set("first_failure", best.invalidity + ": " + best.detail);
  return summary.set("best", best.configuration).set("best_ms", best.time);
}

Value replay(const TuneOptions& options, const Job* job) {
  const std::vector<Trial> recorded = read_t4(options.replay);
  std::vector<Value> configurations;
  for (const Trial& trial : recorded) {
    if (job == nullptr || job->space().find(trial.configuration) < job->space().points.size())
      configurations.push_back(trial.configuration);
  }
  if (job != nullptr && configurations.empty())
    core::refuse("{} has no configuration of {}", options.replay, options.job);
  const Space space = within(options.replay, [&] { return space_of(configurations); });
  std::vector<const Trial*> by_point(space.points.size() + 1);
  for (const Trial& trial : recorded) by_point[space.find(trial.configuration)] = &trial;
  by_point.pop_back();
  const double top_speed =
      speed_of(**std::ranges::max_element(by_point, {}, [](const Trial* trial) { return speed_of(*trial); }));

  const Plan plan = plan_of(options, job != nullptr ? job->t1() : Value(), space.points.size());
  std::vector<Trial> first_run;
  std::vector<double> best_speeds(options.seeds);
  for (int run = 0; run < options.seeds; ++run) {
    double seconds = 0;
    search(space, plan.strategy, plan.tries, options.seed + run, {}, [&](const std::vector<std::size_t>& points) {
      std::vector<double> speeds;
      for (std::size_t at = 0; at < points.size() && seconds <= plan.seconds; ++at) {
        const Trial& trial = *by_point[points[at]];
        seconds += (trial.compile_time + trial.time * static_cast<double>(trial.runtimes.size())) / 1000;
        best_speeds[run] = std::max(best_speeds[run], speeds.emplace_back(speed_of(trial)));
        if (run == 0) first_run.push_back(trial);
      }
      return speeds;
    });
  }
  double share = 0;
  for (const double speed : best_speeds) share += top_speed > 0 ? speed / top_speed / options.seeds : 0;
  return conclude(options, space, job, first_run, "")
      .set("seeds", options.seeds)
      .set("mean_share_of_best_speed", share);
}

}  // namespace

Value tune(const TuneOptions& options, const WorkerOptions& workers) {
  if (options.job.empty() && options.replay.empty()) core::refuse("give a T1 file, or --replay with a T4 file");
  if (options.job.empty()) return replay(options, nullptr);
  Job job(options.job);
  if (!options.replay.empty()) return replay(options, &job);
  if (Compiler compiler; !options.capture.empty())
    job.take_capture(options.capture, reader_of(compiler, workers, Reading().arch));
  const Plan plan = within(options.job, [&] { return plan_of(options, job.t1(), job.space().points.size()); });
  const std::string journal = options.output + ".journal";
  LiveTuner tuner(job, workers, plan, job.buffers(), journal);
  search(job.space(), plan.strategy, plan.tries, options.seed, job.default_points(),
         [&](const std::vector<std::size_t>& points) { return tuner.measure(points); });
  Value summary = conclude(options, job.space(), &job, tuner.trials, tuner.gpu());
  std::remove(journal.c_str());
  return summary;
}

}  // namespace haloconv::sweep
