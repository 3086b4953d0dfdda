#include "cases/cases.hpp"

#include <map>

#include "core/problem_text.hpp"
#include "support/exact.hpp"

namespace haloconv::testing {
namespace {

// A line's passes are "fdw" unless it names them. Most lines have 16-bit types and channels in multiples of 16,
// so that the fast families accept them too.
const std::map<Topic, std::vector<const char*>> kLines{
    {Topic::empty,
     {"n=0 c=16 k=16 input=3x5x10 filter=3 pad=1 dtype=f16 layout=last passes=fdwb",
      "n=0 c=4 k=6 input=5 filter=3 stride=2 groups=2 transposed=1 bias=1 dtype=f32 passes=fdwb"}},
    {Topic::layouts,
     {"n=2 c=16 k=16 input=3x5x10 filter=3 pad=1 bias=1 dtype=f16 layout=last passes=fdwb",
      "n=2 c=16 k=16 input=3x5x10 filter=3 pad=1 bias=1 dtype=f16 layout=first passes=fdwb",
      // One channel and axes of size 1, whose strides mean nothing.
      "n=2 c=1 k=1 input=7x9 filter=3 pad=1 dtype=f16 layout=last",
      "n=1 c=16 k=16 input=1x9 filter=1x3 dtype=f16 x_strides=7x1x999x16 w_strides=48x1x5x16 y_strides=1x1x0x16",
      // Only the filter is channels-last.
      "n=2 c=16 k=16 input=3x5x10 filter=3 pad=1 dtype=f16 w_strides=432x1x144x48x16"}},
    {Topic::views,
     {// Offset by one element.
      "n=2 c=16 k=16 input=3x5x10 filter=3 pad=1 dtype=f16 layout=last align=2",
      // Eight channels of eleven, and an aligned slice.
      "n=2 c=8 k=8 input=6x7 filter=3 pad=1 dtype=f16 x_strides=462x1x77x11 y_strides=462x1x77x11 passes=fdwb",
      "n=2 c=16 k=16 input=3x5x10 filter=3 pad=1 dtype=f16 x_strides=3600x1x1200x240x24 y_strides=3600x1x1200x240x24",
      // Stride 0: one sample repeated, one value everywhere, one filter for every output channel.
      "n=2 c=16 k=16 input=3x5x10 filter=3 pad=1 dtype=f16 layout=last x_strides=0x1x800x160x16 passes=fw",
      "n=2 c=16 k=16 input=3x5x10 filter=3 pad=1 dtype=f16 layout=last y_strides=0x0x0x0x0 passes=dwb",
      "n=2 c=16 k=16 input=3x5x10 filter=3 pad=1 dtype=f16 layout=last w_strides=0x1x144x48x16 passes=fd",
      // Windows that overlap.
      "n=2 c=16 k=16 input=3x5x10 filter=3 pad=1 dtype=f16 layout=last x_strides=8x1x64x24x8 passes=fw",
      "n=3 c=5 k=4 input=20 filter=3 dtype=f32 x_strides=2x1x1 passes=fw"}},
    {Topic::geometry,
     {"n=2 c=16 k=16 input=2x2 filter=7 pad=3 dtype=f16 layout=last",
      "n=2 c=16 k=16 input=1x9x10 filter=3 pad=1 dtype=f16 layout=last",
      // Padding beyond the filter's reach.
      "n=1 c=16 k=16 input=2x3x4 filter=3 pad=4 bias=1 dtype=f16 layout=last",
      // Strides that skip inputs, whose gradient is 0.
      "n=2 c=16 k=16 input=10x11 filter=2 stride=3 dtype=f16 layout=last",
      "n=2 c=16 k=16 input=4 filter=3 stride=100 dtype=f16",
      "n=2 c=16 k=16 input=11x12 filter=3 stride=2 dilation=2 pad=2 dtype=bf16 layout=last",
      "n=2 c=16 k=16 input=8x10 filter=3 stride=2 dtype=f16",
      "n=1 c=16 k=16 input=19x3x20 filter=3 dilation=18 pad=18 dtype=f16 layout=last",
      "n=1 c=8 k=8 input=3x210 filter=3 dilation=200 pad=200 dtype=f16 layout=last",
      "n=2 c=16 k=16 input=7x9x13 filter=2x3x4 stride=3x1x2 pad=0x2x1 dilation=1x3x2 dtype=f16 layout=last",
      "n=2 c=16 k=16 input=7x9 filter=4x2 pad=same dtype=f16 layout=last",
      // Unequal and negative padding.
      "n=2 c=16 k=16 input=3x5x10 filter=3 pad=2x-1x0 pad_end=0x3x-2 dtype=f16 layout=last",
      "n=1 c=3 k=2 input=5 filter=2 pad=-6 pad_end=4 bias=1 dtype=f64"}},
    {Topic::transposed,
     {"n=2 c=16 k=16 input=5x6 filter=3 stride=2 pad=1 output_pad=1 transposed=1 bias=1 dtype=f16 layout=last",
      // Output padding at or above the stride, and below the dilation.
      "n=2 c=16 k=16 input=9 filter=3 stride=2 dilation=4 output_pad=3 transposed=1 bias=1 dtype=f16",
      // Padding above filter - 1.
      "n=1 c=16 k=16 input=9x10x12 filter=3 pad=3x4x4 transposed=1 dtype=f16 layout=last",
      "n=2 c=6 k=9 groups=3 input=4x5 filter=2x3 stride=2 transposed=1 bias=1 dtype=f32 passes=fdwb"}},
    {Topic::channels,
     {"n=2 c=3 k=16 input=28x42 filter=14 stride=14 bias=1 dtype=bf16",
      "n=2 c=12 k=20 groups=4 input=7x9 filter=3 pad=1 bias=1 dtype=f16 layout=last",
      "n=2 c=8 k=24 groups=8 input=7x9 filter=3 pad=1 bias=1 dtype=f16",
      "n=1 c=35 k=19 input=9x11 filter=3 pad=1 bias=1 dtype=tf32 layout=last"}},
    {Topic::huge,
     {"n=70000 c=1 k=1 input=2 filter=2 dtype=f32 passes=fdwb",
      "n=1 c=70000 k=70000 groups=70000 input=2 filter=2 dtype=f32 passes=fdwb",
      "n=1 c=1 k=1 input=363x364 filter=363 dtype=f32 passes=fw",
      "n=1 c=1 k=1 input=3x4 filter=363 pad=181 dtype=f32"}},
    {Topic::precision,
     {"n=2 c=16 k=16 input=3x5x10 filter=3 pad=1 bias=1 dtype=f16 layout=last passes=fdwb",
      "n=2 c=16 k=16 input=11x12 filter=3 stride=2 dilation=2 pad=2 dtype=bf16 layout=last",
      "n=1 c=35 k=19 input=9x11 filter=3 pad=1 bias=1 dtype=tf32 layout=last",
      "n=2 c=8 k=24 groups=8 input=7x9 filter=3 pad=1 bias=1 dtype=f16",
      "n=2 c=24 k=16 input=19x21 filter=3 pad=1 dtype=f32 passes=fdwb",
      "n=2 c=24 k=16 input=19x21 filter=3 pad=1 dtype=f64 layout=last passes=fdwb"}},
    // x, w and y all have one shape.
    {Topic::shared_operand, {"n=16 c=16 k=16 input=3x3x3 filter=3 pad=1 dtype=f16 layout=last"}},
    {Topic::extremes,
     {"n=2 c=16 k=16 input=3x5x10 filter=3 pad=1 bias=1 dtype=f16 layout=last passes=fdwb",
      "n=2 c=16 k=16 input=3x5x10 filter=3 pad=1 bias=1 dtype=f16 layout=first",
      "n=2 c=8 k=24 groups=8 input=7x9 filter=3 pad=1 bias=1 dtype=f16",
      "n=2 c=16 k=16 input=11x12 filter=3 stride=2 dilation=2 pad=2 dtype=bf16 layout=last",
      "n=1 c=35 k=19 input=9x11 filter=3 pad=1 bias=1 dtype=tf32 layout=last", "n=2 c=5 k=3 input=9 filter=3 dtype=f32",
      "n=2 c=5 k=3 input=9 filter=3 dtype=f64"}},
    // No padding, against which Inf may give either answer.
    {Topic::infinity,
     {"n=2 c=16 k=16 input=6x11x12 filter=3 dtype=f16 layout=last passes=f",
      "n=2 c=8 k=24 groups=8 input=9x11 filter=3 dtype=f16 passes=f",
      "n=2 c=5 k=3 input=9 filter=3 dtype=f32 passes=f"}},
};

// Too slow for the emulator.
const std::map<Topic, std::vector<const char*>> kLargerLines{
    {Topic::huge, {"n=1 c=1 k=1 input=16777216 filter=3 pad=1 dtype=f16"}},
};

// These need the speed of a GPU, or its many multiprocessors.
const std::map<Topic, std::vector<const char*>> kGpuLines{
    {Topic::huge,
     {"n=70000 c=16 k=16 input=2x3 filter=3 pad=1 dtype=f16 layout=last",
      "n=1 c=70000 k=70000 groups=70000 input=4x5 filter=3 pad=1 dtype=f16 layout=last"}},
    {Topic::precision, {"n=1 c=32 k=32 input=20x34x38 filter=3 pad=1 dtype=f16 layout=last"}},
};

std::vector<core::Problem> problems_for(Topic topic, Kind kind) {
  std::vector<core::Problem> problems;
  const auto add = [&](const auto& table) {
    if (!table.contains(topic)) return;
    for (const char* line : table.at(topic)) {
      for (const core::Problem& problem : core::parse_layer(line).passes) problems.push_back(problem);
    }
  };
  add(kLines);
  if (kind != Kind::emulator) add(kLargerLines);
  if (kind == Kind::gpu) add(kGpuLines);
  // Off the CPU, nearly every random problem costs a compile.
  const int draws = topic != Topic::random ? 0 : kind == Kind::cpu ? 250 : kind == Kind::gpu ? 40 : 16;
  std::mt19937_64 random(static_cast<int>(kind));
  for (int draw = 0; draw < draws; ++draw) problems.push_back(random_problem(random));
  return problems;
}

}  // namespace

Target target_of(Kind kind) { return kind == Kind::cpu ? on_cpu() : kind == Kind::gpu ? on_gpu() : on_emulator(); }

std::string name_of(Kind kind) { return kind == Kind::cpu ? "cpu" : kind == Kind::gpu ? "gpu" : "emulator"; }

std::vector<Job> jobs_for(Topic topic, Kind kind) {
  const Target free = target_of(kind);
  std::vector<Job> jobs;
  for (const core::Problem& problem : problems_for(topic, kind)) {
    jobs.push_back({problem, free});
    // Seconds of work each, so the CPU's slower families are spared them.
    if (kind == Kind::cpu && view_of(problem, core::Tensor::x).elements() > 1 << 20) continue;
    const plan::Choice choice = choice_for(problem, free);
    for (const plan::Verdict& verdict : choice.verdicts) {
      if (verdict.candidates.configs.empty() || verdict.family == choice.config.family) continue;
      jobs.push_back({problem, free});
      jobs.back().target.config = verdict.family;
    }
  }
  return jobs;
}

std::vector<Job> all_jobs(Kind kind) {
  std::vector<Job> jobs = jobs_for(Topic::random, kind);
  for (const auto& [topic, lines] : kLines) {
    for (Job& job : jobs_for(topic, kind)) jobs.push_back(std::move(job));
  }
  return jobs;
}

}  // namespace haloconv::testing
