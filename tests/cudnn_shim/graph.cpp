#include "cudnn_shim/graph.hpp"

namespace haloconv::cudnn_test {
namespace {

using namespace cudnn::backend;
using Integers = std::vector<std::int64_t>;

Node& describe_tensor(Node& node, const Tensor& tensor, int type, std::int64_t id, bool is_virtual = false) {
  return node.set(kTensorType, kDataType, type)
      .set(kTensorSizes, kInt64Type, Integers(tensor.sizes.begin(), tensor.sizes.end()))
      .set(kTensorStrides, kInt64Type, Integers(tensor.strides.begin(), tensor.strides.end()))
      .set(kTensorId, kInt64Type, id)
      .set(kTensorIsVirtual, kBooleanType, is_virtual);
}

int compute_type(const Case& spec) { return spec.type == CUDNN_DATA_DOUBLE ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT; }

}  // namespace

Graph::Graph(const Trial& trial)
    : x(kTensor),
      w(kTensor),
      sum(kTensor),
      z(kTensor),
      bias(kTensor),
      y(kTensor),
      convolution(kConvolution),
      activation(kPointwise),
      pack(kPack),
      trial_(trial) {
  const Case& spec = trial.spec;
  describe_tensor(x, trial.x, spec.type, 'x');
  describe_tensor(w, trial.w, spec.type, 'w');
  describe_tensor(sum, trial.y, compute_type(spec), 's', true);
  describe_tensor(z, trial.y, spec.type, 'z');
  describe_tensor(bias, trial.bias, spec.type, 'b');
  describe_tensor(y, trial.y, spec.type, 'y');
  const auto axes = [&](const std::vector<int>& all) {
    return Integers(all.begin(), all.begin() + std::ssize(spec.x) - 2);
  };
  convolution.set(kComputeType, kDataType, compute_type(spec))
      .set<int>(kMode, kModeType, spec.flip ? CUDNN_CONVOLUTION : CUDNN_CROSS_CORRELATION)
      .set(kPad, kInt64Type, axes(spec.pad))
      .set(kPadEnd, kInt64Type, axes(spec.pad))
      .set(kFilterStrides, kInt64Type, axes(spec.stride))
      .set(kDilations, kInt64Type, axes(spec.dilation));
  activation.set(kPointwiseMode, kPointwiseModeType, kReluMode)
      .set(kPointwisePrecision, kDataType, compute_type(spec))
      .set<int>(kPointwiseNan, kNanType, spec.keeps_nan ? CUDNN_PROPAGATE_NAN : CUDNN_NOT_PROPAGATE_NAN);
  pack.set(kPackIds, kInt64Type, Integers{'y', 'b', 'z', 'w', 'x'})
      .set(kPackPointers, kPointerType,
           std::vector{trial.y.data(), trial.bias.data(), (spec.z_is_y ? trial.y : trial.z).data(), trial.w.data(),
                       trial.x.data()});
}

void Graph::describe(Node& graph, std::deque<Node>& parts) {
  const Case& spec = trial_.spec;
  const bool fused = spec.call == 'a', activates = spec.activation != CUDNN_ACTIVATION_IDENTITY;
  std::vector<void*> operations = other_operations;
  // Each goes in front, since a graph's operations may come in any order.
  const auto operation = [&](int kind) -> Node& {
    operations.insert(operations.begin(), parts.emplace_back(kind).handle);
    return parts.back();
  };
  const auto virtual_tensor = [&](std::int64_t id) -> Node& {
    return describe_tensor(parts.emplace_back(kTensor), trial_.y, compute_type(spec), id, true);
  };
  const PassNames& names = kPassNames[spec.call == 'd' ? 1 : spec.call == 'w' ? 2 : 0];
  operation(names.kind)
      .set(names.convolution, convolution)
      .set(names.tensors[0], x)
      .set(names.tensors[1], w)
      .set(names.tensors[2], fused ? sum : y)
      .set(names.alpha, kDoubleType, spec.alpha)
      .set(names.beta, kFloatType, fused ? 0 : static_cast<float>(spec.beta));
  if (fused) {
    Node &add = parts.emplace_back(kPointwise), &blended = virtual_tensor(1),
         &biased = activates ? virtual_tensor(2) : y;
    add.set(kPointwiseMode, kPointwiseModeType, kAdd).set(kPointwisePrecision, kDataType, compute_type(spec));
    operation(kPointwiseOperation)
        .set(kPointwiseOf, add)
        .set(kPointwiseX, sum)
        .set(kPointwiseB, z)
        .set(kPointwiseY, blended)
        .set(kPointwiseBScale, kDoubleType, spec.beta);
    operation(kPointwiseOperation)
        .set(kPointwiseOf, add)
        .set(kPointwiseX, bias)
        .set(kPointwiseB, blended)
        .set(kPointwiseY, biased);
    if (activates)
      operation(kPointwiseOperation).set(kPointwiseOf, activation).set(kPointwiseX, biased).set(kPointwiseY, y);
  }
  graph.set(kGraphOperations, kDescriptorType, operations);
}

int Graph::execute(cudnnHandle_t handle) {
  Node plan(kPlan);
  {
    Node graph(kGraph), heuristic(kHeuristic), config(kConfig);
    std::deque<Node> parts;
    describe(graph, parts);
    parts.clear();
    std::int64_t count = 0;
    cudnnBackendGetAttribute(heuristic.set(kHeuristicGraph, graph).handle, kHeuristicResults, kDescriptorType, 1,
                             &count, &config.handle);
    plan.set(kPlanConfig, config.set(kEngineNotes, kNoteType, engine_note));
  }
  return cudnnBackendExecute(handle, plan.handle, pack.handle);
}

}  // namespace haloconv::cudnn_test
