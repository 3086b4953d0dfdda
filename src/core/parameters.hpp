#pragma once

#include <string_view>
#include <vector>

#include "core/convolution.hpp"

// The buffers that one pass of a problem reads and writes, for all that must allocate, fill or check them.
namespace haloconv::core {

// The pointers of a call. The first four are numbered as Tensor is.
// clang-format off
enum class Role {
  x, w, y, x2, bias, scale, shift, residual, gain, x_scale, w_scale, output, x2_gradient, moments,
  weight, statistics, mean, inverse_deviation, running_mean, running_variance,
  y_gradient, x_gradient, weight_gradient, bias_gradient, residual_gradient, x_gradient_sum,
  y_scale, indices, packed_filter, workspace
};
// clang-format on

std::string_view name(Role role);
// For a convolution's roles, which end with the moments.
const void* pointer_of(const Arguments& arguments, Role role);
void set_pointer(Arguments& arguments, Role role, const void* pointer);

struct Parameter {
  Role role = Role::x;
  DType dtype = DType::f32;
  View view;
  bool is_tensor = false;  // It has the problem's rank and alignment. Any other is a list of adjacent values.

  Index span_bytes() const { return view.span() * size_of(dtype); }
};

std::vector<Parameter> inputs_of(const Problem& problem);
// The first is Role::output.
std::vector<Parameter> outputs_of(const Problem& problem);

}  // namespace haloconv::core
