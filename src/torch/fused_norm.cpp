#include "core/fusion_text.hpp"
#include "core/text.hpp"
#include "torch/norm.hpp"

// haloconv::norm and its backward pass. The library checks the numbers; this checks that the tensors go together.
namespace haloconv::torch {
namespace {

using c10::ScalarType;
using core::Layout;
using core::Norm;
using core::NormKind;
using Maybe = MaybeTensor;

struct Options {
  const std::string& kind;
  Index groups;
  double eps;
  const std::optional<std::string>& activation;
  double slope, factor;
  bool fp8 = false, factors = false;
};

// In the backward pass, `moments` are a convolution's sums.
struct Inputs {
  const Tensor &x, &weight, &bias, &residual, &moments, &running_mean, &running_variance, &y_gradient, &statistics,
      &y_scale;
};

template <class Enum>
Enum named(std::string_view key, std::string_view word, Enum last) {
  std::vector<std::string_view> names;
  for (int i = 0; i <= static_cast<int>(last); ++i) names.push_back(name(static_cast<Enum>(i)));
  return static_cast<Enum>(core::parse_word(key, word, names));
}

Ints statistics_shape(const Norm& norm) {
  if (!norm.has_statistics()) return {0};
  if (norm.shares_statistics()) return {norm.channels(), 2};
  return {norm.samples(), norm.kind == NormKind::group ? norm.groups : norm.channels(), 2};
}

// With no `type`, any floating-point one will do.
void check(std::string_view name, const Tensor& tensor, const std::vector<Ints>& shapes, std::optional<ScalarType> type,
           const Tensor& x) {
  if (!tensor) return;
  if (std::ranges::none_of(shapes, [&](const Ints& shape) { return std::ranges::equal(tensor.sizes(), shape); })) {
    core::refuse("{} has shape {}: it must be {}{}", name, shape_text(tensor.sizes()), shape_text(shapes[0]),
                 shapes.size() > 1 ? " or " + shape_text(shapes[1]) : "");
  }
  if (type ? tensor.type() != *type : !dtype_of(tensor.type())) {
    core::refuse("{} is {}: it must be {}", name, type_text(tensor.type()), type ? type_text(*type) : "floating-point");
  }
  if (tensor.device() != x.device()) {
    core::refuse("{} is on {}, but x is on {}", name, device_text(tensor.device()), device_text(x.device()));
  }
}

void check_inputs(const Inputs& in, const Norm& norm) {
  const bool running = static_cast<bool>(in.running_mean);
  if (running != static_cast<bool>(in.running_variance))
    core::refuse("running_mean and running_var must be given together");
  if (running && !norm.shares_statistics())
    core::refuse("kind is '{}': only a batch norm has a running_mean", name(norm.kind));
  if (norm.kind == NormKind::running && !running && !in.statistics) {
    core::refuse("running_mean is None: a batch norm needs it unless it is training");
  }
  const Index n = norm.samples(), c = norm.channels();
  const Ints image(in.x.sizes().begin(), in.x.sizes().end());
  const ScalarType real = scalar_type_of(norm.real());
  std::vector<Ints> parameter{{c}, {n, c}};
  check("weight", in.weight, parameter, {}, in.x);
  if (in.weight) parameter = {parameter.at(in.weight.dim() - 1)};
  check("bias", in.bias, parameter, {}, in.x);
  check("residual", in.residual, {image}, in.x.type(), in.x);
  check(in.y_gradient ? "sums" : "moments", in.moments, {in.y_gradient ? Ints{2, n, c} : Ints{n, c, 2}}, real, in.x);
  check("running_mean", in.running_mean, {{c}}, {}, in.x);
  check("running_var", in.running_variance, {{c}}, {}, in.x);
  check("y_gradient", in.y_gradient, {image}, in.x.type(), in.x);
  check("statistics", in.statistics, {statistics_shape(norm)}, real, in.x);
  check("y_scale", in.y_scale, {Ints{}}, ScalarType::float32, in.x);
}

Norm described(const Inputs& in, const Options& options, const Blank& image) {
  Norm norm = norm_of(named("kind", options.kind, core::kLastNormKind), in.x, image.strides);
  const auto activation = named("activation", options.activation.value_or("none"), core::ActivationKind::gelu_tanh);
  norm.groups = options.groups, norm.eps = options.eps, norm.factor = options.factor;
  norm.activation = {activation, activation == core::ActivationKind::leaky_relu ? options.slope : 0};
  check_inputs(in, norm);
  const Tensor& parameter = in.weight ? in.weight : in.bias;
  norm.weight = static_cast<bool>(in.weight), norm.bias = static_cast<bool>(in.bias);
  norm.residual = static_cast<bool>(in.residual);
  norm.fp8 = options.fp8, norm.y_scale = static_cast<bool>(in.y_scale);
  norm.factors = options.factors;
  norm.per_sample = parameter && parameter.dim() == 2;
  norm.narrow_parameters =
      std::ranges::all_of(std::array{&in.weight, &in.bias, &in.running_mean, &in.running_variance},
                          [&](const Tensor* list) { return !*list || list->type() == in.x.type(); });
  norm.moments = in.moments && !in.y_gradient && norm.measures();
  norm.sums = in.moments && in.y_gradient;
  norm.updates_running = norm.kind == NormKind::batch && in.running_mean;
  return norm;
}

Route decide(const Inputs& in, const Options& options, Mask<4> wanted) {
  const Tensor& x = in.x;
  if (!dtype_of(x.type()))
    core::refuse("x is {}: it must be float16, bfloat16, float32 or float64", type_text(x.type()));
  if (x.dim() < 2 || x.dim() > 5)
    core::refuse("x has shape {}: it must be (n, c) and up to three more axes", shape_text(x.sizes()));
  const Blank image = Blank::like(x);
  Norm norm = described(in, options, image);
  norm.gradients = {wanted[0], wanted[1] && norm.weight, wanted[2] && norm.bias, wanted[3]};

  Route route(options_on(x.device()));
  const ScalarType real = scalar_type_of(norm.real()), parameters = scalar_type_of(norm.parameter_type());
  const auto list_like = [&](const Tensor& list, ScalarType type) {
    return Blank::dense(list.sizes(), Layout::first, type, x.device());
  };
  const auto place_list = [&](Role role, const Tensor& list, ScalarType type) {
    if (list && (list.type() != type || !list.is_dense(Layout::first))) route.stage(role, list_like(list, type));
  };
  place_list(Role::weight, in.weight, parameters), place_list(Role::bias, in.bias, parameters);
  place_list(Role::running_mean, in.running_mean, parameters),
      place_list(Role::running_variance, in.running_variance, parameters);
  place_list(Role::moments, in.moments, real), place_list(Role::statistics, in.statistics, real);
  if (in.residual) place_image(route, norm, core::kNormResidual, Role::residual, in.residual, image);
  if (in.y_gradient) place_image(route, norm, core::kNormY, Role::y_gradient, in.y_gradient, image);

  std::vector<Slot> results;
  const Blank y{image.sizes, image.strides, norm.fp8 ? ScalarType::e4m3 : image.type, image.device};
  const Blank statistics = Blank::contiguous(statistics_shape(norm), real, x.device());
  if (norm.factors) {
    const Blank factor = Blank::contiguous({norm.samples(), norm.channels()}, real, x.device());
    results = {{Role::scale, factor, 0}, {Role::shift, factor, 1}, {Role::statistics, statistics, 2}};
  } else if (!in.y_gradient) {
    results = {{Role::y, y, 0}, {Role::statistics, statistics, 1}};
  }
  if (norm.gradients.x) results.push_back({Role::x_gradient, image, 0});
  if (norm.gradients.weight) results.push_back({Role::weight_gradient, list_like(in.weight, parameters), 1});
  if (norm.gradients.bias) results.push_back({Role::bias_gradient, list_like(in.bias, parameters), 2});
  if (norm.gradients.residual) results.push_back({Role::residual_gradient, image, 3});
  if (x.elements() == 0) {
    route.steps.push_back({.results = std::move(results)});
  } else if (!results.empty()) {
    route.add_step(norm, to_text(norm), norm.backward() ? "backward" : "forward", std::move(results));
  }
  return route;
}

Results run(const Inputs& in, const Options& options, Mask<4> wanted, double momentum) {
  const Key key("norm", in.x, in.weight, in.bias, in.residual, in.moments, in.running_mean, in.running_variance,
                in.y_gradient, in.statistics, in.y_scale, options.fp8, options.factors, options.kind, options.groups,
                options.eps, options.activation, options.slope, options.factor, wanted);
  const RoutePointer route = route_for(key, Operator::ours, [&] { return decide(in, options, wanted); });
  const bool updates = options.kind == "batch";
  return route->run({{Role::x, in.x},
                     {Role::weight, in.weight},
                     {Role::bias, in.bias},
                     {Role::residual, in.residual},
                     {Role::moments, in.moments},
                     {Role::running_mean, in.running_mean, updates},
                     {Role::running_variance, in.running_variance, updates},
                     {Role::y_gradient, in.y_gradient},
                     {Role::statistics, in.statistics},
                     {Role::y_scale, in.y_scale}},
                    momentum);
}

void refuse_to_update(const std::string& kind, const Tensor& running_mean) {
  if (kind == "batch" && running_mean) core::refuse("kind is 'batch': the operator does not update a running_mean");
}

// Gives y and the statistics. A batch norm updates any running statistics.
Results updating(const Tensor& x, const Maybe& weight, const Maybe& bias, const Maybe& residual, const Maybe& moments,
                 const Maybe& mean, const Maybe& variance, const std::string& kind, const Index& groups,
                 const double& eps, const std::optional<std::string>& activation, const double& slope,
                 const double& factor, const double& momentum) {
  return run({x, weight, bias, residual, moments, mean, variance, {}, {}, {}},
             {kind, groups, eps, activation, slope, factor}, {}, momentum);
}

Results forward(const Tensor& x, const Maybe& weight, const Maybe& bias, const Maybe& residual, const Maybe& moments,
                const Maybe& mean, const Maybe& variance, const std::string& kind, const Index& groups,
                const double& eps, const std::optional<std::string>& activation, const double& slope,
                const double& factor) {
  if (variance) refuse_to_update(kind, mean);
  return updating(x, weight, bias, residual, moments, mean, variance, kind, groups, eps, activation, slope, factor, 0);
}

// Gives y / y_scale in e4m3, and the statistics.
Results in_fp8(const Tensor& x, const Maybe& weight, const Maybe& bias, const Maybe& y_scale, const Maybe& moments,
               const Maybe& mean, const Maybe& variance, const std::string& kind, const Index& groups,
               const double& eps, const std::optional<std::string>& activation, const double& slope,
               const double& factor) {
  refuse_to_update(kind, mean);
  return run({x, weight, bias, {}, moments, mean, variance, {}, {}, y_scale},
             {kind, groups, eps, activation, slope, factor, true}, {}, 0);
}

// Gives the scale, the shift and the statistics. The activation is left to whatever applies those.
Results factors_updating(const Tensor& x, const Maybe& weight, const Maybe& bias, const Maybe& moments,
                         const Maybe& mean, const Maybe& variance, const std::string& kind, const Index& groups,
                         const double& eps, const std::optional<std::string>& /*activation*/, const double& /*slope*/,
                         const double& factor, const double& momentum) {
  return run({x, weight, bias, {}, moments, mean, variance, {}, {}, {}},
             {kind, groups, eps, std::nullopt, 0, factor, false, true}, {}, momentum);
}

Results factors(const Tensor& x, const Maybe& weight, const Maybe& bias, const Maybe& moments, const Maybe& mean,
                const Maybe& variance, const std::string& kind, const Index& groups, const double& eps,
                const std::optional<std::string>& activation, const double& slope, const double& factor) {
  refuse_to_update(kind, mean);
  return factors_updating(x, weight, bias, moments, mean, variance, kind, groups, eps, activation, slope, factor, 0);
}

// The gradients of x, the weight, the bias and the residual, as far as they are wanted.
std::vector<Tensor> backward(const Tensor& y, const Tensor& x, const Maybe& weight, const Maybe& bias,
                             const Maybe& residual, const Tensor& statistics, const Maybe& sums,
                             const std::string& kind, const Index& groups, const double& eps,
                             const std::optional<std::string>& activation, const double& slope, const double& factor,
                             const Mask<4>& wanted) {
  std::vector<Tensor> gradients;
  for (Tensor& each : run({x, weight, bias, residual, sums, {}, {}, y, statistics, {}},
                          {kind, groups, eps, activation, slope, factor}, wanted, 0)) {
    if (each) gradients.push_back(std::move(each));
  }
  return gradients;
}

}  // namespace

Kernels fused_norm_kernels() {
  return {kernel<forward>("norm"),
          kernel<updating>("norm_updating"),
          kernel<backward>("norm_backward"),
          kernel<forward>("norm_bare"),
          kernel<updating>("norm_updating_bare"),
          kernel<backward>("norm_backward_bare"),
          kernel<in_fp8>("norm_e4m3"),
          kernel<factors>("norm_factors"),
          kernel<factors_updating>("norm_factors_updating")};
}

}  // namespace haloconv::torch
