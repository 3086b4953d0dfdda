#include "cudnn_peer/peer.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "cuda/driver.hpp"
#include "cuda/gpu.hpp"
#include "cudnn_peer/backend.hpp"
#include "cudnn_shim/cudnn.hpp"

namespace haloconv::cudnn {
namespace {

using backend::Descriptor;
using core::DType;
using core::Index;
using core::Pass;

// As many as PyTorch's autotuning tries.
constexpr int kEnginesTried = 10;
constexpr int kMostConfigs = 128, kMostNotes = 32;
constexpr std::array<Index, 3> kIds{'x', 'w', 'y'};

// The problem as an ordinary convolution: a transposed layer has its x and y exchanged.
struct Operation {
  Pass pass;
  std::array<core::View, 3> views;  // x, w and y.
  std::array<const void*, 3> pointers;
};

Operation operation_of(const core::Problem& problem, const core::Arguments& arguments) {
  using core::Tensor;
  Operation operation{problem.pass,
                      {view_of(problem, Tensor::x), view_of(problem, Tensor::w), view_of(problem, Tensor::y)},
                      {arguments.x, arguments.w, arguments.y}};
  operation.pointers[problem.pass == Pass::forward         ? 2
                     : problem.pass == Pass::data_gradient ? 0
                                                           : 1] = arguments.output;
  if (problem.transposed) {
    std::swap(operation.views[0], operation.views[2]);
    std::swap(operation.pointers[0], operation.pointers[2]);
    operation.pass = core::lower(problem).pass;
  }
  return operation;
}

// cuDNN has no 1D convolution, so that is run as 2D.
int rank_of(const core::Problem& problem) { return std::max(problem.rank, 2); }

Descriptor describe_tensor(const core::Problem& problem, const core::View& view, Index id) {
  const auto used = [&](const core::Strides& all) {
    std::vector<Index> values{all[0], all[1]};
    values.insert(values.end(), all.end() - rank_of(problem), all.end());
    return values;
  };
  std::vector<Index> sizes = used(view.sizes), strides = used(view.strides);
  if (problem.rank == 1) strides[2] = sizes[3] * strides[3];
  constexpr int kTypes[] = {kHalf, kBfloat16, kFloat, kFloat, kDouble};
  return Descriptor(backend::kTensor)
      .set(backend::kTensorType, backend::kDataType, kTypes[static_cast<int>(problem.dtype)])
      .set_list<Index>(backend::kTensorSizes, backend::kInt64Type, sizes)
      .set_list<Index>(backend::kTensorStrides, backend::kInt64Type, strides)
      .set(backend::kTensorId, backend::kInt64Type, id)
      .set(backend::kTensorAlignment, backend::kInt64Type, Index{problem.align})
      .finalize();
}

Descriptor describe_convolution(const core::Problem& problem) {
  const auto used = [&](const core::Axes& all) { return std::span<const Index>(all).last(rank_of(problem)); };
  return Descriptor(backend::kConvolution)
      .set(backend::kComputeType, backend::kDataType, problem.dtype == DType::f64 ? kDouble : kFloat)
      .set(backend::kMode, backend::kModeType, kCrossCorrelation)
      .set(backend::kRank, backend::kInt64Type, Index{rank_of(problem)})
      .set_list(backend::kPad, backend::kInt64Type, used(problem.pad))
      .set_list(backend::kPadEnd, backend::kInt64Type, used(problem.pad_end))
      .set_list(backend::kFilterStrides, backend::kInt64Type, used(problem.stride))
      .set_list(backend::kDilations, backend::kInt64Type, used(problem.dilation))
      .finalize();
}

Descriptor describe_graph(const core::Problem& problem, const Operation& operation, void* handle) {
  using namespace backend;
  const PassNames& names = kPassNames[static_cast<int>(operation.pass)];
  Descriptor node(names.kind);
  node.set(names.convolution, describe_convolution(problem));
  for (int i = 0; i < 3; ++i) node.set(names.tensors[i], describe_tensor(problem, operation.views[i], kIds[i]));
  if (problem.dtype == DType::f64) {
    node.set(names.alpha, kDoubleType, 1.0).set(names.beta, kDoubleType, 0.0);
  } else {
    node.set(names.alpha, kFloatType, 1.0F).set(names.beta, kFloatType, 0.0F);
  }
  return Descriptor(kGraph).set(kGraphOperations, node.finalize()).set(kGraphHandle, kHandleType, handle).finalize();
}

// An engine may not buy speed with precision that the problem does not give up.
bool keeps_precision(const Descriptor& config, DType dtype) {
  const Descriptor engine = config.get_parts(backend::kConfigEngine, backend::kEngine, 1).at(0);
  return std::ranges::none_of(engine.get<int>(backend::kEngineNotes, backend::kNoteType, kMostNotes), [&](int note) {
    return note == backend::kNarrowsInputs || (note == backend::kUsesTensorCores && dtype == DType::f32);
  });
}

// The likely fastest first.
std::vector<Descriptor> configs_for(const Descriptor& graph) {
  std::vector<Descriptor> configs;
  for (const int mode : {backend::kInstant, backend::kFallback}) {
    try {
      std::ranges::copy(Descriptor(backend::kHeuristic)
                            .set(backend::kHeuristicGraph, graph)
                            .set(backend::kHeuristicMode, backend::kHeuristicType, mode)
                            .finalize()
                            .get_parts(backend::kHeuristicResults, backend::kConfig, kMostConfigs),
                        std::back_inserter(configs));
    } catch (const backend::Refusal&) {
      // The other list may still serve.
    }
  }
  return configs;
}

double time_config(const Descriptor& config, const Operation& operation, int ordinal, void* handle) {
  using namespace backend;
  const Descriptor plan = Descriptor(kPlan).set(kPlanHandle, kHandleType, handle).set(kPlanConfig, config).finalize();
  const cuda::DeviceMemory workspace(ordinal, plan.get<Index>(kPlanWorkspace, kInt64Type, 1).at(0));
  const Descriptor pack = Descriptor(kPack)
                              .set_list<Index>(kPackIds, kInt64Type, kIds)
                              .set_list<const void*>(kPackPointers, kPointerType, operation.pointers)
                              .set(kPackWorkspace, kPointerType, workspace.data())
                              .finalize();
  return cuda::time_on_gpu(ordinal, [&](void* stream) {
    require(library()->cudnnSetStream(handle, stream));
    const int status = library()->cudnnBackendExecute(handle, plan.handle(), pack.handle());
    library()->cudnnSetStream(handle, nullptr);  // The stream does not outlive the timing.
    require(status);
  });
}

std::optional<double> fastest(const core::Problem& problem, const Operation& operation, int ordinal, void* handle) {
  std::optional<double> best;
  int tried = 0;
  for (const Descriptor& config : configs_for(describe_graph(problem, operation, handle))) {
    try {
      if (!keeps_precision(config, problem.dtype)) continue;
      const double time = time_config(config, operation, ordinal, handle);
      best = std::min(time, best.value_or(time));
      if (++tried == kEnginesTried) break;
    } catch (const backend::Refusal&) {
      // Heuristics offer engines that then turn the problem down.
    } catch (const core::Error& error) {
      if (error.failure() != core::Failure::out_of_memory) throw;
    }
  }
  return best;
}

}  // namespace

bool is_installed() { return backend::library() != nullptr; }

std::optional<double> time_cudnn(const core::Problem& problem, int ordinal, const core::Arguments& arguments) {
  if (problem.pass == Pass::bias_gradient || problem.n == 0 || !is_installed()) return std::nullopt;
  const cuda::DeviceScope scope(ordinal);
  try {
    void* handle = nullptr;
    backend::require(backend::library()->cudnnCreate(&handle));
    const cuda::Owned owner(handle, backend::library()->cudnnDestroy);
    return fastest(problem, operation_of(problem, arguments), ordinal, handle);
  } catch (const backend::Refusal&) {
    return std::nullopt;
  }
}

}  // namespace haloconv::cudnn
