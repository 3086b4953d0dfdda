#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sweep/run/process.hpp"
#include "sweep/run/worker.hpp"
#include "sweep/source/reader.hpp"

namespace haloconv::sweep {

struct WorkerOptions {
  std::vector<std::string> command = {"/proc/self/exe", "sweep", "worker"};
  int ordinal = 0;
  int jobs = 1;
  int repeats = 7;
  double time_limit = 10;  // In seconds, for checking and timing one launch.
  double compile_limit = 120;
};

// Reads and compiles in a process of its own, since source can crash a compiler or keep it busy for ever.
class Compiler {
 public:
  Compiler() = default;
  Compiler(const Compiler&) = delete;
  ~Compiler();

  Binary compile(const WorkerOptions& options, const Compilation& compilation);
  // For Compilation::header_folder. Empty if no temporary folder can be made.
  const std::string& header_folder();
  // Refuses a file that the compiler does not get through.
  Contents read(const WorkerOptions& options, const Reading& reading);

 private:
  std::string ask(const WorkerOptions& options, const std::string& request);

  std::unique_ptr<WorkerProcess> worker_;
  std::string header_folder_;
};

// A GPU behind a worker process, which is replaced after a fault or a hang.
class Session {
 public:
  explicit Session(WorkerOptions options);

  const DeviceFacts& facts() const { return facts_; }
  int workers_lost() const { return workers_lost_; }

  // Forgets the reference.
  void begin(std::vector<Buffer> buffers, Tolerance tolerance);
  bool has_reference() const { return reference_.has_value(); }
  // The first launch since begin() that is "ok" becomes the reference.
  Outcome attempt(const std::shared_ptr<const Binary>& binary, const Launch& launch);

 private:
  struct Reference {
    std::shared_ptr<const Binary> binary;
    Launch launch;
  };

  std::unique_ptr<WorkerProcess> start_worker() const;
  void connect();
  Outcome ask(const std::shared_ptr<const Binary>& binary, const Launch& launch, bool is_reference, int repeats);
  Outcome lose_worker(std::string status, std::string detail);

  WorkerOptions options_;
  // Making a context takes most of a second, so after the first loss the next worker is started ahead of need.
  std::unique_ptr<WorkerProcess> worker_, spare_;
  DeviceFacts facts_;
  std::vector<Buffer> buffers_;
  Tolerance tolerance_;
  std::optional<Reference> reference_;
  std::shared_ptr<const Binary> loaded_;
  bool is_prepared_ = false;
  int workers_lost_ = 0;
};

double median_of(std::vector<double> values);

}  // namespace haloconv::sweep
