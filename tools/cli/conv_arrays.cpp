#include "cli/conv_arrays.hpp"

#include <algorithm>

#include "core/precision.hpp"
#include "core/problem_text.hpp"
#include "core/rank.hpp"
#include "formats/text.hpp"

namespace haloconv::cli {
namespace {

using core::Index;
using core::Pass;
using core::Tensor;
using formats::shape_text;

Pass pass_of(const std::string& text) {
  constexpr std::array<std::string_view, 4> kNames{"forward", "data", "weight", "bias"};
  for (std::size_t i = 0; i < kNames.size(); ++i) {
    if (text == kNames[i] || text == kNames[i].substr(0, 1)) return static_cast<Pass>(i);
  }
  core::refuse("--pass is {}: it must be forward, data, weight or bias", core::quote(text));
}

void check_flags(const ConvOptions& options, Pass pass) {
  const auto require = [&](std::string_view flag, const std::string& value, bool needed, bool allowed) {
    if (needed && value.empty()) core::refuse("{} is missing: --pass {} needs it", flag, options.pass);
    if (!allowed && !value.empty())
      core::refuse("{} is {}: --pass {} has no use for it", flag, core::quote(value), options.pass);
  };
  const bool data = pass == Pass::data_gradient, weight = pass == Pass::weight_gradient,
             bias = pass == Pass::bias_gradient;
  require("--grad-output", options.grad_output, pass != Pass::forward, pass != Pass::forward);
  require("--input", options.input, core::reads(pass, Tensor::x), !bias);
  require("--weight", options.weight, core::reads(pass, Tensor::w), !bias);
  require("--bias", options.bias, false, pass == Pass::forward);
  require("--residual", options.residual, false, pass == Pass::forward);
  require("--activation", options.keys.at("activation"), false, pass == Pass::forward);
  require("--input-size", options.input_size, false, data);
  require("--filter-size", options.filter_size, false, weight);
  if (data && options.input.empty() == options.input_size.empty()) {
    core::refuse("the data gradient takes its shape from --input or --input-size: give one of them");
  }
  if (weight && options.weight.empty() == options.filter_size.empty()) {
    core::refuse("the weight gradient takes its shape from --weight or --filter-size: give one of them");
  }
}

std::optional<NamedArray> read_array(std::string_view flag, const std::string& path) {
  if (path.empty()) return std::nullopt;
  return NamedArray{formats::locate_errors([&] { return formats::read_npy(path); }, [&] { return flag; }),
                    fmt::format("{} {}", flag, path)};
}

void check_ranks(const ConvArrays& arrays, const NamedArray& leader) {
  if (leader.shape.size() < 3 || leader.shape.size() > 5) {
    core::refuse("{} has shape {}: it must have batch, channels and 1, 2 or 3 spatial axes", leader.origin,
                 shape_text(leader.shape));
  }
  for (const auto* array : {&arrays.x, &arrays.w, &arrays.y}) {
    if (*array && (*array)->shape.size() != leader.shape.size()) {
      core::refuse("{} has shape {}, and {} has shape {}: their ranks must agree", (*array)->origin,
                   shape_text((*array)->shape), leader.origin, shape_text(leader.shape));
    }
  }
}

// Integers are never rounded unasked: with any among the operands, the type is at least what NumPy promotes them to.
std::string_view dtype_for(const ConvArrays& arrays, const NamedArray& leader, Pass pass) {
  int bytes = leader.kind == 'f' ? leader.item_bytes : 4, promoted = 0;
  bool has_integers = false;
  const auto include = [&](const std::optional<NamedArray>& array) {
    if (!array) return;
    has_integers |= array->kind != 'f';
    promoted = std::max(promoted, array->kind == 'f' ? array->item_bytes : 2 * array->item_bytes);
  };
  if (core::reads(pass, Tensor::x)) include(arrays.x);
  if (core::reads(pass, Tensor::w)) include(arrays.w);
  for (const auto* array : {&arrays.y, &arrays.bias, &arrays.residual}) include(*array);
  if (has_integers) bytes = std::max(bytes, promoted);
  return bytes == 2 ? "f16" : bytes == 4 ? "f32" : "f64";
}

std::string spatial_text(const formats::NpyArray& array) { return core::join_sizes(std::span(array.shape).subspan(2)); }

// Axes may be joined by commas too.
std::string axes_text(const std::string& key, std::string text, std::size_t rank) {
  if (key == "pad" && core::lower_case(text) == "same") return text;
  std::replace(text.begin(), text.end(), ',', 'x');
  const std::size_t given = std::count(text.begin(), text.end(), 'x') + 1;
  if (given != 1 && given != rank) {
    core::refuse("{} is {}: it must be one number, or one for each of the {} spatial axes", key, core::quote(text),
                 rank);
  }
  return text;
}

// All channels of one side of the layer, from the filter.
Index channels_in_filter(const NamedArray& w, bool leading_axis, Index groups) {
  Index channels = 0;
  if (leading_axis) return w.shape[0];
  if (__builtin_mul_overflow(w.shape[1], groups, &channels))
    core::refuse("groups is {}: the channels overflow 64 bits", groups);
  return channels;
}

Keys keys_of(const ConvOptions& options, const ConvArrays& arrays, const NamedArray& leader, Pass pass) {
  Keys keys = options.keys;
  std::erase_if(keys, [](const auto& entry) { return entry.second.empty(); });
  keys.emplace("dtype", dtype_for(arrays, leader, pass));
  keys["n"] = std::to_string(leader.shape[0]);
  keys["passes"] = std::string(1, core::letter(pass));
  if (pass == Pass::bias_gradient) {
    // It is a sum over the gradient of the output, whatever the layer was.
    Keys sum{{"c", "1"}, {"k", std::to_string(leader.shape[1])}, {"input", spatial_text(leader)}, {"filter", "1"}};
    for (const char* key : {"dtype", "layout", "n", "passes"}) sum.insert(keys.extract(key));
    return sum;
  }
  const Index groups = keys.contains("groups") ? core::parse_integer("groups", keys["groups"]) : 1;
  if (groups < 1) core::refuse("groups is {}: it must be at least 1", groups);
  keys["c"] = std::to_string(arrays.x ? arrays.x->shape[1] : channels_in_filter(*arrays.w, options.transposed, groups));
  keys["k"] =
      std::to_string(arrays.w ? channels_in_filter(*arrays.w, !options.transposed, groups) : arrays.y->shape[1]);
  keys["input"] = arrays.x ? spatial_text(*arrays.x) : options.input_size;
  keys["filter"] = arrays.w ? spatial_text(*arrays.w) : options.filter_size;
  for (const char* key : {"input", "filter", "stride", "pad", "pad_end", "dilation", "output_pad", "upsample"}) {
    if (keys.contains(key)) keys[key] = axes_text(key, keys[key], leader.shape.size() - 2);
  }
  keys["transposed"] = options.transposed ? "1" : "0";
  keys["bias"] = arrays.bias ? "1" : "0";
  keys["residual"] = arrays.residual ? "1" : "0";
  return keys;
}

void check_shapes(const ConvArrays& arrays) {
  const core::Problem& problem = arrays.problem;
  const auto require = [&](const std::optional<NamedArray>& array, const std::vector<Index>& shape,
                           std::string_view rule) {
    if (!array || array->shape == shape) return;
    core::refuse("{} has shape {}: it must be {}, {}", array->origin, shape_text(array->shape), shape_text(shape),
                 rule);
  };
  const auto shape_of = [&](Tensor tensor) {
    return core::in_rank(core::view_of(problem, tensor).sizes, problem.rank);
  };
  require(arrays.w, shape_of(Tensor::w), fmt::format("for {} input channels and groups={}", problem.c, problem.groups));
  require(arrays.x, shape_of(Tensor::x), "with the batch of --grad-output");
  require(arrays.y, shape_of(Tensor::y), "like the layer's output");
  require(arrays.residual, shape_of(Tensor::y), "like the layer's output");
  require(arrays.bias, {problem.k}, "one value for each output channel");
}

}  // namespace

ConvArrays read_conv_arrays(const ConvOptions& options) {
  const Pass pass = pass_of(options.pass);
  check_flags(options, pass);
  ConvArrays arrays{read_array("--input", options.input), read_array("--weight", options.weight),
                    read_array("--grad-output", options.grad_output), read_array("--bias", options.bias),
                    read_array("--residual", options.residual)};
  const NamedArray& leader = core::reads(pass, Tensor::x) ? *arrays.x : *arrays.y;
  check_ranks(arrays, leader);
  std::vector<core::Setting> settings;
  for (const auto& [key, value] : keys_of(options, arrays, leader, pass)) settings.push_back({key, value});
  arrays.problem = core::parse_layer(settings).passes.front();
  arrays.problem.dtype = core::permitted(arrays.problem.dtype);
  check_shapes(arrays);
  return arrays;
}

}  // namespace haloconv::cli
