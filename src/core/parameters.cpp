#include "core/parameters.hpp"

#include "core/rank.hpp"

namespace haloconv::core {
namespace {

template <class Call, class Visit>
auto visit_pointer(Call& arguments, Role role, const Visit& visit) {
  switch (role) {
    case Role::x: return visit(arguments.x);
    case Role::w: return visit(arguments.w);
    case Role::y: return visit(arguments.y);
    case Role::x2: return visit(arguments.fused.x2);
    case Role::bias: return visit(arguments.bias);
    case Role::scale: return visit(arguments.fused.scale);
    case Role::shift: return visit(arguments.fused.shift);
    case Role::residual: return visit(arguments.fused.residual);
    case Role::gain: return visit(arguments.fused.gain);
    case Role::x_scale: return visit(arguments.fused.x_scale);
    case Role::w_scale: return visit(arguments.fused.w_scale);
    case Role::output: return visit(arguments.output);
    case Role::x2_gradient: return visit(arguments.fused.x2_gradient);
    default: return visit(arguments.fused.moments);
  }
}

Parameter tensor(const Problem& problem, Role role, Tensor shape) {
  return {role, dtype_of(problem, shape), view_of(problem, shape), true};
}

}  // namespace

std::string_view name(Role role) {
  // clang-format off
  constexpr std::array kNames{
      "x", "w", "y", "x2", "bias", "scale", "shift", "residual", "gain", "x_scale", "w_scale",
      "output", "x2_gradient", "moments",
      "weight", "statistics", "mean", "inverse_deviation", "running_mean", "running_variance",
      "y_gradient", "x_gradient", "weight_gradient", "bias_gradient", "residual_gradient", "x_gradient_sum",
      "y_scale", "indices", "packed_filter", "workspace"};
  // clang-format on
  return kNames.at(static_cast<std::size_t>(role));
}

const void* pointer_of(const Arguments& arguments, Role role) {
  return visit_pointer(arguments, role, [](const void* pointer) { return pointer; });
}

void set_pointer(Arguments& arguments, Role role, const void* pointer) {
  visit_pointer(arguments, role, [&](auto& member) { member = const_cast<void*>(pointer); });
}

std::vector<Parameter> inputs_of(const Problem& problem) {
  std::vector<Parameter> inputs;
  const bool sums = output_fusion(problem).sums;
  for (const Tensor which : tensors_of(problem)) {
    if (sums || reads(problem.pass, which)) inputs.push_back(tensor(problem, static_cast<Role>(which), which));
  }
  if (problem.bias && problem.pass == Pass::forward) inputs.push_back({Role::bias, problem.dtype, adjacent(problem.k)});
  if (const Scaling scaling = sums ? Scaling::sample : input_fusion(problem).scaling; scaling != Scaling::none) {
    const Index count = (scaling == Scaling::sample ? problem.n : 1) * (problem.c - problem.on_input.join_channels);
    for (const Role role : {Role::scale, Role::shift})
      inputs.push_back({role, real_type(problem.dtype), adjacent(count)});
  }
  if (output_fusion(problem).residual) inputs.push_back(tensor(problem, Role::residual, Tensor::y));
  if (output_fusion(problem).norm) inputs.push_back({Role::gain, problem.dtype, adjacent(problem.k)});
  if (problem.fp8 != Fp8::no) {
    inputs.push_back({Role::x_scale, DType::f32, adjacent(1)});
    inputs.push_back({Role::w_scale, DType::f32, adjacent(problem.fp8 == Fp8::channel ? problem.k : 1)});
  }
  return inputs;
}

std::vector<Parameter> outputs_of(const Problem& problem) {
  const auto written = written_tensor(problem.pass);
  std::vector outputs{written ? tensor(problem, Role::output, *written)
                              : Parameter{Role::output, problem.dtype, adjacent(problem.k)}};
  if (written == Tensor::x && problem.on_input.joins())
    outputs.push_back(tensor(problem, Role::x2_gradient, Tensor::x2));
  if (const OutputFusion fusion = output_fusion(problem); fusion.moments) {
    const Index channels = problem.n * (fusion.sums ? problem.c : problem.k);
    outputs.push_back({Role::moments, real_type(problem.dtype), adjacent(2 * channels)});
  }
  return outputs;
}

}  // namespace haloconv::core
