#pragma once

#include <cstddef>
#include <cstdint>

// The part of cuDNN's interface that the shim uses, which is the same in cuDNN 8 and 9. Handles and descriptors are
// void*, and enumerations int. tests/cudnn_shim compares it with cudnn.h where that is installed.
namespace haloconv::cudnn {

inline constexpr int kFloat = 0, kDouble = 1, kHalf = 2, kBfloat16 = 9;
inline constexpr int kNchw = 0, kNhwc = 1;
inline constexpr int kConvolution = 0, kCrossCorrelation = 1;
inline constexpr int kFmaMath = 3;
inline constexpr int kRelu = 1, kIdentity = 5;
inline constexpr int kPropagateNan = 1;
inline constexpr int kMostAxes = 8;
inline constexpr int kNotInitialized9 = 1001, kExecutionFailed9 = 5000, kExecutionFailed8 = 8;

// X(function, result, parameters)
#define HALOCONV_CUDNN_FUNCTIONS(X)                                                                                  \
  X(cudnnGetVersion, std::size_t, ())                                                                                \
  X(cudnnGetStream, int, (void*, void**))                                                                            \
  X(cudnnGetTensorNdDescriptor, int, (void*, int, int*, int*, int*, int*))                                           \
  X(cudnnGetFilterNdDescriptor, int, (void*, int, int*, int*, int*, int*))                                           \
  X(cudnnGetConvolutionNdDescriptor, int, (void*, int, int*, int*, int*, int*, int*, int*))                          \
  X(cudnnGetConvolutionGroupCount, int, (void*, int*))                                                               \
  X(cudnnGetConvolutionMathType, int, (void*, int*))                                                                 \
  X(cudnnGetActivationDescriptor, int, (void*, int*, int*, double*))                                                 \
  X(cudnnBackendCreateDescriptor, int, (int, void**))                                                                \
  X(cudnnBackendDestroyDescriptor, int, (void*))                                                                     \
  X(cudnnBackendSetAttribute, int, (void*, int, int, std::int64_t, const void*))                                     \
  X(cudnnBackendGetAttribute, int, (void*, int, int, std::int64_t, std::int64_t*, void*))                            \
  X(cudnnBackendExecute, int, (void*, void*, void*))                                                                 \
  X(cudnnFindConvolutionForwardAlgorithm, int, HALOCONV_CUDNN_FIND_PARAMETERS)                                       \
  X(cudnnFindConvolutionForwardAlgorithmEx, int, HALOCONV_CUDNN_FIND_EX_PARAMETERS)                                  \
  X(cudnnFindConvolutionBackwardDataAlgorithm, int, HALOCONV_CUDNN_FIND_PARAMETERS)                                  \
  X(cudnnFindConvolutionBackwardDataAlgorithmEx, int, HALOCONV_CUDNN_FIND_EX_PARAMETERS)                             \
  X(cudnnFindConvolutionBackwardFilterAlgorithm, int, HALOCONV_CUDNN_FIND_PARAMETERS)                                \
  X(cudnnFindConvolutionBackwardFilterAlgorithmEx, int, HALOCONV_CUDNN_FIND_EX_PARAMETERS)                           \
  X(cudnnConvolutionForward, int, HALOCONV_CUDNN_PASS_PARAMETERS)                                                    \
  X(cudnnConvolutionBackwardData, int, HALOCONV_CUDNN_PASS_PARAMETERS)                                               \
  X(cudnnConvolutionBackwardFilter, int, HALOCONV_CUDNN_PASS_PARAMETERS)                                             \
  X(cudnnConvolutionBiasActivationForward, int,                                                                      \
    (void*, const void*, void*, const void*, void*, const void*, void*, int, void*, std::size_t, const void*, void*, \
     const void*, void*, const void*, void*, void*, void*))

#define HALOCONV_CUDNN_PASS_PARAMETERS                                                                             \
  (void*, const void*, void*, const void*, void*, const void*, void*, int, void*, std::size_t, const void*, void*, \
   void*)

#define HALOCONV_CUDNN_FIND_PARAMETERS (void*, void*, void*, void*, void*, int, int*, void*)
#define HALOCONV_CUDNN_FIND_EX_PARAMETERS \
  (void*, void*, const void*, void*, const void*, void*, void*, void*, int, int*, void*, void*, std::size_t)

struct Library {
#define HALOCONV_MEMBER(name, Result, parameters) Result(*name) parameters = nullptr;  // NOLINT(*-parentheses)
  HALOCONV_CUDNN_FUNCTIONS(HALOCONV_MEMBER)
#undef HALOCONV_MEMBER
};

// The cuDNN that the program has loaded. Null if there is none.
const Library* real();

}  // namespace haloconv::cudnn
