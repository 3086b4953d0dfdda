#include "torch/race.hpp"

#include <chrono>
#include <map>
#include <mutex>
#include <random>
#include <set>

#include "core/problem_text.hpp"
#include "core/rank.hpp"
#include "cuda/per_process.hpp"
#include "cuda/program.hpp"
#include "cuda/stopwatch.hpp"
#include "plan/devices.hpp"
#include "plan/store.hpp"
#include "torch/convolution.hpp"
#include "torch/layer.hpp"
#include "tuning/finder.hpp"

namespace haloconv::torch {
namespace {

using core::Pass;
using core::Problem;

constexpr const char *kOurs = "haloconv", *kPytorchs = "pytorch";

struct Measured {
  using Key = std::pair<int, std::string>;
  std::mutex mutex;
  std::set<Key> searched;
  std::map<Key, RaceTimes> raced;
};

plan::StoreEntry stored_race(const Problem& problem, int device) {
  return {problem, plan::describe_device(device), cuda::cache_folder() + "/races"};
}

// A card draws less power on zeros, and runs faster. PyTorch's generators are the user's, and must not move.
Tensor random_tensor(const Blank& blank) {
  constexpr Index kPeriod = 4099;
  const Tensor pattern = Blank::contiguous({kPeriod}, blank.type, plan::kCpuDevice).allocate();
  std::minstd_rand generator;
  std::uniform_real_distribution<double> uniform(-1, 1);
  for (Index i = 0; i < kPeriod; ++i)
    store_element(*dtype_of(blank.type), pattern.mutable_data(), i, uniform(generator));
  Index elements = 1;
  for (const Index size : blank.sizes) elements *= size;
  const Tensor period = Blank::contiguous({kPeriod}, blank.type, blank.device).allocate();
  const Tensor periods =
      Blank::contiguous({core::ceil_div(elements, kPeriod), kPeriod}, blank.type, blank.device).allocate();
  copy_by_pytorch(period, pattern);
  copy_by_pytorch(periods, period);
  return periods.view(blank.sizes, blank.strides);
}

double microseconds_of(int device, const std::function<void()>& work) {
  if (device == plan::kCpuDevice) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  void* const stream = current_stream(device);
  const cuda::DeviceScope scope(device, stream);
  return cuda::Stopwatch().microseconds(stream, work);
}

// Calls follow each other with no wait, so the slower of the host and the GPU sets the time.
double microseconds_a_call(int device, const std::function<void()>& call) {
  constexpr double kBatchMicroseconds = 1000, kMostCalls = 16;
  constexpr int kBatches = 3;
  call();
  double least = microseconds_of(device, call);
  const auto calls = static_cast<int>(std::clamp(kBatchMicroseconds / least, 1.0, kMostCalls));
  const auto batch = [&] {
    for (int i = 0; i < calls; ++i) call();
  };
  for (int i = 0; i < kBatches; ++i) least = std::min(least, microseconds_of(device, batch) / calls);
  return least;
}

RaceTimes run_race(const Problem& problem, const plan::Options& options) {
  const Layer layer{problem, options.device};
  const Tensor x = random_tensor(layer.blank(core::Tensor::x)), w = random_tensor(layer.blank(core::Tensor::w));
  const Tensor y = problem.pass == Pass::forward ? Tensor() : random_tensor(layer.blank(core::Tensor::y));
  const MaybeTensor bias{problem.bias ? random_tensor(layer.bias_blank()) : Tensor()};

  Route ours(options);
  ours.add_step(problem, "", "", layer.results(problem.pass));
  ours.steps[0].plan = std::make_shared<plan::Plan>(problem, options, ours.steps[0].choice);
  ours.steps[0].tally = std::make_shared<Tally>(ours.steps[0].row);  // It is in no report.
  return {microseconds_a_call(options.device,
                              [&] {
                                ours.run({{Role::x, x}, {Role::w, w}, {Role::y, y}, {Role::bias, bias}});
                              }),
          microseconds_a_call(options.device, [&] {
            problem.pass == Pass::forward ? forward_by_pytorch(problem, x, w, bias)
                                          : backward_by_pytorch(problem, y, x, w, mask_of(problem.pass));
          })};
}

}  // namespace

bool can_time_on(int device) { return device == plan::kCpuDevice || !cuda::is_capturing(current_stream(device)); }

void search(const Problem& problem, const plan::Options& options) {
  auto& measured = cuda::per_process<Measured>();
  if (const std::lock_guard lock(measured.mutex); !measured.searched.emplace(options.device, to_text(problem)).second)
    return;
  try {
    tuning::find(problem, options, {.most_candidates = settings.load().most_candidates});
  } catch (const core::Error&) {
    // It allocates outside PyTorch's pool, which may hold all the memory. Loading the plan reports any other failure.
  }
}

void race(const Problem& problem, const plan::Options& options) {
  if (race_times(problem, options.device)) return;
  try {
    const RaceTimes times = run_race(problem, options);
    // A race that cannot be stored still serves this process.
    std::ignore = stored_race(problem, options.device).add({{kOurs, times.ours}, {kPytorchs, times.pytorchs}});
    auto& measured = cuda::per_process<Measured>();
    const std::lock_guard lock(measured.mutex);
    measured.raced[{options.device, to_text(problem)}] = times;
  } catch (const std::exception&) {
    // The estimates decide, then. If more than memory is amiss, the real call will say so.
  }
}

void forget_measurements() {
  auto& measured = cuda::per_process<Measured>();
  const std::lock_guard lock(measured.mutex);
  measured.searched.clear(), measured.raced.clear();
}

std::optional<RaceTimes> race_times(const Problem& problem, int device) {
  auto& measured = cuda::per_process<Measured>();
  {
    const std::lock_guard lock(measured.mutex);
    const auto found = measured.raced.find({device, to_text(problem)});
    if (found != measured.raced.end()) return found->second;
  }
  plan::Timings stored = stored_race(problem, device).read();
  const std::optional<double> ours = stored[kOurs], pytorchs = stored[kPytorchs];
  return ours && pytorchs ? std::optional(RaceTimes{*ours, *pytorchs}) : std::nullopt;
}

}  // namespace haloconv::torch
