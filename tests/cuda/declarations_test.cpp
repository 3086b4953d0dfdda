#include <gtest/gtest.h>

#if __has_include(<cuda.h>)
#include <cuda.h>
#endif

#if CUDA_VERSION >= 12000

#include <cstddef>

#include "common/types.h"
#include "cuda/driver_api.hpp"
#include "cuda/signatures.hpp"

namespace haloconv::cuda::api {
namespace {

// CUDA 13 renames the timer's symbol, with the same parameters. We keep the name that CUDA 12 drivers have too.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float*, CUevent, CUevent);

#define HALOCONV_TEXT(expanded) #expanded
#define HALOCONV_COMPARE(name, suffix, parameters)  \
  EXPECT_STREQ(#name #suffix, HALOCONV_TEXT(name)); \
  EXPECT_TRUE((signatures::kAgree<Result parameters, decltype(name)>)) << #name;

TEST(Declarations, FunctionsAgreeWithTheToolkit){HALOCONV_DRIVER_FUNCTIONS(HALOCONV_COMPARE)}

TEST(Declarations, LayoutsAndConstantsAgreeWithTheToolkit) {
  const std::pair<long, long> pairs[] = {
      {sizeof(LaunchConfig), sizeof(CUlaunchConfig)},
      {offsetof(LaunchConfig, block), offsetof(CUlaunchConfig, blockDimX)},
      {offsetof(LaunchConfig, shared_bytes), offsetof(CUlaunchConfig, sharedMemBytes)},
      {offsetof(LaunchConfig, stream), offsetof(CUlaunchConfig, hStream)},
      {offsetof(LaunchConfig, attributes), offsetof(CUlaunchConfig, attrs)},
      {offsetof(LaunchConfig, attribute_count), offsetof(CUlaunchConfig, numAttrs)},
      {sizeof(LaunchAttribute), sizeof(CUlaunchAttribute)},
      {offsetof(LaunchAttribute, value), offsetof(CUlaunchAttribute, value)},
      {sizeof(kernels::TensorMap), sizeof(CUtensorMap)},
      {sizeof(PoolProperties), sizeof(CUmemPoolProps)},
      {offsetof(PoolProperties, on_device), offsetof(CUmemPoolProps, location.type)},
      {offsetof(PoolProperties, device), offsetof(CUmemPoolProps, location.id)},
      {PoolProperties().pinned, CU_MEM_ALLOCATION_TYPE_PINNED},
      {PoolProperties().on_device, CU_MEM_LOCATION_TYPE_DEVICE},
      {kPoolReleaseThreshold, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD},
      {kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY},
      {kNotInitialized, CUDA_ERROR_NOT_INITIALIZED},
      {kStubLibrary, CUDA_ERROR_STUB_LIBRARY},
      {kDeviceUnavailable, CUDA_ERROR_DEVICE_UNAVAILABLE},
      {kNoDevice, CUDA_ERROR_NO_DEVICE},
      {kInvalidDevice, CUDA_ERROR_INVALID_DEVICE},
      {kInvalidContext, CUDA_ERROR_INVALID_CONTEXT},
      {kSystemNotReady, CUDA_ERROR_SYSTEM_NOT_READY},
      {kDriverMismatch, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH},
      {kCompatibilityUnsupported, CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE},
      {kCaptureImplicit, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT},
      {kMultiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
      {kComputeMode, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE},
      {kArchMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
      {kArchMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
      {kSharedOptIn, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
      {kComputeProhibited, CU_COMPUTEMODE_PROHIBITED},
      {kMaxThreads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK},
      {kStaticShared, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES},
      {kLocalBytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES},
      {kRegisters, CU_FUNC_ATTRIBUTE_NUM_REGS},
      {kMaxDynamicShared, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES},
      {kNonBlockingStream, CU_STREAM_NON_BLOCKING},
      {kPerThreadStream, reinterpret_cast<long>(CU_STREAM_PER_THREAD)},
      {kCaptureGlobal, CU_STREAM_CAPTURE_MODE_GLOBAL},
      {kCaptureThreadLocal, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL},
      {kCaptureRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED},
      {kProgrammaticSerialization, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION},
      {kMapUint8, CU_TENSOR_MAP_DATA_TYPE_UINT8},
      {kMapUint16, CU_TENSOR_MAP_DATA_TYPE_UINT16},
      {kMapUint32, CU_TENSOR_MAP_DATA_TYPE_UINT32},
      {kMapTf32, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32},
      {kMapUint64, CU_TENSOR_MAP_DATA_TYPE_UINT64},
      {kSwizzleNone, CU_TENSOR_MAP_SWIZZLE_NONE},
      {kSwizzle32, CU_TENSOR_MAP_SWIZZLE_32B},
      {kSwizzle64, CU_TENSOR_MAP_SWIZZLE_64B},
      {kSwizzle128, CU_TENSOR_MAP_SWIZZLE_128B},
      {kInterleaveNone, CU_TENSOR_MAP_INTERLEAVE_NONE},
      {kPromote128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B},
      {kFillZeros, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE},
  };
  for (const auto& pair : pairs) EXPECT_EQ(pair.first, pair.second) << "pair " << &pair - pairs;
}

}  // namespace
}  // namespace haloconv::cuda::api

#else
TEST(Declarations, AgreeWithTheToolkit) { GTEST_SKIP() << "no cuda.h of CUDA 12 or newer is installed"; }
#endif
