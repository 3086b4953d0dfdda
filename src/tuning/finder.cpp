#include "tuning/finder.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/error.hpp"
#include "cuda/compiler.hpp"
#include "cuda/driver.hpp"
#include "cuda/program.hpp"
#include "cuda/warning.hpp"
#include "plan/devices.hpp"
#include "plan/store.hpp"
#include "tuning/trial.hpp"

namespace haloconv::tuning {
namespace {

using Clock = std::chrono::steady_clock;

// The last resort can be a hundred times slower than the rest, and a run cannot be interrupted.
constexpr double kLongestWorthLastResort = 5e3;

void validate(const Search& search, int device) {
  if (search.most_candidates < 0) {
    core::refuse("most_candidates is {}: it must be positive, or 0 for all", search.most_candidates);
  }
  if (std::isnan(search.seconds) || search.seconds < 0) {
    core::refuse("seconds is {}: it must be positive, or 0 for no limit", search.seconds);
  }
  if (device != plan::kCpuDevice && cuda::is_capturing(search.stream)) {
    core::refuse("stream is being captured: a search allocates and synchronises, so it must come before the capture");
  }
}

class Finder {
 public:
  Finder(const core::Problem& problem, const plan::Options& options, const plan::Device& device, const Search& search)
      : problem_(problem),
        options_(options),
        search_(search),
        list_(shortlist(problem, device, options.constraints, search.most_candidates)),
        entry_(problem, device),
        stored_(search.again ? plan::Timings() : entry_.read()),
        findings_{.exclusions = list_.exclusions} {}

  Findings run() {
    for (std::size_t place = 0; place < list_.choices.size(); ++place) {
      if (search_.on_progress) search_.on_progress(place, list_.choices.size());
      visit(place);
    }
    // Ties go by text, as they do when a plan reads the store.
    std::ranges::sort(findings_.ranking, {},
                      [](const Timed& timed) { return std::pair(timed.microseconds, plan::key_of(timed.config)); });
    return std::move(findings_);
  }

 private:
  void visit(std::size_t place) {
    const plan::Choice& choice = list_.choices[place];
    if (const auto stored = stored_.find(plan::key_of(choice.config)); stored != stored_.end()) {
      if (const std::optional<double> time = stored->second) return rank(place, *time, true);
      return exclude(choice, "its output was wrong in an earlier search", true);
    }
    if (std::string reason = reason_to_skip(choice); !reason.empty()) return exclude(choice, std::move(reason), false);
    try {
      measure(place);
    } catch (const core::Error& error) {
      // With no NVRTC, the kernels that the cache has can still be compared.
      const bool not_in_cache = error.failure() == core::Failure::unavailable && place > 0;
      if (not_in_cache || error.failure() == core::Failure::internal)
        return exclude(choice, error.what(), !not_in_cache);
      core::fail(error.failure(), "{} (while trying {})", error.what(), to_text(choice.config));
    }
  }

  std::string reason_to_skip(const plan::Choice& choice) const {
    if (findings_.ranking.empty()) return {};
    if (search_.seconds > 0 && std::chrono::duration<double>(Clock::now() - start_).count() > search_.seconds) {
      return "the time budget was spent";
    }
    const Timed& first = findings_.ranking.front();
    const bool is_last_resort = choice.config.family == list_.last_resort && first.config.family != list_.last_resort;
    if (is_last_resort && first.microseconds > kLongestWorthLastResort) return "it is too slow to time at this size";
    return {};
  }

  void measure(std::size_t place) {
    const plan::Choice& choice = list_.choices[place];
    const std::string config = plan::key_of(choice.config);
    if (options_.device != plan::kCpuDevice && place >= compiled_) compile_from(place);
    const plan::Plan plan(problem_, {options_.device, options_.threads, options_.constraints, /*vetted=*/false},
                          choice);
    if (!trial_) {
      trial_.emplace(problem_, options_.device,
                     std::ranges::max_element(list_.choices, {}, &plan::Choice::workspace_bytes)->workspace_bytes);
    }
    std::optional<double>& time = measured_[config];
    if (const std::string fault = trial_->fault_of(plan); !fault.empty()) {
      exclude(choice, "its output is wrong: " + fault, true);
    } else {
      // As the store keeps it, so that a later plan breaks ties as this ranking does.
      time = std::round(trial_->microseconds(plan) * 1e3) / 1e3;
      rank(place, *time, false);
    }
    if (const std::error_code error = entry_.add(measured_)) {
      cuda::warn_once("timings cannot be stored: " + error.message() + ". Set HALOCONV_CACHE_DIR to a writable folder");
    }
  }

  // A candidate a core, so that a time budget is not overrun by more than one round of compiling.
  void compile_from(std::size_t place) {
    std::vector<plan::Choice> batch;
    const std::size_t cores = core::this_cpu().threads;
    for (compiled_ = place; compiled_ < list_.choices.size() && batch.size() < cores; ++compiled_) {
      const plan::Choice& choice = list_.choices[compiled_];
      if (!stored_.contains(plan::key_of(choice.config))) batch.push_back(choice);
    }
    try {
      cuda::binaries_for(kernels_of(batch), cuda::target_of(options_.device));
    } catch (const core::Error&) {
      return;  // The candidate that needs that kernel meets the error again.
    }
  }

  void rank(std::size_t place, double microseconds, bool from_store) {
    const plan::Choice& choice = list_.choices[place];
    findings_.ranking.push_back(
        {choice.config, choice.tensor_cores, choice.workspace_bytes, microseconds, place, from_store});
  }

  void exclude(const plan::Choice& choice, std::string reason, bool is_wrong) {
    findings_.exclusions.push_back({choice.config.family, to_text(choice.config), std::move(reason)});
    findings_.any_wrong |= is_wrong;
  }

  const Clock::time_point start_ = Clock::now();
  const core::Problem& problem_;
  const plan::Options& options_;
  const Search& search_;
  const Shortlist list_;
  const plan::StoreEntry entry_;
  const plan::Timings stored_;
  plan::Timings measured_;
  Findings findings_;
  std::size_t compiled_ = 0;    // Candidates before this place need no more compiling.
  std::optional<Trial> trial_;  // Made only if something must be timed.
};

}  // namespace

Findings find(const core::Problem& problem, const plan::Options& options, const Search& search) {
  core::validate(problem);
  const plan::Options resolved{plan::resolve_device(options.device), options.threads, options.constraints};
  const plan::Device device = plan::describe_device(resolved.device, resolved.threads);
  validate(search, resolved.device);
  checking::require_fit(problem, 0, resolved.device);
  return Finder(problem, resolved, device, search).run();
}

}  // namespace haloconv::tuning
