#include "support/experiment.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <stdexcept>
#include <string_view>

#include "core/route.hpp"
#include "cpu/reference.hpp"
#include "cuda/gpu.hpp"
#include "emulator/emulator.hpp"
#include "plan/plan.hpp"

namespace haloconv::testing {
namespace {

using core::Convolution;
using core::Index;
using core::Pass;
using core::Role;

constexpr std::size_t kScratchAlignment = 16;

const core::Problem& validated(const core::Problem& problem) {
  validate(problem);
  return problem;
}

// 1 to `largest`, with either sign.
double nonzero_integer(std::uint64_t bits, int largest) {
  return static_cast<double>((bits >> 1 & 0xffff) % largest + 1) * (bits % 2 == 0 ? 1 : -1);
}

double uniform(std::uint64_t bits) { return std::ldexp(static_cast<double>(static_cast<std::int64_t>(bits)), -63); }

std::uint64_t seed_of(Role role, const Trial& trial) { return scramble(trial.seed, static_cast<int>(role)); }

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
      convolution_(plain_convolution(problem)),
      trial_(trial),
      inputs_(inputs_of(problem)),
      outputs_(outputs_of(problem)),
      image_(reads(problem.pass, core::Tensor::x) ? Role::x : Role::y),
      other_(problem.pass == Pass::weight_gradient ? Role::y : Role::w) {
  if (problem.transposed && problem.pass == Pass::weight_gradient) std::swap(image_, other_);
  if (output_fusion(problem).residual || output_fusion(problem).norm) trial_.beta = 0;
  const auto add = [&](std::map<Role, Array>& arrays, const core::Parameter& parameter) {
    const Index alignment = std::max<Index>(size_of(parameter.dtype), parameter.is_tensor ? problem.align : 1);
    arrays.try_emplace(parameter.role, std::string(name(parameter.role)), parameter.dtype, parameter.view, alignment);
  };
  for (const core::Parameter& input : inputs_) add(arrays_, input);
  for (const core::Parameter& output : outputs_) {
    add(arrays_, output);
    if (trial_.beta != 0 && output.role != Role::moments) add(old_outputs_, output);
  }
  for (int role = 0; role <= static_cast<int>(Role::moments); ++role) {
    add(arrays_, {static_cast<Role>(role), problem.dtype, core::adjacent(0)});
  }
}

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
  const auto fill = [](Array& values, std::uint64_t own_seed, int largest, std::uint64_t thinning = 1) {
    values.fill([&](Index offset) {
      const std::uint64_t bits = scramble(own_seed, offset);
      return (bits >> 20) % thinning == 0 ? nonzero_integer(bits, largest) : 0;
    });
  };
  fill(image(), seed, 2, one_in);
  fill(other(), seed + 1, 3);
  fill(bias(), seed + 2, 20);
  for (auto& [role, old_output] : old_outputs_) fill(old_output, seed + 3, 8);
  fill(array(Role::x2), seed_of(Role::x2, trial_), 2, one_in);
  fill(array(Role::scale), seed_of(Role::scale, trial_), 3);
  fill(array(Role::shift), seed_of(Role::shift, trial_), 2);
  fill(array(Role::residual), seed_of(Role::residual, trial_), 20);
  if (output_fusion(problem_).sums) fill(array(Role::x), seed_of(Role::x, trial_), 3);
  for (const Role role : {Role::gain, Role::x_scale, Role::w_scale}) fill(array(role), seed_of(role, trial_), 3);
}

void Experiment::fill_with_reals() {
  const double scale = std::max(1.0 / 64, 1 / std::sqrt(static_cast<double>(std::max<Index>(terms(), 1))));
  const auto fill = [](Array& values, std::uint64_t seed, double largest = 1) {
    values.fill([&](Index offset) { return uniform(scramble(seed, offset)) * largest; });
  };
  // An activation needs values that reach its bend, so the other operand is scaled instead.
  const bool scales_other = input_fusion(problem_).changes_values() && image_ == Role::x;
  const std::uint64_t seed = trial_.seed * 4;
  fill(image(), seed, scales_other ? 1 : scale);
  fill(other(), seed + 1, scales_other ? scale : 1);
  fill(bias(), seed + 2);
  for (auto& [role, old_output] : old_outputs_) fill(old_output, seed + 3);
  fill(array(Role::x2), seed_of(Role::x2, trial_), scales_other || image_ != Role::x ? 1 : scale);
  fill(array(Role::scale), seed_of(Role::scale, trial_), 3);
  if (output_fusion(problem_).sums) fill(array(Role::x), seed_of(Role::x, trial_));
  for (const Role role : {Role::shift, Role::residual, Role::gain, Role::x_scale, Role::w_scale})
    fill(array(role), seed_of(role, trial_));
}

core::Arguments Experiment::host_arguments() const {
  core::Arguments call{.alpha = trial_.alpha, .beta = trial_.beta};
  for (const core::Parameter& input : inputs_) set_pointer(call, input.role, array(passed_as(input.role)).data());
  for (const auto& [role, old_output] : old_outputs_) set_pointer(call, role, old_output.data());
  return call;
}

cpu::FusedReference Experiment::reference() const { return {problem_, host_arguments()}; }

double Experiment::expected(const Position& position) const {
  if (is_fused(problem_) || problem_.fp8 != core::Fp8::no) return reference().sum(Role::output, position).value;
  return cpu::reference_element(convolution_, lower(problem_, host_arguments()), position);
}

// `locate` gives the address that the device knows some memory by.
template <class Locate>
core::Arguments Experiment::arguments(Scratch& scratch, Locate locate) {
  core::Arguments call{.alpha = trial_.alpha,
                       .beta = trial_.beta,
                       .workspace = scratch.workspace.size() > 0 ? locate(scratch.workspace) : nullptr,
                       .workspace_bytes = scratch.workspace.size(),
                       .packed_filter = scratch.prepacks() ? locate(scratch.packed) : nullptr};
  for (const core::Parameter& input : inputs_) {
    if (input.role != Role::w || !scratch.prepacks())
      set_pointer(call, input.role, locate(array(passed_as(input.role))));
  }
  for (const core::Parameter& output : outputs_) set_pointer(call, output.role, locate(array(output.role)));
  return call;
}

void Experiment::run(const Target& target) {
  for (const core::Parameter& output : outputs_) array(output.role).poison();
  for (const auto& [role, old_output] : old_outputs_)
    std::memcpy(array(role).data(), old_output.data(), old_output.size());
  const auto fingerprint = [&] {
    std::vector<std::size_t> hashes(inputs_.size());
    std::ranges::transform(inputs_, hashes.begin(),
                           [&](const core::Parameter& input) { return hash_of(array(input.role)); });
    return hashes;
  };
  const auto before = fingerprint();
  config_ = to_text(choice_for(problem_, target).config);
  switch (target.kind) {
    case Target::Kind::cpu: run_on_cpu(target); break;
    case Target::Kind::emulator: run_on_emulator(target); break;
    case Target::Kind::gpu: run_on_gpu(target); break;
  }
  ++runs_;
  if (fingerprint() != before) throw std::runtime_error("an input was written");
  for (const auto& [role, values] : arrays_) values.check_guards();
  for (const core::Parameter& output : outputs_) array(output.role).check_gaps();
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
  Scratch scratch(recipe.workspace_bytes(), recipe.prepacked_bytes(), trial_.prepack);
  std::vector<cuda::Launch> launches = recipe.packing;
  std::vector regions{region(scratch.workspace, true)};
  for (const core::Parameter& output : outputs_) regions.push_back(region(array(output.role), true));
  for (const core::Parameter& input : inputs_) {
    const bool packed = input.role == Role::w && scratch.prepacks();
    regions.push_back(region(packed ? scratch.packed : array(passed_as(input.role)), false));
  }
  if (scratch.prepacks()) {
    const core::Buffers buffers{.other = second().data(), .packed_filter = scratch.packed.data()};
    emulator::run(machine, launches, operands_for(recipe, buffers),
                  {region(second(), false), region(scratch.packed, true)});
    launches.clear();
  }
  launches.insert(launches.end(), recipe.launches.begin(), recipe.launches.end());
  const core::Buffers buffers = lower(problem_, arguments(scratch, [](GuardedBytes& bytes) { return bytes.data(); }));
  emulator::run(machine, launches, operands_for(recipe, buffers), regions);
}

}  // namespace haloconv::testing
