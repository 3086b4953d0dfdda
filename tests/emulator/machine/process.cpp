#include "emulator/machine/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

namespace haloconv::emulator {

ProcessResult run_process(const std::vector<std::string>& command) {
  std::vector<char*> arguments(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) arguments[i] = const_cast<char*>(command[i].c_str());

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return {false, "cannot make a pipe"};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  pid_t child = 0;
  const bool started = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ) == 0;
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  ProcessResult result{false, started ? "" : "cannot start " + command[0]};
  std::array<char, 4096> chunk{};
  for (ssize_t bytes = 0; (bytes = read(ends[0], chunk.data(), chunk.size())) > 0;) {
    result.output.append(chunk.data(), bytes);
  }
  close(ends[0]);
  int status = 0;
  result.succeeded = started && waitpid(child, &status, 0) == child && status == 0;
  return result;
}

}  // namespace haloconv::emulator
