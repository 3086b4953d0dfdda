#include "common/entry.cuh"
#include "ptx/memory.cuh"
#include "ptx/numbers.cuh"

namespace haloconv::kernels {

// Each thread reads one float, and writes one function of it in f32 and in f64, both as doubles.
template <class Spec>
struct FunctionProbe {
  struct Params {
    int function;
  };
  static constexpr int kThreads = 128, kMinBlocks = 1;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const int index = ptx::block_index() * kThreads + ptx::thread_index();
    const float x = ptx::load_input<float>(static_cast<const float*>(operands.image) + index);
    double* const to = static_cast<double*>(operands.output) + 2 * index;
    ptx::store_global(to, double(apply(p.function, x)));
    ptx::store_global(to + 1, apply(p.function, double(x)));
  }

  template <class T>
  HALOCONV_DEVICE static T apply(int function, T x) {
    switch (function) {
      case 0: return ptx::exp(x);
      case 1: return ptx::reciprocal(x);
      case 2: return ptx::rsqrt(x);
      default: return ptx::erf(x);
    }
  }
};

}  // namespace haloconv::kernels
