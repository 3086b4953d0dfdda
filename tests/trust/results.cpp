// The checks that kernels give right and repeatable results.
#include <algorithm>
#include <atomic>
#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <set>

#include "cuda/cache.hpp"
#include "cuda/compiler.hpp"
#include "cuda/graph.hpp"
#include "support/experiment.hpp"
#include "trust/card.hpp"
#include "trust/running.hpp"

namespace haloconv::trust {
namespace {

constexpr std::int64_t kPasses = 10'000, kPassesOfASpecimen = 25, kPassesInAReport = 1000, kRepeats = 1000;
constexpr std::size_t kMostThreads = 16, kMostFailures = 12, kRandomSpecimensRunOnce = 4;
constexpr int kLoadCallsInAQueue = 8;

std::vector<Specimen> random_specimens(const Settings& settings, const core::Gpu& gpu) {
  return draw_specimens(core::ceil_div(settings.count_or(kPasses), kPassesOfASpecimen), settings, gpu);
}

Size unless_simulated(Size size) { return card() == Card::real ? size : Size::tiny; }

// With few multiprocessors, a problem that a sanitizer can afford still gives each block several tiles.
core::Gpu corner_of(core::Gpu gpu) {
  gpu.multiprocessors = 4;
  return gpu;
}

testing::Trial draw_trial(const core::Problem& problem, std::mt19937_64& random) {
  const bool blends = random() % 4 == 0 && !problem.on_output.residual;
  return {random() % 1'000'000, blends ? 0.5 : 1, blends ? -2.0 : 0, random() % 4 == 0};
}

// What the threads of random_passes have found so far. It prints as it grows, so that a run cut short still tells.
class Tally {
 public:
  void add(const Specimen& specimen, const std::string& failure) {
    const std::lock_guard lock(mutex_);
    ++by_family_[specimen.config.family];
    fused_ += is_fused(specimen.problem) ? 1 : 0;
    winograd_ += specimen.config.knobs.contains("winograd") ? 1 : 0;
    distinct_.insert(to_text(specimen));
    if (++passes_ % kPassesInAReport == 0) fmt::print("{} passes run\n", passes_);
    if (failure.empty()) return;
    fmt::print("FAIL  {}\n", failure);
    if (++failures_ == 1) first_failure_ = failure;
    // After a fault on the card, every later pass fails too.
    require(failures_ < kMostFailures, "stopped at {} failures in {} passes, the first: {}", failures_, passes_,
            first_failure_);
  }

  std::string summary() const {
    require(passes_ > 0, "there was nothing to run");
    require(failures_ == 0, "{} failures in {} passes, the first: {}", failures_, passes_, first_failure_);
    std::string families;
    for (const auto& [family, passes] : by_family_) families += fmt::format(" {}={}", family, passes);
    return fmt::format("{} passes {} ({} distinct, {} fused, {} by Winograd; by family{})", passes_,
                       card() == Card::idle ? "launched" : "exact", distinct_.size(), fused_, winograd_, families);
  }

 private:
  std::mutex mutex_;
  std::map<std::string, int> by_family_;
  std::set<std::string> distinct_;
  std::size_t passes_ = 0, failures_ = 0, fused_ = 0, winograd_ = 0;
  std::string first_failure_;
};

std::string failure_of(const Specimen& specimen, const testing::Trial& trial) {
  try {
    require_exact(specimen, trial);
    return {};
  } catch (const std::exception& error) {
    return error.what();
  }
}

// Keeps a stream of its own busy until it is stopped.
class Load {
 public:
  explicit Load(const Specimen& specimen)
      : runner_(specimen), calls_(std::async(std::launch::async, &Load::run, this)) {}
  ~Load() { stopped_ = true; }

  // Returns the number of calls that it made.
  std::int64_t stop() {
    stopped_ = true;
    return calls_.get();
  }

 private:
  std::int64_t run() const {
    const cuda::DeviceScope scope(0);
    const cuda::Owned stream = cuda::make_stream();
    std::int64_t calls = 0;
    do {
      for (int i = 0; i < kLoadCallsInAQueue; ++i, ++calls) runner_.plan().run(runner_.arguments(stream.get()));
      cuda::check(cuda::driver().cuStreamSynchronize(stream.get()), "finish the load");
    } while (!stopped_);
    return calls;
  }

  Runner runner_;
  std::atomic<bool> stopped_{false};
  std::future<std::int64_t> calls_;
};

}  // namespace

std::string compile(const Settings& settings) {
  const core::Gpu gpu = settings.arch.empty() ? cuda::gpu_at(0) : core::typical_gpu(settings.arch);
  std::vector<cuda::Kernel> wanted;
  const auto add = [&](const std::vector<Specimen>& specimens, const core::Gpu& planned_for) {
    std::ranges::copy(kernels_of(specimens, planned_for), std::back_inserter(wanted));
  };
  add(random_specimens(settings, gpu), gpu);
  add(typical_specimens(Size::full, settings, gpu), gpu);
  add(typical_specimens(Size::reduced, settings, corner_of(gpu)), corner_of(gpu));
  add(typical_specimens(Size::tiny, settings, gpu), gpu);
  add({load_specimen(Size::full, gpu), load_specimen(Size::tiny, gpu), simple_specimen(gpu)}, gpu);
  const auto binaries = cuda::binaries_for(wanted, gpu.arch);
  const std::size_t kernels = std::set(binaries.begin(), binaries.end()).size();
  const std::string trouble = cuda::KernelCache().why_unwritable();
  require(trouble.empty(), "the cache cannot be written: {}", trouble);
  return fmt::format("{} kernels for sm_{} are in {}; {} were new", kernels, gpu.arch, cuda::cache_folder(),
                     cuda::compile_count());
}

std::string random_passes(const Settings& settings) {
  const core::Gpu& gpu = cuda::gpu_at(0);
  const std::vector<Specimen> specimens = random_specimens(settings, gpu);
  require(!specimens.empty(), "there is nothing to run");
  const std::size_t kernels = make_kernels(specimens);
  const std::uint64_t compiled = cuda::compile_count();
  fmt::print("{} kernels, of which the cache lacked {}\n", kernels, compiled);

  Tally tally;
  const std::size_t threads = std::min<std::size_t>(core::this_cpu().threads, kMostThreads);
  on_threads(threads, settings.count_or(kPasses), [&](std::size_t pass) {
    std::mt19937_64 random(testing::scramble(settings.seed, pass));
    const Specimen& original = specimens[pass % specimens.size()];
    const Specimen specimen = pass < specimens.size() ? original : draw_variant(original, random, gpu);
    tally.add(specimen, failure_of(specimen, draw_trial(specimen.problem, random)));
  });
  require(cuda::compile_count() == compiled, "the passes needed {} more kernels", cuda::compile_count() - compiled);
  return fmt::format("{} on {} kernels", tally.summary(), kernels);
}

std::string each_kernel_once(const Settings& settings) {
  const core::Gpu& gpu = cuda::gpu_at(0);
  const std::size_t ragged = settings.count_or(kRandomSpecimensRunOnce);
  const std::vector<Specimen> typical = typical_specimens(Size::reduced, settings, corner_of(gpu));
  const std::vector<Specimen> random = draw_specimens(ragged, settings, gpu);
  for (const Specimen& specimen : random) {
    fmt::print("{}\n", to_text(specimen));
    require_exact(specimen);
  }
  for (const Specimen& specimen : typical) {
    fmt::print("{}\n", to_text(specimen));
    const Runner runner(specimen, corner_of(gpu));
    runner.result(nullptr);
    runner.require_intact_guards();
  }
  return fmt::format("{} random and {} typical passes", random.size(), typical.size());
}

std::string repeats(const Settings& settings) {
  const core::Gpu& gpu = cuda::gpu_at(0);
  const std::vector<Specimen> specimens = typical_specimens(unless_simulated(Size::full), settings, gpu);
  require(!specimens.empty(), "there is nothing to run");
  make_kernels(specimens);
  std::deque<Runner> runners;
  std::vector<std::string> on_a_quiet_card;
  on_a_quiet_card.reserve(specimens.size());
  for (const Specimen& specimen : specimens) on_a_quiet_card.push_back(runners.emplace_back(specimen).result(nullptr));

  Load load(load_specimen(unless_simulated(Size::full), gpu));
  const std::int64_t count = settings.count_or(kRepeats);
  on_threads(runners.size(), runners.size(), [&](std::size_t index) {
    const std::string text = to_text(specimens[index]);
    const InFlight in_flight(text);
    const cuda::DeviceScope scope(0);
    const cuda::Owned stream = cuda::make_stream();
    for (std::int64_t repeat = 1; repeat <= count; ++repeat) {
      require(runners[index].result(stream.get()) == on_a_quiet_card[index], "repeat {} gave other bits for {}", repeat,
              text);
    }
    fmt::print("{}\n", text);
  });
  const std::int64_t load_calls = load.stop();
  for (const Runner& runner : runners) runner.require_intact_guards();
  return fmt::format("{} passes gave the same bits {} times each, while another stream made {} calls", runners.size(),
                     count, load_calls);
}

}  // namespace haloconv::trust
