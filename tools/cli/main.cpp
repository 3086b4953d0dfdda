#include <CLI/CLI.hpp>

#include <cstdio>
#include <exception>
#include <new>

#include "cli/commands.hpp"
#include "cli/exit_status.hpp"
#include "core/error.hpp"
#include "doctor/command.hpp"
#include "formats/inputs.hpp"
#include "platform/system.hpp"
#include "sweep/command.hpp"

namespace haloconv::cli {
namespace {

// Each adds a subcommand whose callback does the work, and throws core::Error or sets the exit status.
void add_commands(CLI::App& app, int& exit_status) {
  add_problem_commands(app, exit_status);
  // Subcommands that have a folder of their own.
  doctor::add_command(app, exit_status);
#ifdef HALOCONV_HAS_SWEEP
  sweep::add_command(app, exit_status);
#endif
}

int complain(const char* message, ExitStatus status) {
  std::fflush(stdout);
  std::fprintf(stderr, "haloconv: %s\n", message);
  return status;
}

int run(const std::vector<std::string>& arguments) {
  CLI::App app("Convolution on tensor cores, and on the CPU, for any shape.", "haloconv");
  app.set_version_flag("--version", "haloconv " HALOCONV_VERSION);
  app.require_subcommand(0, 1);
  formats::Inputs::start_command();
  int exit_status = kDone;
  add_commands(app, exit_status);
  // Set last, or the subcommands would inherit it.
  app.footer(
      "`haloconv COMMAND --help` has the options of a command, and examples.\n"
      "Exit status: 0 done, 1 a check failed, 2 bad input, 3 the machine lacks something.");
  try {
    app.parse(std::vector(arguments.rbegin(), arguments.rend()));  // It takes them from the back.
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kDone : kBadInput;
  }
  if (app.get_subcommands().empty()) {
    std::fputs(app.help().c_str(), stderr);
    return kBadInput;
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    return complain("standard output cannot be written", kMachineLacks);
  }
  return exit_status;
}

}  // namespace
}  // namespace haloconv::cli

int main(int argc, char** argv) {
  namespace cli = haloconv::cli;
  try {
    return cli::run(haloconv::platform::start_program(argc, argv));
  } catch (const haloconv::core::Error& error) {
    return cli::complain(error.what(), cli::status_of(error.failure()));
  } catch (const std::bad_alloc&) {
    return cli::complain("out of host memory", cli::kMachineLacks);
  } catch (const std::exception& error) {
    return cli::complain(error.what(), cli::kFailed);
  }
}
