// The files beside this one were written from it by release 0.1.0. Change none of them.
#include <cstdint>

#define GLOBAL_INDEX (blockIdx.x * blockDim.x + threadIdx.x)
#define TWICE(x) (2 * (x))

namespace blas {
typedef float Real;
__device__ Real product(Real a, Real b) { return a * b; }
}  // namespace blas

__global__ void saxpy(int n, float a, const float* x, float* y) {
  const uint32_t i = GLOBAL_INDEX;
  if (i < n) y[i] += blas::product(a, x[i]);
}

extern "C" __global__ void unchecked(const float* in, float* out) { out[GLOBAL_INDEX] = TWICE(in[GLOBAL_INDEX]); }

static __global__ void __launch_bounds__(512) first_of_each_block(const float* in, float* out, int n) {
#pragma unroll 2
  for (int i = GLOBAL_INDEX; i < n && threadIdx.x == 0; i += n) out[blockIdx.x] = in[i];
}

__global__ void misspelt(float* out) { out[threadIdx.x] = no_such_name; }

void launch(float* x, float* y, int n) { saxpy<<<(n + 63) / 64, 64>>>(n, 2, x, y); }
