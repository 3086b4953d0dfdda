#include "formats/cudnn_call.hpp"

#include "core/rank.hpp"

namespace haloconv::formats {
namespace {

using core::Index;
using core::join_sizes;
using Numbers = CudnnCall::Numbers;

std::string dtype_of(const CudnnCall& call) {
  if (call.data_type == "CUDNN_DATA_HALF") return "f16";
  if (call.data_type == "CUDNN_DATA_BFLOAT16") return "bf16";
  if (call.data_type == "CUDNN_DATA_FLOAT") return call.allows_tf32 ? "tf32" : "f32";
  if (call.data_type == "CUDNN_DATA_DOUBLE") return "f64";
  core::refuse("the data type is {}: it must be half, bfloat16, float or double", core::quote(call.data_type));
}

void check_ranks(const CudnnCall& call) {
  const std::size_t axes = call.x.sizes.size();
  if (axes < 3 || axes > 5) core::refuse("x has {} axes: it must have 3, 4 or 5", axes);
  const auto require = [&](std::string_view what, const Numbers& numbers, std::size_t count) {
    if (numbers.size() != count) {
      core::refuse("{} is {}: with x of {}, it must have {} entries", what, core::quote(join_sizes(numbers)),
                   join_sizes(call.x.sizes), count);
    }
  };
  require("the shape of w", call.w.sizes, axes);
  require("the shape of y", call.y.sizes, axes);
  require("the stride of x", call.x.strides, axes);
  require("the stride of y", call.y.strides, axes);
  if (!call.w.strides.empty()) require("the stride of w", call.w.strides, axes);
  require("stride", call.stride, axes - 2);
  require("dilation", call.dilation, axes - 2);
  require("pad", call.pad, axes - 2);
  require("the far pad", call.pad_end, axes - 2);
}

// The channels decide: older graphs leave groupCount out.
Index groups_of(const CudnnCall& call) {
  const Index c = call.x.sizes[1], per_group = call.w.sizes[1];
  if (per_group < 1 || c % per_group != 0 || (call.groups != 1 && call.groups != c / per_group)) {
    core::refuse("w is {} and groupCount is {}: they must cover the {} channels of x", join_sizes(call.w.sizes),
                 call.groups, c);
  }
  return c / per_group;
}

Numbers strides_in(core::Problem problem, core::Layout layout, core::Tensor tensor) {
  problem.layout = layout;
  return core::in_rank(core::view_of(problem, tensor).strides, problem.rank);
}

// A name for the layout if all three tensors are packed in it, else their strides.
Settings layout_of(const CudnnCall& call, const core::Problem& problem) {
  std::array tensors{call.x, call.w, call.y};
  if (call.w.strides.empty()) {
    const auto format = call.filter_is_channels_last ? core::Layout::last : core::Layout::first;
    tensors[1].strides = strides_in(problem, format, core::Tensor::w);
  }
  const auto is_packed_in = [&](core::Layout layout) {
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const Numbers packed = strides_in(problem, layout, core::kTensors[i]);
      for (std::size_t axis = 0; axis < packed.size(); ++axis) {
        if (tensors[i].sizes[axis] > 1 && tensors[i].strides[axis] != packed[axis]) return false;
      }
    }
    return true;
  };
  if (is_packed_in(core::Layout::first)) return {{"layout", "first"}};
  if (is_packed_in(core::Layout::last)) return {{"layout", "last"}};
  return {{"x_strides", join_sizes(tensors[0].strides)},
          {"w_strides", join_sizes(tensors[1].strides)},
          {"y_strides", join_sizes(tensors[2].strides)}};
}

}  // namespace

Settings settings_of(const CudnnCall& call) {
  check_ranks(call);
  Settings settings{{"n", std::to_string(call.x.sizes[0])},
                    {"c", std::to_string(call.x.sizes[1])},
                    {"k", std::to_string(call.w.sizes[0])},
                    {"groups", std::to_string(groups_of(call))},
                    {"input", join_sizes(std::span(call.x.sizes).subspan(2))},
                    {"filter", join_sizes(std::span(call.w.sizes).subspan(2))},
                    {"stride", join_sizes(call.stride)},
                    {"dilation", join_sizes(call.dilation)},
                    {"pad", join_sizes(call.pad)},
                    {"pad_end", join_sizes(call.pad_end)},
                    {"bias", call.bias ? "1" : "0"},
                    {"dtype", dtype_of(call)},
                    {"passes", std::string(1, call.pass)}};
  const core::Problem problem = core::parse_layer(settings).passes.front();
  const Numbers y_sizes = core::in_rank(core::view_of(problem, core::Tensor::y).sizes, problem.rank);
  if (call.y.sizes != y_sizes) {
    core::refuse("y is {}, but this convolution gives {}", join_sizes(call.y.sizes), join_sizes(y_sizes));
  }
  for (core::Setting& setting : layout_of(call, problem)) settings.push_back(std::move(setting));
  return settings;
}

}  // namespace haloconv::formats
