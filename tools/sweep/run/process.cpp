#include "sweep/run/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <mutex>
#include <thread>

#include "sweep/run/wire.hpp"

namespace haloconv::sweep {
namespace {

using Clock = std::chrono::steady_clock;

constexpr core::Failure kNoFailure{};

void write_message(int socket, const std::string& message) {
  const std::string framed = pack(message);
  for (std::size_t done = 0; done < framed.size();) {
    const ssize_t sent = ::send(socket, framed.data() + done, framed.size() - done, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) throw WorkerLost{};
    if (sent > 0) done += sent;
  }
}

std::string read_bytes(int socket, std::size_t size, Clock::time_point deadline) {
  std::string bytes(size, '\0');
  for (std::size_t done = 0; done < size;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    pollfd readable{socket, POLLIN, 0};
    if (poll(&readable, 1, static_cast<int>(std::clamp<std::int64_t>(left, 0, 60'000))) <= 0) {
      if (left <= 0) throw WorkerLost{true};
      continue;
    }
    const ssize_t got = read(socket, bytes.data() + done, size - done);
    if (got == 0 || (got < 0 && errno != EINTR)) throw WorkerLost{};
    if (got > 0) done += got;
  }
  return bytes;
}

std::string read_message(int socket, Clock::time_point deadline) {
  const auto size = Unpacker(read_bytes(socket, sizeof(std::size_t), deadline)).next<std::size_t>();
  return read_bytes(socket, size, deadline);
}

std::mutex orphan_mutex;
std::string orphan_folder;

[[noreturn]] void exit_as_orphan() {
  const std::lock_guard lock(orphan_mutex);
  std::error_code ignored;
  if (!orphan_folder.empty()) std::filesystem::remove_all(orphan_folder, ignored);
  _exit(0);
}

}  // namespace

void remove_if_orphaned(const std::string& folder) {
  const std::lock_guard lock(orphan_mutex);
  if (!folder.empty()) orphan_folder = folder;
}

WorkerProcess::WorkerProcess(const std::vector<std::string>& command) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    core::fail(core::Failure::unavailable, "cannot start a worker: {}", std::strerror(errno));
  }
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  // A million threads that print or assert would bury the results.
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  const int error = posix_spawn(&pid_, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  socket_ = ends[0];
  if (error == 0) return;
  close(socket_);
  core::fail(core::Failure::unavailable, "cannot start the worker {}: {}", command[0], std::strerror(error));
}

WorkerProcess::~WorkerProcess() {
  kill(pid_, SIGKILL);
  close(socket_);
  // Until it is gone, its kernel may still hold the GPU.
  while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

void WorkerProcess::send(const std::string& request) { write_message(socket_, request); }

std::string WorkerProcess::receive(double seconds) {
  const auto patience = std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
  const std::string message = read_message(socket_, Clock::now() + patience);
  Unpacker reply(message);
  const auto failure = reply.next<core::Failure>();
  if (failure != kNoFailure) throw core::Error(failure, reply.next<std::string>());
  return reply.next<std::string>();
}

void answer_requests(const std::function<std::string(std::string_view)>& answer) {
  // A signal to the whole job must end the parent first, which would otherwise record a fault.
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGTERM, SIG_IGN);
  std::thread([] {
    pollfd closed{STDIN_FILENO, POLLRDHUP, 0};
    while (poll(&closed, 1, -1) <= 0) {
    }
    exit_as_orphan();
  }).detach();
  try {
    for (;;) {
      const std::string request = read_message(STDIN_FILENO, Clock::time_point::max());
      try {
        write_message(STDIN_FILENO, pack(kNoFailure, answer(request)));
      } catch (const core::Error& error) {
        write_message(STDIN_FILENO, pack(error.failure(), std::string(error.what())));
      }
    }
  } catch (const WorkerLost&) {
    exit_as_orphan();
  }
}

}  // namespace haloconv::sweep
