#include "doctor/command.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <memory>

#include "cli/device_flag.hpp"
#include "cli/exit_status.hpp"
#include "core/error.hpp"
#include "cuda/driver.hpp"
#include "doctor/report.hpp"
#include "formats/files.hpp"
#include "plan/devices.hpp"

namespace haloconv::doctor {
namespace {

struct Options {
  std::string device = "auto";
  bool json = false;
  std::optional<std::string> report;
  double seconds = 120;
};

// Whether every pass that ran was right.
bool write_report(const Options& options, const Report& report, int asked_for) {
  const int device = asked_for == plan::kAutoDevice ? report.default_device : asked_for;
  const bool is_usable = device < 0 || (device < std::ssize(report.gpus) && report.gpus[device].usable);
  std::fflush(stdout);
  if (is_usable)
    fmt::print(stderr, "Timing layers on {} for up to {:g} s.\n", plan::device_text(device), options.seconds);
  const std::vector<Timing> timings = is_usable ? benchmark(device, options.seconds) : std::vector<Timing>();
  formats::write_file(*options.report, {to_bug_report(report, device, timings)});
  if (options.report != formats::kStandardStream)
    fmt::print(stderr, "Wrote {}, which holds no names or paths.\n", *options.report);
  return std::ranges::count(timings, Trial::Outcome::failed, &Timing::outcome) == 0;
}

cli::ExitStatus run(const Options& options) {
  const int device = cli::parse_device(options.device);
  if (options.report) formats::require_writable(*options.report);
  const Report report = examine(device);
  if (options.report != formats::kStandardStream) fmt::print("{}", options.json ? to_json(report) : to_text(report));
  const bool layers_are_right = !options.report || write_report(options, report, device);
  if (device >= 0 && !report.driver_trouble) cuda::gpu_at(device);  // Says so if there is no such GPU.
  if (count(report, Trial::Outcome::failed) > 0 || !layers_are_right) return cli::kFailed;
  const bool all_ran = count(report, Trial::Outcome::passed) > 0 && count(report, Trial::Outcome::not_run) == 0;
  return all_ran && !report.default_is_closed() ? cli::kDone : cli::kMachineLacks;
}

}  // namespace

void add_command(CLI::App& app, int& exit_status) {
  const auto options = std::make_shared<Options>();
  CLI::App* command =
      app.add_subcommand("doctor", "Say what works on this machine, and what to do about what does not");
  command->add_option("--device", options->device, "Test only this: cpu, cuda or cuda:N (default: all that are usable)")
      ->type_name("DEVICE");
  command->add_flag("--json", options->json, "Print JSON");
  CLI::Option* const report = command
                                  ->add_option("--report", options->report,
                                               "Also check and time some layers, and write a file for a bug report")
                                  ->type_name("[FILE]")
                                  ->expected(0, 1)
                                  ->default_str("haloconv-report.json");
  command->add_option("--seconds", options->seconds, "Start no layer of the report after this long (default: 120)")
      ->type_name("S")
      ->check(CLI::NonNegativeNumber)
      ->needs(report);
  command->footer(
      "Examples:\n"
      "  haloconv doctor\n"
      "  haloconv doctor --report               # writes haloconv-report.json\n"
      "  haloconv doctor --device cuda --json   # exit status 3 unless the first GPU can be used");
  command->callback([options, &exit_status] { exit_status = run(*options); });
}

}  // namespace haloconv::doctor
