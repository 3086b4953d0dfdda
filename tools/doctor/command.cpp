#include "doctor/command.hpp"

#include <CLI/CLI.hpp>
#include <memory>

#include "cli/exit_status.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "cuda/driver.hpp"
#include "doctor/report.hpp"
#include "plan/plan.hpp"

namespace haloconv::doctor {
namespace {

struct Options {
  std::string device = "auto";
  bool json = false;
};

int parse_device(const std::string& given) {
  const std::string text = core::lower_case(given);
  if (text == "auto" || text == "cpu") return text == "cpu" ? plan::kCpuDevice : plan::kAutoDevice;
  unsigned ordinal = 0;
  int length = 0;
  if (text == "cuda" || (std::sscanf(text.c_str(), "cuda:%6u%n", &ordinal, &length) == 1 &&
                         length == std::ssize(text) && std::isdigit(text[5]) != 0)) {
    return static_cast<int>(ordinal);
  }
  core::refuse("--device is {}: it must be auto, cpu, cuda or cuda:N", core::quote(given));
}

cli::ExitStatus run(const Options& options) {
  const int device = parse_device(options.device);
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
