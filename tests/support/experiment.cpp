#include "support/experiment.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <stdexcept>
#include <string_view>

#include "cpu/reference.hpp"
#include "cuda/gpu.hpp"
#include "emulator/emulator.hpp"
#include "plan/plan.hpp"

namespace haloconv::testing {
namespace {

using core::Convolution;
using core::Index;
using core::Pass;
using core::View;

constexpr std::size_t kScratchAlignment = 16;

View adjacent(Index count) { return {{count, 1, 1, 1, 1}, {1, 0, 0, 0, 0}}; }

View image_view(const Convolution& conv) {
  return conv.pass == Pass::forward || conv.pass == Pass::weight_gradient ? conv.x : conv.y;
}

View other_view(const Convolution& conv) {
  return conv.pass == Pass::bias_gradient ? adjacent(0) : conv.pass == Pass::weight_gradient ? conv.y : conv.w;
}

View output_view(const Convolution& conv) {
  if (conv.pass == Pass::bias_gradient) return adjacent(conv.y.sizes[1]);
  return conv.pass == Pass::forward ? conv.y : conv.pass == Pass::data_gradient ? conv.x : conv.w;
}

const core::Problem& validated(const core::Problem& problem) {
  validate(problem);
  return problem;
}

// 1 to `largest`, with either sign.
double nonzero_integer(std::uint64_t bits, int largest) {
  return static_cast<double>((bits >> 1 & 0xffff) % largest + 1) * (bits % 2 == 0 ? 1 : -1);
}

double uniform(std::uint64_t bits) { return std::ldexp(static_cast<double>(static_cast<std::int64_t>(bits)), -63); }

std::size_t hash_of(const GuardedBytes& bytes) {
  return std::hash<std::string_view>{}({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

emulator::Region region(const GuardedBytes& bytes, bool writable) {
  return {bytes.name(), bytes.data(), bytes.size(), writable};
}

}  // namespace

struct Experiment::Scratch {
  Scratch(Index workspace_bytes, Index packed_bytes, bool prepack)
      : workspace("the workspace", workspace_bytes, kScratchAlignment),
        packed("the packed filter", prepack ? packed_bytes : 0, kScratchAlignment) {}

  bool prepacks() const { return packed.size() > 0; }
  void check_guards() const {
    workspace.check_guards();
    packed.check_guards();
  }

  GuardedBytes workspace, packed;
};

Experiment::Experiment(const core::Problem& problem, const Trial& trial)
    : problem_(validated(problem)),
      convolution_(lower(problem)),
      trial_(trial),
      image_("the image", problem.dtype, image_view(convolution_), convolution_.align),
      other_("the other operand", problem.dtype, other_view(convolution_), convolution_.align),
      bias_("the bias", problem.dtype, adjacent(convolution_.bias ? problem.k : 0), size_of(problem.dtype)),
      output_("the output", problem.dtype, output_view(convolution_),
              problem.pass == Pass::bias_gradient ? size_of(problem.dtype) : convolution_.align),
      old_output_("the old output", problem.dtype, trial.beta != 0 ? output_.view() : adjacent(0), kScratchAlignment) {}

Index Experiment::terms() const {
  const Convolution& conv = convolution_;
  if (conv.pass == Pass::forward) return conv.c_per_group() * core::product(conv.filter());
  if (conv.pass == Pass::data_gradient) return conv.k_per_group() * core::product(conv.filter());
  return conv.batch() * core::product(conv.y.spatial());
}

void Experiment::fill_with_integers() {
  // A sum of n such products has a deviation of 3.4 sqrt(n). It must stay where the type still holds every integer.
  const Index room = problem_.dtype == core::DType::bf16 ? 256 : problem_.dtype == core::DType::f16 ? 16384 : 1 << 22;
  const std::uint64_t one_in = std::max<Index>(1, core::ceil_div(terms(), room)), seed = trial_.seed * 4;
  image_.fill([&](Index offset) {
    const std::uint64_t bits = scramble(seed, offset);
    return (bits >> 20) % one_in == 0 ? nonzero_integer(bits, 2) : 0;
  });
  other_.fill([&](Index offset) { return nonzero_integer(scramble(seed + 1, offset), 3); });
  bias_.fill([&](Index offset) { return nonzero_integer(scramble(seed + 2, offset), 20); });
  old_output_.fill([&](Index offset) { return nonzero_integer(scramble(seed + 3, offset), 8); });
}

void Experiment::fill_with_reals() {
  const double scale = std::max(1.0 / 64, 1 / std::sqrt(static_cast<double>(std::max<Index>(terms(), 1))));
  std::uint64_t seed = trial_.seed * 4;
  for (Array* array : {&image_, &other_, &bias_, &old_output_}) {
    array->fill([&](Index offset) { return uniform(scramble(seed, offset)) * (array == &image_ ? scale : 1); });
    ++seed;
  }
}

double Experiment::expected(const Position& position) const {
  const core::Buffers buffers{.image = image_.data(),
                              .other = (shares_image_ ? image_ : other_).data(),
                              .bias = bias_.data(),
                              .output = const_cast<std::byte*>(old_output_.data()),
                              .alpha = trial_.alpha,
                              .beta = trial_.beta};
  return cpu::reference_element(convolution_, buffers, position);
}

// `locate` gives the address that the device knows some memory by.
template <class Locate>
core::Arguments Experiment::arguments(Scratch& scratch, Locate locate) {
  core::Arguments call{.bias = convolution_.bias ? locate(bias_) : nullptr,
                       .output = locate(output_),
                       .alpha = trial_.alpha,
                       .beta = trial_.beta,
                       .workspace = scratch.workspace.size() > 0 ? locate(scratch.workspace) : nullptr,
                       .workspace_bytes = scratch.workspace.size(),
                       .packed_filter = scratch.prepacks() ? locate(scratch.packed) : nullptr};
  (reads(problem_.pass, core::Tensor::x) ? call.x : call.y) = locate(image_);
  if (reads(problem_.pass, core::Tensor::w) && !scratch.prepacks()) call.w = locate(second());
  if (problem_.pass == Pass::weight_gradient) {
    call.y = locate(second());
    if (problem_.transposed) std::swap(call.x, call.y);
  }
  return call;
}

void Experiment::run(const Target& target) {
  output_.poison();
  std::memcpy(output_.data(), old_output_.data(), old_output_.size());
  const auto fingerprint = [&] { return std::array{hash_of(image_), hash_of(other_), hash_of(bias_)}; };
  const auto before = fingerprint();
  config_ = to_text(choice_for(problem_, target).config);
  switch (target.kind) {
    case Target::Kind::cpu: run_on_cpu(target); break;
    case Target::Kind::emulator: run_on_emulator(target); break;
    case Target::Kind::gpu: run_on_gpu(target); break;
  }
  ++runs_;
  if (fingerprint() != before) throw std::runtime_error("an input was written");
  for (const Array* array : {&image_, &other_, &bias_, &output_}) array->check_guards();
  output_.check_gaps();
}

void Experiment::run_on_cpu(const Target& target) {
  const plan::Plan plan(problem_, {plan::kCpuDevice, target.threads, {.config = target.config}});
  Scratch scratch(plan.choice().workspace_bytes, plan.packed_filter_bytes(), trial_.prepack);
  if (scratch.prepacks()) plan.pack_filter(second().data(), scratch.packed.data(), scratch.packed.size(), nullptr);
  plan.run(arguments(scratch, [](GuardedBytes& bytes) { return bytes.data(); }));
  scratch.check_guards();
}

void Experiment::run_on_gpu(const Target& target) {
  const plan::Plan plan(problem_, {0, 0, {.config = target.config}});
  Scratch scratch(plan.choice().workspace_bytes, plan.packed_filter_bytes(), trial_.prepack);
  std::map<GuardedBytes*, cuda::DeviceMemory> copies;
  const auto locate = [&](GuardedBytes& bytes) {
    const std::span<std::byte> whole = bytes.with_guards();
    const auto [copy, is_new] = copies.try_emplace(&bytes, 0, whole.size());
    if (is_new) copy->second.upload(whole.data(), whole.size());
    return static_cast<std::byte*>(copy->second.data()) + (bytes.data() - whole.data());
  };
  if (scratch.prepacks()) plan.pack_filter(locate(second()), locate(scratch.packed), scratch.packed.size(), nullptr);
  plan.run(arguments(scratch, locate));
  cuda::synchronize(0);
  for (const auto& [bytes, copy] : copies) copy.download(bytes->with_guards().data(), copy.size());
  scratch.check_guards();
}

void Experiment::run_on_emulator(const Target& target) {
  const cuda::Recipe recipe = choice_for(problem_, target).recipe;
  const emulator::Machine machine{target.emulated, scramble(trial_.seed, runs_), target.overlay};
  Scratch scratch(recipe.workspace_bytes(), recipe.packed_filter_bytes, trial_.prepack);
  std::vector<cuda::Launch> launches = recipe.packing;
  std::vector regions{region(image_, false), region(bias_, false), region(output_, true),
                      region(scratch.workspace, true)};
  if (scratch.prepacks()) {
    const core::Buffers buffers{.other = second().data(), .packed_filter = scratch.packed.data()};
    emulator::run(machine, launches, operands_for(recipe, buffers),
                  {region(second(), false), region(scratch.packed, true)});
    launches.clear();
  }
  regions.push_back(region(scratch.prepacks() ? scratch.packed : second(), false));
  launches.insert(launches.end(), recipe.launches.begin(), recipe.launches.end());
  const core::Buffers buffers = lower(problem_, arguments(scratch, [](GuardedBytes& bytes) { return bytes.data(); }));
  emulator::run(machine, launches, operands_for(recipe, buffers), regions);
}

}  // namespace haloconv::testing
