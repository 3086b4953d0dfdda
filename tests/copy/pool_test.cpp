// The GPU's pooling against the CPU's, which tests/python holds to PyTorch's results.
#include "cpu/pool.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "cuda/pool.hpp"
#include "support/pass.hpp"

namespace haloconv::testing {
namespace {

using core::DType;
using core::Index;
using core::Pool;

// Its kind follows from the lowest bits of the seed.
Pool random_pool(int seed) {
  std::mt19937_64 random(seed);
  const auto between = [&](Index least, Index most) {
    return least + static_cast<Index>(random() % (most - least + 1));
  };
  Pool pool{.is_max = seed % 4 < 2,
            .gradient = seed % 2 == 1,
            .dtype = std::array{DType::f16, DType::bf16, DType::f32, DType::f64}[between(0, 3)],
            .channels_last = seed % 3 == 2,
            .n = between(1, 2),
            .c = between(1, 3) * (between(0, 2) > 0 ? 8 : 1),
            .rounds_up = between(0, 3) == 0,
            .counts_padding = between(0, 1) == 0};
  for (Index axis = between(0, 1); axis < 3; ++axis) {
    const Index window = pool.window[axis] = between(2, 4);
    pool.stride[axis] = between(0, 1) == 0 ? 2 : between(1, window);
    pool.pad[axis] = between(0, 2) > 0 ? (window - 1) / 2 : between(0, window / 2);
    pool.input[axis] = axis == 2 && between(0, 2) > 0 ? 8 * between(1, 3) : between(4, axis == 1 ? 19 : 7);
  }
  return pool;
}

// With many ties. An average's inputs divide by any count, so its sums are exact.
std::vector<double> results_on(const Target& target, Pool pool, int seed) {
  const core::View x = pool.view(core::Tensor::x), y = pool.view(core::Tensor::y);
  Array input("x", pool.dtype, x, 16), output("y", pool.dtype, y, 16), indices("indices", DType::i64, y, 16);
  std::mt19937_64 random(seed);
  const auto fill = [&](Array& array, bool with_nans) {
    for (Index i = 0; i < array.view().span(); ++i) {
      const double value = (static_cast<double>(random() % 3) - 1) * (pool.is_max ? 1 : 27);
      store_element(pool.dtype, array.data(), i, with_nans && random() % 30 == 0 ? NAN : value);
    }
  };
  fill(input, pool.is_max);
  if (std::exchange(pool.gradient, false)) {
    cpu::pool(pool, input.data(), output.data(), reinterpret_cast<std::int64_t*>(indices.data()));
    fill(output, false);
    pool.gradient = true;
  }
  Array &from = pool.gradient ? output : input, &to = pool.gradient ? input : output;
  Pass pass{[](const core::Cpu&) { return 0; },
            [&](const core::Cpu&, const Locate& at, void*) {
              cpu::pool(pool, at(from), at(to), static_cast<std::int64_t*>(at(indices)));
            },
            [&](const core::Gpu&) { return cuda::pool_recipe(pool); },
            [&](const Locate& at, void*) {
              return kernels::Operands{
                  .image = at(from), .other = at(indices), .output = at(to), .extra = {at(indices)}};
            },
            {&from},
            {&to}};
  (pool.is_max && !pool.gradient ? pass.written : pass.read).push_back(&indices);
  run_twice(pass, target, seed);
  std::vector<double> results;
  results.reserve(to.view().span() + y.span());
  for (Index i = 0; i < to.view().span(); ++i)
    results.push_back(std::fmin(load_element(pool.dtype, to.data(), i), 1e9));
  for (Index i = 0; i < y.span() && pool.is_max; ++i) results.push_back(load_element(DType::i64, indices.data(), i));
  return results;
}

void check_random_pools(const Target& target, int count) {
  for (int seed = 0; seed < cases_to_draw(count); ++seed) {
    const Pool pool = random_pool(seed);
    EXPECT_TRUE(results_on(target, pool, seed) == results_on(on_cpu(), pool, seed)) << to_text(pool) << ", " << seed;
  }
}

TEST(Pools, OnTheEmulator) { check_random_pools(on_emulator(), 4); }

TEST(Pools, OnTheGpu) {
  if (!has_gpu()) GTEST_SKIP() << "needs a GPU";
  check_random_pools(on_gpu(), 60);
}

}  // namespace
}  // namespace haloconv::testing
