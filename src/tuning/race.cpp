#include "tuning/race.hpp"

#include <algorithm>
#include <chrono>

#include "core/problem_text.hpp"
#include "cuda/stopwatch.hpp"
#include "plan/devices.hpp"
#include "plan/peer_model.hpp"
#include "plan/store.hpp"

namespace haloconv::tuning {
namespace {

plan::StoreEntry entry_of(const core::Problem& problem, int device) {
  return {problem, plan::describe_device(device), cuda::cache_folder() + "/races"};
}

double microseconds_of(int device, void* stream, const std::function<void()>& work) {
  if (device == plan::kCpuDevice) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  const cuda::DeviceScope scope(device, stream);
  return cuda::Stopwatch().microseconds(stream, work);
}

}  // namespace

bool could_win(const core::Problem& problem, const plan::Options& options) {
  constexpr double kWorstEstimate = 2.5;
  const auto gpu = std::get<core::Gpu>(plan::describe_device(options.device));
  return plan::choice_for(problem, options).microseconds < kWorstEstimate * plan::peer_microseconds(problem, gpu);
}

// Calls follow each other with no wait, so the slower of the host and the GPU sets the time.
double microseconds_a_call(int device, void* stream, const std::function<void()>& call) {
  constexpr double kBatchMicroseconds = 1000, kMostCalls = 16;
  constexpr int kBatches = 3;
  call();
  double least = microseconds_of(device, stream, call);
  const auto calls = static_cast<int>(std::clamp(kBatchMicroseconds / least, 1.0, kMostCalls));
  const auto batch = [&] {
    for (int i = 0; i < calls; ++i) call();
  };
  for (int i = 0; i < kBatches; ++i) least = std::min(least, microseconds_of(device, stream, batch) / calls);
  return least;
}

std::optional<RaceTimes> Races::find(const core::Problem& problem, int device) const {
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = kept_.find({device, to_text(problem)}); found != kept_.end()) return found->second;
  }
  plan::Timings stored = entry_of(problem, device).read();
  const std::optional<double> ours = stored[ours_], peers = stored[peers_];
  return ours && peers ? std::optional(RaceTimes{*ours, *peers}) : std::nullopt;
}

void Races::add(const core::Problem& problem, int device, const RaceTimes& times) {
  std::ignore = entry_of(problem, device).add({{ours_, times.ours}, {peers_, times.peers}});
  const std::lock_guard lock(mutex_);
  kept_[{device, to_text(problem)}] = times;
}

void Races::forget() {
  const std::lock_guard lock(mutex_);
  kept_.clear();
}

}  // namespace haloconv::tuning
