#pragma once

// The constants of cuDNN's graph interface that the shim and the benchmark use. tests/cudnn_shim compares them with
// cudnn.h where that is installed.
namespace haloconv::cudnn::backend {

// X(our name, cuDNN's, value)
#define HALOCONV_CUDNN_BACKEND_CONSTANTS(X)                                        \
  X(kHandleType, TYPE_HANDLE, 0)                                                   \
  X(kDataType, TYPE_DATA_TYPE, 1)                                                  \
  X(kBooleanType, TYPE_BOOLEAN, 2)                                                 \
  X(kInt64Type, TYPE_INT64, 3)                                                     \
  X(kFloatType, TYPE_FLOAT, 4)                                                     \
  X(kDoubleType, TYPE_DOUBLE, 5)                                                   \
  X(kPointerType, TYPE_VOID_PTR, 6)                                                \
  X(kModeType, TYPE_CONVOLUTION_MODE, 7)                                           \
  X(kHeuristicType, TYPE_HEUR_MODE, 8)                                             \
  X(kNanType, TYPE_NAN_PROPOGATION, 10)                                            \
  X(kNoteType, TYPE_NUMERICAL_NOTE, 11)                                            \
  X(kPointwiseModeType, TYPE_POINTWISE_MODE, 14)                                   \
  X(kDescriptorType, TYPE_BACKEND_DESCRIPTOR, 15)                                  \
  X(kReorderingType, TYPE_TENSOR_REORDERING_MODE, 20)                              \
  X(kPointwise, BACKEND_POINTWISE_DESCRIPTOR, 0)                                   \
  X(kConvolution, BACKEND_CONVOLUTION_DESCRIPTOR, 1)                               \
  X(kEngine, BACKEND_ENGINE_DESCRIPTOR, 2)                                         \
  X(kConfig, BACKEND_ENGINECFG_DESCRIPTOR, 3)                                      \
  X(kHeuristic, BACKEND_ENGINEHEUR_DESCRIPTOR, 4)                                  \
  X(kPlan, BACKEND_EXECUTION_PLAN_DESCRIPTOR, 5)                                   \
  X(kForward, BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, 10)                \
  X(kBackwardFilter, BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR, 11) \
  X(kBackwardData, BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR, 12)     \
  X(kPointwiseOperation, BACKEND_OPERATION_POINTWISE_DESCRIPTOR, 13)               \
  X(kGraph, BACKEND_OPERATIONGRAPH_DESCRIPTOR, 15)                                 \
  X(kPack, BACKEND_VARIANT_PACK_DESCRIPTOR, 16)                                    \
  X(kTensor, BACKEND_TENSOR_DESCRIPTOR, 17)                                        \
  X(kPointwiseMode, ATTR_POINTWISE_MODE, 0)                                        \
  X(kPointwisePrecision, ATTR_POINTWISE_MATH_PREC, 1)                              \
  X(kPointwiseNan, ATTR_POINTWISE_NAN_PROPAGATION, 2)                              \
  X(kReluCeiling, ATTR_POINTWISE_RELU_UPPER_CLIP, 4)                               \
  X(kReluSlope, ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE, 5)                           \
  X(kSwishBeta, ATTR_POINTWISE_SWISH_BETA, 8)                                      \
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
  X(kPointwiseOf, ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, 750)                     \
  X(kPointwiseX, ATTR_OPERATION_POINTWISE_XDESC, 751)                              \
  X(kPointwiseB, ATTR_OPERATION_POINTWISE_BDESC, 752)                              \
  X(kPointwiseY, ATTR_OPERATION_POINTWISE_YDESC, 753)                              \
  X(kPointwiseXScale, ATTR_OPERATION_POINTWISE_ALPHA1, 754)                        \
  X(kPointwiseBScale, ATTR_OPERATION_POINTWISE_ALPHA2, 755)                        \
  X(kGraphHandle, ATTR_OPERATIONGRAPH_HANDLE, 800)                                 \
  X(kGraphOperations, ATTR_OPERATIONGRAPH_OPS, 801)                                \
  X(kTensorAlignment, ATTR_TENSOR_BYTE_ALIGNMENT, 900)                             \
  X(kTensorType, ATTR_TENSOR_DATA_TYPE, 901)                                       \
  X(kTensorSizes, ATTR_TENSOR_DIMENSIONS, 902)                                     \
  X(kTensorStrides, ATTR_TENSOR_STRIDES, 903)                                      \
  X(kTensorVector, ATTR_TENSOR_VECTOR_COUNT, 904)                                  \
  X(kTensorVectorAxis, ATTR_TENSOR_VECTORIZED_DIMENSION, 905)                      \
  X(kTensorId, ATTR_TENSOR_UNIQUE_ID, 906)                                         \
  X(kTensorIsVirtual, ATTR_TENSOR_IS_VIRTUAL, 907)                                 \
  X(kPackIds, ATTR_VARIANT_PACK_UNIQUE_IDS, 1000)                                  \
  X(kPackPointers, ATTR_VARIANT_PACK_DATA_POINTERS, 1001)                          \
  X(kPackWorkspace, ATTR_VARIANT_PACK_WORKSPACE, 1003)                             \
  X(kEngineGraph, ATTR_ENGINE_OPERATION_GRAPH, 1300)                               \
  X(kEngineNotes, ATTR_ENGINE_NUMERICAL_NOTE, 1303)                                \
  X(kAdd, POINTWISE_ADD, 0)                                                        \
  X(kReluMode, POINTWISE_RELU_FWD, 100)                                            \
  X(kGelu, POINTWISE_GELU_FWD, 104)                                                \
  X(kSwish, POINTWISE_SWISH_FWD, 106)                                              \
  X(kGeluTanh, POINTWISE_GELU_APPROX_TANH_FWD, 107)                                \
  X(kInstant, HEUR_MODE_INSTANT, 0)                                                \
  X(kFallback, HEUR_MODE_FALLBACK, 2)                                              \
  X(kUsesTensorCores, NUMERICAL_NOTE_TENSOR_CORE, 0)                               \
  X(kNarrowsInputs, NUMERICAL_NOTE_DOWN_CONVERT_INPUTS, 1)

#define HALOCONV_CONSTANT(name, theirs, value) inline constexpr int name = value;
HALOCONV_CUDNN_BACKEND_CONSTANTS(HALOCONV_CONSTANT)
#undef HALOCONV_CONSTANT

// The kind of a convolution's operation, and its attributes.
struct PassNames {
  int kind, alpha, beta, convolution, tensors[3];  // x, w and y.
};
// In the order of haloconv_pass.
inline constexpr PassNames kPassNames[] = {
    {kForward, kForwardAlpha, kForwardBeta, kForwardConvolution, {kForwardX, kForwardW, kForwardY}},
    {kBackwardData, kDataAlpha, kDataBeta, kDataConvolution, {kDataX, kDataW, kDataY}},
    {kBackwardFilter, kFilterAlpha, kFilterBeta, kFilterConvolution, {kFilterX, kFilterW, kFilterY}}};

}  // namespace haloconv::cudnn::backend
