#include "api/structs.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "api/boundary.hpp"
#include "core/error.hpp"
#include "core/precision.hpp"
#include "core/rank.hpp"

namespace haloconv::api {
namespace {

constexpr std::int64_t kUnset = HALOCONV_UNSET;

// Calls `visit` on each array of the C struct with its counterpart.
template <class Plain, class Problem, class Visit>
void for_each_axes(Plain& plain, Problem& problem, const Visit& visit) {
  visit(plain.input, problem.input);
  visit(plain.filter, problem.filter);
  visit(plain.stride, problem.stride);
  visit(plain.dilation, problem.dilation);
  visit(plain.pad, problem.pad);
  visit(plain.pad_end, problem.pad_end);
  visit(plain.output_pad, problem.output_pad);
}

template <class Plain, class Problem, class Visit>
void for_each_strides(Plain& plain, Problem& problem, const Visit& visit) {
  if (problem.layout != core::Layout::strided) return;
  visit(plain.x_strides, problem.x_strides);
  visit(plain.w_strides, problem.w_strides);
  visit(plain.y_strides, problem.y_strides);
  if (problem.on_input.joins()) visit(plain.x2_strides, problem.x2_strides);
}

// `prefix` starts the names of both fields.
core::Activation read_activation(std::string_view prefix, std::int32_t value, double slope) {
  const auto kind = enumerator(std::string(prefix) + "activation", value, core::ActivationKind::gelu_tanh);
  if (kind != core::ActivationKind::leaky_relu) return {kind, 0};
  if (slope == static_cast<double>(kUnset)) {
    core::refuse("{0}slope is unset: with {0}activation HALOCONV_LEAKY_RELU it must be given, such as 0.01", prefix);
  }
  return {kind, slope};
}

// Some callers mean a far side like the near one and some mean none, so neither is assumed where they differ.
void settle_far_sides(haloconv_problem& plain) {
  for (int i = 0; i < plain.rank; ++i) {
    if (plain.pad_end[i] == kUnset) {
      if (plain.pad[i] != 0) {
        core::refuse("pad_end[{0}] is unset, and pad[{0}] is {1}: set it to {1} to pad both sides alike, or to 0", i,
                     plain.pad[i]);
      }
      plain.pad_end[i] = 0;
    }
    if (plain.pad_mode_end[i] == HALOCONV_PAD_UNSET) {
      if (plain.pad_mode[i] != HALOCONV_PAD_ZEROS && plain.pad_end[i] > 0) {
        core::refuse(
            "pad_mode_end[{0}] is unset, and pad_mode[{0}] is {1}: set it to {1} to pad both sides alike, or "
            "to HALOCONV_PAD_ZEROS",
            i, plain.pad_mode[i]);
      }
      plain.pad_mode_end[i] = HALOCONV_PAD_ZEROS;
    }
  }
}

void require_touched_strides(const haloconv_problem& plain, const core::Problem& problem) {
  using core::Tensor;
  const core::Pass pass = problem.pass;
  const auto require = [&](const char* name, const std::int64_t* strides, Tensor tensor, Tensor touched_with) {
    if (!reads(pass, touched_with) && written_tensor(pass) != touched_with) return;
    if (std::count(strides, strides + plain.rank + 2, kUnset) == 0) return;
    require_strides(name, strides, core::in_rank(view_of(only_sizes(problem), tensor).sizes, plain.rank));
  };
  require("x_strides", plain.x_strides, Tensor::x, Tensor::x);
  require("w_strides", plain.w_strides, Tensor::w, Tensor::w);
  require("y_strides", plain.y_strides, Tensor::y, Tensor::y);
  if (problem.on_input.joins()) require("x2_strides", plain.x2_strides, Tensor::x2, Tensor::x);
}

void read_fusions(const haloconv_problem& plain, core::Problem& problem) {
  core::InputFusion& input = problem.on_input;
  const int first_axis = 3 - plain.rank;
  input.scaling = enumerator("scaling", plain.scaling, core::Scaling::sample);
  input.activation = read_activation("input_", plain.input_activation, plain.input_slope);
  input.join_channels = plain.join_channels;
  input.join_front[first_axis] = plain.join_depth;
  for (int i = 0; i < plain.rank; ++i) {
    input.upsample[first_axis + i] = plain.upsample[i] == 0 ? 1 : plain.upsample[i];
    input.pad_mode[first_axis + i] = enumerator("pad_mode", plain.pad_mode[i], core::PadMode::circular);
    input.pad_mode_end[first_axis + i] = enumerator("pad_mode_end", plain.pad_mode_end[i], core::PadMode::circular);
  }
  problem.on_output = {enumerator("residual", plain.residual, true), read_activation("", plain.activation, plain.slope),
                       enumerator("moments", plain.moments, true)};
}

void write_fusions(const core::Problem& problem, haloconv_problem& plain) {
  const core::InputFusion& input = problem.on_input;
  const int first_axis = 3 - problem.rank;
  plain.scaling = static_cast<std::int32_t>(input.scaling);
  plain.input_activation = static_cast<std::int32_t>(input.activation.kind);
  if (input.activation.kind == core::ActivationKind::leaky_relu) plain.input_slope = input.activation.slope;
  plain.join_channels = input.join_channels;
  plain.join_depth = input.join_front[first_axis];
  for (int i = 0; i < problem.rank; ++i) {
    plain.upsample[i] = input.upsample[first_axis + i];
    plain.pad_mode[i] = static_cast<std::int32_t>(input.pad_mode[first_axis + i]);
    plain.pad_mode_end[i] = static_cast<std::int32_t>(input.pad_mode_end[first_axis + i]);
  }
  if (problem.on_output.norm) core::refuse("norm is set, but the C interface has no field for it");
  if (problem.on_output.sums) core::refuse("sums is set, but the C interface has no field for it");
  plain.residual = problem.on_output.residual ? 1 : 0;
  plain.activation = static_cast<std::int32_t>(problem.on_output.activation.kind);
  if (plain.activation == HALOCONV_LEAKY_RELU) plain.slope = problem.on_output.activation.slope;
  plain.moments = problem.on_output.moments ? 1 : 0;
}

}  // namespace

// A stride of 0 would repeat one element in silence.
void require_strides(std::string_view name, const std::int64_t* strides, std::span<const core::Index> sizes) {
  if (std::ranges::count(sizes, 0) > 0) return;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (strides[axis] != kUnset || sizes[axis] <= 1) continue;
    core::refuse("{}[{}] is unset: with HALOCONV_STRIDED it must be given", name, axis);
  }
}

core::Strides read_strides(const std::int64_t* strides, int rank) {
  core::Strides values = core::to_strides({strides, strides + rank + 2});
  std::ranges::replace(values, kUnset, 0);
  return values;
}

core::Problem read(const haloconv_problem* given) {
  core::Problem problem = read_shape(given);
  if (problem.layout == core::Layout::strided) require_touched_strides(*given, problem);
  return problem;
}

core::Problem read_shape(const haloconv_problem* given) {
  haloconv_problem plain = in_this_release("problem", given);
  if (plain.rank < 1 || plain.rank > 3) core::refuse("rank is {}: there must be 1, 2 or 3 spatial axes", plain.rank);
  settle_far_sides(plain);
  core::Problem problem{.pass = enumerator("pass", plain.pass, core::Pass::bias_gradient),
                        .dtype = core::permitted(enumerator("dtype", plain.dtype, core::DType::f64)),
                        .layout = enumerator("layout", plain.layout, core::Layout::strided),
                        .math = enumerator("math", plain.math, core::Math::fast),
                        .rank = plain.rank,
                        .transposed = enumerator("transposed", plain.transposed, true),
                        .bias = enumerator("bias", plain.bias, true),
                        .align = plain.align,
                        .n = plain.n,
                        .c = plain.c,
                        .k = plain.k,
                        .groups = plain.groups,
                        .fp8 = enumerator("fp8", plain.fp8, core::Fp8::channel)};
  read_fusions(plain, problem);
  const auto rank = static_cast<std::size_t>(plain.rank);
  for_each_axes(plain, problem, [&](const std::int64_t* from, core::Axes& to) { core::set_axes(to, {from, rank}); });
  for_each_strides(plain, problem,
                   [&](const std::int64_t* from, core::Strides& to) { to = read_strides(from, plain.rank); });
  return problem;
}

core::Problem only_sizes(core::Problem problem) {
  problem.pass = core::Pass::bias_gradient, problem.fp8 = core::Fp8::no;
  validate(problem);
  return problem;
}

core::Arguments read(const haloconv_arguments* given) {
  const haloconv_arguments& plain = in_this_release("arguments", given);
  return {.x = plain.x,
          .w = plain.w,
          .y = plain.y,
          .bias = plain.bias,
          .output = plain.output,
          .alpha = plain.alpha,
          .beta = plain.beta,
          .workspace = plain.workspace,
          .workspace_bytes = plain.workspace_bytes,
          .stream = plain.stream,
          .packed_filter = plain.packed_filter,
          .fused = {plain.x2, plain.scale, plain.shift, plain.residual, plain.x2_gradient, plain.moments, plain.x_scale,
                    plain.w_scale}};
}

plan::Options read(const haloconv_options* given) {
  if (given == nullptr) return {};
  const haloconv_options& plain = in_this_release("options", given);
  return {plain.device, plain.threads, {plain.workspace_limit, plain.config == nullptr ? "" : plain.config}};
}

tuning::Search read(const haloconv_search* given) {
  if (given == nullptr) return {};
  const haloconv_search& search = in_this_release("search", given);
  return {search.most_candidates, search.seconds, enumerator("again", search.again, true), search.stream};
}

core::Tensor read(haloconv_tensor tensor) { return enumerator("tensor", tensor, core::Tensor::x2); }

void write(const core::Problem& problem, haloconv_problem* destination) {
  haloconv_problem plain = HALOCONV_PROBLEM_INIT;
  plain.struct_size = checked_size("problem", destination);
  plain.pass = static_cast<std::int32_t>(problem.pass);
  plain.dtype = static_cast<std::int32_t>(problem.dtype);
  plain.layout = static_cast<std::int32_t>(problem.layout);
  plain.math = static_cast<std::int32_t>(problem.math);
  plain.rank = problem.rank;
  plain.transposed = problem.transposed ? 1 : 0;
  plain.bias = problem.bias ? 1 : 0;
  plain.align = problem.align;
  plain.n = problem.n;
  plain.c = problem.c;
  plain.k = problem.k;
  plain.groups = problem.groups;
  plain.fp8 = static_cast<std::int64_t>(problem.fp8);
  if (plain.fp8 != 0 && plain.struct_size < sizeof plain)
    core::refuse("fp8 is set, but the caller's problem has no such field");
  const auto copy = [&](std::int64_t* to, const auto& from) {
    std::ranges::copy(core::in_rank(from, problem.rank), to);
  };
  for_each_axes(plain, problem, copy);
  for_each_strides(plain, problem, copy);
  write_fusions(problem, plain);
  std::memset(destination, 0, plain.struct_size);
  std::memcpy(destination, &plain, std::min(plain.struct_size, sizeof plain));
}

}  // namespace haloconv::api
