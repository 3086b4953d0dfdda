#include "cpu/thread_pool.hpp"

#include <gtest/gtest.h>
#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <thread>
#include <vector>

namespace haloconv::cpu {
namespace {

using core::Index;

bool runs_each_task_once_in_a_free_slot(Index tasks, int threads) {
  std::vector<std::atomic<int>> runs(tasks), users(threads);
  std::atomic<bool> clash = false;
  parallel_for(tasks, threads, [&](Index task, int slot) {
    if (++users.at(slot) != 1) clash = true;
    ++runs[task];
    if (task % 16 == 0) std::this_thread::yield();
    --users[slot];
  });
  return !clash && std::ranges::all_of(runs, [](const auto& count) { return count == 1; });
}

// Each task waits for the others, so they must be on different threads. Returns how many met and passed the check.
template <class Check>
int meet(int threads, Check check) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  std::atomic<int> arrived = 0, passed = 0;
  parallel_for(threads, threads, [&](Index /*task*/, int /*slot*/) {
    ++arrived;
    while (arrived < threads && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    if (arrived == threads && std::chrono::steady_clock::now() < deadline && check()) ++passed;
  });
  return passed;
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const Index tasks : {0, 1, 2, 1000}) {
    for (const int threads : {1, 2, 7}) EXPECT_TRUE(runs_each_task_once_in_a_free_slot(tasks, threads));
  }
}

TEST(ThreadPool, ServesSeveralCallersAtOnce) {
  std::atomic<int> failures = 0;
  std::array<std::thread, 4> callers;
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      for (int job = 0; job < 50; ++job) failures += runs_each_task_once_in_a_free_slot(40, 2 + job % 4) ? 0 : 1;
    });
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(failures, 0);
}

TEST(ThreadPool, StopsLongTasksAndManyTasksWhenTheCallerIsInterrupted) {
  for (const int threads : {1, 3}) {
    std::atomic<int> begun = 0;
    const auto endless = [&](Index /*task*/, int /*slot*/) {
      for (++begun; !Interruptible::has_stopped();) std::this_thread::yield();
    };
    {
      const Interruptible interruptible([caller = std::this_thread::get_id()] {
        EXPECT_EQ(std::this_thread::get_id(), caller);
        return true;
      });
      EXPECT_THROW(parallel_for(1000, threads, endless), Interrupted);
    }
    EXPECT_LE(begun, threads);
    EXPECT_TRUE(runs_each_task_once_in_a_free_slot(100, threads));
  }
}

TEST(ThreadPool, HelpersRoundAsTheCallerDoes) {
  reserve_threads(4);
  std::fesetround(FE_UPWARD);
  const int upward = meet(4, [] { return std::fegetround() == FE_UPWARD; });
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(upward, 4);
  EXPECT_EQ(meet(4, [] { return std::fegetround() == FE_TONEAREST; }), 4);
}

#ifndef _WIN32
TEST(ThreadPool, HasThreadsInAChildForkedDuringAJob) {
  std::atomic<bool> stop = false;
  std::thread busy([&] {
    while (!stop) parallel_for(8, 3, [](Index /*task*/, int /*slot*/) {});
  });
  for (int child = 0; child < 5; ++child) {
    const pid_t pid = fork();
    if (pid == 0) _exit(meet(3, [] { return true; }));
    int status = 0;
    EXPECT_EQ(waitpid(pid, &status, 0), pid);
    EXPECT_TRUE(WIFEXITED(status) && WEXITSTATUS(status) == 3) << status;
  }
  stop = true;
  busy.join();
}
#endif

}  // namespace
}  // namespace haloconv::cpu
