#pragma once

// Shared by host and device code, so it includes nothing.
namespace haloconv::kernels {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

// Element types. Arithmetic on them goes through ptx/numbers.cuh.
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
struct e4m3 {
  u8 bits;
};
struct tf32 {
  float value;
};
using f32 = float;
using f64 = double;

// `Count` values that move as one aligned access of at most 16 bytes.
template <class T, int Count>
struct alignas(sizeof(T) * Count) Vector {
  T at[Count];
};
using Words2 = Vector<u32, 2>;
using Words4 = Vector<u32, 4>;

struct alignas(64) TensorMap {
  u64 opaque[16];
};

// The first parameter of every kernel: what is known only when a plan runs. Roles are those of core::Buffers.
struct Operands {
  static constexpr int kMaps = 3;
  TensorMap maps[kMaps];
  const void* image;
  const void* other;
  const void* bias;  // Null if there is none.
  void* output;
  void* scratch;
  void* packed_filter;
  double alpha, beta;
  // The same again, since an f64 instruction has to wait for other warps' matrix products.
  float alpha_f32, beta_f32;
  void* extra[7];  // For a convolution, by FusedOperand.
};

enum FusedOperand : int {
  kX2,
  kScale,
  kShift,
  kResidual,
  kX2Gradient,
  kMoments,
  kGain,
  kXScale = kScale,
  kWScale = kShift,
  kVerdict = kGain
};
// Which scales multiply a sum. The first three are numbered as core::Fp8.
enum Scales : int { kUnscaled, kByTensor, kByChannel, kBySampleAndChannel };

}  // namespace haloconv::kernels
