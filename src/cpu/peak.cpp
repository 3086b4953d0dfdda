#include "cpu/peak.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>

#include "cpu/thread_pool.hpp"
#include "cpu/vector_set.hpp"

namespace haloconv::cpu {

double measure_fma_peak(const core::Cpu& cpu) {
  // The best of many trials of about a millisecond: some escape interruption even on a busy machine.
  constexpr int kTrials = 64, kTasksPerThread = 32;
  constexpr core::Index kRounds = 16384;
  const auto burn = arithmetic_of(cpu.vectors, core::DType::f32).burn;
  const core::Index tasks = core::Index{kTasksPerThread} * cpu.threads;
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::atomic<double> flops{0};
    const auto start = std::chrono::steady_clock::now();
    parallel_for(tasks, cpu.threads, [&](core::Index /*task*/, int /*slot*/) { flops += burn(kRounds); });
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    best = std::max(best, flops / elapsed.count());
  }
  return best;
}

}  // namespace haloconv::cpu
