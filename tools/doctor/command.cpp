#include "doctor/command.hpp"

#include <CLI/CLI.hpp>
#include <memory>

#include "cli/device_flag.hpp"
#include "cli/exit_status.hpp"
#include "core/error.hpp"
#include "cuda/driver.hpp"
#include "doctor/report.hpp"

namespace haloconv::doctor {
namespace {

struct Options {
  std::string device = "auto";
  bool json = false;
};

cli::ExitStatus run(const Options& options) {
  const int device = cli::parse_device(options.device);
  const Report report = examine(device);
  fmt::print("{}", options.json ? to_json(report) : to_text(report));
  if (device >= 0 && !report.driver_trouble) cuda::gpu_at(device);  // Says so if there is no such GPU.
  if (count(report, Trial::Outcome::failed) > 0) return cli::kFailed;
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
  command->footer(
      "Examples:\n"
      "  haloconv doctor\n"
      "  haloconv doctor --device cuda --json   # exit status 3 unless the first GPU can be used");
  command->callback([options, &exit_status] { exit_status = run(*options); });
}

}  // namespace haloconv::doctor
