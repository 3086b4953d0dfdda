#include "sweep/command.hpp"

#include <CLI/CLI.hpp>

#include "core/device.hpp"
#include "sweep/actions.hpp"

namespace haloconv::sweep {
namespace {

const CLI::Range kSideRange(8, 16384);

void add_source_flags(CLI::App& command, Flags& flags) {
  command.add_option("SOURCE", flags.tree.root, "A folder, one file, or a compile_commands.json")->required();
  command.add_option("--spec", flags.spec, "A JSON file with arguments, template parameters and symbols");
  command.add_option("--capture", flags.tree.capture, "Take the launches that `sweep capture` recorded in this folder");
  command.add_option("-I", flags.tree.include_folders, "A folder of headers")->allow_extra_args(false);
  command.add_option("-D", flags.tree.definitions, "A macro, as NAME or NAME=VALUE")->allow_extra_args(false);
}

void add_jobs_flag(CLI::App& command, Flags& flags) {
  command.add_option("-j,--jobs", flags.workers.jobs, "Parallel compiles (one for each core)")
      ->check(CLI::Range(1, 256));
}

void add_timing_flags(CLI::App& command, Flags& flags) {
  command.add_option("--device", flags.device, "auto, cuda or cuda:N");
  command.add_option("--repeats", flags.workers.repeats, "The most timed launches for a row")
      ->check(CLI::Range(1, 10000))
      ->capture_default_str();
  command.add_option("--time-limit", flags.workers.time_limit, "Seconds for all the launches of a row")
      ->check(CLI::Range(0.01, 86400.0))
      ->capture_default_str();
  add_jobs_flag(command, flags);
}

void add_table_flags(CLI::App& command, Flags& flags) {
  command.add_option("--csv", flags.csv, "Write the times with the columns path,function,time,blocks,matrix");
  command.add_option("--t4", flags.t4, "Write every row as T4 JSON");
}

void add_run_flags(CLI::App& run, Flags& flags) {
  add_source_flags(run, flags);
  run.add_option("-o,--output", flags.output, "The results file, which is continued if it exists (sweep.jsonl)");
  run.add_option("--sizes", flags.sweep.sides, "Sides of the square problems")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(kSideRange)
      ->capture_default_str();
  run.add_option("--blocks", flags.blocks, "Such as 128,16x16 (8x8 to 32x32, and 64 to 1024 in steps of 64)")
      ->delimiter(',')
      ->allow_extra_args(false);
  run.add_option("--kernel", flags.sweep.only, "Only the kernels with these names")
      ->delimiter(',')
      ->allow_extra_args(false);
  run.add_flag("--only-tunable", flags.sweep.only_tunable,
               "Leave out kernels that need their block, print or may not end");
  run.add_option("--shard", flags.shard, "i/n: only one of n parts of the kernels");
  add_timing_flags(run, flags);
  add_table_flags(run, flags);
}

void add_tune_flags(CLI::App& tune, Flags& flags) {
  TuneOptions& options = flags.tune;
  tune.add_option("JOB", options.job, "A T1 file");
  CLI::Option* replay = tune.add_option("--replay", options.replay,
                                        "Take the times from this T4 file or Kernel Tuner cache, with no GPU");
  tune.add_option("--capture", options.capture, "Take the arguments that `sweep capture` recorded in this folder")
      ->excludes(replay);
  tune.add_option("--strategy", options.strategy, "exhaustive, random or bayes (bayes if there is a budget)");
  tune.add_option("--budget", options.budget, "The most configurations to try")->check(CLI::Range(1, 1 << 30));
  tune.add_option("--seed", options.seed, "For the random choices");
  tune.add_option("--seeds", options.seeds, "Replay with this many seeds, and give the mean")
      ->check(CLI::Range(1, 100000))
      ->needs(replay);
  tune.add_option("-o,--output", options.output, "Write the results as T4 JSON (tune-T4.json, unless replaying)");
  tune.add_option("--csv", options.csv, "Write the times as CSV");
  add_timing_flags(tune, flags);
}

}  // namespace

void add_command(CLI::App& app, int& exit_status) {
  CLI::App* sweep = app.add_subcommand("sweep", "Tune any CUDA kernel, build a dataset, predict block sizes");
  sweep->require_subcommand(1);
  const auto flags = std::make_shared<Flags>();
  flags->workers.jobs = core::this_cpu().threads;
  const auto add = [&](const char* name, const char* job, int (*action)(Flags&)) -> CLI::App& {
    CLI::App* command = sweep->add_subcommand(name, job);
    command->callback([flags, action, &exit_status] { exit_status = action(*flags); });
    if (action != merge_action && action != capture_action) command->add_flag("--json", flags->json, "Print JSON");
    return *command;
  };

  CLI::App& scan = add("scan", "Find and compile each kernel, and work out its arguments. Needs no GPU", scan_action);
  add_source_flags(scan, *flags);
  scan.add_option("--arch", flags->arch, "The architecture to compile for")->capture_default_str();
  scan.add_option("--write-spec", flags->written_spec, "Write the guesses as a spec file to edit")
      ->excludes("--capture");
  add_jobs_flag(scan, *flags);

  CLI::App& capture =
      add("capture", "Run a program, and record a launch of each kernel with its buffers", capture_action);
  capture.add_option("COMMAND", flags->capture.command, "The program and its arguments, after --")->required();
  capture.add_option("-o,--output", flags->capture.folder, "A new folder")->capture_default_str();
  capture.add_option("--kernel", flags->capture.only, "Only the kernels with these names")
      ->delimiter(',')
      ->allow_extra_args(false);
  capture.add_option("--skip", flags->capture.skip, "Let this many launches of each kernel pass first")
      ->check(CLI::Range(0, 1 << 30));

  add_run_flags(
      add("run", "Time each kernel over block and problem sizes. It executes the code that it is given", run_action),
      *flags);
  add_tune_flags(
      add("tune", "Search the parameters of a T1 job. It executes the job's code, unless it replays", tune_action),
      *flags);

  CLI::App& merge = add("merge", "Join results files, and convert them", merge_action);
  merge.add_option("RESULTS", flags->results, "Files that `sweep run` wrote")->required();
  merge.add_option("-o,--output", flags->output, "Write one results file");
  add_table_flags(merge, *flags);
  merge.add_option("--dataset", flags->dataset, "Write features and times as CSV, for training");

  CLI::App& report = add("report", "Show the best block for each kernel, and what it gains", report_action);
  report.add_option("RESULTS", flags->results, "Files that `sweep run` wrote")->required();
  report.add_option("--html", flags->html, "Write a page with plots");

  CLI::App& predict = add("predict", "Choose a block size from source alone. Needs no GPU", predict_action);
  add_source_flags(predict, *flags);
  predict.add_option("--size", flags->side, "The side of the square problem")->check(kSideRange)->capture_default_str();
  predict.add_option("--model", flags->model, "A model that train.py wrote, in place of the built-in one");
  add_jobs_flag(predict, *flags);

  // The empty group hides it.
  sweep->add_subcommand("worker")->group("")->callback([] { serve(compile_with_nvrtc, open_gpu); });
  sweep->footer("Example:\n  haloconv sweep run src/ && haloconv sweep report sweep.jsonl --html report.html");
}

}  // namespace haloconv::sweep
