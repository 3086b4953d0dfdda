#include "trust/specimens.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <set>

#include "core/error.hpp"
#include "core/problem_text.hpp"
#include "cuda/family.hpp"
#include "support/exact.hpp"
#include "support/experiment.hpp"

namespace haloconv::trust {
namespace {

using core::Index;
using core::Problem;
using core::Tensor;

constexpr int kDrawsForAFamily = 2000, kDrawsForAVariant = 12, kConfigsForAVariant = 3;
// In products of the reference, where making and visiting an element counts as 64.
constexpr double kLeastBudget = 1e6, kBudgetRange = 100, kWorkOfAnElement = 64;

constexpr std::array kTypicalLayers{
    "n=2 c=32 k=32 input=12x30x44 filter=3 pad=1 bias=1 dtype=f16 layout=last passes=fdwb",
    "n=2 c=32 k=32 input=12x30x48 filter=3 pad=1 dtype=f16 layout=first passes=fw",
    "n=2 c=256 k=256 input=4x14x14 filter=3 pad=1 dtype=bf16 layout=last passes=fw",
    "n=2 c=32 k=64 input=12x30x44 filter=3 stride=2 pad=1 dtype=f16 layout=last passes=d",
    "n=8 c=3 k=32 input=112x112 filter=7 stride=2 pad=3 dtype=f16 layout=first passes=fw",
    "n=2 c=32 k=32 groups=32 input=12x30x44 filter=3 pad=1 dtype=f16 layout=last passes=fw",
    "n=4 c=64 k=64 input=40x40 filter=3 pad=1 dtype=f32 passes=fw",
    "n=1 c=128 k=128 input=6x30x44 filter=3 pad=1 dtype=f16 layout=last math=fast passes=f",
    "n=8 c=128 k=128 input=60x88 filter=3 pad=1 dtype=f16 layout=last math=fast passes=f",
    "n=2 c=8 k=8 groups=8 input=60x88 filter=9 pad=4 dtype=f32 math=fast passes=fw",
    "n=2 c=48 k=32 input=12x30x44 filter=3 pad=1 dtype=f16 layout=last join_channels=16 scaling=sample activation=silu "
    "moments=1 passes=fdw",
};

Index between(std::mt19937_64& random, Index least, Index most) {
  return least + static_cast<Index>(random() % (most - least + 1));
}
bool one_in(std::mt19937_64& random, Index count) { return between(random, 1, count) == 1; }

bool is_valid(const Problem& problem) {
  try {
    validate(problem);
    return true;
  } catch (const core::Error&) {
    return false;
  }
}

// Empty if the family cannot serve the problem, or if there is nothing to compute.
std::vector<core::Config> configs_for(const Problem& problem, std::string_view family, const core::Gpu& gpu) {
  for (const plan::Verdict& verdict : plan::choose(problem, gpu).verdicts) {
    if (verdict.family == family) return verdict.candidates.configs;
  }
  return {};
}

std::vector<std::string> families_in(const Settings& settings) {
  std::vector<std::string> names;
  for (const cuda::Family* family : cuda::families()) {
    if (settings.family.empty() || settings.family == family->name) names.emplace_back(family->name);
  }
  if (names.empty()) core::refuse("family is {}: it must be one that `trust families` lists", settings.family);
  return names;
}

double work_of(const Problem& problem) {
  const Index elements = view_of(problem, Tensor::x).elements() + view_of(problem, Tensor::y).elements();
  return flops(problem) / 2 * core::product(problem.stride) + kWorkOfAnElement * elements;
}

// What networks are made of, and so what most kernels are for. Few of the tests' random problems are like that.
Problem made_ordinary(Problem problem, std::mt19937_64& random) {
  problem.dtype = one_in(random, 2) ? core::DType::f16 : core::DType::bf16;
  problem.layout = one_in(random, 4) ? core::Layout::first : core::Layout::last;
  problem.x_strides = problem.w_strides = problem.y_strides = problem.x2_strides = {};
  problem.align = 16;
  problem.groups = 1;
  problem.c = 16 * between(random, 1, one_in(random, 3) ? 16 : 4);
  problem.k = 16 * between(random, 1, one_in(random, 3) ? 16 : 4);
  if (problem.on_input.join_channels > 0) problem.on_input.join_channels = problem.c / 32 * 16;
  for (int axis = 3 - problem.rank; axis < 3; ++axis) {
    problem.filter[axis] = 3;
    problem.stride[axis] = problem.dilation[axis] = problem.pad[axis] = problem.pad_end[axis] = 1;
    problem.output_pad[axis] = 0;
  }
  return problem;
}

// As FFTs need it.
Problem made_long(Problem problem, std::mt19937_64& random) {
  problem.x_strides = problem.w_strides = problem.y_strides = problem.x2_strides = {};
  if (problem.layout == core::Layout::strided) problem.layout = core::Layout::first;
  problem.stride = problem.dilation = {1, 1, 1};
  problem.output_pad = {};
  problem.filter[2] = between(random, 64, 100);
  problem.input[2] += problem.filter[2];
  return problem;
}

Problem draw_problem(std::mt19937_64& random) {
  for (;;) {
    Problem problem = one_in(random, 3) ? testing::random_fused_problem(random) : testing::random_problem(random);
    if (one_in(random, 3)) problem = made_ordinary(problem, random);
    if (one_in(random, 20)) problem = made_long(problem, random);
    if (one_in(random, 2)) problem.math = core::Math::fast;
    if (problem.n > 0 && is_valid(problem) && work_of(problem) <= kLeastBudget * kBudgetRange) return problem;
  }
}

// A knob that only some of a family's configs have marks an algorithm of its own, such as Winograd's.
std::string algorithm_of(const core::Config& config) {
  std::string text = config.family;
  for (const auto& [knob, value] : config.knobs) text += knob == "unfused" ? "" : " " + knob;
  return text;
}

// Any algorithm is as likely as any other, and its first config is likelier than the rest.
core::Config draw_config(const std::vector<core::Config>& configs, std::mt19937_64& random) {
  std::map<std::string, std::vector<core::Config>> by_algorithm;
  for (const core::Config& config : configs) by_algorithm[algorithm_of(config)].push_back(config);
  const std::vector<core::Config>& alike = std::next(by_algorithm.begin(), random() % by_algorithm.size())->second;
  return alike[one_in(random, 3) ? 0 : random() % alike.size()];
}

// With no family, in the one that the library prefers.
std::optional<Specimen> draw_specimen(std::mt19937_64& random, const std::string& family, const core::Gpu& gpu) {
  for (int draw = 0; draw < kDrawsForAFamily; ++draw) {
    const Problem problem = draw_problem(random);
    const auto configs = configs_for(problem, family.empty() ? plan::choose(problem, gpu).config.family : family, gpu);
    if (!configs.empty()) return Specimen{problem, draw_config(configs, random)};
  }
  return std::nullopt;
}

// Each change is made once in `rarity` times, or more seldom. Given strides hold only for sizes that shrink.
Problem draw_sizes(Problem problem, std::mt19937_64& random, Index rarity) {
  const bool dense = problem.layout != core::Layout::strided;
  const Index longest = problem.rank == 1 ? 700 : problem.rank == 2 ? 70 : 20;
  for (int axis = 3 - problem.rank; axis < 3; ++axis) {
    if (one_in(random, rarity)) problem.input[axis] = between(random, 1, dense ? longest : problem.input[axis]);
    if (dense && one_in(random, 4 * rarity)) problem.pad[axis] = between(random, 0, problem.filter[axis]);
    if (dense && one_in(random, 4 * rarity)) problem.pad_end[axis] = between(random, -1, problem.filter[axis]);
  }
  for (Index* channels : {&problem.c, &problem.k}) {
    if (dense && one_in(random, 4 * rarity)) {
      *channels = problem.groups * between(random, 1, 2 * *channels / problem.groups);
    }
  }
  // Many small samples give every block of a large card several tiles, at little cost to the reference.
  problem.n = between(random, 1, !dense ? problem.n : one_in(random, 3) ? 600 : 5);
  return problem;
}

int knobs_apart(const core::Config& a, const core::Config& b) {
  return std::ranges::count_if(a.knobs, [&](const auto& knob) { return b.knobs.find(knob.name) != knob.value; });
}

Problem resized(Problem problem, Size size) {
  if (size == Size::full) return problem;
  problem.n = 1;
  problem.input = {core::ceil_div(problem.input[0], 2), problem.input[1] / 2, problem.input[2] / 2};
  if (size == Size::reduced) return problem;
  problem.c = std::min<Index>(problem.c, 32);
  problem.k = std::min<Index>(problem.k, 32);
  problem.input = {std::min<Index>(problem.input[0], 2), 3, 8};
  return problem;
}

Specimen in_family(const Problem& problem, const std::string& family, const core::Gpu& gpu) {
  return {problem, plan::choose(problem, gpu, {.config = family}, plan::Verdicts::needed).config};
}

}  // namespace

std::string to_text(const Specimen& specimen) {
  return fmt::format("'{}' --config {}", to_text(specimen.problem), to_text(specimen.config));
}

std::vector<cuda::Kernel> kernels_of(const std::vector<Specimen>& specimens, const core::Gpu& gpu) {
  std::vector<cuda::Kernel> kernels;
  for (const auto& [problem, config] : specimens) {
    const cuda::Recipe recipe = plan::choice_of(problem, gpu, config).recipe;
    for (const auto* launches : {&recipe.packing, &recipe.launches}) {
      for (const cuda::Launch& launch : *launches) {
        if (std::ranges::count(kernels, launch.kernel) == 0) kernels.push_back(launch.kernel);
      }
    }
  }
  return kernels;
}

std::vector<Specimen> draw_specimens(std::size_t count, const Settings& settings, const core::Gpu& gpu) {
  std::vector<Specimen> specimens;
  std::vector<std::string> turns = families_in(settings);
  if (settings.family.empty()) turns.resize(2 * turns.size());
  for (std::size_t round = 0; specimens.size() < count && !turns.empty(); ++round) {
    for (std::size_t turn = 0; turn < turns.size() && specimens.size() < count;) {
      // By name and round, so that a family gets the same specimens alone as among the others.
      std::uint64_t seed = testing::scramble(settings.seed, turns[turn].empty() ? specimens.size() : round);
      for (const char letter : turns[turn]) seed = testing::scramble(seed, letter);
      std::mt19937_64 random(seed);
      if (const std::optional<Specimen> specimen = draw_specimen(random, turns[turn], gpu)) {
        specimens.push_back(*specimen);
        ++turn;
      } else {
        fmt::print("On sm_{}, {} accepts none of {} random problems.\n", gpu.arch, turns[turn], kDrawsForAFamily);
        turns.erase(turns.begin() + turn);
      }
    }
  }
  return specimens;
}

Specimen draw_variant(const Specimen& original, std::mt19937_64& random, const core::Gpu& gpu) {
  const std::vector<cuda::Kernel> compiled = kernels_of({original}, gpu);
  const auto is_compiled = [&](const cuda::Kernel& kernel) { return std::ranges::count(compiled, kernel) > 0; };
  const double budget =
      std::max(work_of(original.problem), kLeastBudget * std::pow(kBudgetRange, between(random, 0, 100) / 100.0));
  for (int draw = 0; draw < kDrawsForAVariant; ++draw) {
    Problem problem = draw_sizes(original.problem, random, 1 + draw / 3);
    if (!is_valid(problem)) continue;
    problem.n = std::min<Index>(problem.n, problem.n * budget / work_of(problem));
    if (problem.n == 0 || problem == original.problem) continue;
    std::vector<core::Config> configs = configs_for(problem, original.config.family, gpu);
    std::ranges::stable_sort(configs, {}, [&](const auto& config) { return knobs_apart(config, original.config); });
    configs.resize(std::min<std::size_t>(configs.size(), kConfigsForAVariant));
    for (const core::Config& config : configs) {
      if (std::ranges::all_of(kernels_of({{problem, config}}, gpu), is_compiled)) return {problem, config};
    }
  }
  return original;
}

std::vector<Specimen> typical_specimens(Size size, const Settings& settings, const core::Gpu& gpu) {
  std::vector<Specimen> preferred, specimens;
  for (const char* line : kTypicalLayers) {
    for (const Problem& pass : core::parse_layer(line).passes) {
      preferred.push_back(in_family(resized(pass, size), "", gpu));
    }
  }
  for (const std::string& family : families_in(settings)) {
    std::set<std::string> algorithms;
    for (const Specimen& specimen : preferred) {
      if (specimen.config.family != family) continue;
      algorithms.insert(algorithm_of(specimen.config));
      specimens.push_back(specimen);
    }
    for (const Specimen& other : preferred) {
      for (const core::Config& config : configs_for(other.problem, family, gpu)) {
        if (algorithms.insert(algorithm_of(config)).second) specimens.push_back({other.problem, config});
      }
    }
    if (algorithms.empty()) fmt::print("On sm_{}, {} accepts none of the typical layers.\n", gpu.arch, family);
  }
  return specimens;
}

Specimen simple_specimen(const core::Gpu& gpu) {
  return in_family(core::parse_problem("n=2 c=1 k=1 input=90x100 filter=2 dtype=f32 passes=w"), "general", gpu);
}

Specimen load_specimen(Size size, const core::Gpu& gpu) {
  const Problem problem = core::parse_problem("n=8 c=4 k=4 input=256x256 filter=3 pad=1 dtype=f32");
  return in_family(resized(problem, size), "general", gpu);
}

}  // namespace haloconv::trust
