#include "core/operation.hpp"

#include "core/problem_text.hpp"

namespace haloconv::core {
namespace {

constexpr std::array kConvolutionRoles{Role::x,       Role::w,      Role::y,           Role::x2,     Role::bias,
                                       Role::scale,   Role::shift,  Role::residual,    Role::gain,   Role::x_scale,
                                       Role::w_scale, Role::output, Role::x2_gradient, Role::moments};

Signature buffers_of(const Problem& problem) { return {inputs_of(problem), outputs_of(problem), problem.align}; }

Signature buffers_of(const Norm& norm) {
  const bool forward = !norm.backward();
  Signature signature{.align = norm.align, .in_place = forward && !norm.fp8 && !norm.factors};
  const auto add = [&](bool written, const Parameter& parameter) {
    (written ? signature.outputs : signature.inputs).push_back(parameter);
  };
  const auto tensor = [&](Role role, NormTensor which) {
    if (norm.uses(which))
      add(norm.writes(which), {role, norm.fp8 && which == kNormY ? DType::e4m3 : norm.dtype, norm.view(which), true});
  };
  const auto list = [&](Role role, bool used, bool written, DType type, Index count) {
    if (used) add(written, {role, type, adjacent(count)});
  };
  const auto parameter = [&](Role role, bool used, bool written) {
    list(role, used, written, norm.parameter_type(), norm.parameters());
  };
  tensor(Role::x, kNormX);
  tensor(forward ? Role::y : Role::y_gradient, kNormY);
  tensor(Role::residual, kNormResidual);
  tensor(Role::x_gradient, kNormXGradient);
  tensor(Role::residual_gradient, kNormResidualGradient);
  parameter(Role::weight, norm.weight, false);
  parameter(Role::bias, norm.bias, false);
  parameter(Role::weight_gradient, norm.gradients.weight, true);
  parameter(Role::bias_gradient, norm.gradients.bias, true);
  parameter(Role::x_gradient_sum, norm.gradients.x_sum, true);
  list(Role::y_scale, norm.y_scale, false, DType::f32, 1);
  for (const Role role : {Role::scale, Role::shift})
    list(role, norm.factors, true, norm.real(), norm.samples() * norm.channels());
  list(Role::statistics, !norm.saved, forward, norm.real(), 2 * norm.statistics());
  const bool saves = norm.saved && !norm.reads_running();
  list(Role::mean, saves && norm.kind != NormKind::rms, forward, norm.saved_type(), norm.saved_statistics());
  list(Role::inverse_deviation, saves, forward, norm.saved_type(), norm.saved_statistics());
  list(Role::moments, forward ? norm.moments : norm.sums, false, norm.real(), 2 * norm.samples() * norm.channels());
  const bool running = forward ? norm.updates_running || norm.kind == NormKind::running : norm.reads_running();
  for (const Role role : {Role::running_mean, Role::running_variance}) {
    list(role, running, norm.updates_running, norm.parameter_type(), norm.channels());
  }
  return signature;
}

Signature buffers_of(const Copy& copy) {
  Signature signature{{{Role::x, copy.x_type, copy.view(Tensor::x), true}},
                      {{Role::y, copy.y_type, copy.view(Tensor::y), true}},
                      copy.align};
  if (copy.combine != Combine::none) signature.inputs.push_back({Role::x2, copy.x_type, copy.view(Tensor::x2), true});
  return signature;
}

Signature buffers_of(const Pool& pool) {
  const View x = pool.view(Tensor::x), y = pool.view(Tensor::y);
  Signature signature{{{Role::x, pool.dtype, pool.gradient ? y : x, true}},
                      {{Role::output, pool.dtype, pool.gradient ? x : y, true}},
                      16};
  if (pool.is_max)
    (pool.gradient ? signature.inputs : signature.outputs).push_back({Role::indices, DType::i64, y, true});
  return signature;
}

}  // namespace

void validate_operation(const Operation& operation) {
  std::visit([](const auto& kind) { validate(kind); }, operation);
}

std::string operation_text(const Operation& operation) {
  return std::visit([](const auto& kind) { return to_text(kind); }, operation);
}

Signature signature_of(const Operation& operation) {
  return std::visit([](const auto& kind) { return buffers_of(kind); }, operation);
}

Call::Call(const Arguments& arguments)
    : alpha(arguments.alpha),
      beta(arguments.beta),
      workspace_bytes(arguments.workspace_bytes),
      stream(arguments.stream) {
  for (const Role role : kConvolutionRoles) (*this)[role] = pointer_of(arguments, role);
  (*this)[Role::packed_filter] = arguments.packed_filter;
  (*this)[Role::workspace] = arguments.workspace;
}

Arguments Call::of_convolution() const {
  Arguments arguments{.alpha = alpha,
                      .beta = beta,
                      .workspace = written(Role::workspace),
                      .workspace_bytes = workspace_bytes,
                      .stream = stream,
                      .packed_filter = (*this)[Role::packed_filter]};
  for (const Role role : kConvolutionRoles) set_pointer(arguments, role, (*this)[role]);
  return arguments;
}

NormBuffers Call::of_norm() const {
  const Call& call = *this;
  return {.x = call[Role::x],
          .weight = call[Role::weight],
          .bias = call[Role::bias],
          .residual = call[Role::residual],
          .moments = call[Role::moments],
          .y = written(Role::y),
          .statistics = written(Role::statistics),
          .running_mean = written(Role::running_mean),
          .running_variance = written(Role::running_variance),
          .y_gradient = call[Role::y_gradient],
          .x_gradient = written(Role::x_gradient),
          .weight_gradient = written(Role::weight_gradient),
          .bias_gradient = written(Role::bias_gradient),
          .residual_gradient = written(Role::residual_gradient),
          .x_gradient_sum = written(Role::x_gradient_sum),
          .workspace = written(Role::workspace),
          .momentum = momentum,
          .mean = written(Role::mean),
          .inverse_deviation = written(Role::inverse_deviation),
          .y_scale = call[Role::y_scale],
          .scale = written(Role::scale),
          .shift = written(Role::shift)};
}

}  // namespace haloconv::core
