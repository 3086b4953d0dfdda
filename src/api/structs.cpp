#include "api/structs.hpp"

#include <algorithm>
#include <cstring>

#include "api/boundary.hpp"
#include "core/error.hpp"
#include "core/rank.hpp"

namespace haloconv::api {
namespace {

// Where each struct ended in the first release. Later fields are appended, and zero keeps the old behaviour.
constexpr std::size_t oldest_size(const haloconv_problem* /*type*/) {
  return offsetof(haloconv_problem, y_strides) + sizeof(haloconv_problem::y_strides);
}
constexpr std::size_t oldest_size(const haloconv_options* /*type*/) {
  return offsetof(haloconv_options, config) + sizeof(void*);
}
constexpr std::size_t oldest_size(const haloconv_arguments* /*type*/) {
  return offsetof(haloconv_arguments, packed_filter) + sizeof(void*);
}
constexpr std::size_t oldest_size(const haloconv_search* /*type*/) {
  return offsetof(haloconv_search, stream) + sizeof(void*);
}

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

core::Activation read_activation(std::string_view name, std::int32_t value, double slope) {
  const auto kind = enumerator(name, value, core::ActivationKind::gelu_tanh);
  return {kind, kind == core::ActivationKind::leaky_relu ? slope : 0};
}

void read_fusions(const haloconv_problem& plain, core::Problem& problem) {
  core::InputFusion& input = problem.on_input;
  const int first_axis = 3 - plain.rank;
  input.scaling = enumerator("scaling", plain.scaling, core::Scaling::sample);
  input.activation = read_activation("input_activation", plain.input_activation, plain.input_slope);
  input.join_channels = plain.join_channels;
  input.join_front[first_axis] = plain.join_depth;
  for (int i = 0; i < plain.rank; ++i) {
    input.upsample[first_axis + i] = plain.upsample[i] == 0 ? 1 : plain.upsample[i];
    input.pad_mode[first_axis + i] = enumerator("pad_mode", plain.pad_mode[i], core::PadMode::circular);
    input.pad_mode_end[first_axis + i] = enumerator("pad_mode_end", plain.pad_mode_end[i], core::PadMode::circular);
  }
  problem.on_output = {enumerator("residual", plain.residual, true),
                       read_activation("activation", plain.activation, plain.slope),
                       enumerator("moments", plain.moments, true)};
}

void write_fusions(const core::Problem& problem, haloconv_problem& plain) {
  const core::InputFusion& input = problem.on_input;
  const int first_axis = 3 - problem.rank;
  plain.scaling = static_cast<std::int32_t>(input.scaling);
  plain.input_activation = static_cast<std::int32_t>(input.activation.kind);
  plain.input_slope = input.activation.slope;
  plain.join_channels = input.join_channels;
  plain.join_depth = input.join_front[first_axis];
  for (int i = 0; i < problem.rank; ++i) {
    plain.upsample[i] = input.upsample[first_axis + i];
    plain.pad_mode[i] = static_cast<std::int32_t>(input.pad_mode[first_axis + i]);
    plain.pad_mode_end[i] = static_cast<std::int32_t>(input.pad_mode_end[first_axis + i]);
  }
  plain.residual = problem.on_output.residual ? 1 : 0;
  plain.activation = static_cast<std::int32_t>(problem.on_output.activation.kind);
  plain.slope = problem.on_output.activation.slope;
  plain.moments = problem.on_output.moments ? 1 : 0;
}

}  // namespace

core::Problem read(const haloconv_problem* given) {
  const haloconv_problem plain = in_this_release("problem", given, oldest_size(given));
  if (plain.rank < 1 || plain.rank > 3) core::refuse("rank is {}: there must be 1, 2 or 3 spatial axes", plain.rank);
  core::Problem problem{.pass = enumerator("pass", plain.pass, core::Pass::bias_gradient),
                        .dtype = enumerator("dtype", plain.dtype, core::DType::f64),
                        .layout = enumerator("layout", plain.layout, core::Layout::strided),
                        .math = enumerator("math", plain.math, core::Math::fast),
                        .rank = plain.rank,
                        .transposed = enumerator("transposed", plain.transposed, true),
                        .bias = enumerator("bias", plain.bias, true),
                        .align = plain.align,
                        .n = plain.n,
                        .c = plain.c,
                        .k = plain.k,
                        .groups = plain.groups};
  read_fusions(plain, problem);
  const auto rank = static_cast<std::size_t>(plain.rank);
  for_each_axes(plain, problem, [&](const std::int64_t* from, core::Axes& to) { core::set_axes(to, {from, rank}); });
  for_each_strides(plain, problem, [&](const std::int64_t* from, core::Strides& to) {
    to = core::to_strides({from, rank + 2});
  });
  return problem;
}

core::Arguments read(const haloconv_arguments* given) {
  const haloconv_arguments plain = in_this_release("arguments", given, oldest_size(given));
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
          .fused = {plain.x2, plain.scale, plain.shift, plain.residual, plain.x2_gradient, plain.moments}};
}

plan::Options read(const haloconv_options* given) {
  if (given == nullptr) return {};
  const haloconv_options plain = in_this_release("options", given, oldest_size(given));
  return {plain.device, plain.threads, {plain.workspace_limit, plain.config == nullptr ? "" : plain.config}};
}

tuning::Search read(const haloconv_search* given) {
  if (given == nullptr) return {};
  const haloconv_search search = in_this_release("search", given, oldest_size(given));
  return {search.most_candidates, search.seconds, enumerator("again", search.again, true), search.stream};
}

core::Tensor read(haloconv_tensor tensor) { return enumerator("tensor", tensor, core::Tensor::x2); }

void write(const core::Problem& problem, haloconv_problem* destination) {
  haloconv_problem plain = HALOCONV_PROBLEM_INIT;
  plain.struct_size = checked_size("problem", destination, oldest_size(destination));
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
  const auto copy = [&](std::int64_t* to, const auto& from) {
    std::ranges::copy(core::in_rank(from, problem.rank), to);
  };
  for_each_axes(plain, problem, copy);
  for_each_strides(plain, problem, copy);
  if (problem.on_input || problem.on_output) {
    if (plain.struct_size < offsetof(haloconv_problem, x2_strides) + sizeof plain.x2_strides) {
      core::refuse("problem->struct_size is {}: a problem with fusions needs {}", plain.struct_size, sizeof plain);
    }
    write_fusions(problem, plain);
  }
  std::memset(destination, 0, plain.struct_size);
  std::memcpy(destination, &plain, std::min(plain.struct_size, sizeof plain));
}

}  // namespace haloconv::api
