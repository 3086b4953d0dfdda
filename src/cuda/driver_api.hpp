#pragma once

#include <cstddef>
#include <cstdint>

// The part of CUDA's driver interface that we use, so that building needs no toolkit. All of it is in CUDA 12.0.
// tests/cuda compares it with cuda.h where that is installed.
namespace haloconv::cuda::api {

using Result = int;
using Handle = void*;  // A context, module, function, stream, event or graph.

inline constexpr Result kSuccess = 0, kOutOfMemory = 2, kNotInitialized = 3, kStubLibrary = 34, kDeviceUnavailable = 46,
                        kNoDevice = 100, kInvalidDevice = 101, kInvalidContext = 201, kSystemNotReady = 802,
                        kDriverMismatch = 803, kCompatibilityUnsupported = 804, kCaptureImplicit = 906;

// Attributes of a device.
inline constexpr int kMultiprocessors = 16, kComputeMode = 20, kArchMajor = 75, kArchMinor = 76, kSharedOptIn = 97;
inline constexpr int kComputeProhibited = 2;

// Attributes of a function.
inline constexpr int kMaxThreads = 0, kStaticShared = 1, kLocalBytes = 3, kRegisters = 4, kMaxDynamicShared = 8;

inline constexpr unsigned kNonBlockingStream = 1;
// Handles up to this one name a default stream of whichever context is current.
inline constexpr std::uintptr_t kPerThreadStream = 2;
inline constexpr int kCaptureGlobal = 0, kCaptureThreadLocal = 1, kCaptureRelaxed = 2;
inline constexpr int kProgrammaticSerialization = 6;

inline constexpr int kMapUint8 = 0, kMapUint16 = 1, kMapUint32 = 2, kMapUint64 = 4, kMapTf32 = 11;
inline constexpr int kSwizzleNone = 0, kSwizzle32 = 1, kSwizzle64 = 2, kSwizzle128 = 3;
inline constexpr int kInterleaveNone = 0, kPromote128 = 2, kFillZeros = 0;

struct LaunchAttribute {
  int id = 0;
  alignas(8) int value[16]{};
};

struct LaunchConfig {
  unsigned grid[3]{1, 1, 1};
  unsigned block[3]{1, 1, 1};
  unsigned shared_bytes = 0;
  Handle stream = nullptr;
  const LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

inline constexpr int kPoolReleaseThreshold = 4;

struct PoolProperties {
  int pinned = 1, handle_types = 0, on_device = 1, device = 0;
  void* reserved[9]{};
};

// X(function, version suffix of its symbol, parameters). Device addresses are passed as pointers.
#define HALOCONV_DRIVER_FUNCTIONS(X)                                                                             \
  X(cuInit, , (unsigned))                                                                                        \
  X(cuDriverGetVersion, , (int*))                                                                                \
  X(cuGetErrorName, , (int, const char**))                                                                       \
  X(cuGetErrorString, , (int, const char**))                                                                     \
  X(cuDeviceGetCount, , (int*))                                                                                  \
  X(cuDeviceGet, , (int*, int))                                                                                  \
  X(cuDeviceGetName, , (char*, int, int))                                                                        \
  X(cuDeviceGetAttribute, , (int*, int, int))                                                                    \
  X(cuDeviceTotalMem, _v2, (std::size_t*, int))                                                                  \
  X(cuDevicePrimaryCtxRetain, , (void**, int))                                                                   \
  X(cuCtxGetCurrent, , (void**))                                                                                 \
  X(cuCtxGetDevice, , (int*))                                                                                    \
  X(cuCtxGetId, , (void*, unsigned long long*))                                                                  \
  X(cuCtxPushCurrent, _v2, (void*))                                                                              \
  X(cuCtxPopCurrent, _v2, (void**))                                                                              \
  X(cuCtxSynchronize, , ())                                                                                      \
  X(cuMemGetInfo, _v2, (std::size_t*, std::size_t*))                                                             \
  X(cuMemAlloc, _v2, (void**, std::size_t))                                                                      \
  X(cuMemFree, _v2, (void*))                                                                                     \
  X(cuMemPoolCreate, , (void**, const ::haloconv::cuda::api::PoolProperties*))                                   \
  X(cuMemPoolSetAttribute, , (void*, int, void*))                                                                \
  X(cuMemAllocFromPoolAsync, , (void**, std::size_t, void*, void*))                                              \
  X(cuMemFreeAsync, , (void*, void*))                                                                            \
  X(cuMemcpyHtoD, _v2, (void*, const void*, std::size_t))                                                        \
  X(cuMemcpyHtoDAsync, _v2, (void*, const void*, std::size_t, void*))                                            \
  X(cuMemcpyDtoHAsync, _v2, (void*, const void*, std::size_t, void*))                                            \
  X(cuMemcpyDtoDAsync, _v2, (void*, const void*, std::size_t, void*))                                            \
  X(cuMemsetD8Async, , (void*, unsigned char, std::size_t, void*))                                               \
  X(cuModuleLoadData, , (void**, const void*))                                                                   \
  X(cuModuleUnload, , (void*))                                                                                   \
  X(cuModuleGetFunction, , (void**, void*, const char*))                                                         \
  X(cuModuleGetGlobal, _v2, (void**, std::size_t*, void*, const char*))                                          \
  X(cuFuncGetAttribute, , (int*, int, void*))                                                                    \
  X(cuFuncSetAttribute, , (void*, int, int))                                                                     \
  X(cuLaunchKernelEx, , (const ::haloconv::cuda::api::LaunchConfig*, void*, void**, void**))                     \
  X(cuTensorMapEncodeTiled, ,                                                                                    \
    (void*, int, std::uint32_t, const void*, const std::uint64_t*, const std::uint64_t*, const std::uint32_t*,   \
     const std::uint32_t*, int, int, int, int))                                                                  \
  X(cuTensorMapEncodeIm2col, ,                                                                                   \
    (void*, int, std::uint32_t, const void*, const std::uint64_t*, const std::uint64_t*, const int*, const int*, \
     std::uint32_t, std::uint32_t, const std::uint32_t*, int, int, int, int))                                    \
  X(cuStreamCreate, , (void**, unsigned))                                                                        \
  X(cuStreamDestroy, _v2, (void*))                                                                               \
  X(cuStreamSynchronize, , (void*))                                                                              \
  X(cuStreamGetCtx, , (void*, void**))                                                                           \
  X(cuStreamIsCapturing, , (void*, int*))                                                                        \
  X(cuStreamBeginCapture, _v2, (void*, int))                                                                     \
  X(cuStreamEndCapture, , (void*, void**))                                                                       \
  X(cuThreadExchangeStreamCaptureMode, , (int*))                                                                 \
  X(cuGraphInstantiateWithFlags, , (void**, void*, unsigned long long))                                          \
  X(cuGraphLaunch, , (void*, void*))                                                                             \
  X(cuGraphDestroy, , (void*))                                                                                   \
  X(cuGraphExecDestroy, , (void*))                                                                               \
  X(cuEventCreate, , (void**, unsigned))                                                                         \
  X(cuEventDestroy, _v2, (void*))                                                                                \
  X(cuEventRecord, , (void*, void*))                                                                             \
  X(cuEventSynchronize, , (void*))                                                                               \
  X(cuEventElapsedTime, , (float*, void*, void*))

}  // namespace haloconv::cuda::api
