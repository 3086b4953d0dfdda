#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <random>

#include "cuda/driver.hpp"
#include "norm/trial.hpp"

namespace haloconv::testing {
namespace {

using core::ActivationKind;
using core::DType;
using core::Index;
using core::Layout;
using core::Norm;
using core::NormKind;

// Draws everything that is an argument of the kernels, and leaves what they are specialised on to the caller.
class RandomNorms {
 public:
  explicit RandomNorms(std::uint64_t seed) : random_(seed) {}

  Index between(Index least, Index most) { return least + static_cast<Index>(random_() % (most - least + 1)); }
  bool one_in(int count) { return between(1, count) == 1; }

  // Everything but the kind, the type, the sizes, the strides, the activation and the residual.
  void draw_options(Norm& norm) {
    if (norm.kind == NormKind::group) {
      do norm.groups = between(1, norm.channels());
      while (norm.channels() % norm.groups != 0);
    }
    // A large eps brings some pixels of an l2 norm to its limit.
    norm.eps = !one_in(3) ? 1e-3 : std::sqrt(static_cast<double>(norm.channels()));
    norm.factor = one_in(2) ? 1 : -2.5;
    norm.weight = !one_in(4);
    norm.bias = !one_in(4);
    norm.per_sample = one_in(4);
    norm.narrow_parameters = one_in(3);
    norm.moments = norm.measures() && one_in(3);
    norm.updates_running = norm.kind == NormKind::batch && norm.population() > 1 && !one_in(3);
    norm.gradients = {!one_in(5), norm.weight && !one_in(4), norm.bias && !one_in(4), norm.residual && !one_in(4),
                      !norm.over_channels() && one_in(2)};
  }

  // A slice of a larger tensor, with gaps of whole `unit`s.
  core::Strides draw_strides(const Norm& norm, Layout layout, Index unit, bool ragged) {
    std::array order = layout == Layout::last ? std::array{1, 4, 3, 2, 0} : std::array{4, 3, 2, 1, 0};
    if (layout == Layout::strided) std::shuffle(order.begin(), order.end(), random_);
    core::Strides strides{};
    Index stride = layout == Layout::strided ? between(1, 2) : 1;
    for (const int axis : order) {
      strides[axis] = stride;
      stride *= std::max<Index>(norm.sizes[axis], 1);
      if (axis > 2 ? ragged : one_in(3)) stride += unit * between(1, 2);
    }
    return strides;
  }

  Norm any() {
    Norm norm{.kind = NormKind(between(0, static_cast<int>(core::kLastNormKind))),
              .dtype = std::array{DType::f16, DType::bf16, DType::f32, DType::f64}[between(0, 3)]};
    norm.align = one_in(3) ? 1 << between(1, 3) : 16;
    const Index unit = Index{1} << between(0, 3);
    norm.sizes = {one_in(30) ? 0 : between(1, 3), between(1, 5) * unit, between(1, 3), between(1, 4),
                  between(1, 3) * unit};
    if (one_in(3)) {
      const Index axis = one_in(2) ? 1 : 4;
      norm.sizes[axis] *= between(2, 40);
    }
    norm.activation = activation(ActivationKind(between(0, 5)));
    norm.residual = one_in(3);
    const auto layout = Layout(between(0, 1));
    const bool ragged = one_in(4), mixed = one_in(5);
    for (core::Strides& strides : norm.strides)
      strides = draw_strides(norm, mixed ? Layout(between(0, 2)) : layout, unit, ragged);
    if (one_in(8)) norm.strides[core::kNormY] = {};
    if (one_in(8)) norm.strides[core::kNormResidual][between(0, 4)] = 0;
    draw_options(norm);
    return norm;
  }

  NormData data() { return {.seed = random_() % 1000, .in_place = one_in(4)}; }

  static core::Activation activation(ActivationKind kind) {
    return {kind, kind == ActivationKind::leaky_relu ? 0.1 : 0};
  }

 private:
  std::mt19937_64 random_;
};

int count_from_environment(int otherwise) {
  const char* text = std::getenv("HALOCONV_TEST_NORMS");
  return text != nullptr ? std::atoi(text) : otherwise;
}

void check_random_norms(const Target& target, int count) {
  for (int seed = 0; seed < count_from_environment(count); ++seed) {
    RandomNorms random(seed);
    const Norm norm = random.any();
    const NormData data = random.data();
    EXPECT_TRUE(is_accurate(norm, target, data)) << "number " << seed;
    if (seed % 4 == 0) {
      EXPECT_TRUE(finishes_accurately(norm, target, data)) << "number " << seed;
    }
  }
}

// As PyTorch's operators ask for them.
void check_saved_statistics(const Target& target, int count) {
  for (int seed = 0; seed < count; ++seed) {
    RandomNorms random(seed);
    Norm norm{.kind = std::array{NormKind::group, NormKind::batch, NormKind::running}[seed % 3], .dtype = DType::f16};
    norm.sizes = {random.between(1, 3), 8 * random.between(1, 3), 1, random.between(2, 9), 8 * random.between(1, 3)};
    norm.strides.fill(dense_strides(norm, Layout(seed / 3 % 2)));
    random.draw_options(norm);
    norm.saved = true;
    norm.moments = norm.gradients.x_sum = false;
    EXPECT_TRUE(is_accurate(norm, target)) << "number " << seed;
  }
}

// Teams within a warp, teams of several warps, and more channels than a team holds. An emulated block takes several
// steps.
void check_rows(const Target& target, int count) {
  for (int seed = 0; seed < count; ++seed) {
    RandomNorms random(seed);
    Norm norm{.kind = seed % 4 == 3 ? NormKind::rms : NormKind::layer,
              .dtype = std::array{DType::f32, DType::bf16, DType::f16, DType::f64, DType::f32}[seed % 5]};
    const Index channels = std::array{96, 1000, 4200, 37}[(seed + seed / 4) % 4];
    norm.sizes = {random.between(30, 70) + 100000 / channels, channels, 1, 1, 1};
    norm.strides.fill(dense_strides(norm, Layout::first));
    norm.eps = 1e-5;
    norm.saved = norm.weight = norm.bias = true;
    norm.gradients = {true, true, true};
    EXPECT_TRUE(is_accurate(norm, target, {.mean = seed % 2 * 30.0})) << "number " << seed;
  }
}

void check_fp8(const Target& target, int count) {
  for (int seed = 0; seed < count; ++seed) {
    Norm norm{.kind = std::array{NormKind::group, NormKind::l2, NormKind::scale}[seed % 3],
              .dtype = seed % 2 == 0 ? DType::f32 : DType::bf16};
    norm.sizes = {2, seed % 5 == 4 ? 30 : 32, 1, 3, 8};
    norm.strides.fill(dense_strides(norm, seed % 4 == 3 ? Layout::first : Layout::last));
    norm.eps = 1e-5, norm.factor = 200;
    norm.fp8 = norm.weight = true;
    EXPECT_TRUE(is_accurate(norm, target)) << "number " << seed;
  }
}

void check_factors(const Target& target, int count) {
  for (int seed = 0; seed < count; ++seed) {
    RandomNorms random(seed);
    Norm norm{.kind = NormKind(seed % 4), .dtype = DType::bf16};
    norm.sizes = {random.between(1, 3), 8 * random.between(1, 20), 1, random.between(2, 9), 8};
    norm.strides.fill(dense_strides(norm, Layout::last));
    random.draw_options(norm);
    EXPECT_TRUE(has_accurate_factors(norm, target)) << "number " << seed;
    norm.residual = false, norm.sums = true;
    norm.gradients = {.x = true, .weight = norm.weight, .bias = norm.bias};
    EXPECT_TRUE(is_accurate(norm, target)) << "with the factors' gradients given, number " << seed;
  }
}

TEST(Factors, OnTheCpu) { check_factors(on_cpu(), 40); }
TEST(Factors, OnTheEmulator) { check_factors(on_emulator(), count_from_environment(8)); }
TEST(Factors, OnTheGpu) {
  if (!has_gpu()) GTEST_SKIP() << "needs a GPU";
  check_factors(on_gpu(), 40);
}

TEST(Fp8Results, OnTheCpu) { check_fp8(on_cpu(), 12); }
TEST(Fp8Results, OnTheEmulator) { check_fp8(on_emulator(), count_from_environment(3)); }
TEST(Fp8Results, OnTheGpu) {
  if (!has_gpu() || cuda::gpu_at(0).arch < 89) GTEST_SKIP() << "needs a GPU with fp8";
  check_fp8(on_gpu(), 12);
}

TEST(SavedStatistics, OfRowsOnTheCpu) { check_rows(on_cpu(), 20); }
TEST(SavedStatistics, OfRowsOnTheEmulator) { check_rows(on_emulator(), count_from_environment(3)); }
TEST(SavedStatistics, OnTheCpu) { check_saved_statistics(on_cpu(), 60); }
TEST(SavedStatistics, OnTheEmulator) { check_saved_statistics(on_emulator(), 3); }

TEST(RandomNorms, OnTheCpu) { check_random_norms(on_cpu(), 400); }
TEST(RandomNorms, OnTheEmulator) { check_random_norms(on_emulator(), 2); }

TEST(RandomNorms, OnTheGpu) {
  if (!has_gpu()) GTEST_SKIP() << "needs a GPU";
  check_random_norms(on_gpu(), 60);
  check_saved_statistics(on_gpu(), 30);
  check_rows(on_gpu(), 20);
}

}  // namespace
}  // namespace haloconv::testing
