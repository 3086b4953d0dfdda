#include "sweep/source/stand_ins.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "sweep/base/hash.hpp"

namespace haloconv::sweep {
namespace {

constexpr const char* kBuiltins = R"(
#undef __clang__
#undef __CUDA__
#define __CUDACC__ 1
#define __NVCC__ 1
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 0
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __constant__ __attribute__((constant))
#define __shared__ __attribute__((shared))
#define __managed__ __device__
#define __forceinline__ __inline__
#define __noinline__
#define __grid_constant__
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_align__ __align__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __maxnreg__(n)
#define NULL __null
#define assert(x) ((void)(x))
typedef unsigned long size_t;
typedef long ptrdiff_t, clock_t;
#define __VECTORS(N, T) \
  struct N##1 { T x; }; \
  struct __align__(2 * sizeof(T)) N##2 { T x, y; }; \
  struct N##3 { T x, y, z; }; \
  struct __align__(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) N##4 { T x, y, z, w; };
__VECTORS(char, signed char) __VECTORS(uchar, unsigned char) __VECTORS(short, short) __VECTORS(ushort, unsigned short)
__VECTORS(int, int) __VECTORS(uint, unsigned) __VECTORS(long, long) __VECTORS(ulong, unsigned long)
__VECTORS(longlong, long long) __VECTORS(ulonglong, unsigned long long) __VECTORS(float, float) __VECTORS(double, double)
struct __align__(16) double4_16a { double x, y, z, w; };
struct __align__(32) double4_32a { double x, y, z, w; };
struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
extern const __device__ uint3 threadIdx, blockIdx;
extern const __device__ dim3 blockDim, gridDim;
extern const __device__ int warpSize;
typedef struct CUstream_st* cudaStream_t;
typedef enum cudaError { cudaSuccess } cudaError_t;
typedef unsigned long long cudaTextureObject_t, cudaSurfaceObject_t;
struct cudaPitchedPtr { void* ptr; size_t pitch, xsize, ysize; };
struct cudaExtent { size_t width, height, depth; };
extern "C" int cudaConfigureCall(dim3, dim3, size_t = 0, cudaStream_t = 0);
extern "C" int __cudaPushCallConfiguration(dim3, dim3, size_t = 0, cudaStream_t = 0);
void __haloconv_probe(int, int, ...);

#define __NARROW(N, T) struct N { T __x; N() = default; constexpr N(double) : __x() {} constexpr operator float() const; };
__NARROW(__half, unsigned short) __NARROW(__nv_bfloat16, unsigned short)
__NARROW(__nv_fp8_e4m3, unsigned char) __NARROW(__nv_fp8_e5m2, unsigned char)
struct __align__(4) __half2 { __half x, y; };
struct __align__(4) __nv_bfloat162 { __nv_bfloat16 x, y; };
typedef __half half;
typedef __half2 half2;
typedef __nv_bfloat16 nv_bfloat16;
typedef __nv_bfloat162 nv_bfloat162;
#define __STATE(N, WORDS) typedef struct __align__(8) N { unsigned state[WORDS]; } N##_t;
__STATE(curandStateXORWOW, 12) __STATE(curandStatePhilox4_32_10, 16) __STATE(curandStateMRG32k3a, 12)
typedef curandStateXORWOW curandState, curandState_t;

namespace cooperative_groups { class thread_group; class thread_block; class grid_group; }
namespace nvcuda { namespace wmma {} }
namespace cub {}
namespace cuda { namespace std {} }
namespace thrust { template <class T> struct alignas(2 * sizeof(T)) complex { T re, im; }; }
namespace std {
using ::size_t;
using ::ptrdiff_t;
typedef signed char int8_t; typedef short int16_t; typedef int int32_t; typedef long long int64_t;
typedef unsigned char uint8_t; typedef unsigned short uint16_t; typedef unsigned uint32_t;
typedef unsigned long long uint64_t;
template <class T, T V> struct integral_constant { static constexpr T value = V; constexpr operator T() const { return V; } };
template <class A, class B> struct is_same : integral_constant<bool, __is_same(A, B)> {};
template <class A, class B> constexpr bool is_same_v = __is_same(A, B);
template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { using type = T; };
template <bool C, class T = void> using enable_if_t = typename enable_if<C, T>::type;
template <bool, class A, class B> struct conditional { using type = A; };
template <class A, class B> struct conditional<false, A, B> { using type = B; };
template <bool C, class A, class B> using conditional_t = typename conditional<C, A, B>::type;
template <class T> struct is_integral : integral_constant<bool, __is_integral(T)> {};
template <class T> struct is_floating_point : integral_constant<bool, __is_floating_point(T)> {};
template <class T> struct is_arithmetic : integral_constant<bool, __is_arithmetic(T)> {};
template <class T> constexpr bool is_integral_v = __is_integral(T);
template <class T> constexpr bool is_floating_point_v = __is_floating_point(T);
template <class T> constexpr T min(T a, T b) { return b < a ? b : a; }
template <class T> constexpr T max(T a, T b) { return a < b ? b : a; }
}
)";

// Many programs have a cuComplex of their own, so this is only there for those that include it.
constexpr const char* kComplex = "typedef float2 cuFloatComplex, cuComplex; typedef double2 cuDoubleComplex;\n";

struct Header {
  const char* text;
  std::string_view words;  // One that ends in * is a prefix.
  const char* in_thrust = "";
};

constexpr Header kHeaders[] = {
    {"#include <cuda_fp16.h>",
     "half half2 __half* __float2half* __floats2half* __float22half* __double2half __ushort_as_half"},
    {"#include <cuda_bf16.h>", "nv_bfloat16* __nv_bfloat16* __float2bfloat16* __bfloat16*"},
    {"#include <cuda_fp8.h>", "__nv_fp8* __nv_cvt*"},
    {"#include <curand_kernel.h>", "curand*"},
    {"#include <cuComplex.h>", "cuComplex cuFloatComplex cuDoubleComplex make_cu* cuC*"},
    {"#include <math_constants.h>", "CUDART_*"},
    {"#include <cuda_pipeline.h>", "__pipeline_*"},
    {"#include <mma.h>", "nvcuda wmma mma_sync"},
    {"#include <cooperative_groups.h>",
     "cooperative_groups this_thread_block this_grid thread_block* thread_group tiled_partition coalesced_threads"},
    {R"(__device__ inline void cudaGridDependencySynchronize() { asm volatile("griddepcontrol.wait;" ::: "memory"); })",
     "cudaGridDependencySynchronize"},
    {R"(__device__ inline void cudaTriggerProgrammaticLaunchCompletion() {
  asm volatile("griddepcontrol.launch_dependents;");
})",
     "cudaTriggerProgrammaticLaunchCompletion"},
};

// The toolkit's own copies of the C++ library serve as std.
constexpr Header kStandardHeaders[] = {
    {"type_traits",
     "is_same* is_integral* is_floating_point* is_arithmetic* is_signed* is_unsigned* is_pointer* is_void* "
     "is_trivially* is_convertible* is_base_of* enable_if* conditional conditional_t decay decay_t remove_cv* "
     "remove_const* remove_reference* remove_pointer* make_unsigned* make_signed* common_type* integral_constant "
     "bool_constant true_type false_type void_t"},
    {"limits", "numeric_limits"},
    {"utility", "pair make_pair swap declval index_sequence* integer_sequence make_index_sequence",
     "std::pair, std::make_pair, std::swap"},
    {"array", "array"},
    {"tuple", "tuple make_tuple", "std::tuple, std::make_tuple, std::get"},
    {"complex", "complex", "std::complex, std::conj, std::abs, std::norm, std::exp, std::polar"},
};

constexpr const char* kStandardNamespace = R"(namespace std {
using ::size_t; using ::ptrdiff_t; using ::min; using ::max; using ::abs; using ::fabs; using ::sqrt; using ::cbrt;
using ::exp; using ::exp2; using ::expm1; using ::log; using ::log2; using ::log10; using ::log1p; using ::pow;
using ::sin; using ::cos; using ::tan; using ::asin; using ::acos; using ::atan; using ::atan2; using ::sinh;
using ::cosh; using ::tanh; using ::erf; using ::erfc; using ::floor; using ::ceil; using ::round; using ::trunc;
using ::fmin; using ::fmax; using ::fmod; using ::fma; using ::hypot; using ::copysign; using ::isnan; using ::isinf;
using ::nearbyint; using ::rint; using ::lround; using ::llround; using ::ldexp; using ::frexp; using ::modf;
using ::asinh; using ::acosh; using ::atanh; using ::lgamma; using ::tgamma; using ::signbit; using ::remainder;
using ::isfinite; using ::memcpy; using ::memset; using ::printf;
typedef signed char int8_t; typedef short int16_t; typedef int int32_t; typedef long long int64_t;
typedef unsigned char uint8_t; typedef unsigned short uint16_t; typedef unsigned uint32_t;
typedef unsigned long long uint64_t;
}
)";

bool has_any(const std::vector<std::string>& words, std::string_view wanted) {
  for (std::size_t at = 0, end = 0; at < wanted.size(); at = end + 1) {
    end = std::min(wanted.find(' ', at), wanted.size());
    const bool is_prefix = wanted[end - 1] == '*';
    const std::string_view word = wanted.substr(at, end - at - (is_prefix ? 1 : 0));
    const auto found = std::ranges::lower_bound(words, word, std::less<>());
    if (found != words.end() && (is_prefix ? found->starts_with(word) : *found == word)) return true;
  }
  return false;
}

// <cub/cub.cuh> has host code that NVRTC refuses. BlockReduce is in cub/block/block_reduce.cuh, and so on.
std::string headers_of_cub(const std::vector<std::string>& words) {
  std::string text;
  for (const std::string& word : words) {
    std::string name;
    for (const unsigned char c : word) {
      name += (std::isupper(c) != 0 && !name.empty() ? "_" : "") + std::string(1, static_cast<char>(std::tolower(c)));
    }
    const std::string folder = name.substr(0, name.find('_'));
    if (name == word || folder == name || !is_one_of(folder, "block warp thread")) continue;
    text += fmt::format("#if __has_include(<cub/{0}/{1}.cuh>)\n#include <cub/{0}/{1}.cuh>\n#endif\n", folder, name);
  }
  return text;
}

}  // namespace

const char* const kStandardNames = R"(
#define CUDA_VERSION 12000
#define CUDART_VERSION 12000
#define register
#define __managed__ __device__
#define __extension__
#define __const__ const
#define CHAR_BIT 8
#define CHAR_MAX 127
#define UCHAR_MAX 255
#define SHRT_MAX 32767
#define SHRT_MIN (-32768)
#define USHRT_MAX 65535
#define INT_MAX 2147483647
#define INT_MIN (-2147483647 - 1)
#define UINT_MAX 4294967295U
#define LONG_MAX 9223372036854775807L
#define LLONG_MAX 9223372036854775807LL
#define ULONG_MAX 18446744073709551615UL
#define ULLONG_MAX 18446744073709551615ULL
#define UINT8_MAX UCHAR_MAX
#define UINT16_MAX USHRT_MAX
#define INT32_MAX INT_MAX
#define INT32_MIN INT_MIN
#define UINT32_MAX UINT_MAX
#define INT8_MAX 127
#define INT8_MIN (-128)
#define INT16_MAX SHRT_MAX
#define INT16_MIN SHRT_MIN
#define INT64_MAX LLONG_MAX
#define UINT64_MAX ULLONG_MAX
#define UINT32_C(x) x##U
#define UINT64_C(x) x##ULL
#define LONG_MIN (-LONG_MAX - 1)
#define SIZE_MAX ULONG_MAX
#define RAND_MAX INT_MAX
#define FLT_MAX 3.402823466e+38F
#define FLT_MIN 1.175494351e-38F
#define FLT_EPSILON 1.192092896e-07F
#define DBL_MAX 1.7976931348623157e+308
#define DBL_MIN 2.2250738585072014e-308
#define DBL_EPSILON 2.2204460492503131e-16
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fffffff)
#define HUGE_VALF INFINITY
#define HUGE_VAL ((double)INFINITY)
#define MAXFLOAT FLT_MAX
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LN10 2.30258509299404568402
#define M_LN2 0.69314718055994530942
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef long long intptr_t;
typedef long ssize_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;
typedef unsigned long long uintptr_t;
typedef unsigned char u_char;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef unsigned int u_int;
typedef unsigned long long CUtexObject;
typedef unsigned long long CUsurfObject;
#define C10_WARP_SIZE 32
#define C10_HOST_DEVICE __host__ __device__
#define C10_DEVICE __device__
#define C10_LAUNCH_BOUNDS_1 __launch_bounds__
#define C10_LAUNCH_BOUNDS_2 __launch_bounds__
#define CUDA_KERNEL_ASSERT assert
namespace c10 {
struct Half {
  unsigned short x;
  Half() = default;
  __device__ Half(float real) : x(__half_as_ushort(__float2half(real))) {}
  __device__ operator float() const { return __half2float(__ushort_as_half(x)); }
  __device__ Half& operator+=(float other) { return *this = float(*this) + other; }
  __device__ Half& operator-=(float other) { return *this = float(*this) - other; }
  __device__ Half& operator*=(float other) { return *this = float(*this) * other; }
  __device__ Half& operator/=(float other) { return *this = float(*this) / other; }
};
}
namespace at { typedef c10::Half Half; }
template <class T, class U> __device__ T gpuAtomicAdd(T* sum, U term) { return atomicAdd(sum, T(term)); }
typedef float2 cufftComplex;
typedef double2 cufftDoubleComplex;
typedef float cufftReal;
typedef double cufftDoubleReal;
template <class A, class B> __device__ double pow(A a, B b) { return pow(double(a), double(b)); }
)";

std::vector<clang::FileText> headers_for_clang() {
  const std::string folder = kFolderOfStandIns;
  std::vector<clang::FileText> headers = {{folder + "/builtins.h", kBuiltins}};
  for (const char* name : {"/cuComplex.h", "/cublas_v2.h", "/cublas.h", "/cufft.h"}) {
    headers.push_back({folder + name, kComplex});
  }
  return headers;
}

std::string headers_for(const std::vector<std::string>& words, const std::vector<std::string>& included) {
  const auto includes = [&](std::string_view prefix) {
    return std::ranges::any_of(included, [&](const std::string& name) { return name.starts_with(prefix); });
  };
  std::string text;
  for (const Header& header : kHeaders) {
    if (has_any(words, header.words)) text += header.text + std::string("\n");
  }
  const bool has_groups = text.find("<cooperative_groups.h>") != std::string::npos;
  for (const std::string& name : included) {
    const bool is_for_groups = has_groups && name.starts_with("cooperative_groups/") &&
                               has_any(words, "reduce* inclusive_scan* exclusive_scan* memcpy_async wait*");
    const bool is_used = name.starts_with("cuda/") && has_any(words, "cuda");
    if (is_for_groups || is_used) text += fmt::format("#include <{}>\n", name);
  }
  if (includes("cub/") || has_any(words, "cub")) text += headers_of_cub(words);
  if (has_any(words, "cub")) text += "#include <cub/thread/thread_operators.cuh>\n#include <cub/util_ptx.cuh>\n";
  for (const Header& header : kStandardHeaders) {
    if (!has_any(words, header.words) || !(has_any(words, "std thrust") || includes(header.text))) continue;
    text += fmt::format("#include <cuda/std/{}>\nnamespace std {{ using namespace ::cuda::std; }}\n", header.text);
    // Thrust's own headers need the host's.
    if (*header.in_thrust != '\0' && has_any(words, "thrust"))
      text += fmt::format("namespace thrust {{ using {}; }}\n", header.in_thrust);
  }
  if (has_any(words, "std")) text += kStandardNamespace;
  return text +
         "namespace std {} namespace cuda {} namespace cub {} namespace thrust {} namespace cooperative_groups {}\n"
         "namespace nvcuda { namespace wmma {} }\n";
}

}  // namespace haloconv::sweep
