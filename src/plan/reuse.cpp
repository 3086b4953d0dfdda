#include "plan/reuse.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "cuda/per_process.hpp"
#include "plan/sharing.hpp"

namespace haloconv::plan {
namespace {

constexpr std::size_t kFreeSizes = 3, kMostKernels = 6;
constexpr std::size_t kKernelsOfAPlainPass = 2;

// The estimated slowdown that is worth no further kernel. The last place is kept for a large gain.
double slowdown_allowed(std::size_t places_left) { return places_left > 1 ? 1.05 : 1.2; }

// A layer's kernels after a choice has added some.
struct Stage {
  core::Config config;  // Of that choice.
  KernelSet kernels;
  // The rest is set when a size needs it. A hardest size that these kernels cannot serve holds places for its own.
  bool is_reckoned = false;
  std::vector<std::size_t> unserved;
  KernelSet with_reserve;
};

// Stages are only ever appended, and a problem takes the earliest that suits it. So nothing that comes later can change
// an answer, and no answer need be remembered.
class Layer {
 public:
  Choice choice_for(const core::Problem& problem, const core::Gpu& gpu, const Constraints& constraints, Choice usual,
                    double usual_cycles) {
    if (std::ranges::count(free_sizes_, problem) > 0) return usual;
    if (free_sizes_.size() < kFreeSizes) {
      free_sizes_.push_back(problem);
      append(usual);
      first_shared_ = stages_.size() - 1;
      return usual;
    }
    std::optional<Offer> best;
    for (std::size_t last = 0;; ++last) {
      const Stage& stage = stages_[std::max(last, first_shared_)];
      if (stage.kernels.runs(usual)) return usual;
      if (stages_[last].config.family == usual.config.family) {
        const double to_beat = best ? best->cycles : INFINITY;
        if (auto offer = offer_on(stage.kernels, stages_[last].config, problem, gpu, constraints, to_beat)) {
          best = std::move(offer);
        }
      }
      if (last < first_shared_) continue;
      reckon(last, problem, gpu);
      const bool has_room = stage.with_reserve.with(usual).size() <= allowance_;
      if (best &&
          (!has_room || best->cycles <= usual_cycles * slowdown_allowed(allowance_ - stage.with_reserve.size()))) {
        best->choice.verdicts = std::move(usual.verdicts);
        return std::move(best->choice);
      }
      if (last + 1 < stages_.size()) continue;
      // With nothing else to run it on, a problem gets its own kernel even past the allowance.
      if (has_room || !append_for_all(problem, gpu)) append(usual);
    }
  }

 private:
  bool append(const Choice& choice) {
    if (!stages_.empty() && stages_.back().kernels.runs(choice)) return false;
    stages_.push_back({choice.config, stages_.empty() ? KernelSet(choice) : stages_.back().kernels.with(choice)});
    return true;
  }

  bool append_for_all(const core::Problem& problem, const core::Gpu& gpu) {
    const Stage& stage = stages_.back();
    for (const std::size_t number : stage.unserved) {
      const Choice choice = choice_for_all(problem, hardest_[number], gpu);
      if (offer_on(stage.kernels.with(choice), choice.config, problem, gpu, {})) return append(choice);
    }
    return false;
  }

  void find_hardest(const core::Problem& problem, const core::Gpu& gpu) {
    hardest_ = hardest_sizes(problem, gpu);
    if (hardest_.empty() || !is_fused(problem)) return;
    // The kernels that fusions add do not count.
    allowance_ += std::max(KernelSet(hardest_.back().choice).size(), kKernelsOfAPlainPass) - kKernelsOfAPlainPass;
  }

  void reckon(std::size_t last, const core::Problem& problem, const core::Gpu& gpu) {
    Stage& stage = stages_[last];
    if (stage.is_reckoned) return;
    if (last == first_shared_) find_hardest(problem, gpu);
    stage.with_reserve = stage.kernels;
    std::vector<core::Config> configs;
    for (std::size_t i = 0; i <= last; ++i) configs.push_back(stages_[i].config);
    for (std::size_t number = 0; number < hardest_.size(); ++number) {
      const Choice& choice = hardest_[number].choice;
      const auto is_served_on = [&](const KernelSet& kernels) {
        return std::ranges::any_of(configs, [&](const core::Config& config) {
          return config.family == choice.config.family && offer_on(kernels, config, hardest_[number].problem, gpu, {});
        });
      };
      if (!is_served_on(stage.kernels)) stage.unserved.push_back(number);
      if (is_served_on(stage.with_reserve)) continue;
      stage.with_reserve = stage.with_reserve.with(choice);
      configs.push_back(choice.config);
    }
    stage.is_reckoned = true;
  }

  std::vector<core::Problem> free_sizes_;
  std::vector<Stage> stages_;
  std::size_t first_shared_ = 0;  // The stage that the free sizes left.
  std::vector<HardestSize> hardest_;
  std::size_t allowance_ = kMostKernels;
};

struct Layers {
  std::mutex mutex;
  std::map<std::string, Layer> by_name;
};

// Nothing if its family gives no estimates. Those families have few kernels anyway.
std::optional<double> cycles_of(const Choice& choice) {
  const auto verdict = std::ranges::find(choice.verdicts, choice.config.family, &Verdict::family);
  if (verdict == choice.verdicts.end() || verdict->candidates.estimates.empty()) return std::nullopt;
  const auto& configs = verdict->candidates.configs;
  return verdict->candidates.estimates[std::ranges::find(configs, choice.config) - configs.begin()].cycles;
}

}  // namespace

Choice with_few_kernels(const core::Problem& problem, const Device& device, const Constraints& constraints,
                        Choice usual) {
  const auto* gpu = std::get_if<core::Gpu>(&device);
  const std::optional<double> cycles = cycles_of(usual);
  if (gpu == nullptr || !cycles) return usual;
  const std::string name = layer_of(problem, *gpu);
  Layers& layers = cuda::per_process<Layers>();
  const std::lock_guard lock(layers.mutex);
  return layers.by_name[name].choice_for(problem, *gpu, constraints, std::move(usual), *cycles);
}

std::vector<Choice> choices_in_reserve(const std::vector<core::Problem>& problems, const core::Gpu& gpu) {
  std::map<std::string, std::vector<core::Problem>> by_layer;
  for (const core::Problem& problem : problems) {
    std::vector<core::Problem>& sizes = by_layer[layer_of(problem, gpu)];
    if (std::ranges::count(sizes, problem) == 0) sizes.push_back(problem);
  }
  std::vector<Choice> choices;
  for (const auto& [layer, sizes] : by_layer) {
    if (sizes.size() <= kFreeSizes) continue;
    for (const HardestSize& hardest : hardest_sizes(sizes[0], gpu)) {
      for (const core::Problem& problem : sizes) choices.push_back(choice_for_all(problem, hardest, gpu));
    }
  }
  return choices;
}

}  // namespace haloconv::plan
