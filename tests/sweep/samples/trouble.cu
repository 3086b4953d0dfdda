// Kernels that go wrong, each in its own way.

__global__ void unchecked(const float* in, float* out) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = 2 * in[i];
}

__global__ void first_of_each_block(const float* in, float* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n && threadIdx.x == 0) out[blockIdx.x] = in[i];
}

__global__ void faults_at_128(float* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (blockDim.x == 128) *reinterpret_cast<volatile int*>(8) = 1;
  if (i < n) out[i] = 3;
}

__global__ void hangs_at_128(volatile float* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  while (blockDim.x == 128) out[0] = 1;
  if (i < n) out[i] = 4;
}

__global__ void tells_the_time(long long* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = clock64();
}

__global__ void writes_nothing(float* data, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n && data[i] > 2) data[i] = 0;
}

__global__ void misspelt(float* out) { out[threadIdx.x] = no_such_name; }

void launch_both(float* out, int n) {
  faults_at_128<<<(n + 255) / 256, 256>>>(out, n);
  hangs_at_128<<<(n + 255) / 256, 256>>>(out, n);
}
