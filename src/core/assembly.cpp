#include "core/assembly.hpp"

namespace haloconv::core {

Assembly assembly_of_input(const Problem& problem) {
  const InputFusion fusion = input_fusion(problem);
  const Axes joined = joined_size(problem), size = assembled_size(problem);
  Part x{.view = view_of(problem, Tensor::x), .scaling = fusion.scaling, .activation = fusion.activation};
  Part x2{view_of(problem, Tensor::x2), true, fusion.join_channels > 0 ? x.view.sizes[1] : 0};
  for (int a = 0; a < 3; ++a) {
    const Index pad = fusion.pad_mode[a] == PadMode::zeros ? 0 : problem.pad[a];
    x.axes[a] = x2.axes[a] = {.pad = pad,
                              .length = joined[a],
                              .pad_end = size[a] - joined[a] - pad,
                              .first = 0,
                              .size = x2.view.spatial()[a],
                              .repeat = 1,
                              .mode = static_cast<int>(fusion.pad_mode[a]),
                              .mode_end = static_cast<int>(fusion.pad_mode_end[a])};
    x.axes[a].first = fusion.join_front[a];
    x.axes[a].size = problem.input[a];
    x.axes[a].repeat = fusion.upsample[a];
  }
  Assembly assembly{
      dtype_of(problem, Tensor::x), problem.align, {x}, {{problem.n, problem.c, size[0], size[1], size[2]}}};
  if (fusion.joins()) assembly.parts.push_back(x2);
  return assembly;
}

Assembly copy_of(const View& view, DType dtype, int align) {
  Part part{view};
  for (int a = 0; a < 3; ++a) part.axes[a] = {.length = view.spatial()[a], .size = view.spatial()[a], .repeat = 1};
  return {dtype, align, {part}, view};
}

bool is_channels_last(const View& view) {
  for (int axis = 2; axis < 5; ++axis) {
    if (view.sizes[axis] > 1 && view.strides[axis] < view.strides[1]) return false;
  }
  return true;
}

}  // namespace haloconv::core
