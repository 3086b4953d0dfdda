#pragma once

#include <chrono>
#include <cstddef>
#include <mutex>
#include <string>

namespace haloconv::sweep {

// A bar on standard error. If that is not a terminal, it is a line every ten seconds.
class Progress {
 public:
  Progress(std::string unit, std::size_t total);
  ~Progress();
  void advance();

 private:
  using Clock = std::chrono::steady_clock;

  std::string unit_;
  std::size_t total_, done_ = 0;
  bool is_terminal_;
  Clock::time_point start_ = Clock::now(), shown_ = start_;
  std::mutex mutex_;
};

}  // namespace haloconv::sweep
