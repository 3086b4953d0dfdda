#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <vector>

// The part of cuDNN's graph interface that we use. It is what PyTorch calls, and it reaches engines that the older
// interface does not. tests/cudnn_shim compares these declarations with cudnn.h where that is installed.
namespace haloconv::cudnn::backend {

// X(our name, cuDNN's, value)
#define HALOCONV_CUDNN_BACKEND_CONSTANTS(X)                                        \
  X(kHandleType, TYPE_HANDLE, 0)                                                   \
  X(kDataType, TYPE_DATA_TYPE, 1)                                                  \
  X(kInt64Type, TYPE_INT64, 3)                                                     \
  X(kFloatType, TYPE_FLOAT, 4)                                                     \
  X(kDoubleType, TYPE_DOUBLE, 5)                                                   \
  X(kPointerType, TYPE_VOID_PTR, 6)                                                \
  X(kModeType, TYPE_CONVOLUTION_MODE, 7)                                           \
  X(kHeuristicType, TYPE_HEUR_MODE, 8)                                             \
  X(kNoteType, TYPE_NUMERICAL_NOTE, 11)                                            \
  X(kDescriptorType, TYPE_BACKEND_DESCRIPTOR, 15)                                  \
  X(kConvolution, BACKEND_CONVOLUTION_DESCRIPTOR, 1)                               \
  X(kEngine, BACKEND_ENGINE_DESCRIPTOR, 2)                                         \
  X(kConfig, BACKEND_ENGINECFG_DESCRIPTOR, 3)                                      \
  X(kHeuristic, BACKEND_ENGINEHEUR_DESCRIPTOR, 4)                                  \
  X(kPlan, BACKEND_EXECUTION_PLAN_DESCRIPTOR, 5)                                   \
  X(kForward, BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, 10)                \
  X(kBackwardFilter, BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR, 11) \
  X(kBackwardData, BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR, 12)     \
  X(kGraph, BACKEND_OPERATIONGRAPH_DESCRIPTOR, 15)                                 \
  X(kPack, BACKEND_VARIANT_PACK_DESCRIPTOR, 16)                                    \
  X(kTensor, BACKEND_TENSOR_DESCRIPTOR, 17)                                        \
  X(kComputeType, ATTR_CONVOLUTION_COMP_TYPE, 100)                                 \
  X(kMode, ATTR_CONVOLUTION_CONV_MODE, 101)                                        \
  X(kDilations, ATTR_CONVOLUTION_DILATIONS, 102)                                   \
  X(kFilterStrides, ATTR_CONVOLUTION_FILTER_STRIDES, 103)                          \
  X(kPadEnd, ATTR_CONVOLUTION_POST_PADDINGS, 104)                                  \
  X(kPad, ATTR_CONVOLUTION_PRE_PADDINGS, 105)                                      \
  X(kRank, ATTR_CONVOLUTION_SPATIAL_DIMS, 106)                                     \
  X(kHeuristicMode, ATTR_ENGINEHEUR_MODE, 200)                                     \
  X(kHeuristicGraph, ATTR_ENGINEHEUR_OPERATION_GRAPH, 201)                         \
  X(kHeuristicResults, ATTR_ENGINEHEUR_RESULTS, 202)                               \
  X(kConfigEngine, ATTR_ENGINECFG_ENGINE, 300)                                     \
  X(kPlanHandle, ATTR_EXECUTION_PLAN_HANDLE, 400)                                  \
  X(kPlanConfig, ATTR_EXECUTION_PLAN_ENGINE_CONFIG, 401)                           \
  X(kPlanWorkspace, ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 402)                       \
  X(kForwardAlpha, ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 700)                  \
  X(kForwardBeta, ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 701)                    \
  X(kForwardConvolution, ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, 702)        \
  X(kForwardW, ATTR_OPERATION_CONVOLUTION_FORWARD_W, 703)                          \
  X(kForwardX, ATTR_OPERATION_CONVOLUTION_FORWARD_X, 704)                          \
  X(kForwardY, ATTR_OPERATION_CONVOLUTION_FORWARD_Y, 705)                          \
  X(kDataAlpha, ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, 706)                    \
  X(kDataBeta, ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA, 707)                      \
  X(kDataConvolution, ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, 708)          \
  X(kDataW, ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, 709)                            \
  X(kDataX, ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, 710)                           \
  X(kDataY, ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, 711)                           \
  X(kFilterAlpha, ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, 712)                \
  X(kFilterBeta, ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA, 713)                  \
  X(kFilterConvolution, ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, 714)      \
  X(kFilterW, ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, 715)                       \
  X(kFilterX, ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, 716)                        \
  X(kFilterY, ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, 717)                       \
  X(kGraphHandle, ATTR_OPERATIONGRAPH_HANDLE, 800)                                 \
  X(kGraphOperations, ATTR_OPERATIONGRAPH_OPS, 801)                                \
  X(kTensorAlignment, ATTR_TENSOR_BYTE_ALIGNMENT, 900)                             \
  X(kTensorType, ATTR_TENSOR_DATA_TYPE, 901)                                       \
  X(kTensorSizes, ATTR_TENSOR_DIMENSIONS, 902)                                     \
  X(kTensorStrides, ATTR_TENSOR_STRIDES, 903)                                      \
  X(kTensorId, ATTR_TENSOR_UNIQUE_ID, 906)                                         \
  X(kPackIds, ATTR_VARIANT_PACK_UNIQUE_IDS, 1000)                                  \
  X(kPackPointers, ATTR_VARIANT_PACK_DATA_POINTERS, 1001)                          \
  X(kPackWorkspace, ATTR_VARIANT_PACK_WORKSPACE, 1003)                             \
  X(kEngineNotes, ATTR_ENGINE_NUMERICAL_NOTE, 1303)                                \
  X(kInstant, HEUR_MODE_INSTANT, 0)                                                \
  X(kFallback, HEUR_MODE_FALLBACK, 2)                                              \
  X(kUsesTensorCores, NUMERICAL_NOTE_TENSOR_CORE, 0)                               \
  X(kNarrowsInputs, NUMERICAL_NOTE_DOWN_CONVERT_INPUTS, 1)

#define HALOCONV_CONSTANT(name, theirs, value) inline constexpr int name = value;
HALOCONV_CUDNN_BACKEND_CONSTANTS(HALOCONV_CONSTANT)
#undef HALOCONV_CONSTANT

// X(function, result, parameters)
#define HALOCONV_CUDNN_BACKEND_FUNCTIONS(X)                                               \
  X(cudnnCreate, int, (void**))                                                           \
  X(cudnnDestroy, int, (void*))                                                           \
  X(cudnnSetStream, int, (void*, void*))                                                  \
  X(cudnnBackendCreateDescriptor, int, (int, void**))                                     \
  X(cudnnBackendDestroyDescriptor, int, (void*))                                          \
  X(cudnnBackendSetAttribute, int, (void*, int, int, std::int64_t, const void*))          \
  X(cudnnBackendGetAttribute, int, (void*, int, int, std::int64_t, std::int64_t*, void*)) \
  X(cudnnBackendFinalize, int, (void*))                                                   \
  X(cudnnBackendExecute, int, (void*, void*, void*))

struct Library {
#define HALOCONV_MEMBER(name, Result, parameters) Result(*name) parameters = nullptr;  // NOLINT(*-parentheses)
  HALOCONV_CUDNN_BACKEND_FUNCTIONS(HALOCONV_MEMBER)
#undef HALOCONV_MEMBER
};

// Null if none is installed.
const Library* library();

struct Refusal : std::runtime_error {
  using runtime_error::runtime_error;
};
// Throws a Refusal unless the status is success.
void require(int status);

class Descriptor {
 public:
  explicit Descriptor(int kind);

  template <class T>
  Descriptor& set(int attribute, int type, const T& value) {
    return set_bytes(attribute, type, 1, &value);
  }
  template <class T>
  Descriptor& set_list(int attribute, int type, std::span<const T> values) {
    return set_bytes(attribute, type, std::ssize(values), values.data());
  }
  // cuDNN may keep a pointer to the part, so this keeps the part.
  Descriptor& set(int attribute, const Descriptor& part);
  Descriptor& finalize();

  template <class T>
  std::vector<T> get(int attribute, int type, std::int64_t most) const {
    std::vector<T> values(most);
    values.resize(get_bytes(attribute, type, most, values.data()));
    return values;
  }
  std::vector<Descriptor> get_parts(int attribute, int kind, std::int64_t most) const;

  void* handle() const { return handle_.get(); }

 private:
  Descriptor& set_bytes(int attribute, int type, std::int64_t count, const void* values);
  std::int64_t get_bytes(int attribute, int type, std::int64_t most, void* values) const;

  std::vector<Descriptor> parts_;
  std::shared_ptr<void> handle_;
};

}  // namespace haloconv::cudnn::backend
