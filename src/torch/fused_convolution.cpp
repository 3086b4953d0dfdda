#include <utility>

#include "core/precision.hpp"
#include "core/problem_text.hpp"
#include "core/text.hpp"
#include "plan/advice.hpp"
#include "plan/devices.hpp"
#include "plan/floor.hpp"
#include "torch/convolution.hpp"
#include "torch/copy.hpp"
#include "torch/layer.hpp"

// haloconv::conv and its backward pass. Their options are words of a problem's line, and `join`, which says how x2
// lies.
namespace haloconv::torch {
namespace {

using core::Pass;
using core::Problem;

struct Operands {
  const Tensor &x, &w, &bias, &x2, &scale, &shift, &residual;
};

void check_type(std::string_view name, const Tensor& tensor, c10::ScalarType type, const Tensor& x) {
  if (!tensor || (tensor.type() == type && tensor.device() == x.device())) return;
  core::refuse("{} is {} on {}, but must be {} on {}, since x is {} there", name, type_text(tensor.type()),
               device_text(tensor.device()), type_text(type), device_text(x.device()), type_text(x.type()));
}

void check_shape(std::string_view name, const Tensor& tensor, IntSpan wanted, std::string_view why) {
  if (!tensor || std::ranges::equal(tensor.sizes(), wanted)) return;
  core::refuse("{} has shape {}, but must be {}{}", name, shape_text(tensor.sizes()), shape_text(wanted), why);
}

void check_ranks(const Tensor& x, const Tensor& w, const Tensor& x2) {
  if (x.dim() >= 3 && x.dim() <= 5 && w.dim() == x.dim() && (!x2 || x2.dim() == x.dim())) return;
  core::refuse("x has shape {}: it must have a batch, channels and one to three spatial axes, as weight and x2 must",
               shape_text(x.sizes()));
}

void check_operands(const Operands& operands) {
  const auto& [x, w, bias, x2, scale, shift, residual] = operands;
  const std::optional<core::DType> dtype = dtype_of(x.type());
  if (!dtype) core::refuse("haloconv has no kernels for {}", type_text(x.type()));
  check_type("weight", w, x.type(), x), check_type("bias", bias, x.type(), x), check_type("x2", x2, x.type(), x);
  check_type("residual", residual, x.type(), x);
  const c10::ScalarType real = scalar_type_of(real_type(*dtype));
  check_type("scale", scale, real, x), check_type("shift", shift, real, x);
  check_ranks(x, w, x2);
  if (static_cast<bool>(scale) != static_cast<bool>(shift))
    core::refuse("the operator takes both a scale and a shift, or neither");
  if (!scale) return;
  if (scale.dim() != 2)
    check_shape("scale", scale, x.sizes().subspan(1, 1), fmt::format(" or {}", shape_text(x.sizes().first(2))));
  if (scale.dim() == 2) check_shape("scale", scale, x.sizes().first(2), " or one row of that");
  check_shape("shift", shift, scale.sizes(), ", as scale is");
}

// It depends on strides alone, so that torch.compile predicts it.
core::Layout layout_of(const Tensor& x, const Tensor& w) {
  const bool channels_adjacent = x.dim() > 3 && x.sizes()[1] > 1 && x.strides()[1] == 1 && x.strides().back() > 1;
  return channels_adjacent || w.suggested_layout() == core::Layout::last ? core::Layout::last : x.suggested_layout();
}

Problem with_settings(Problem problem, int device, const Flags& flags) {
  problem.math = settings.load().fast_math ? core::Math::fast : core::Math::strict;
  if (problem.dtype == core::DType::f32 && device >= 0) {
    problem.dtype =
        core::float32_math(flags.cudnn && flags.tf32, problem.c / problem.groups, problem.k / problem.groups);
  }
  return problem;
}

Problem problem_of(const Operands& operands, const std::string& options) {
  const auto& [x, w, bias, x2, scale, shift, residual] = operands;
  std::vector<core::Setting> words;
  bool joins_depth = false, transposed = false;
  Index groups = 1;
  for (const std::string_view word : core::split(options, ' ')) {
    const std::string key(word.substr(0, word.find('='))), value(word.substr(std::min(key.size() + 1, word.size())));
    if (key == "groups") groups = std::clamp<Index>(core::parse_integer(key, value), 0, w.sizes()[0]);
    transposed |= key == "transposed";
    joins_depth |= word == "join=depth";
    if (key != "join" && key != "bias_cancels") words.push_back({key, value});
  }
  const auto add = [&](const char* key, const auto& value) { words.push_back({key, fmt::format("{}", value)}); };
  const Index outer = w.sizes()[0], inner = w.sizes()[1] * groups;
  const Index joined = x2 ? x2.sizes()[joins_depth ? 2 : 1] : 0, channels = x.sizes()[1] + (joins_depth ? 0 : joined);
  if (x2 && joined == 0) core::refuse("x2 has shape {}, but must have something to join", shape_text(x2.sizes()));
  add("n", x.sizes()[0]), add("c", channels), add("k", transposed ? inner : outer);
  add("input", core::join_sizes(x.sizes().subspan(2))), add("filter", core::join_sizes(w.sizes().subspan(2)));
  if (const auto dtype = dtype_of(x.type())) add("dtype", name(*dtype));
  add("layout", layout_of(x, w) == core::Layout::last ? "last" : "first");
  add("bias", bias ? 1 : 0), add("residual", residual ? 1 : 0),
      add(joins_depth ? "join_depth" : "join_channels", joined);
  if (scale) add("scaling", scale.dim() == 1 ? "channel" : "sample");
  if (const Index wanted = transposed ? outer : inner; channels != wanted) {
    core::refuse("x has {} channels, but w of shape {} with groups={} takes {}", channels, shape_text(w.sizes()),
                 groups, wanted);
  }
  return core::parse_layer(words, "f").passes.at(0);
}

Layer layer_of(const Operands& operands, const std::string& options, const Flags& flags) {
  const int device = operands.x.device();
  return {with_settings(problem_of(operands, options), device, flags), device, true};
}

Route route_with(const Layer& layer, const Operands& operands, const Tensor& y, const Flags& flags, Passes passes,
                 Passes gradients) {
  const auto& [x, w, bias, x2, scale, shift, residual] = operands;
  const Blank output = layer.blank(core::Tensor::y);
  check_shape("bias", bias, layer.bias_blank().sizes, ", a value for each output channel");
  if (x2) check_shape("x2", x2, layer.blank(core::Tensor::x2).sizes, " to be joined to x");
  check_shape("residual", residual, output.sizes, ", as the output is");
  check_type("the gradient", y, x.type(), x), check_shape("the gradient", y, output.sizes, "");

  Placements placements{layer.placement_of(core::Tensor::x, operands.x),
                        layer.placement_of(core::Tensor::w, operands.w), layer.placement_of(core::Tensor::y, y),
                        layer.placement_of(core::Tensor::x2, operands.x2)};
  // The sums read x as its gradient lies.
  const bool copies_x = layer.problem.on_output.sums && !passes[0] && std::exchange(placements[0], {});
  Route route = route_of(layer, placements, passes, flags, gradients);
  if (copies_x) route.stage(Role::x, layer.blank(core::Tensor::x));
  if (layer.placement_of(core::Tensor::y, residual)) route.stage(Role::residual, output);
  for (const auto& [role, list, is_written] : {Binding{Role::bias, bias}, {Role::scale, scale}, {Role::shift, shift}}) {
    if (list && !list.is_dense(core::Layout::first)) {
      route.stage(role, Blank::dense(list.sizes(), core::Layout::first, list.type(), x.device()));
    }
  }
  if (!route.left.empty()) route.layer_left = layer.plain_pass(Pass::forward);
  return route;
}

Route decide(const Operands& operands, const Tensor& y, const std::string& options, const Flags& flags, Passes passes,
             Passes gradients) {
  check_operands(operands);
  return route_with(layer_of(operands, options, flags), operands, y, flags, passes, gradients);
}

Passes expected_gradients(const Operands& operands) {
  const auto wants = [](const auto&... tensors) { return ((tensors && tensors.requires_grad()) || ...); };
  const auto& [x, w, bias, x2, scale, shift, residual] = operands;
  return gradient_passes(wants(x, x2, scale, shift), wants(w), wants(bias));
}

Results forward(const Tensor& x, const Tensor& w, const MaybeTensor& bias, const MaybeTensor& x2,
                const MaybeTensor& scale, const MaybeTensor& shift, const MaybeTensor& residual,
                const std::string& options) {
  const Operands operands{x, w, bias, x2, scale, shift, residual};
  const Flags flags = Flags::current();
  const Key key("conv", x, w, bias, x2, scale, shift, residual, options, flags);
  const RoutePointer route = route_for(key, Operator::ours, [&] {
    // Gradients are off inside an autograd.Function, so only an activation tells of training: parameters always ask.
    const Passes gradients = expected_gradients(operands);
    return decide(operands, {}, options, flags, kForwardOnly, gradients[1] ? gradients : Passes{});
  });
  return route->run({{Role::x, x},
                     {Role::w, w},
                     {Role::bias, bias},
                     {Role::x2, x2},
                     {Role::scale, scale},
                     {Role::shift, shift},
                     {Role::residual, residual}});
}

// The options name the output's type.
Results in_fp8(const Tensor& x, const Tensor& w, const MaybeTensor& bias, const MaybeTensor& x2,
               const MaybeTensor& residual, const Tensor& x_scale, const Tensor& w_scale, const std::string& options) {
  const Flags flags = Flags::current();
  const Key key("conv_e4m3", x, w, bias, x2, residual, x_scale, w_scale, options, flags);
  const RoutePointer route = route_for(key, Operator::ours, [&] {
    const Tensor none;
    const Operands operands{x, w, bias, x2, none, none, residual};
    for (const Tensor* each : {&x, &w, &operands.x2}) check_type("an operand", *each, c10::ScalarType::e4m3, x);
    check_ranks(x, w, x2);
    const Layer layer = layer_of(operands, options + " fp8=channel", flags);
    const Blank channels = layer.bias_blank();
    check_type("bias", bias, channels.type, x), check_type("residual", residual, channels.type, x);
    for (const Tensor* each : {&x_scale, &w_scale}) check_type("a scale", *each, c10::ScalarType::float32, x);
    check_shape("x_scale", x_scale, {}, ""), check_shape("w_scale", w_scale, channels.sizes, "");
    if (!w_scale.is_dense(core::Layout::first)) core::refuse("w_scale must be contiguous");
    return route_with(layer, operands, none, flags, kForwardOnly, {});
  });
  return route->run({{Role::x, x},
                     {Role::w, w},
                     {Role::bias, bias},
                     {Role::x2, x2},
                     {Role::residual, residual},
                     {Role::x_scale, x_scale},
                     {Role::w_scale, w_scale}});
}

// The options name a norm, of which this is the gain. It has no gradients.
Results with_norm(const Tensor& x, const Tensor& w, const MaybeTensor& bias, const MaybeTensor& x2, const Tensor& gain,
                  const std::string& options) {
  const Flags flags = Flags::current();
  const Key key("conv_norm", x, w, bias, x2, gain, options, flags);
  const RoutePointer route = route_for(key, Operator::ours, [&] {
    const Tensor none;
    const Operands operands{x, w, bias, x2, none, none, none};
    check_operands(operands);
    const Layer layer = layer_of(operands, options, flags);
    const Blank channels = layer.bias_blank();
    check_type("gain", gain, x.type(), x),
        check_shape("gain", gain, channels.sizes, ", a value for each output channel");
    Route made = route_with(layer, operands, none, flags, kForwardOnly, {});
    if (!gain.is_dense(core::Layout::first)) made.stage(Role::gain, channels);
    return made;
  });
  return route->run({{Role::x, x}, {Role::w, w}, {Role::bias, bias}, {Role::x2, x2}, {Role::gain, gain}});
}

// Starts on the kernels of a call of `forward` and of its gradients, and runs nothing.
Results ahead(const Tensor& x, const Tensor& w, const MaybeTensor& bias, const MaybeTensor& x2,
              const MaybeTensor& scale, const MaybeTensor& shift, const MaybeTensor& residual,
              const std::string& options, const bool& trains) {
  const Operands operands{x, w, bias, x2, scale, shift, residual};
  start_compiling(
      decide(operands, {}, options, Flags::current(), kForwardOnly, trains ? expected_gradients(operands) : Passes{}));
  return {};
}

void add_gradients_by_pytorch(Results& results, const Route& route, const Tensor& y, const Tensor& x, const Tensor& w) {
  const Layer plain{*route.layer_left, x.device()};
  Mask<3> mask{};
  for (const Left& each : route.left) mask.at(each.position) = true;
  // Only the weight's gradient reads the input, and it is left only where x is the whole of that.
  const Blank input = plain.blank(core::Tensor::x);
  const bool x_serves = mask[1] || (std::ranges::equal(x.sizes(), input.sizes) && x.has_strides(input.strides));
  const Tensor stand_in = x_serves ? Tensor() : input.allocate();
  Results theirs = backward_by_pytorch(plain.problem, y, x_serves ? x : stand_in, w, mask);
  for (const Left& each : route.left) {
    // With exactly the strides that compiled graphs expect.
    const Blank blank = each.position == 0 ? input : plain.blank(core::Tensor::w);
    const Tensor& gradient = theirs.at(each.position);
    const bool fits = gradient.has_strides(blank.strides);
    Tensor& result = results.at(each.position) = fits ? gradient.view(blank.sizes, blank.strides) : blank.allocate();
    if (!fits) copy_into(result, gradient);
  }
  route.count_left();
}

// The gradients of x, x2, w and the bias, as far as `passes` asks, and any sums. If the layer only joins, x's is the
// joined input's.
std::vector<Tensor> backward(const Tensor& y, const Tensor& x, const Tensor& w, const MaybeTensor& x2,
                             const MaybeTensor& scale, const MaybeTensor& shift, const std::string& options,
                             const std::string& passes) {
  const Flags flags = Flags::current();
  const Key key("conv_backward", y, x, w, x2, scale, shift, options, passes, flags);
  const RoutePointer route = route_for(key, Operator::ours, [&] {
    const auto wants = [&](char letter) { return passes.find(letter) != std::string::npos; };
    return decide({x, w, {}, x2, scale, shift, {}}, y, options, flags,
                  gradient_passes(wants('d'), wants('w'), wants('b')), {});
  });
  Results results = route->run(
      {{Role::x, x}, {Role::w, w}, {Role::y, y}, {Role::x2, x2}, {Role::scale, scale}, {Role::shift, shift}});
  if (!route->left.empty()) add_gradients_by_pytorch(results, *route, y, x, w);
  std::vector<Tensor> gradients;
  for (const int position : {0, 3, 1, 2, 4}) {
    if (results.at(position)) gradients.push_back(std::move(results.at(position)));
  }
  return gradients;
}

std::string reason_against_fp8(const Problem& narrow, int device) {
  const int arch = std::get<core::Gpu>(plan::describe_device(device)).arch;
  if (arch >= 100 && arch < 120) return "this card's mma.sync widens fp8 to f16";
  Problem wide = with_settings(narrow, device, Flags::current());
  wide.fp8 = core::Fp8::no;
  const bool gains = plan::choice_for(narrow, {device}).microseconds < plan::choice_for(wide, {device}).microseconds;
  return gains ? "" : "fp8 would be no faster";
}

std::string reason_against_sums(const Layer& layer) {
  if (settings.load().everything) return "";
  const bool gains = layer.device >= 0 &&
                     reason_to_leave(layer.plain_pass(Pass::data_gradient), {layer.device}).empty() &&
                     plan::gains_by_summing(layer.problem, std::get<core::Gpu>(plan::describe_device(layer.device)));
  return gains ? "" : "the norm's own sums would be as fast";
}

}  // namespace

Kernels fused_convolution_kernels() {
  return {kernel<forward>("conv"),           kernel<forward>("conv_bare"), kernel<ahead>("conv_ahead"),
          kernel<backward>("conv_backward"), kernel<in_fp8>("conv_e4m3"),  kernel<with_norm>("conv_norm")};
}

std::string reason_not_to_fuse(Problem problem, int device, bool with_weight_gradient) {
  if (device >= 0 && problem.fp8 != core::Fp8::no) return reason_against_fp8(problem, device);
  const Layer layer{with_settings(problem, device, Flags::current()), device};
  if (problem.on_output.sums) return reason_against_sums(layer);
  if (problem.on_input.scaling != core::Scaling::none && !settings.load().everything) {
    const bool gains = device >= 0 && plan::gains_by_loading_norm(layer.problem, with_weight_gradient,
                                                                  std::get<core::Gpu>(plan::describe_device(device)));
    if (!gains) return "a pass of the norm's own would be as fast";
  }
  if (device < 0 || !settings.load().fallback) return "";
  const Problem plain = layer.plain_pass(Pass::forward);
  // Each fusion saves a launch and about one more pass over the layer's tensors.
  constexpr double kLaunchMicroseconds = 4;
  const double each =
      kLaunchMicroseconds + plan::Floor(plain, std::get<core::Gpu>(plan::describe_device(device))).memory;
  const core::OutputFusion& output = problem.on_output;
  const bool saves_activation = output.activation && !output.norm;  // A norm's own pass would apply it.
  const int fusions = (problem.on_input ? 1 : 0) + (output.residual ? 1 : 0) + (saves_activation ? 1 : 0);
  std::string reason = reason_to_leave(plain, {device}, fusions * each);
  // The operator would have to run that gradient too.
  if (reason.empty() && with_weight_gradient && (problem.on_input || problem.pad != problem.pad_end)) {
    reason = reason_to_leave(layer.plain_pass(Pass::weight_gradient), {device}, each);
  }
  return reason;
}

}  // namespace haloconv::torch
