#pragma once

namespace CLI {
class App;
}

namespace haloconv::sweep {

void add_command(CLI::App& app, int& exit_status);

}  // namespace haloconv::sweep
