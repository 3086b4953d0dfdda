#include "sweep/base/progress.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

namespace haloconv::sweep {

Progress::Progress(std::string unit, std::size_t total)
    : unit_(std::move(unit)), total_(total), is_terminal_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (is_terminal_) std::fputs("\r\033[K", stderr);
}

void Progress::advance() {
  const std::lock_guard lock(mutex_);
  ++done_;
  const Clock::time_point now = Clock::now();
  if (now - shown_ < std::chrono::milliseconds(is_terminal_ ? 100 : 10'000)) return;
  shown_ = now;
  const double share = static_cast<double>(done_) / static_cast<double>(std::max(total_, done_));
  const double seconds_left = std::chrono::duration<double>(now - start_).count() * (1 - share) / share;
  const std::string bar =
      fmt::format("[{:<30}] {}/{} {}, about {:.0f} s left", std::string(static_cast<int>(30 * share), '#'), done_,
                  total_, unit_, seconds_left);
  std::fputs((is_terminal_ ? '\r' + bar + "\033[K" : bar + '\n').c_str(), stderr);
}

}  // namespace haloconv::sweep
