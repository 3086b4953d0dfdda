#include "torch/convolution.hpp"

#include "core/precision.hpp"
#include "core/rank.hpp"
#include "core/text.hpp"
#include "torch/look_ahead.hpp"

// Every convolution of PyTorch's reaches aten::_convolution, which traced models call directly.
namespace haloconv::torch {
namespace {

using core::Pass;
using core::Problem;
using Forward = Original<Tensor, Tensor, MaybeTensor, Ints, Ints, Ints, bool, Ints, Index, bool, bool, bool, bool>;
using Backward = Original<Tensor, Tensor, Tensor, std::optional<Ints>, Ints, Ints, Ints, bool, Ints, Index, Mask<3>>;

const auto& cudnn_forward() {
  static const Original<Tensor, Tensor, Ints, Ints, Ints, Index, bool, bool, bool> original("cudnn_convolution", 1);
  return original;
}

struct Geometry {
  const Ints &stride, &pad, &dilation;
  bool transposed;
  const Ints& output_pad;
  Index groups;
};

using Backend = at::native::ConvBackend;
using Symbols = c10::ArrayRef<c10::SymInt>;

// How PyTorch picks among its own kernels, on which the precision and the results' strides depend.
const auto& select_backend() {
  static const auto select =
      required_function<Backend, const at::Tensor&, const at::Tensor&, const std::optional<at::Tensor>&, Symbols,
                        Symbols, Symbols, bool, Symbols, c10::SymInt, c10::OptionalArrayRef<c10::SymInt>>(
          "native::select_conv_backend");
  return select;
}

void check_alike(const Tensor& tensor, const Tensor& x) {
  if (!tensor || (tensor.type() == x.type() && tensor.device() == x.device())) return;
  core::refuse("a tensor is {} on {}, but the input is {} on {}", type_text(tensor.type()),
               device_text(tensor.device()), type_text(x.type()), device_text(x.device()));
}

void read_axes(core::Axes& axes, std::string_view name, const Ints& values, int rank) {
  if (values.size() != 1 && std::ssize(values) != rank)
    core::refuse("{} has {} numbers for {} axes", name, values.size(), rank);
  core::set_axes(axes, values.size() == 1 ? Ints(rank, values[0]) : values);
}

Problem problem_of(const Tensor& x, const Tensor& w, const Tensor& bias, const Geometry& geometry) {
  check_alike(w, x), check_alike(bias, x);
  const std::optional<core::DType> dtype = dtype_of(x.type());
  if (!dtype) core::refuse("haloconv has no kernels for {}", type_text(x.type()));
  if (x.dim() < 3 || x.dim() > 5 || w.dim() != x.dim()) core::refuse("x has {} axes and w has {}", x.dim(), w.dim());
  if (geometry.groups < 1 || geometry.groups > w.sizes()[0]) core::refuse("groups is {}", geometry.groups);
  const Index outer = w.sizes()[0], inner = w.sizes()[1] * geometry.groups;
  Problem problem{.dtype = *dtype,
                  .math = settings.load().fast_math ? core::Math::fast : core::Math::strict,
                  .rank = static_cast<int>(x.dim() - 2),
                  .transposed = geometry.transposed,
                  .bias = static_cast<bool>(bias),
                  .n = x.sizes()[0],
                  .c = geometry.transposed ? outer : inner,
                  .k = geometry.transposed ? inner : outer,
                  .groups = geometry.groups};
  if (x.sizes()[1] != problem.c) core::refuse("x has {} channels, but w takes {}", x.sizes()[1], problem.c);
  if (bias && (bias.dim() != 1 || bias.elements() != problem.k))
    core::refuse("bias has shape {}", shape_text(bias.sizes()));
  core::set_axes(problem.input, x.sizes().subspan(2));
  core::set_axes(problem.filter, w.sizes().subspan(2));
  read_axes(problem.stride, "stride", geometry.stride, problem.rank);
  read_axes(problem.dilation, "dilation", geometry.dilation, problem.rank);
  read_axes(problem.pad, "padding", geometry.pad, problem.rank);
  if (geometry.transposed) read_axes(problem.output_pad, "output_padding", geometry.output_pad, problem.rank);
  problem.pad_end = problem.pad;
  validate(problem);
  return problem;
}

// It also makes PyTorch's own checks, which are stricter than the library's: padding may not be negative.
Backend backend_of(const Tensor& x, const Tensor& w, const MaybeTensor& bias, const Geometry& geometry) {
  const auto symbols = [](const Ints& values) {
    if (std::ranges::any_of(values, [](Index value) { return value < 0; })) core::refuse("a size is negative");
    return Symbols{reinterpret_cast<const c10::SymInt*>(values.data()), values.size()};
  };
  return select_backend()(x.get(), w.get(), pass(bias), symbols(geometry.stride), symbols(geometry.pad),
                          symbols(geometry.dilation), geometry.transposed, symbols(geometry.output_pad),
                          c10::SymInt(geometry.groups), {});
}

// Compiled graphs fail unless results have the strides that torch.compile predicts, so this asks as it does.
core::Layout result_layout(const Tensor& x, const Tensor& w, Backend backend) {
  if (x.dim() == 3) {
    // PyTorch runs 1D as 2D on a contiguous input, so only the filter can bring channels-last.
    const IntSpan size = w.sizes(), stride = w.strides();
    return result_layout(
        Blank::contiguous({1, 1, 1, 1}, x.type(), x.device()).allocate(),
        w.view(Ints{size[0], size[1], 1, size[2]}, Ints{stride[0], stride[1], size[2] * stride[2], stride[2]}),
        backend);
  }
  const bool first = libtorch().memory_format_of(x.get(), w.get(), backend) == c10::MemoryFormat::contiguous;
  return first ? core::Layout::first : core::Layout::last;
}

// Throws if the call is invalid, or of a type that the library lacks.
Layer layer_of(const Tensor& x, const Tensor& w, const MaybeTensor& bias, const Tensor& y, const Geometry& geometry,
               const Flags& flags) {
  Problem problem = problem_of(x, w, bias, geometry);
  const Backend backend = backend_of(x, w, bias, geometry);
  problem.layout = result_layout(x, w, backend);
  if (problem.dtype == core::DType::f32) {
    // The setting is cuDNN's: PyTorch's other kernels, such as its depthwise ones, keep full precision.
    const bool in_cudnn =
        flags.cudnn && (backend == libtorch().cudnn_backend || backend == libtorch().cudnn_transposed_backend);
    problem.dtype = core::float32_math(in_cudnn && flags.tf32, problem.c / problem.groups, problem.k / problem.groups);
  }
  const Layer layer{problem, x.device()};
  check_alike(y, x);
  if (y && !std::ranges::equal(y.sizes(), layer.blank(core::Tensor::y).sizes)) {
    core::refuse("the gradient has shape {}", shape_text(y.sizes()));
  }
  return layer;
}

// Whether PyTorch would hand these very arguments to cuDNN, with no reshaping.
bool needs_only_cudnn(const Tensor& x, const Tensor& w, const Geometry& geometry) {
  const auto has_every_axis = [&](const Ints& sizes) { return std::ssize(sizes) == x.dim() - 2; };
  return x.dim() > 3 && has_every_axis(geometry.stride) && has_every_axis(geometry.pad) &&
         has_every_axis(geometry.dilation) && cudnn_forward().exists(true) &&
         backend_of(x, w, {}, geometry) == libtorch().cudnn_backend;
}

bool is_dense_in_other_layout(const Tensor& x, core::Layout layout) {
  return !x.is_dense(layout) && x.is_dense(layout == core::Layout::first ? core::Layout::last : core::Layout::first);
}

Route decide(const Tensor& x, const Tensor& w, const MaybeTensor& bias, const Tensor& y, const Geometry& geometry,
             const Flags& flags, Passes passes, Passes gradients) {
  std::optional<Layer> layer;
  try {
    layer = layer_of(x, w, bias, y, geometry, flags);
  } catch (const std::exception& error) {
    Route route({});
    const std::string name =
        fmt::format("x={} w={} {}", core::join_sizes(x.sizes()), core::join_sizes(w.sizes()), type_text(x.type()));
    for (int i = 0; i < 4; ++i) {
      if (passes[i]) route.leave(name, pass_name(static_cast<Pass>(i)), error.what(), std::max(i - 1, 0));
    }
    return route;
  }
  const Placements placements{layer->placement_of(core::Tensor::x, x), layer->placement_of(core::Tensor::w, w),
                              layer->placement_of(core::Tensor::y, y)};
  Route route = route_of(*layer, placements, passes, flags, gradients);
  if (bias && !bias.is_dense(core::Layout::first)) route.stage(Role::bias, layer->bias_blank());
  if (passes != kForwardOnly) return route;
  look_ahead(*layer, route, flags, gradients);
  if (gradients[static_cast<int>(Pass::data_gradient)] && x.dim() > 3 &&
      is_dense_in_other_layout(x, layer->problem.layout))
    expect_mixed_layouts();
  route.goes_straight_to_cudnn =
      flags.cudnn && !bias && !placements[0] && !placements[1] && needs_only_cudnn(x, w, geometry);
  return route;
}

// After PyTorch has run them, since an invalid call must end with PyTorch's own error.
void account_for_left_passes(const Route& route) {
  if (!route.left.empty() && !settings.load().fallback) {
    const Row& row = route.left[0].row;
    core::fail(core::Failure::internal, "fallback is off, and the {} pass of {} needs it: {}", row.pass, row.layer,
               row.reason);
  }
  route.count_left();
}

bool uses_mkldnn() { return libtorch().enables_mkldnn(libtorch().context); }

Results forward(const Forward& original, const Tensor& x, const Tensor& w, const MaybeTensor& bias, const Ints& stride,
                const Ints& pad, const Ints& dilation, const bool& transposed, const Ints& output_pad,
                const Index& groups, const bool& benchmark, const bool& deterministic, const bool& cudnn,
                const bool& tf32) {
  // A trace has recorded the flags of its day, and PyTorch's kernels heed both those and today's.
  const Flags flags{benchmark, deterministic || Flags::current().deterministic, cudnn, tf32};
  const bool trains = libtorch().is_grad_enabled() && x && w;
  const Passes gradients =
      trains ? gradient_passes(x.requires_grad(), w.requires_grad(), bias && bias.requires_grad()) : Passes{};
  const Key key(&original, x, w, bias, stride, pad, dilation, transposed, output_pad, groups, flags, uses_mkldnn(),
                gradients);
  const RoutePointer route = route_for(key, Operator::pytorchs, [&] {
    return decide(x, w, bias, {}, {stride, pad, dilation, transposed, output_pad, groups}, flags, kForwardOnly,
                  gradients);
  });
  if (!route->steps.empty()) return route->run({{Role::x, x}, {Role::w, w}, {Role::bias, bias}});
  // Sparing PyTorch its checks and its choice of a back end repays the boxing of this call.
  Results results = route->goes_straight_to_cudnn
                        ? cudnn_forward()(x, w, pad, stride, dilation, groups, benchmark, deterministic, tf32)
                        : original(x, w, bias, stride, pad, dilation, transposed, output_pad, groups, benchmark,
                                   deterministic, cudnn, tf32);
  account_for_left_passes(*route);
  return results;
}

Results backward(const Backward& original, const Tensor& y, const Tensor& x, const Tensor& w,
                 const std::optional<Ints>& bias_sizes, const Ints& stride, const Ints& pad, const Ints& dilation,
                 const bool& transposed, const Ints& output_pad, const Index& groups, const Mask<3>& mask) {
  const Flags flags = Flags::current();
  const Key key(&original, x, w, y, stride, pad, dilation, transposed, output_pad, groups, flags, uses_mkldnn(), mask);
  const RoutePointer route = route_for(key, Operator::pytorchs, [&] {
    if (!x || !w || !y) return Route({});
    return decide(x, w, {}, y, {stride, pad, dilation, transposed, output_pad, groups}, flags,
                  gradient_passes(mask[0], mask[1], mask[2]), {});
  });
  Mask<3> left = mask;
  for (const Step& step : route->steps) left.at(step.results[0].position) = false;
  Results results;
  if (route->steps.empty() || !route->left.empty()) {
    results = original(y, x, w, bias_sizes, stride, pad, dilation, transposed, output_pad, groups, left);
    account_for_left_passes(*route);
  }
  if (route->steps.empty()) return results;
  Results ours = route->run({{Role::x, x}, {Role::w, w}, {Role::y, y}});
  for (std::size_t i = 0; i < left.size(); ++i) {
    if (left[i]) ours[i] = std::move(results[i]);
  }
  return ours;
}

Ints ints_of(const core::Axes& axes, int rank) { return {axes.end() - rank, axes.end()}; }

}  // namespace

Kernels convolution_overrides() {
  select_backend();
  Kernels kernels{overriding<"_convolution", 1, forward>(), overriding<"convolution_backward", 3, backward>()};
  for (const Kernel& each : kernels) {
    if (!each.has_original(libtorch().has_cuda())) fail_without(each.name);
  }
  return kernels;
}

Results forward_by_pytorch(const Problem& p, const Tensor& x, const Tensor& w, const MaybeTensor& bias) {
  static const Forward original("_convolution", 1);
  const Flags flags = Flags::current();
  return original(x, w, bias, ints_of(p.stride, p.rank), ints_of(p.pad, p.rank), ints_of(p.dilation, p.rank),
                  p.transposed, ints_of(p.output_pad, p.rank), p.groups, flags.benchmark, flags.deterministic,
                  flags.cudnn, flags.tf32);
}

Results backward_by_pytorch(const Problem& p, const Tensor& y, const Tensor& x, const Tensor& w, Mask<3> mask) {
  static const Backward original("convolution_backward", 3);
  return original(y, x, w, Ints{p.k}, ints_of(p.stride, p.rank), ints_of(p.pad, p.rank), ints_of(p.dilation, p.rank),
                  p.transposed, ints_of(p.output_pad, p.rank), p.groups, mask);
}

}  // namespace haloconv::torch
