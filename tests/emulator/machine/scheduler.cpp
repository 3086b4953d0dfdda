#include "emulator/machine/scheduler.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <deque>
#include <numeric>
#include <utility>

#include "emulator/machine/fault.hpp"

namespace haloconv::emulator {
namespace {

thread_local Scheduler* active = nullptr;
thread_local std::deque<Stack> stacks;

// The shadows of unfinished threads must not reach the next run.
[[noreturn]] void abandon(const std::string& report) {
  stacks.clear();
  throw Fault(report);
}

// "0-31, 64" for ascending numbers.
std::string as_ranges(const std::vector<int>& numbers) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ", ", numbers[first]);
    if (last > first) text += fmt::format("-{}", numbers[last]);
  }
  return text;
}

}  // namespace

void Scheduler::run(int threads, const std::function<void()>& body, const std::function<bool()>& make_progress) {
  active = this;
  body_ = &body;
  unfinished_ = threads;
  finished_.assign(threads, false);
  contexts_.resize(threads);
  while (std::ssize(stacks) < threads) stacks.emplace_back();
  for (int thread = 0; thread < threads; ++thread) {
    // Staggered, so that the tops of the stacks do not share cache sets.
    contexts_[thread].prepare(stacks[thread].begin(), Stack::kBytes - thread % 64 * 64, start);
    runnable_.insert(thread);
  }
  warp_order_.resize((threads + kLanes - 1) / kLanes);
  std::iota(warp_order_.begin(), warp_order_.end(), 0);
  std::ranges::shuffle(warp_order_, random_);
  high_lanes_first_ = random() % 2 == 0;

  while (unfinished_ > 0) {
    while (runnable_.empty()) {
      if (!make_progress()) report_deadlock();
    }
    thread_ = warp_order_[0] * kLanes;
    resume(take_next(~0U));
    if (!failure_.empty()) abandon(failure_);
  }
}

const Stack& Scheduler::stack() const { return stacks[thread_]; }

void Scheduler::start() {
  Scheduler& self = *active;
  try {
    (*self.body_)();
  } catch (const std::exception& error) {
    self.failure_ = fmt::format("thread {}: {}", self.thread_, error.what());
    self.runnable_ = {};
  }
  self.finished_[self.thread_] = true;
  --self.unfinished_;
  self.suspend();
  std::abort();
}

int Scheduler::take_next(std::uint32_t among_warps) {
  const std::uint32_t candidates = runnable_.warps & among_warps;
  int warp = thread_ / kLanes;
  if ((candidates >> warp & 1) == 0) {
    if (random() % 32 == 0) std::ranges::shuffle(warp_order_, random_);
    warp = *std::ranges::find_if(warp_order_, [&](int other) { return (candidates >> other & 1) != 0; });
  }
  std::uint32_t& lanes = runnable_.lanes[warp];
  const int lane = high_lanes_first_ ? kLanes - 1 - std::countl_zero(lanes) : std::countr_zero(lanes);
  lanes &= ~(1U << lane);
  if (lanes == 0) runnable_.warps &= ~(1U << warp);
  return warp * kLanes + lane;
}

void Scheduler::suspend(std::uint32_t among_warps) {
  Context& own = contexts_[thread_];
  if (runnable_.empty()) return own.switch_to(host_);
  const int next = take_next(among_warps);
  if (next == thread_) return;
  thread_ = next;
  own.switch_to(contexts_[next]);
}

void Scheduler::resume(int thread) {
  thread_ = thread;
  host_.switch_to(contexts_[thread]);
}

void Scheduler::wake(ThreadSet& waiters) {
  runnable_.warps |= waiters.warps;
  for (; waiters.warps != 0; waiters.warps &= waiters.warps - 1) {
    const int warp = std::countr_zero(waiters.warps);
    runnable_.lanes[warp] |= std::exchange(waiters.lanes[warp], 0);
  }
}

void Scheduler::yield_to(ThreadSet& waiters) {
  const std::uint32_t other_warps = waiters.warps & ~(1U << thread_ / kLanes);
  wake(waiters);
  if (other_warps == 0) return;
  runnable_.insert(thread_);
  suspend(other_warps);
}

void Scheduler::confess(const std::string& awaited) {
  Stuck& stuck = stuck_[awaited];
  if (stuck.threads.empty()) stuck.call_stack = kernel_call_stack();
  stuck.threads.push_back(thread_);
  suspend();
}

// Each blocked thread is resumed once more, to say from its own stack what it waits for.
void Scheduler::report_deadlock() {
  deadlocked_ = true;
  for (int thread = 0; thread < std::ssize(finished_); ++thread) {
    if (!finished_[thread]) resume(thread);
  }
  std::string report = fmt::format("deadlock ({} threads have exited)", std::ssize(finished_) - unfinished_);
  for (const auto& [awaited, stuck] : stuck_) {
    report += fmt::format("\n  threads {} wait for {}{}", as_ranges(stuck.threads), awaited, stuck.call_stack);
  }
  abandon(report);
}

}  // namespace haloconv::emulator
