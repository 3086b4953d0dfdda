#include "torch/norm.hpp"

#include "core/rank.hpp"

// Whatever is unusual, or invalid, is left to PyTorch's own kernels and their checks.
namespace haloconv::torch {
namespace {

using c10::ScalarType;
using core::Layout;
using core::Norm;
using core::NormKind;
using Maybe = MaybeTensor;

void require(bool condition, const char* reason) {
  if (!condition) core::refuse("{}", reason);
}

// A batch norm in training needs its running statistics only to update them.
struct BatchTensors {
  const Tensor &x, &weight, &bias, &running_mean, &running_variance;
};

// What all of PyTorch's norms check of x, and its results' shape.
Blank image_like(const Tensor& x, bool may_be_last) {
  require(dtype_of(x.type()).has_value(), "the library has no kernels for this type");
  require(x.dim() >= 2 && x.dim() <= 5 && x.elements() > 0, "x is empty, or has over three spatial axes");
  const Layout layout = may_be_last ? x.suggested_layout() : Layout::first;
  require(x.is_dense(layout), "x is not dense");
  return Blank::dense(x.sizes(), layout, x.type(), x.device());
}

// Of those lists that are present. They are all of x's type, or all in float32 beside 16-bit values.
ScalarType type_of_lists(const Tensor& x, std::initializer_list<const Tensor*> lists, Index size) {
  std::optional<ScalarType> type;
  for (const Tensor* list : lists) {
    if (!*list) continue;
    require(list->device() == x.device() && list->type() == type.value_or(list->type()),
            "the parameters differ in type or device");
    require(list->elements() == size && list->is_dense(Layout::first), "a parameter is strided, or has another size");
    type = list->type();
  }
  const ScalarType result = type.value_or(x.type());
  require(result == x.type() || result == scalar_type_of(real_type(*dtype_of(x.type()))),
          "the parameters have another type");
  return result;
}

void check_gradient(const Tensor& y, const Tensor& x) {
  require(y && y.type() == x.type() && y.device() == x.device() && std::ranges::equal(y.sizes(), x.sizes()),
          "the gradient does not match x");
}

// `describe` fills in the route, or refuses with the reason to leave the call.
template <class Describe>
RoutePointer norm_route(const Key& key, const char* kind, const char* pass, const Tensor& x, const Describe& describe) {
  return route_for(key, Operator::pytorchs, [&] {
    Route route(options_on(x.device()));
    try {
      describe(route);
    } catch (const core::Error& error) {
      if (error.failure() != core::Failure::invalid_argument) throw;
      route = Route({});
      route.leave(fmt::format("{} norm x={} {}", kind, fmt::join(x.sizes(), "x"), type_text(x.type())), pass,
                  error.what());
    }
    return route;
  });
}

void add_backward(Route& route, Norm norm, const Tensor& y, const Blank& image, const Blank& parameter, Mask<3> mask) {
  require(mask != Mask<3>{}, "no gradient is wanted");
  require(norm.weight || !(mask[1] || mask[2]), "a parameter's gradient is wanted, but there is no weight");
  norm.gradients = {mask[0], mask[1], mask[2]};
  place_image(route, norm, core::kNormY, Role::y_gradient, y, image);
  add_norm(route, norm, gradient_slots(image, parameter, mask));
}

struct GroupShape {
  Index samples, channels, pixels, groups;
};

// The statistics have the parameters' type, which on a GPU is that of x.
Norm group_norm_of(const Tensor& x, const Blank& image, ScalarType parameters, const GroupShape& shape) {
  require(shape.samples == x.sizes()[0] && shape.channels == x.sizes()[1] &&
              shape.pixels == x.elements() / shape.samples / shape.channels,
          "the sizes do not match x");
  require(parameters == x.type() || x.device() < 0, "the parameters have another type");
  Norm norm = norm_of(NormKind::group, x, image.strides);
  norm.groups = shape.groups;
  norm.saved = true;
  norm.narrow_parameters = norm.narrow_saved = parameters == x.type();
  return norm;
}

using GroupNorm = Original<Tensor, Maybe, Maybe, Index, Index, Index, Index, double>;

Results group_norm(const GroupNorm& original, const Tensor& x, const Maybe& weight, const Maybe& bias,
                   const Index& samples, const Index& channels, const Index& pixels, const Index& groups,
                   const double& eps) {
  const Key key(&original, x, weight, bias, samples, channels, pixels, groups, eps, trains(x));
  const RoutePointer route = norm_route(key, "group", "forward", x, [&](Route& made) {
    const Blank image = image_like(x, x.device() < 0);
    const ScalarType parameters = type_of_lists(x, {&weight, &bias}, channels);
    require((!weight || weight.dim() == 1) && (!bias || bias.dim() == 1), "a parameter has several axes");
    Norm norm = group_norm_of(x, image, parameters, {samples, channels, pixels, groups});
    norm.eps = eps, norm.weight = static_cast<bool>(weight), norm.bias = static_cast<bool>(bias);
    const Blank statistic = Blank::contiguous({samples, groups}, parameters, x.device());
    add_forward(made, norm, {{Role::y, image, 0}, {Role::mean, statistic, 1}, {Role::inverse_deviation, statistic, 2}},
                trains(x));
  });
  std::optional<Results> results = route->try_run({{Role::x, x}, {Role::weight, weight}, {Role::bias, bias}});
  return results ? std::move(*results) : original(x, weight, bias, samples, channels, pixels, groups, eps);
}

using GroupNormBackward = Original<Tensor, Tensor, Tensor, Tensor, Maybe, Index, Index, Index, Index, Mask<3>>;

Results group_norm_backward(const GroupNormBackward& original, const Tensor& y, const Tensor& x, const Tensor& mean,
                            const Tensor& inverse_deviation, const Maybe& weight, const Index& samples,
                            const Index& channels, const Index& pixels, const Index& groups, const Mask<3>& mask) {
  const Key key(&original, y, x, mean, inverse_deviation, weight, samples, channels, pixels, groups, mask);
  const RoutePointer route = norm_route(key, "group", "backward", x, [&](Route& made) {
    const Blank image = image_like(x, x.device() < 0);
    check_gradient(y, x);
    require(mean && inverse_deviation && groups > 0 && groups <= channels && samples == x.sizes()[0],
            "the statistics are missing");
    const ScalarType parameters = type_of_lists(x, {&mean, &inverse_deviation}, samples * groups);
    require(!weight || (type_of_lists(x, {&weight}, channels) == parameters && weight.dim() == 1),
            "the weight has another type");
    Norm norm = group_norm_of(x, image, parameters, {samples, channels, pixels, groups});
    norm.weight = static_cast<bool>(weight);
    add_backward(made, norm, y, image, Blank::contiguous({channels}, parameters, x.device()), mask);
  });
  std::optional<Results> results = route->try_run({{Role::y_gradient, y},
                                                   {Role::x, x},
                                                   {Role::mean, mean},
                                                   {Role::inverse_deviation, inverse_deviation},
                                                   {Role::weight, weight}});
  return results ? std::move(*results)
                 : original(y, x, mean, inverse_deviation, weight, samples, channels, pixels, groups, mask);
}

// PyTorch's kernels take one launch where a channel's values fit on chip, and the library's need long runs of pixels.
void check_worth(const Norm& norm, const Tensor& x) {
  constexpr Index kLeastPixels = 512, kLeastBytesChannelsLast = Index{64} << 20;
  // cuDNN does not run bfloat16, and PyTorch's own kernel is slower.
  const Index least_pixels = norm.dtype == core::DType::bf16 ? kLeastPixels / 4 : kLeastPixels;
  if (x.device() < 0 || !settings.load().fallback || settings.load().everything) return;
  const bool is_large = x.elements() * size_of(norm.dtype) >= kLeastBytesChannelsLast;
  require(x.is_dense(Layout::first) ? norm.pixels() >= least_pixels : is_large,
          "PyTorch is expected to be about as fast, or faster");
}

// On a GPU the statistics are wide. On the CPU they have the parameters' type.
Norm batch_norm_of(const BatchTensors& tensors, const Blank& image, bool training, double eps) {
  const auto& [x, weight, bias, mean, variance] = tensors;
  const ScalarType parameters = type_of_lists(x, {&weight, &bias, &mean, &variance}, x.sizes()[1]);
  require(static_cast<bool>(mean) == static_cast<bool>(variance) && (training || mean),
          "a running statistic is missing");
  for (const Tensor* list : {&weight, &bias, &mean, &variance})
    require(!*list || list->dim() == 1, "a parameter has several axes");
  Norm norm = norm_of(training ? NormKind::batch : NormKind::running, x, image.strides);
  norm.eps = eps, norm.weight = static_cast<bool>(weight), norm.bias = static_cast<bool>(bias);
  norm.saved = true;
  norm.narrow_parameters = parameters == x.type();
  norm.narrow_saved = norm.narrow_parameters && x.device() < 0;
  check_worth(norm, x);
  return norm;
}

void check_for_cudnn(const Norm& norm) {
  require(norm.weight && norm.parameter_type() == norm.real(), "cuDNN needs a weight, in at least float32");
}

std::optional<Results> run_batch_norm(const void* kind, bool as_cudnn, const BatchTensors& tensors, bool training,
                                      double momentum, double eps) {
  const Tensor &x = tensors.x, &mean = tensors.running_mean, &variance = tensors.running_variance;
  const Key key(kind, x, tensors.weight, tensors.bias, mean, variance, training, eps, trains(x));
  const RoutePointer route = norm_route(key, "batch", "forward", x, [&](Route& made) {
    const Blank image = image_like(x, true);
    Norm norm = batch_norm_of(tensors, image, training, eps);
    norm.updates_running = training && mean;
    if (as_cudnn) check_for_cudnn(norm), require(norm.bias, "cuDNN needs a bias");
    // In inference only PyTorch's own GPU kernel returns statistics.
    norm.saved = training || (!as_cudnn && x.device() >= 0);
    const Blank statistic =
        Blank::contiguous({norm.saved ? norm.channels() : 0}, scalar_type_of(norm.saved_type()), x.device());
    std::vector<Slot> results{{Role::y, image, 0}, {Role::mean, statistic, 1}, {Role::inverse_deviation, statistic, 2}};
    if (as_cudnn) results.push_back({{}, Blank::contiguous({0}, ScalarType::byte, x.device()), 3});
    if (!norm.saved)
      results.push_back({Role::statistics,
                         Blank::contiguous({2 * norm.channels()}, scalar_type_of(norm.real()), x.device()),
                         kUnreturned});
    add_forward(made, norm, std::move(results), training && trains(x));
  });
  return route->try_run({{Role::x, x},
                         {Role::weight, tensors.weight},
                         {Role::bias, tensors.bias},
                         {Role::running_mean, mean, training},
                         {Role::running_variance, variance, training}},
                        momentum);
}

std::optional<Results> run_batch_norm_backward(const void* kind, bool as_cudnn, const Tensor& y,
                                               const BatchTensors& tensors, const Tensor& mean,
                                               const Tensor& inverse_deviation, bool training, double eps,
                                               Mask<3> mask) {
  const Tensor& x = tensors.x;
  const Key key(kind, y, x, tensors.weight, tensors.running_mean, tensors.running_variance, mean, inverse_deviation,
                training, eps, mask);
  const RoutePointer route = norm_route(key, "batch", "backward", x, [&](Route& made) {
    const Blank image = image_like(x, true);
    check_gradient(y, x);
    // PyTorch's own GPU kernel may lay the result out as the gradient is.
    const bool is_usual = y.is_dense(x.suggested_layout()) ||
                          (training && x.suggested_layout() == Layout::first && y.suggested_layout() == Layout::first);
    require(as_cudnn || x.device() < 0 || is_usual, "the gradient has another layout");
    const Norm norm = batch_norm_of(tensors, image, training, eps);
    if (as_cudnn) check_for_cudnn(norm);
    require(!training ||
                (mean && inverse_deviation &&
                 type_of_lists(x, {&mean, &inverse_deviation}, norm.channels()) == scalar_type_of(norm.saved_type())),
            "the statistics are missing, or have another type");
    add_backward(made, norm, y, image,
                 Blank::contiguous({norm.channels()}, scalar_type_of(norm.parameter_type()), x.device()), mask);
  });
  return route->try_run({{Role::y_gradient, y},
                         {Role::x, x},
                         {Role::weight, tensors.weight},
                         {Role::mean, mean},
                         {Role::inverse_deviation, inverse_deviation},
                         {Role::running_mean, tensors.running_mean},
                         {Role::running_variance, tensors.running_variance}});
}

// cuDNN's must have a weight.
template <class Weight>
Results batch_norm(const Original<Tensor, Weight, Maybe, Maybe, Maybe, bool, double, double>& original, const Tensor& x,
                   const Weight& weight, const Maybe& bias, const Maybe& mean, const Maybe& variance,
                   const bool& training, const double& momentum, const double& eps) {
  std::optional<Results> results = run_batch_norm(&original, std::is_same_v<Weight, Tensor>,
                                                  {x, weight, bias, mean, variance}, training, momentum, eps);
  return results ? std::move(*results) : original(x, weight, bias, mean, variance, training, momentum, eps);
}

using NativeBackward = Original<Tensor, Tensor, Maybe, Maybe, Maybe, Maybe, Maybe, bool, double, Mask<3>>;

Results native_backward(const NativeBackward& original, const Tensor& y, const Tensor& x, const Maybe& weight,
                        const Maybe& running_mean, const Maybe& running_variance, const Maybe& mean,
                        const Maybe& inverse_deviation, const bool& training, const double& eps, const Mask<3>& mask) {
  std::optional<Results> results =
      run_batch_norm_backward(&original, false, y, {x, weight, {}, running_mean, running_variance}, mean,
                              inverse_deviation, training, eps, mask);
  return results ? std::move(*results)
                 : original(y, x, weight, running_mean, running_variance, mean, inverse_deviation, training, eps, mask);
}

using CudnnBackward = Original<Tensor, Tensor, Tensor, Maybe, Maybe, Maybe, Maybe, double, Tensor>;

Results cudnn_backward(const CudnnBackward& original, const Tensor& x, const Tensor& y, const Tensor& weight,
                       const Maybe& running_mean, const Maybe& running_variance, const Maybe& mean,
                       const Maybe& inverse_deviation, const double& eps, const Tensor& reserve) {
  std::optional<Results> results = run_batch_norm_backward(&original, true, y, {x, weight, {}, {}, {}}, mean,
                                                           inverse_deviation, true, eps, {true, true, true});
  return results ? std::move(*results)
                 : original(x, y, weight, running_mean, running_variance, mean, inverse_deviation, eps, reserve);
}

using InstanceNorm = Original<Tensor, Maybe, Maybe, Maybe, Maybe, bool, double, double, bool>;

// PyTorch returns a view of a batch norm's result. An activation in place on a view costs the backward pass three
// copies, and nothing else holds that result, so autograd need not know.
Results instance_norm(const InstanceNorm& original, const Tensor& x, const Maybe& weight, const Maybe& bias,
                      const Maybe& mean, const Maybe& variance, const bool& training, const double& momentum,
                      const double& eps, const bool& cudnn) {
  using Sizes = c10::ArrayRef<c10::SymInt>;
  static const auto unsafe_view = required_function<at::Tensor, const at::Tensor&, Sizes>("_ops::_unsafe_view::call");
  Results results = original(x, weight, bias, mean, variance, training, momentum, eps, cudnn);
  const Tensor& y = results[0];
  if (!y.requires_grad() || libtorch().is_in_dispatch_mode() || libtorch().has_python_dispatch(y.get())) return results;
  const IntSpan sizes = y.sizes();
  return {Tensor::adopt(unsafe_view(y.get(), {reinterpret_cast<const c10::SymInt*>(sizes.data()), sizes.size()}))};
}

}  // namespace

bool trains(const Tensor& x) { return libtorch().is_grad_enabled() && x.requires_grad(); }

void add_norm(Route& route, const Norm& norm, std::vector<Slot> results) {
  route.add_step(norm, to_text(norm), norm.backward() ? "backward" : "forward", std::move(results));
}

void add_forward(Route& route, const Norm& norm, std::vector<Slot> results, bool trains) {
  add_norm(route, norm, std::move(results));
  if (!trains) return;
  route.backward = [options = route.options, backward = norm]() mutable {
    backward.gradients = {true, backward.weight, backward.bias};
    backward.updates_running = false;
    Route foreseen(options);
    add_norm(foreseen, backward, {});
    return foreseen;
  };
}

std::vector<Slot> gradient_slots(const Blank& image, const Blank& parameter, Mask<3> mask) {
  std::vector<Slot> results;
  if (mask[0]) results.push_back({Role::x_gradient, image, 0});
  if (mask[1]) results.push_back({Role::weight_gradient, parameter, 1});
  if (mask[2]) results.push_back({Role::bias_gradient, parameter, 2});
  return results;
}

Kernels norm_overrides_above_autograd() { return {overriding<"instance_norm", 1, instance_norm>()}; }

Norm norm_of(NormKind kind, const Tensor& x, IntSpan result_strides) {
  Norm norm{.kind = kind, .dtype = *dtype_of(x.type()), .rank = static_cast<int>(x.dim() - 2), .align = x.alignment()};
  norm.sizes[0] = x.sizes()[0], norm.sizes[1] = x.sizes()[1];
  std::ranges::copy_backward(x.sizes().subspan(2), norm.sizes.end());
  norm.strides.fill(core::to_strides(result_strides));
  norm.strides[core::kNormX] = core::to_strides(x.strides());
  return norm;
}

void place_image(Route& route, Norm& norm, core::NormTensor which, Role role, const Tensor& image, const Blank& like) {
  for (std::size_t axis = 0; axis < like.sizes.size(); ++axis) {
    if (like.sizes[axis] > 1 && like.strides[axis] == 1 && image.strides()[axis] > 1) return route.stage(role, like);
  }
  norm.strides.at(which) = core::to_strides(image.strides());
  norm.align = std::min(norm.align, image.alignment());
}

Kernels norm_overrides() {
  return {overriding<"native_group_norm", 3, group_norm>(),
          overriding<"native_group_norm_backward", 3, group_norm_backward>(),
          overriding<"native_batch_norm", 3, batch_norm<Maybe>>(),
          overriding<"native_batch_norm_backward", 3, native_backward>(),
          overriding<"cudnn_batch_norm", 4, batch_norm<Tensor>>(),
          overriding<"cudnn_batch_norm_backward", 3, cudnn_backward>()};
}

}  // namespace haloconv::torch
