#include "torch/race.hpp"

#include <mutex>
#include <random>
#include <set>

#include "core/problem_text.hpp"
#include "core/rank.hpp"
#include "cuda/per_process.hpp"
#include "cuda/program.hpp"
#include "plan/devices.hpp"
#include "torch/convolution.hpp"
#include "torch/layer.hpp"
#include "tuning/finder.hpp"

namespace haloconv::torch {
namespace {

using core::Pass;
using core::Problem;
using tuning::RaceTimes;

struct Measured {
  std::mutex mutex;
  std::set<std::pair<int, std::string>> searched;
  tuning::Races races{"haloconv", "pytorch"};
};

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

RaceTimes run_race(const Problem& problem, const plan::Options& options) {
  const Layer layer{problem, options.device};
  const Tensor x = random_tensor(layer.blank(core::Tensor::x)), w = random_tensor(layer.blank(core::Tensor::w));
  const Tensor y = problem.pass == Pass::forward ? Tensor() : random_tensor(layer.blank(core::Tensor::y));
  const MaybeTensor bias{problem.bias ? random_tensor(layer.bias_blank()) : Tensor()};

  Route ours(options);
  ours.add_step(problem, "", "", layer.results(problem.pass));
  ours.steps[0].plan = std::make_shared<plan::Plan>(problem, options, ours.steps[0].choice);
  ours.steps[0].tally = std::make_shared<Tally>(ours.steps[0].row);  // It is in no report.
  void* const stream = options.device == plan::kCpuDevice ? nullptr : current_stream(options.device);
  const auto time = [&](const auto& call) { return tuning::microseconds_a_call(options.device, stream, call); };
  return {time([&] {
            ours.run({{Role::x, x}, {Role::w, w}, {Role::y, y}, {Role::bias, bias}});
          }),
          time([&] {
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
    cuda::per_process<Measured>().races.add(problem, options.device, run_race(problem, options));
  } catch (const std::exception&) {
    // The estimates decide, then. If more than memory is amiss, the real call will say so.
  }
}

void forget_measurements() {
  auto& measured = cuda::per_process<Measured>();
  const std::lock_guard lock(measured.mutex);
  measured.searched.clear();
  measured.races.forget();
}

std::optional<RaceTimes> race_times(const Problem& problem, int device) {
  return cuda::per_process<Measured>().races.find(problem, device);
}

}  // namespace haloconv::torch
