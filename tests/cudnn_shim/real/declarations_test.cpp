#include <cudnn.h>
#include <gtest/gtest.h>

#include "cuda/signatures.hpp"
#include "cudnn_peer/backend.hpp"
#include "cudnn_shim/cudnn.hpp"

namespace haloconv::cudnn {
namespace {

#define HALOCONV_COMPARE(name, Result, parameters) \
  EXPECT_TRUE((signatures::kAgree<Result parameters, decltype(::name)>)) << #name;
#define HALOCONV_COMPARE_CONSTANT(name, theirs, value) EXPECT_EQ(backend::name, CUDNN_##theirs);

TEST(Declarations, OfTheShimAgreeWithCudnn) {
  HALOCONV_CUDNN_FUNCTIONS(HALOCONV_COMPARE)
  const std::pair<int, int> pairs[] = {
      {kFloat, CUDNN_DATA_FLOAT},
      {kDouble, CUDNN_DATA_DOUBLE},
      {kHalf, CUDNN_DATA_HALF},
      {kBfloat16, CUDNN_DATA_BFLOAT16},
      {kNchw, CUDNN_TENSOR_NCHW},
      {kNhwc, CUDNN_TENSOR_NHWC},
      {kConvolution, CUDNN_CONVOLUTION},
      {kCrossCorrelation, CUDNN_CROSS_CORRELATION},
      {kFmaMath, CUDNN_FMA_MATH},
      {kRelu, CUDNN_ACTIVATION_RELU},
      {kIdentity, CUDNN_ACTIVATION_IDENTITY},
      {kPropagateNan, CUDNN_PROPAGATE_NAN},
      {kMostAxes, CUDNN_DIM_MAX},
      {CUDNN_MAJOR >= 9 ? kExecutionFailed9 : kExecutionFailed8, CUDNN_STATUS_EXECUTION_FAILED},
  };
  for (const auto& pair : pairs) EXPECT_EQ(pair.first, pair.second) << "pair " << &pair - pairs;
}

TEST(Declarations, OfThePeerAgreeWithCudnn) {
  HALOCONV_CUDNN_BACKEND_FUNCTIONS(HALOCONV_COMPARE)
  HALOCONV_CUDNN_BACKEND_CONSTANTS(HALOCONV_COMPARE_CONSTANT)
}

}  // namespace
}  // namespace haloconv::cudnn
