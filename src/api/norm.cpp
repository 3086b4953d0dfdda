#include "haloconv/norm.h"

#include "api/boundary.hpp"
#include "api/structs.hpp"
#include "core/rank.hpp"
#include "plan/plan.hpp"

namespace api = haloconv::api;
namespace core = haloconv::core;

struct haloconv_norm_plan {
  haloconv::plan::Plan plan;
};

namespace {

static_assert(HALOCONV_NORM_LAYER == static_cast<int>(core::kLastNormKind));

core::NormGradients read_gradients(std::int32_t bits) {
  api::enumerator("gradients", bits, 2 * HALOCONV_NORM_X_GRADIENT_SUM - 1);
  const auto has = [&](int bit) { return (bits & bit) != 0; };
  return {has(HALOCONV_NORM_X_GRADIENT), has(HALOCONV_NORM_WEIGHT_GRADIENT), has(HALOCONV_NORM_BIAS_GRADIENT),
          has(HALOCONV_NORM_RESIDUAL_GRADIENT), has(HALOCONV_NORM_X_GRADIENT_SUM)};
}

core::Norm read(const haloconv_norm_problem* given) {
  using api::enumerator;
  const haloconv_norm_problem plain = api::in_this_release("norm_problem", given);
  const auto activation = enumerator("activation", plain.activation, core::ActivationKind::gelu_tanh);
  core::Norm norm{.kind = enumerator("kind", plain.kind, core::kLastNormKind),
                  .dtype = enumerator("dtype", plain.dtype, core::DType::f64),
                  .rank = enumerator("rank", plain.rank, 3),
                  .align = plain.align,
                  .sizes = {plain.n, plain.c, 1, 1, 1},
                  .groups = plain.groups,
                  .eps = plain.eps,
                  .factor = plain.factor,
                  .activation = {activation, activation == core::ActivationKind::leaky_relu ? plain.slope : 0},
                  .weight = enumerator("weight", plain.weight, true),
                  .bias = enumerator("bias", plain.bias, true),
                  .residual = enumerator("residual", plain.residual, true),
                  .per_sample = enumerator("per_sample", plain.per_sample, true),
                  .narrow_parameters = enumerator("narrow_parameters", plain.narrow_parameters, true),
                  .moments = enumerator("moments", plain.moments, true),
                  .updates_running = enumerator("updates_running", plain.updates_running, true),
                  .gradients = read_gradients(plain.gradients)};
  std::copy_backward(plain.size, plain.size + norm.rank, norm.sizes.end());
  const core::Layout layout = enumerator("layout", plain.layout, core::Layout::strided);
  if (layout != core::Layout::strided) {
    norm.strides.fill(dense_strides(norm, layout));
    return norm;
  }
  const auto read_strides = [&](core::NormTensor tensor, const char* name, const std::int64_t* values) {
    if (norm.uses(tensor)) api::require_strides(name, values, core::in_rank(norm.sizes, norm.rank));
    norm.strides[tensor] = api::read_strides(values, norm.rank);
  };
  read_strides(core::kNormX, "x_strides", plain.x_strides);
  read_strides(core::kNormY, "y_strides", plain.y_strides);
  read_strides(core::kNormResidual, "residual_strides", plain.residual_strides);
  read_strides(core::kNormXGradient, "x_gradient_strides", plain.x_gradient_strides);
  read_strides(core::kNormResidualGradient, "residual_gradient_strides", plain.residual_gradient_strides);
  return norm;
}

core::Call call_in(const haloconv_norm_arguments& plain) {
  using core::Role;
  core::Call call;
  call[Role::x] = plain.x;
  call[Role::weight] = plain.weight;
  call[Role::bias] = plain.bias;
  call[Role::residual] = plain.residual;
  call[Role::moments] = plain.moments;
  call[Role::y] = plain.y;
  call[Role::statistics] = plain.statistics;
  call[Role::running_mean] = plain.running_mean;
  call[Role::running_variance] = plain.running_variance;
  call[Role::y_gradient] = plain.y_gradient;
  call[Role::x_gradient] = plain.x_gradient;
  call[Role::weight_gradient] = plain.weight_gradient;
  call[Role::bias_gradient] = plain.bias_gradient;
  call[Role::residual_gradient] = plain.residual_gradient;
  call[Role::x_gradient_sum] = plain.x_gradient_sum;
  call[Role::workspace] = plain.workspace;
  call.momentum = plain.momentum;
  call.workspace_bytes = plain.workspace_bytes;
  call.stream = plain.stream;
  return call;
}

}  // namespace

haloconv_status haloconv_norm_plan_create(const haloconv_norm_problem* problem, const haloconv_options* options,
                                          haloconv_norm_plan** plan) {
  return api::guarded([&] {
    if (plan == nullptr) core::refuse("plan is null: it must point to the variable that receives the plan");
    *plan = nullptr;
    *plan = new haloconv_norm_plan{{read(problem), api::read(options)}};
  });
}

void haloconv_norm_plan_destroy(haloconv_norm_plan* plan) { delete plan; }

int32_t haloconv_norm_plan_device(const haloconv_norm_plan* plan) {
  return plan == nullptr ? HALOCONV_DEVICE_AUTO : plan->plan.device();
}

uint64_t haloconv_norm_plan_workspace_bytes(const haloconv_norm_plan* plan) {
  return plan == nullptr ? 0 : plan->plan.choice().workspace_bytes;
}

haloconv_status haloconv_norm_plan_run(const haloconv_norm_plan* plan, const haloconv_norm_arguments* arguments) {
  return api::guarded([&] {
    if (plan == nullptr) core::refuse("plan is null: it must come from haloconv_norm_plan_create");
    const haloconv_norm_arguments plain = api::in_this_release("norm_arguments", arguments);
    plan->plan.run(call_in(plain));
  });
}
