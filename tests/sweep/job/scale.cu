__constant__ float factor[1];

// With `flaw` set, each thread leaves out its last element.
__global__ void scale(float* out, const float* in, int n) {
  const int first = (blockIdx.x * block_size_x + threadIdx.x) * tile;
#pragma unroll
  for (int i = first; i < first + tile - flaw; ++i) {
    if (i < n) out[i] = factor[0] * in[i];
  }
}
