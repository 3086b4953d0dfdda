#include "sweep/run/device.hpp"

namespace haloconv::sweep {

const char* const kUtilityKernels = R"(
using Index = long long;
using Bits = unsigned long long;

__device__ Index first_item() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ Index item_step() { return Index(gridDim.x) * blockDim.x; }

__device__ Bits scramble(Bits x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// A real is known by the bits of its exponent: 5 for half, 8 for bfloat16 and float, 11 for double. Integers have 0.
__device__ Bits encode(float value, int size, int exponent_bits) {
  if (size == 8) return __double_as_longlong(value);
  if (exponent_bits == 8) return __float_as_uint(value) >> (32 - 8 * size);
  unsigned short half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
}

__device__ double decode(const char* data, Index i, int size, int exponent_bits) {
  if (size == 8) return ((const double*)data)[i];
  if (size == 4) return ((const float*)data)[i];
  const unsigned short bits = ((const unsigned short*)data)[i];
  if (exponent_bits == 8) return __uint_as_float(unsigned(bits) << 16);
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

extern "C" __global__ void fill(char* data, Index count, int size, int exponent_bits, int is_random, int is_centred,
                                Index largest, Index offset) {
  for (Index i = first_item(); i < count; i += item_step()) {
    Bits bits = i + offset;
    if (is_random) {
      const Bits random = scramble(i + (Bits(offset) << 40));
      // With few distinct reals, a test for equality sometimes holds.
      const float real = (__umul64hi(random, 4095) + 1) / 4096.0f;
      bits = exponent_bits ? encode(is_centred ? 2 * real - 1 : real, size, exponent_bits) : __umul64hi(random, largest + 1);
    } else if (exponent_bits) {
      bits = encode(i + offset, size, exponent_bits);
    }
    if (size == 1) data[i] = bits;
    if (size == 2) ((unsigned short*)data)[i] = bits;
    if (size == 4) ((unsigned*)data)[i] = bits;
    if (size == 8) ((Bits*)data)[i] = bits;
  }
}

extern "C" __global__ void compare_bytes(const char* a, const char* b, Index bytes, int* differs) {
  const Index head = min(bytes, Index(-Bits(a) % 16)), words = (bytes - head) / 16, tail = head + 16 * words;
  const Index own = first_item();
  bool found = (own < head && a[own] != b[own]) || (tail + own < bytes && a[tail + own] != b[tail + own]);
  for (Index i = own; i < words; i += item_step()) {
    const uint4 x = ((const uint4*)(a + head))[i], y = ((const uint4*)(b + head))[i];
    found |= ((x.x ^ y.x) | (x.y ^ y.y) | (x.z ^ y.z) | (x.w ^ y.w)) != 0;
  }
  if (found) *differs = 1;
}

extern "C" __global__ void compare_reals(const char* a, const char* b, Index count, int size, int exponent_bits,
                                         double relative, double absolute, int* differs) {
  bool found = false;
  for (Index i = first_item(); i < count; i += item_step()) {
    const double x = decode(a, i, size, exponent_bits), y = decode(b, i, size, exponent_bits);
    const bool is_close = isfinite(x - y) && fabs(x - y) <= absolute + relative * fmax(fabs(x), fabs(y));
    found |= !(x == y || is_close || (isnan(x) && isnan(y)));
  }
  if (found) *differs = 1;
}
)";

}  // namespace haloconv::sweep
