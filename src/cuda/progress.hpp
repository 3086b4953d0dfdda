#pragma once

#include <chrono>
#include <cstdio>
#include <mutex>
#include <string>

namespace haloconv::cuda {

// Tells the user of a long wait for the compiler. A model compiles its kernels one call after another, each too quickly
// to mention, so compiles that follow closely count as one burst. Thread-safe.
class CompileProgress {
 public:
  using Clock = std::chrono::steady_clock;

  // A terminal gets one line that is drawn again; a log gets a line now and then.
  explicit CompileProgress(std::FILE* out = stderr);

  // Of kernels that have been asked for and are not yet in memory.
  void add_pending(int change);
  void begin(const std::string& kernel, Clock::time_point now = Clock::now());
  void end(Clock::time_point now = Clock::now());
  // Whoever waits calls this several times a second.
  void show(Clock::time_point now = Clock::now());

 private:
  std::mutex mutex_;
  std::FILE* out_;
  bool is_terminal_, is_drawn_ = false;
  int pending_ = 0, compiling_ = 0, compiled_ = 0;
  std::string latest_;
  Clock::time_point busy_since_, idle_since_;
  Clock::duration waited_{}, next_line_at_{};
};

}  // namespace haloconv::cuda
