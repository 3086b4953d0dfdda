// The checks of memory: too little of it, and leaks.
#include <malloc.h>
#include <unistd.h>

#include <deque>
#include <filesystem>
#include <fstream>

#include "core/error.hpp"
#include "cuda/driver.hpp"
#include "cuda/gpu.hpp"
#include "trust/running.hpp"

namespace haloconv::trust {
namespace {

constexpr std::int64_t kCalls = 100'000, kCallsForAPlan = 500, kCallsInAQueue = 100;
// Pages come and go with the allocator and the driver. The heap is counted exactly, and may grow a byte a call.
constexpr std::int64_t kResidentSlack = 8 << 20;

// Whether it failed for lack of memory. Any other failure is passed on.
bool runs_out(const std::function<void()>& action) {
  try {
    action();
    return false;
  } catch (const core::Error& error) {
    if (error.failure() != core::Failure::out_of_memory) throw;
    return true;
  }
}

std::vector<cuda::DeviceMemory> all_free_memory() {
  std::vector<cuda::DeviceMemory> blocks;
  for (std::size_t bytes = cuda::gpu_at(0).memory_bytes; bytes > 0;) {
    if (runs_out([&] { blocks.emplace_back(0, bytes); })) bytes /= 2;
  }
  return blocks;
}

std::int64_t entries_of(const char* folder) { return std::distance(std::filesystem::directory_iterator(folder), {}); }

struct Usage {
  std::int64_t heap = 0, resident = 0, device = 0, files = 0, threads = 0;

  static Usage now() {
    cuda::synchronize(0);
    const cuda::DeviceScope scope(0);
    std::size_t free = 0, total = 0;
    cuda::check(cuda::driver().cuMemGetInfo(&free, &total), "query the GPU's memory");
    std::int64_t mapped_pages = 0, resident_pages = 0;
    std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
    const struct mallinfo2 heap = mallinfo2();
    return {static_cast<std::int64_t>(heap.uordblks + heap.hblkhd), resident_pages * getpagesize(),
            static_cast<std::int64_t>(total - free), entries_of("/proc/self/fd"), entries_of("/proc/self/task")};
  }
};

// Now and then it also makes and drops a plan, and makes a call that is refused.
void make_calls(const std::deque<Runner>& runners, std::int64_t count) {
  for (std::int64_t call = 0; call < count; ++call) {
    const Runner& runner = runners[call % runners.size()];
    runner.plan().run(runner.arguments(nullptr));
    if (call % kCallsInAQueue == 0) cuda::synchronize(0);
    if (call % kCallsForAPlan != 0) continue;
    const plan::Plan& old = runners[call / kCallsForAPlan % runners.size()].plan();
    const plan::Plan fresh(old.problem(), {old.device(), 0, {.config = to_text(old.choice().config)}});
    try {
      fresh.run(core::Call{});
    } catch (const core::Error&) {
      continue;
    }
    require(false, "a call with no pointers was accepted");
  }
}

}  // namespace

std::string out_of_memory(const Settings& /*settings*/) {
  const core::Gpu& gpu = cuda::gpu_at(0);
  const Runner old(simple_specimen(gpu));
  const std::string before = old.result(nullptr);
  const Specimen fresh = load_specimen(Size::tiny, gpu);

  std::vector<cuda::DeviceMemory> hoard = all_free_memory();
  std::size_t taken = 0;
  for (const cuda::DeviceMemory& block : hoard) taken += block.size();
  require(old.result(nullptr) == before, "with no memory free, a plan gave other bits");
  // The driver may have room of its own for a small kernel.
  const bool plan_failed = runs_out([&] { plan::Plan(fresh.problem, {0, 0, {.config = to_text(fresh.config)}}); });
  require(runs_out([&] { const Runner runner(fresh); }), "tensors were allocated on a full card");

  hoard.clear();
  require_exact(fresh);
  require(old.result(nullptr) == before, "afterwards, a plan gave other bits");
  return fmt::format("with all {:.1f} GiB taken, an old plan ran and a new one {}; afterwards both ran", taken / 0x1p30,
                     plan_failed ? "was refused" : "was made");
}

std::string growth(const Settings& settings) {
  const std::vector<Specimen> specimens = typical_specimens(Size::tiny, settings, cuda::gpu_at(0));
  make_kernels(specimens);
  std::deque<Runner> runners(specimens.begin(), specimens.end());
  const core::Problem small = load_specimen(Size::tiny, cuda::gpu_at(0)).problem;
  runners.emplace_back(Specimen{small, plan::choose(small, core::this_cpu()).config}, core::this_cpu());

  const std::int64_t calls = settings.count_or(kCalls);
  make_calls(runners, kCallsForAPlan * runners.size());
  const Usage before = Usage::now();
  make_calls(runners, calls);
  const Usage after = Usage::now();
  std::string summary = fmt::format(
      "in {} calls of {} plans, the heap grew by {} bytes, resident memory by {}, the card's by {}, open files by {} "
      "and threads by {}",
      calls, runners.size(), after.heap - before.heap, after.resident - before.resident, after.device - before.device,
      after.files - before.files, after.threads - before.threads);
  require(after.heap - before.heap <= calls && after.resident - before.resident <= kResidentSlack &&
              after.device <= before.device && after.files <= before.files && after.threads <= before.threads,
          "{}", summary);
  return summary;
}

}  // namespace haloconv::trust
