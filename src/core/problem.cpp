#include "core/problem.hpp"

#include <algorithm>
#include <utility>

#include "core/rank.hpp"

namespace haloconv::core {
namespace {

std::array<Index, 5> sizes_of(const Problem& problem, Tensor tensor) {
  const auto with = [](Index outer, Index channels, const Axes& axes) {
    return std::array{outer, channels, axes[0], axes[1], axes[2]};
  };
  const InputFusion& fusion = problem.on_input;
  if (tensor == Tensor::x) return with(problem.n, problem.c - fusion.join_channels, problem.input);
  if (tensor == Tensor::x2) {
    Axes size = joined_size(problem);
    if (fusion.join_front == Axes{}) return with(problem.n, fusion.join_channels, size);
    size[3 - problem.rank] = fusion.join_front[3 - problem.rank];
    return with(problem.n, problem.c, size);
  }
  if (tensor == Tensor::y) return with(problem.n, problem.k, output_size(problem));
  return problem.transposed ? with(problem.c, problem.k / problem.groups, problem.filter)
                            : with(problem.k, problem.c / problem.groups, problem.filter);
}

}  // namespace

Index View::span() const {
  if (std::ranges::count(sizes, 0) > 0) return 0;
  Index last = 0;
  for (int axis = 0; axis < 5; ++axis) last += (sizes[axis] - 1) * strides[axis];
  return last + 1;
}

Strides dense_strides(const std::array<Index, 5>& sizes, Layout layout) {
  const auto inside_out = layout == Layout::last ? std::array{1, 4, 3, 2} : std::array{4, 3, 2, 1};
  Strides strides{};
  Index stride = 1;
  for (const int axis : inside_out) {
    strides[axis] = stride;
    stride *= sizes[axis];
  }
  strides[0] = stride;
  return strides;
}

Axes joined_size(const Problem& problem) {
  Axes size{};
  for (int axis = 0; axis < 3; ++axis) {
    size[axis] = problem.on_input.join_front[axis] + problem.input[axis] * problem.on_input.upsample[axis];
  }
  return size;
}

Axes assembled_size(const Problem& problem) {
  Axes size = joined_size(problem);
  for (int axis = 0; axis < 3; ++axis) {
    if (problem.on_input.pad_mode[axis] != PadMode::zeros) size[axis] += problem.pad[axis];
    if (problem.on_input.pad_mode_end[axis] != PadMode::zeros) size[axis] += problem.pad_end[axis];
  }
  return size;
}

Axes output_size(const Problem& problem) {
  const Axes input = joined_size(problem);
  Axes size{};
  for (int axis = 0; axis < 3; ++axis) {
    const Index reach = (problem.filter[axis] - 1) * problem.dilation[axis] + 1;
    const Index padding = problem.pad[axis] + problem.pad_end[axis];
    size[axis] = problem.transposed
                     ? (input[axis] - 1) * problem.stride[axis] + reach - padding + problem.output_pad[axis]
                     : (input[axis] + padding - reach) / problem.stride[axis] + 1;
  }
  return size;
}

View view_of(const Problem& problem, Tensor tensor) {
  const auto sizes = sizes_of(problem, tensor);
  if (problem.layout != Layout::strided) return {sizes, dense_strides(sizes, problem.layout)};
  return {sizes, problem.*strides_member(tensor)};
}

std::optional<Tensor> written_tensor(Pass pass) {
  switch (pass) {
    case Pass::forward: return Tensor::y;
    case Pass::data_gradient: return Tensor::x;
    case Pass::weight_gradient: return Tensor::w;
    default: return std::nullopt;
  }
}

bool reads(Pass pass, Tensor tensor) {
  if (tensor == Tensor::x2) tensor = Tensor::x;
  return pass == Pass::bias_gradient ? tensor == Tensor::y : written_tensor(pass) != tensor;
}

InputFusion input_fusion(const Problem& problem) {
  if (problem.pass == Pass::bias_gradient) return {};
  InputFusion fusion = problem.on_input;
  if (problem.pass == Pass::data_gradient) {
    fusion.scaling = Scaling::none;
    fusion.activation = {};
  }
  for (int axis = 0; axis < 3; ++axis) {
    if (problem.pad[axis] == 0) fusion.pad_mode[axis] = PadMode::zeros;
    if (problem.pad_end[axis] == 0) fusion.pad_mode_end[axis] = PadMode::zeros;
  }
  return fusion;
}

OutputFusion output_fusion(const Problem& problem) {
  OutputFusion fusion = problem.on_output;
  if (std::exchange(fusion.sums, false) && problem.pass == Pass::data_gradient)
    return {.moments = true, .sums = true, .summed_through = problem.on_input.activation};
  return problem.pass == Pass::forward ? fusion : OutputFusion{};
}

double flops(const Problem& problem) {
  const auto elements = [&](Tensor tensor) { return static_cast<double>(view_of(problem, tensor).elements()); };
  if (problem.pass == Pass::bias_gradient) return elements(Tensor::y);
  const Index positions = problem.n * product(problem.transposed ? joined_size(problem) : output_size(problem));
  return 2 * elements(Tensor::w) * static_cast<double>(positions);
}

}  // namespace haloconv::core
