#include "cuda/progress.hpp"

#include <fmt/core.h>

#include "platform/system.hpp"

namespace haloconv::cuda {
namespace {

using namespace std::chrono_literals;

constexpr auto kPatience = 2s, kGapBetweenBursts = 10s;
constexpr int kGrowthBetweenLogLines = 4;

}  // namespace

CompileProgress::CompileProgress(std::FILE* out) : out_(out), is_terminal_(platform::is_terminal(out)) {}

void CompileProgress::add_pending(int change) {
  const std::lock_guard lock(mutex_);
  pending_ += change;
  if (pending_ > 0 || !is_drawn_) return;
  // The program goes on, and may print.
  std::fputs("\r\x1b[K", out_);
  is_drawn_ = false;
}

void CompileProgress::begin(const std::string& kernel, Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  latest_ = kernel;
  if (compiling_++ > 0) return;
  busy_since_ = now;
  if (compiled_ > 0 && now - idle_since_ < kGapBetweenBursts) return;
  compiled_ = 0;
  waited_ = {};
  next_line_at_ = kPatience;
}

void CompileProgress::end(Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  ++compiled_;
  if (--compiling_ > 0) return;
  waited_ += now - busy_since_;
  idle_since_ = now;
}

void CompileProgress::show(Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  if (compiling_ == 0) return;
  const Clock::duration waited = waited_ + (now - busy_since_);
  if (waited < next_line_at_) return;
  const std::string line = fmt::format("haloconv: compiling kernels: {} done, {} to go, {} s ({})", compiled_, pending_,
                                       waited / 1s, latest_);
  std::fprintf(out_, is_terminal_ ? "\r%s\x1b[K" : "%s\n", line.c_str());
  is_drawn_ = is_terminal_;
  if (!is_terminal_) next_line_at_ = waited * kGrowthBetweenLogLines;
}

}  // namespace haloconv::cuda
