#include "plan/shared_kernels.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <bitset>
#include <cmath>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>

#include "core/error.hpp"
#include "core/problem_text.hpp"
#include "cuda/per_process.hpp"
#include "plan/estimate.hpp"
#include "plan/routes.hpp"

namespace haloconv::plan {
namespace {

using core::Index;

// Counting those that pack the filter and add split sums, but not the further passes of a fusion or fast math.
constexpr std::size_t kMostKernels = 6, kKernelsOfAPlainPass = 2;
// The samples of a class span these elements of the larger image. The last has too many for a split sum's scratch, and
// too few for 64-bit offsets.
constexpr int kSamples = 24;
constexpr int kNarrowSample = 1;  // It is tall, so that the class keeps a narrow tile.
constexpr double kLeastElements = 1 << 17, kMostElements = 1 << 27;
// A price is a time over that of a size's own kernel. No size pays more than the first, unless that is only a few
// microseconds; a sample that would counts as the second.
constexpr double kHighestPrice = 2.5, kPriceOfNoKernel = 8, kFewMicroseconds = 20;

bool has_channels_innermost(const core::Strides& strides) { return strides[1] == 1; }

// Where pixels are adjacent, the width decides how rows are aligned. Elsewhere no size does.
int align_of_any_size(const core::Problem& problem) {
  const auto has_rows = [&](core::Tensor tensor) {
    const core::View view = view_of(problem, tensor);
    return view.strides[4] == 1 || (view.sizes[1] > 1 && !has_channels_innermost(view.strides));
  };
  const bool varies = has_rows(core::Tensor::x) || has_rows(core::Tensor::y);
  return varies ? std::min(problem.align, static_cast<int>(size_of(problem.dtype))) : problem.align;
}

// The next alignment worth promising. While no plane of either image is that aligned, the promise changes nothing.
int next_align(const core::Problem& problem) {
  Index used = 1;
  for (const core::Tensor tensor : {core::Tensor::x, core::Tensor::y}) {
    const core::View view = view_of(problem, tensor);
    const bool has_planes = view.sizes[1] > 1 && view.strides[1] > 1;
    used = std::max(used, std::gcd<Index>(problem.align, has_planes ? view.strides[1] * size_of(problem.dtype) : 0));
  }
  return static_cast<int>(used / 2);
}

// A problem less what varies within its class. Those sides are 0.
core::Problem class_of(core::Problem problem) {
  if (problem.layout == core::Layout::strided) {
    problem.layout = has_channels_innermost(problem.x_strides) ? core::Layout::last : core::Layout::first;
    problem.x_strides = problem.w_strides = problem.y_strides = problem.x2_strides = {};
  }
  problem.pad_end = problem.pad;
  problem.output_pad = {};
  problem.n = static_cast<Index>(std::bit_floor<std::uint64_t>(problem.n));
  const auto [depth, height, width] = problem.input;
  const bool is_clip = problem.rank == 3 && depth < 32 && 8 * depth <= std::min(height, width);
  std::fill(problem.input.end() - (is_clip ? 2 : problem.rank), problem.input.end(), 0);
  return problem;
}

// Samples grow with their number, and take turns in how their rows are aligned.
core::Problem sample_of(core::Problem problem, int number) {
  enum Rows { aligned, odd, even, odd_and_over_the_stride };
  const auto rows = static_cast<Rows>(number % 4);
  const double elements = kLeastElements * std::pow(kMostElements / kLeastElements, number / (kSamples - 1.0));
  const double fixed = 1.0 * problem.n * std::max(problem.c, problem.k) * std::max<Index>(problem.input[0], 1);
  const auto axes = static_cast<int>(std::ranges::count(problem.input, 0));
  const auto side = static_cast<Index>(std::pow(elements / fixed, 1.0 / axes));
  for (int axis = 3 - axes; axis < 3; ++axis) {
    const Index stride = problem.stride[axis], reach = (problem.filter[axis] - 1) * problem.dilation[axis];
    const Index wanted = number == kNarrowSample && axes > 1 ? std::array{side, 3 * side, side / 3}[axis] : side;
    const Index least =
        std::max(wanted, std::max(reach - 2 * problem.pad[axis], problem.pad[axis]) + 4 * stride) / stride;
    const Index steps = rows == aligned ? core::round_up(least, 8)
                        : rows == even  ? core::round_up(least, 4) + 2
                                        : least | 1;
    const Index over = rows == odd_and_over_the_stride && stride > 1 ? 1 : 0;
    problem.input[axis] = problem.transposed ? steps : steps * stride + over;
  }
  validate(problem);
  if (rows == odd || rows == odd_and_over_the_stride) problem.align = align_of_any_size(problem);
  return problem;
}

// Places in a list of kernels.
using KernelSet = std::bitset<128>;

// Nothing if the list lacks one of the recipe's.
std::optional<KernelSet> places_of(const cuda::Recipe& recipe, const std::vector<cuda::Kernel>& kernels) {
  KernelSet set;
  for (const auto* launches : {&recipe.packing, &recipe.launches}) {
    for (const cuda::Launch& launch : *launches) {
      if (launch.serves_any_layer) continue;
      const auto place = static_cast<std::size_t>(std::ranges::find(kernels, launch.kernel) - kernels.begin());
      if (place >= std::min(kernels.size(), set.size())) return std::nullopt;
      set.set(place);
    }
  }
  return set;
}

// Kernels, and the configs that they were made for.
struct Shared {
  std::vector<cuda::Kernel> kernels;
  std::vector<core::Config> configs;

  KernelSet add(const Choice& choice) {
    for (const auto* launches : {&choice.recipe.packing, &choice.recipe.launches}) {
      for (const cuda::Launch& launch : *launches) {
        if (!launch.serves_any_layer && std::ranges::count(kernels, launch.kernel) == 0)
          kernels.push_back(launch.kernel);
      }
    }
    if (std::ranges::count(configs, choice.config) == 0) configs.push_back(choice.config);
    return places_of(choice.recipe, kernels).value_or(KernelSet().set());
  }
};

// Estimates err more between families than within one, so another family pays half of its lead.
double price_of(const Choice& choice, const Choice& own) {
  const double price = choice.microseconds / own.microseconds;
  if (choice.config.family == own.config.family) return price;
  return price * std::sqrt(std::min(cuda::family_of(choice.config).lead, cuda::family_of(own.config).lead));
}

// Calls `visit` with each way to run the problem on these kernels, and with those that it needs. To fit a kernel that
// was made for less aligned rows, a choice promises less alignment than the problem has.
template <class Visit>
void for_each_offer(const Shared& shared, core::Problem problem, const core::Gpu& gpu, const Visit& visit) {
  const Floor floor(problem, gpu);
  for (const int least = align_of_any_size(problem); problem.align >= least; problem.align = next_align(problem)) {
    const Routes routes(problem, gpu);
    for (const core::Config& config : shared.configs) {
      const cuda::Family& family = cuda::family_of(config);
      // Without that function, all of a family's configs lead to the same candidates.
      if (!family.adapt && &config != &*std::ranges::find(shared.configs, config.family, &core::Config::family))
        continue;
      core::Candidates like = candidates_like(config, family, routes, gpu);
      for (std::size_t i = 0; i < like.configs.size(); ++i) {
        cuda::Recipe recipe = recipe_of(family, routes, gpu, like.configs[i]);
        const std::optional<KernelSet> needed = places_of(recipe, shared.kernels);
        if (!needed) continue;
        const bool tensor_cores = recipe.tensor_cores;
        const core::Index workspace_bytes = recipe.workspace_bytes();
        visit(Choice{.config = std::move(like.configs[i]),
                     .tensor_cores = tensor_cores,
                     .workspace_bytes = workspace_bytes,
                     .recipe = std::move(recipe),
                     .align = problem.align,
                     .microseconds = microseconds_of(family, like.estimates[i].cycles, floor, gpu)},
              *needed);
      }
    }
  }
}

struct Sample {
  core::Problem problem;
  Choice own;
  std::vector<std::pair<KernelSet, double>> prices;  // Of each offer: its time over that of `own`.
};

// A choice whose kernels the class might share.
struct Contender {
  Choice choice;
  KernelSet kernels;
};

// The best of each other family that came close. A kernel that is second at every size may serve a class best.
std::vector<Choice> runners_up(const core::Problem& problem, const core::Gpu& gpu, const Choice& own) {
  constexpr double kClose = 1.3;
  std::vector<Choice> choices;
  for (const Verdict& verdict : own.verdicts) {
    const std::vector<core::Config>& configs = verdict.candidates.configs;
    if (configs.empty() || verdict.family == own.config.family || !cuda::family_of(configs[0]).adapt) continue;
    if (verdict.microseconds[0] <= kClose * own.microseconds) choices.push_back(choice_of(problem, gpu, configs[0]));
  }
  return choices;
}

double total_price(const std::vector<Sample>& samples, const KernelSet& kernels) {
  double total = 0;
  for (const Sample& sample : samples) {
    double least = kPriceOfNoKernel;
    for (const auto& [needed, price] : sample.prices) {
      if ((needed & ~kernels).none()) least = std::min(least, price);
    }
    total += least;
  }
  return total;
}

// Of the kernels that some sample favours, those that serve all best, taken greedily.
Shared kernels_to_share(const core::Problem& size_class, const core::Gpu& gpu) {
  std::vector<Sample> samples;
  std::vector<Contender> contenders;
  Shared all;
  std::size_t kernels_of_largest = 0;
  for (int number = 0; number < kSamples; ++number) {
    const core::Problem size = sample_of(size_class, number);
    Choice own = choose(size, gpu, {}, Verdicts::needed);
    const KernelSet kernels = all.add(own);
    kernels_of_largest = kernels.count();
    const std::vector<Choice> others = runners_up(size, gpu, own);
    own.verdicts.clear();
    contenders.push_back({own, kernels});
    for (const Choice& other : others) contenders.push_back({other, all.add(other)});
    samples.push_back({size, std::move(own), {{kernels, 1}}});
  }
  for (Sample& sample : samples) {
    for_each_offer(all, sample.problem, gpu, [&](const Choice& choice, const KernelSet& needed) {
      const double price = price_of(choice, sample.own);
      if (price <= kHighestPrice) sample.prices.emplace_back(needed, price);
    });
  }
  const std::size_t of_fusions = std::max(kernels_of_largest, kKernelsOfAPlainPass) - kKernelsOfAPlainPass;
  const std::size_t most = kMostKernels + (is_fused(samples.back().problem) ? of_fusions : 0);
  Shared shared;
  for (KernelSet taken;;) {
    const auto price_with = [&](const Contender& contender) {
      const KernelSet more = taken | contender.kernels;
      return more.count() > most ? INFINITY : total_price(samples, more);
    };
    const Contender& best = *std::ranges::min_element(contenders, {}, price_with);
    if (price_with(best) >= total_price(samples, taken)) return shared;
    taken |= best.kernels;
    shared.add(best.choice);
  }
}

// It only remembers answers, which take milliseconds to find.
std::shared_ptr<const Shared> shared_by(const core::Problem& size_class, const core::Gpu& gpu) {
  constexpr std::size_t kMostClasses = 4096;
  struct Classes {
    std::mutex mutex;
    std::map<std::string, std::shared_ptr<const Shared>> by_name;
  };
  Classes& classes = cuda::per_process<Classes>();
  const std::string name = fmt::format("{} on {}, {} {} {} {}", to_text(size_class), gpu.name, gpu.arch,
                                       gpu.multiprocessors, gpu.shared_bytes, gpu.memory_bytes);
  std::unique_lock lock(classes.mutex);
  if (const auto found = classes.by_name.find(name); found != classes.by_name.end()) return found->second;
  lock.unlock();
  const auto shared = std::make_shared<Shared>();
  try {
    *shared = kernels_to_share(size_class, gpu);
  } catch (const core::Error& error) {
    // Otherwise the layer does not exist at every size, and shares nothing.
    if (error.failure() == core::Failure::internal) throw;
  }
  lock.lock();
  if (classes.by_name.size() == kMostClasses) classes.by_name.clear();
  return classes.by_name[name] = shared;
}

}  // namespace

bool has_standard_size(const core::Problem& problem) {
  const auto is_round = [](Index side) { return side == 0 || side / (side & -side) <= 7; };
  const auto is_standard = [&](const core::Axes& size) {
    const auto [depth, height, width] = size;
    return std::ranges::all_of(size, is_round) &&
           (problem.rank == 1 || height == width || (problem.rank == 3 && (depth == height || depth == width)));
  };
  const bool is_padded_already = problem.pad == core::Axes{} && problem.stride == core::Axes{1, 1, 1};
  return is_standard(problem.input) || (is_padded_already && is_standard(output_size(problem)));
}

Choice on_shared_kernels(const core::Problem& problem, const core::Gpu& gpu, const Constraints& constraints,
                         Choice own) {
  const auto is_empty = [&](core::Tensor tensor) { return view_of(problem, tensor).elements() == 0; };
  const bool has_few_kernels = problem.pass == core::Pass::bias_gradient;
  if (has_few_kernels || has_standard_size(problem) || is_empty(core::Tensor::x) || is_empty(core::Tensor::y))
    return own;
  const std::shared_ptr<const Shared> shared = shared_by(class_of(problem), gpu);
  if (places_of(own.recipe, shared->kernels)) return own;
  const double highest = std::max(kHighestPrice, 1 + kFewMicroseconds / own.microseconds);
  std::optional<Choice> best;
  for_each_offer(*shared, problem, gpu, [&](Choice choice, const KernelSet& /*needed*/) {
    if (static_cast<std::uint64_t>(choice.workspace_bytes) > constraints.workspace_limit) return;
    if (price_of(choice, own) < (best ? price_of(*best, own) : highest)) best = std::move(choice);
  });
  if (!best) return own;
  return in_place_of(std::move(own), std::move(*best), "has a kernel that other sizes of the layer share");
}

}  // namespace haloconv::plan
