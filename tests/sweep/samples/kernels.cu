// Kernels that are right at every block size, or at one.
#include <cstdint>

#include "shapes.h"

__constant__ float taps[5];
__constant__ int tap_count;
__device__ unsigned calls = 7;

__global__ void saxpy(int n, float a, const float* x, float* y) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}

__global__ void sum_rows(const float* matrix, float* sums, int rows, int cols) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  float sum = 0;
  for (int col = 0; col < cols; ++col) sum += matrix[row * cols + col];
  sums[row] = sum;
}

__global__ void sum_columns(const float* matrix, float* sums, int rows, int cols) {
  const int col = blockIdx.x * blockDim.x + threadIdx.x;
  if (col >= cols) return;
  float sum = 0;
  for (int row = 0; row < rows; ++row) sum += matrix[row * cols + col];
  sums[col] = sum;
}

namespace image {
__global__ void transpose(const double* in, double* out, Size size) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (inside(x, y, size)) out[x * size.height + y] = in[y * size.width + x];
}
}  // namespace image

template <typename T, int Factor>
__global__ void multiply(T* data, size_t n) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) data[i] *= Factor;
}

__global__ void scatter(const int32_t* where, const uint8_t* in, uint8_t* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[where[i]] = in[i];
}

__global__ void filter(const float* in, float* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i == 0) calls += 1;
  if (i >= n) return;
  float sum = 0;
  for (int tap = 0; tap < tap_count; ++tap) sum += taps[tap] * in[i + tap];
  out[i] = sum;
}

__global__ void sum_by_bin(const float* in, const int* bins, float* sums, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) atomicAdd(&sums[bins[i]], in[i]);
}

__global__ void staged_copy(const float2* in, float2* out, int n) {
  extern __shared__ float2 stage[];
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) stage[threadIdx.x] = in[i];
  __syncthreads();
  if (i < n) out[i] = stage[threadIdx.x];
}

__global__ void sum_each_row(const float* matrix, float* sums, int cols) {
  __shared__ float parts[THREADS];
  parts[threadIdx.x] = 0;
  for (int col = threadIdx.x; col < cols; col += THREADS) parts[threadIdx.x] += matrix[blockIdx.x * cols + col];
  for (int half = THREADS / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) parts[threadIdx.x] += parts[threadIdx.x + half];
  }
  if (threadIdx.x == 0) sums[blockIdx.x] = parts[0];
}

void launch_all(float* a, float* b, int n) {
  const int threads = 64;
  saxpy<<<(n + threads - 1) / threads, threads>>>(n, 2, a, b);
  dim3 block(32, 8);
  image::transpose<<<dim3(8, 8), block>>>(nullptr, nullptr, {256, 64});
  multiply<float, 3><<<64, 2 * THREADS>>>(a, n);
}
