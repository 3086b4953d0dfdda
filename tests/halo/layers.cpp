#include "halo/layers.hpp"

#include <fmt/core.h>

#include "core/error.hpp"
#include "cuda/gpu.hpp"

namespace haloconv::testing {
namespace {

std::string random_layer(std::mt19937_64& random, int scale) {
  const auto among = [&]<class T>(std::initializer_list<T> values) { return values.begin()[random() % values.size()]; };
  const int rank = among({1, 2, 2, 3, 3, 3}), groups = among({1, 1, 1, 1, 1, 1, 2, 3});
  const auto axes = [&](auto draw) {
    const bool alike = random() % 2 == 0;
    const std::string first = std::to_string(draw());
    std::string text = first;
    for (int axis = 1; axis < rank; ++axis) text += "x" + (alike ? first : std::to_string(draw()));
    return text;
  };
  const auto channels = [&] {
    return groups *
           (groups > 1 ? among({8, 24, 45, 64}) : among({1, 2, 3, 4, 5, 8, 12, 16, 30, 32, 45, 64, 96, 130, 256}));
  };
  const int longest = scale * (rank == 1 ? 600 : rank == 2 ? 70 : 26);
  std::string text = fmt::format("n={} groups={}", among({1, 2, 3}), groups);
  text += fmt::format(" c={}", channels());
  text += fmt::format(" k={}", channels());
  text += " input=" + axes([&] { return random() % 2 == 0 ? 1 + random() % longest : 8 + random() % longest / 8 * 8; });
  text += " filter=" + axes([&] { return among({1, 2, 3, 3, 3, 4, 5, 7}); });
  text += " stride=" + axes([&] { return among({1, 1, 1, 1, 2, 2, 3, 4, 9}); });
  text += " dilation=" + axes([&] { return among({1, 1, 1, 1, 1, 1, 2, 3, 12}); });
  text += " pad=" + axes([&] { return among({0, 0, 1, 1, 1, 2, 3, 4}); });
  text += among({"", "", "", " transposed=1"});
  text += among({"", " bias=1"});
  text += among({" dtype=f16", " dtype=f16", " dtype=bf16", " dtype=tf32"});
  text += among({" layout=first", " layout=last"});
  text += among({"", "", "", "", "", "", "", " align=4"});
  return text + among({" passes=f", " passes=d", " passes=w"});
}

std::string random_fusions(std::mt19937_64& random, const core::Problem& problem) {
  const auto among = [&]<class T>(std::initializer_list<T> values) { return values.begin()[random() % values.size()]; };
  const auto modes = [&] {
    std::string text;
    for (int axis = 0; axis < problem.rank; ++axis)
      text += std::string(axis > 0 ? "/" : "") + among({"zeros", "zeros", "replicate", "reflect", "circular"});
    return text;
  };
  const auto activation = [&] { return among({"relu", "leaky_relu", "silu", "gelu", "gelu_tanh"}); };
  std::string text;
  if (random() % 4 == 0) text += " pad_mode=" + modes();
  if (random() % 8 == 0) text += " pad_mode_end=" + modes();
  if (random() % 6 == 0)
    text += problem.rank == 3 ? among({" upsample=2", " upsample=1x2x2", " upsample=2x1x1"}) : " upsample=2";
  const core::Index first_channels = among({16, 32, 64, 128});
  if (random() % 3 == 0 && first_channels < problem.c) {
    text += fmt::format(" join_channels={}", problem.c - first_channels);
  } else if (random() % 3 == 0 && problem.rank == 3) {
    text += among({" join_depth=1", " join_depth=2"});
  }
  text += among({"", "", "", "", " scaling=channel", " scaling=sample"});
  if (random() % 5 == 0) text += fmt::format(" input_activation={}", activation());
  if (random() % 3 == 0) text += fmt::format(" activation={}", activation());
  text += among({"", "", " residual=1"});
  return text +
         among({"", "", "", "", " moments=1", " moments=1", " norm=rms eps=1e-5", " norm=l2 eps=1e-12 factor=3"});
}

}  // namespace

bool has_hopper() { return has_gpu() && cuda::gpus()[0].arch == 90; }

core::Problem random_dense_problem(std::mt19937_64& random, double most_flops) {
  const bool small = most_flops < 1e9;
  while (true) {
    try {
      const core::Problem problem = core::parse_problem(random_layer(random, small ? 1 : 8));
      const core::Index outputs = view_of(problem, core::Tensor::y).elements();
      if (flops(problem) <= most_flops && outputs <= (small ? 1 << 21 : 1 << 30)) return problem;
    } catch (const core::Error&) {
      continue;  // The filter is larger than the input, or the like.
    }
  }
}

core::Problem with_random_options(std::mt19937_64& random, const core::Problem& problem) {
  while (true) {
    try {
      const std::string math = random() % 2 == 0 ? " math=fast" : "";
      return core::parse_problem(to_text(problem) + math + random_fusions(random, problem));
    } catch (const core::Error&) {
      continue;  // The padding is too large to reflect, or the like.
    }
  }
}

std::vector<core::Config> halo_configs(const core::Problem& problem, const Target& target) {
  for (const plan::Verdict& verdict : choice_for(problem, target).verdicts) {
    if (verdict.family.starts_with("halo") && !verdict.candidates.configs.empty()) return verdict.candidates.configs;
  }
  return {};
}

}  // namespace haloconv::testing
