#include <map>
#include <nlohmann/json.hpp>

#include "formats/cudnn_call.hpp"
#include "formats/limits.hpp"

namespace haloconv::formats {
namespace {

using nlohmann::json;

struct Operation {
  std::string_view name;
  char pass;
  const char *x, *w, *y;
};

constexpr std::array<Operation, 3> kOperations{{
    {"CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR", 'f', "X", "W", "Y"},
    {"CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR", 'd', "dX", "W", "dY"},
    {"CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR", 'w', "X", "dW", "dY"},
}};

const json& member(const json& object, const char* key) {
  if (!object.contains(key)) core::refuse("the graph lacks '{}'", key);
  return object[key];
}

core::Index integer(const json& value, const char* key) { return core::parse_integer(key, value.dump()); }

CudnnCall::Numbers numbers(const json& object, const char* key) {
  const json& list = member(object, key);
  if (list.size() > 5) core::refuse("{} has {} entries: a convolution's has at most 5", key, list.size());
  CudnnCall::Numbers result;
  for (const json& value : list) result.push_back(integer(value, key));
  return result;
}

using Tensors = std::map<std::string, const json*>;

CudnnCall call_of(const json& node, const Operation& operation, const Tensors& tensors) {
  const auto find = [&](const char* role) -> const json& {
    const std::string name = member(node, role).dump();
    if (!tensors.contains(name)) core::refuse("{} is {}: the graph has no such tensor", role, core::quote(name));
    return *tensors.at(name);
  };
  const auto tensor = [&](const char* role) {
    return CudnnCall::Tensor{numbers(find(role), "dim"), numbers(find(role), "stride")};
  };
  const bool symmetric = node.contains("pad");
  return {.pass = operation.pass,
          // An input's type: an output that feeds a fused operation is often float.
          .data_type = member(find(operation.pass == 'w' ? operation.y : operation.w), "dataType").get<std::string>(),
          .x = tensor(operation.x),
          .w = tensor(operation.w),
          .y = tensor(operation.y),
          .stride = numbers(node, "stride"),
          .dilation = numbers(node, "dilation"),
          .pad = numbers(node, symmetric ? "pad" : "pad_lower"),
          .pad_end = numbers(node, symmetric ? "pad" : "pad_upper"),
          .groups = node.contains("groupCount") ? integer(node["groupCount"], "groupCount") : 1};
}

// The parser needs no stack for nesting, but copying and printing a value do.
void check_depth(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\') {
      ++i;
    } else if (text[i] == '"') {
      in_string = !in_string;
    } else if (!in_string) {
      depth += (text[i] == '[' || text[i] == '{') - (text[i] == ']' || text[i] == '}');
    }
    if (depth > kMostJsonDepth) core::refuse("the graph's JSON is nested more than {} deep", kMostJsonDepth);
  }
}

}  // namespace

std::vector<CudnnCall> calls_in_graph(std::string_view text) {
  check_depth(text);
  std::vector<CudnnCall> calls;
  try {
    const json log = json::parse(text);
    if (!log.contains("operationGraph")) return calls;
    const json& graph = log["operationGraph"];
    Tensors tensors;
    for (const json& tensor : member(graph, "tensors")) tensors[member(tensor, "name").dump()] = &tensor;
    for (const json& node : member(graph, "nodes")) {
      const auto name = member(node, "operation").get<std::string>();
      for (const Operation& operation : kOperations) {
        if (name == operation.name) calls.push_back(call_of(node, operation, tensors));
      }
    }
  } catch (const json::parse_error& error) {
    core::refuse("the graph's JSON is damaged or cut short at its byte {}", error.byte);
  } catch (const json::exception& error) {
    core::refuse("the graph's JSON is not as cuDNN writes it: {}", core::quote(error.what()));
  }
  return calls;
}

}  // namespace haloconv::formats
