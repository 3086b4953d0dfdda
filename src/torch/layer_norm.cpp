#include <cmath>
#include <limits>
#include <numeric>

#include "torch/copy.hpp"
#include "torch/norm.hpp"

// Layer and RMS norms: each row of a matrix is a sample with one pixel. Whatever is unusual, invalid or small is left
// to PyTorch's own kernels and their checks.
namespace haloconv::torch {
namespace {

using core::Layout;
using core::Norm;
using core::NormKind;
using Maybe = MaybeTensor;

// PyTorch gives each row a block, which only long rows keep busy.
constexpr Index kLeastElements = Index{1} << 21, kMostChannels = 1024;

bool is_worth_taking(const Tensor& x) {
  return x && (x.elements() >= kLeastElements || settings.load().everything) && is_copyable(x);
}

class Rows {
 public:
  Rows(const Tensor& x, const Ints& shape) : x_(x), shape_(shape) {}

  // Any of the parameters may be absent.
  bool is_usual(std::initializer_list<const Tensor*> parameters) const {
    const auto fits = [&](const Tensor* each) {
      return !*each || (is_like(*each, shape_, x_.type()) && each->is_dense(Layout::first));
    };
    return !shape_.empty() && std::ssize(shape_) <= x_.dim() &&
           std::ranges::equal(x_.sizes().last(shape_.size()), shape_) && channels() <= kMostChannels &&
           std::ranges::all_of(parameters, fits);
  }
  bool is_gradient(const Tensor& y) const { return y && is_like(y, x_.sizes(), x_.type()); }
  bool is_statistic(const Tensor& each) const {
    return each && is_like(each, statistic().sizes, statistic().type) && each.is_dense(Layout::first);
  }

  Blank image() const { return Blank::dense(x_.sizes(), Layout::first, x_.type(), x_.device()); }
  Blank parameter() const { return Blank::contiguous(shape_, x_.type(), x_.device()); }
  // On a GPU they are wide.
  Blank statistic() const {
    Ints sizes(x_.sizes().begin(), x_.sizes().end());
    std::fill(sizes.end() - std::ssize(shape_), sizes.end(), 1);
    const c10::ScalarType wide = scalar_type_of(real_type(*dtype_of(x_.type())));
    return Blank::contiguous(sizes, x_.device() < 0 ? x_.type() : wide, x_.device());
  }

  Norm norm(NormKind kind, const Tensor& weight) const {
    Norm norm{.kind = kind, .dtype = *dtype_of(x_.type()), .rank = 0};
    norm.sizes = {x_.elements() / channels(), channels(), 1, 1, 1};
    norm.strides.fill(dense_strides(norm, Layout::first));
    norm.weight = static_cast<bool>(weight);
    norm.saved = norm.narrow_parameters = true;
    norm.narrow_saved = x_.device() < 0;
    return norm;
  }

  // As in PyTorch, one that is not contiguous is copied first.
  void place(Route& route, Norm& norm, Role role, const Tensor& tensor) const {
    if (!tensor.is_dense(Layout::first)) return route.stage(role, image());
    norm.align = std::min(norm.align, tensor.alignment());
  }

 private:
  Index channels() const { return std::reduce(shape_.begin(), shape_.end(), Index{1}, std::multiplies()); }
  bool is_like(const Tensor& tensor, IntSpan sizes, c10::ScalarType type) const {
    return tensor.type() == type && tensor.device() == x_.device() && std::ranges::equal(tensor.sizes(), sizes);
  }

  const Tensor& x_;
  const Ints& shape_;
};

std::optional<Results> forward(NormKind kind, const Tensor& x, const Ints& shape, const Tensor& weight,
                               const Tensor& bias, std::optional<double> eps) {
  if (!is_worth_taking(x)) return {};
  const auto decide = [&] {
    const Rows rows(x, shape);
    if (!rows.is_usual({&weight, &bias}) || !std::isfinite(eps.value_or(0)) || eps.value_or(0) < 0) return Route({});
    Route route(options_on(x.device()));
    Norm norm = rows.norm(kind, weight);
    norm.bias = static_cast<bool>(bias);
    norm.eps = eps.value_or(norm.dtype == core::DType::f64 ? std::numeric_limits<double>::epsilon()
                                                           : std::numeric_limits<float>::epsilon());
    rows.place(route, norm, Role::x, x);
    std::vector<Slot> results{{Role::y, rows.image(), 0}};
    if (kind == NormKind::layer) results.push_back({Role::mean, rows.statistic(), 1});
    results.push_back({Role::inverse_deviation, rows.statistic(), static_cast<int>(results.size())});
    add_forward(route, norm, std::move(results), trains(x));
    return route;
  };
  return route_for(Key("rows", kind, x, IntSpan(shape), weight, bias, eps, trains(x)), Operator::pytorchs, decide)
      ->try_run({{Role::x, x}, {Role::weight, weight}, {Role::bias, bias}});
}

struct Saved {
  const Tensor &x, &mean, &inverse_deviation, &weight, &bias;
};

std::optional<Results> backward(NormKind kind, const Tensor& y, const Saved& saved, const Ints& shape, Mask<3> mask) {
  const Tensor &x = saved.x, &weight = saved.weight;
  if (!is_worth_taking(x)) return {};
  const auto decide = [&] {
    const Rows rows(x, shape);
    if (!rows.is_usual({&weight, &saved.bias}) || !rows.is_gradient(y) || !rows.is_statistic(saved.inverse_deviation) ||
        (kind == NormKind::layer && !rows.is_statistic(saved.mean)) || mask == Mask<3>{} || (mask[1] && !weight) ||
        (mask[2] && !saved.bias)) {
      return Route({});
    }
    Route route(options_on(x.device()));
    Norm norm = rows.norm(kind, weight);
    norm.gradients = {mask[0], mask[1], mask[2]};
    rows.place(route, norm, Role::x, x), rows.place(route, norm, Role::y_gradient, y);
    add_norm(route, norm, gradient_slots(rows.image(), rows.parameter(), mask));
    return route;
  };
  const Key key("rows' gradients", kind, y, x, IntSpan(shape), saved.mean, saved.inverse_deviation, weight, saved.bias,
                mask);
  return route_for(key, Operator::pytorchs, decide)
      ->try_run({{Role::y_gradient, y},
                 {Role::x, x},
                 {Role::mean, saved.mean},
                 {Role::inverse_deviation, saved.inverse_deviation},
                 {Role::weight, weight}});
}

Results layer_norm(const Original<Tensor, Ints, Maybe, Maybe, double>& original, const Tensor& x, const Ints& shape,
                   const Maybe& weight, const Maybe& bias, const double& eps) {
  std::optional<Results> results = forward(NormKind::layer, x, shape, weight, bias, eps);
  return results ? std::move(*results) : original(x, shape, weight, bias, eps);
}

Results layer_norm_backward(const Original<Tensor, Tensor, Ints, Tensor, Tensor, Maybe, Maybe, Mask<3>>& original,
                            const Tensor& y, const Tensor& x, const Ints& shape, const Tensor& mean,
                            const Tensor& inverse_deviation, const Maybe& weight, const Maybe& bias,
                            const Mask<3>& mask) {
  std::optional<Results> results =
      backward(NormKind::layer, y, {x, mean, inverse_deviation, weight, bias}, shape, mask);
  return results ? std::move(*results) : original(y, x, shape, mean, inverse_deviation, weight, bias, mask);
}

Results rms_norm(const Original<Tensor, Ints, Maybe, std::optional<double>>& original, const Tensor& x,
                 const Ints& shape, const Maybe& weight, const std::optional<double>& eps) {
  std::optional<Results> results = forward(NormKind::rms, x, shape, weight, {}, eps);
  return results ? std::move(*results) : original(x, shape, weight, eps);
}

Results rms_norm_backward(const Original<Tensor, Tensor, Ints, Tensor, Maybe, Mask<2>>& original, const Tensor& y,
                          const Tensor& x, const Ints& shape, const Tensor& inverse_deviation, const Maybe& weight,
                          const Mask<2>& mask) {
  std::optional<Results> results =
      backward(NormKind::rms, y, {x, {}, inverse_deviation, weight, {}}, shape, {mask[0], mask[1], false});
  return results ? std::move(*results) : original(y, x, shape, inverse_deviation, weight, mask);
}

}  // namespace

Kernels layer_norm_overrides() {
  return {overriding<"native_layer_norm", 3, layer_norm>(),
          overriding<"native_layer_norm_backward", 3, layer_norm_backward>(),
          overriding<"_fused_rms_norm", 2, rms_norm>(), overriding<"_fused_rms_norm_backward", 2, rms_norm_backward>()};
}

}  // namespace haloconv::torch
