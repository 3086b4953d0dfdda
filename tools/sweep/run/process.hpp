#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

namespace haloconv::sweep {

// The worker died, or did not answer in time.
struct WorkerLost {
  bool timed_out = false;
};

// A child process that answers requests on its standard input, which is a socket. Destroying this kills it.
class WorkerProcess {
 public:
  explicit WorkerProcess(const std::vector<std::string>& command);
  ~WorkerProcess();
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;

  void send(const std::string& request);
  // Throws the core::Error that the worker met, if any.
  std::string receive(double seconds);

 private:
  pid_t pid_ = 0;
  int socket_ = -1;
};

// A folder of the parent's, which the worker is to remove if the parent is killed.
void remove_if_orphaned(const std::string& folder);

// The worker's side. It exits as soon as its parent has gone, even while a kernel hangs.
[[noreturn]] void answer_requests(const std::function<std::string(std::string_view)>& answer);

}  // namespace haloconv::sweep
