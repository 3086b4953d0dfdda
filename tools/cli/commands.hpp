#pragma once

namespace CLI {
class App;
}

namespace haloconv::cli {

// conv, check, bench, explain, find and precompile.
void add_problem_commands(CLI::App& app, int& exit_status);

}  // namespace haloconv::cli
