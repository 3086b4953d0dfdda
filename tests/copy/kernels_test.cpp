// The GPU's copies against the CPU's, which tests/python holds to PyTorch's results.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "cpu/copy.hpp"
#include "cuda/copy/recipe.hpp"
#include "support/pass.hpp"

namespace haloconv::testing {
namespace {

using core::AxisMap;
using core::Copy;
using core::CopyAxis;
using core::DType;
using core::Index;
using core::Mapping;

class RandomCopies {
 public:
  explicit RandomCopies(std::uint64_t seed) : random_(seed) {}

  Index between(Index least, Index most) { return least + static_cast<Index>(random_() % (most - least + 1)); }
  bool one_in(int count) { return between(1, count) == 1; }

  // An image whose last three axes may have maps.
  Copy draw(Mapping mapping, bool gradient, DType type, bool x_last, bool y_last) {
    Copy copy{.x_type = type, .y_type = type, .mapping = mapping, .gradient = gradient, .fill = -3};
    const Index unit = one_in(3) ? 1 : 8;
    for (const Index size : {between(1, 2), unit * between(1, 9), between(1, 5), between(2, 7), unit * between(2, 9)}) {
      CopyAxis& axis = copy.axes.emplace_back(CopyAxis{size, size});
      if (mapping != Mapping::none && copy.axes.size() > 2 && !one_in(4)) draw_map(axis, mapping);
      if (gradient) std::swap(axis.x_size, axis.y_size);
    }
    if (one_in(4)) lengthen(copy);
    lay_out(copy, &CopyAxis::x_size, &CopyAxis::x_stride, x_last, unit);
    lay_out(copy, &CopyAxis::y_size, &CopyAxis::y_stride, y_last, unit);
    return copy;
  }

  void combine(Copy& copy, bool last) {
    copy.combine = one_in(2) ? core::Combine::multiply : core::Combine::divide;
    lay_out(copy, &CopyAxis::y_size, &CopyAxis::x2_stride, last, 8);
    for (CopyAxis& axis : copy.axes) axis.x2_stride *= between(0, 1);
  }

  Copy any() {
    const auto mapping = Mapping(between(0, 5));
    const DType type = std::array{DType::f16, DType::bf16, DType::f32, DType::f64}[between(0, 3)];
    const bool last = one_in(2);
    Copy copy = draw(mapping, mapping > Mapping::constant && one_in(2), type, last, one_in(4) ? !last : last);
    if (mapping == Mapping::none && one_in(3)) combine(copy, last);
    if (mapping == Mapping::none && type != DType::f64 && one_in(2))
      copy.y_type = type == DType::f32 ? DType::bf16 : DType::f32;
    if (one_in(5)) copy.align = static_cast<int>(std::max(size_of(copy.x_type), size_of(copy.y_type)));
    return copy;
  }

 private:
  // A row that no block holds.
  void lengthen(Copy& copy) {
    copy.axes[1].x_size = copy.axes[1].y_size = std::min<Index>(copy.axes[1].x_size, 8);
    const Index size = between(300, 1200);
    CopyAxis& axis = copy.axes.back() = {size, size};
    if (copy.mapping != Mapping::none) draw_map(axis, copy.mapping);
    if (copy.gradient) std::swap(axis.x_size, axis.y_size);
  }

  // Linear weights are multiples of a quarter or an eighth, so sums of small integers are exact in any order.
  void draw_map(CopyAxis& axis, Mapping mapping) {
    const Index size = axis.x_size;
    if (mapping == Mapping::linear) {
      const double scale = std::array{0.5, 0.5, 0.5, 0.25, 1.5, 2.5}[between(0, size > 2 ? 5 : 3)];
      axis.y_size = static_cast<Index>(static_cast<double>(size) / scale);
      axis.map = AxisMap{.scale = scale, .centred = !one_in(3)};
    } else if (mapping == Mapping::nearest) {
      axis.y_size = one_in(2) ? 2 * size : between(1, 3 * size);
      axis.map = AxisMap{.step = 2 * size, .offset = size * between(0, 1), .divisor = 2 * axis.y_size};
    } else {
      const Index most = mapping == Mapping::reflect ? std::min<Index>(size - 1, 4) : 4;
      axis.map = AxisMap{.pad = between(mapping == Mapping::constant && size > 1 ? -1 : 0, most)};
      axis.y_size = size + axis.map->pad + between(0, most);
    }
  }

  void lay_out(Copy& copy, Index CopyAxis::*size, Index CopyAxis::*stride, bool last, Index gap) {
    Index step = 1;
    for (const int axis : last ? std::array{1, 4, 3, 2, 0} : std::array{4, 3, 2, 1, 0}) {
      copy.axes[axis].*stride = step;
      step = step * copy.axes[axis].*size + (one_in(6) ? gap : 0);
    }
  }

  std::mt19937_64 random_;
};

std::vector<std::byte> result_on(const Target& target, const Copy& copy, std::uint64_t seed) {
  Array x("x", copy.x_type, copy.view(core::Tensor::x), copy.align),
      x2("x2", copy.x_type, copy.view(core::Tensor::x2), copy.align);
  Array y("y", copy.y_type, copy.view(core::Tensor::y), copy.align);
  std::mt19937_64 random(seed);
  for (Array* input : {&x, &x2}) {
    for (Index i = 0; i < input->view().span(); ++i)
      store_element(copy.x_type, input->data(), i, 1.0 * (random() % 16) - 7.5);
  }
  run_twice(
      {[](const core::Cpu&) { return 0; },
       [&](const core::Cpu& cpu, const Locate& at, void*) { cpu::CopyRoutine(copy, cpu).run(at(x), at(x2), at(y)); },
       [&](const core::Gpu&) { return cuda::copy_recipe(copy); },
       [&](const Locate& at, void*) { return kernels::Operands{.image = at(x), .other = at(x2), .output = at(y)}; },
       {&x, &x2},
       {&y}},
      target, seed);
  y.check_gaps();
  return {y.data(), y.data() + y.size()};
}

void expect_as_on_cpu(const Target& target, const Copy& drawn, std::uint64_t seed) {
  const Copy copy = simplified(drawn);
  validate(copy);
  EXPECT_TRUE(result_on(target, copy, seed) == result_on(on_cpu(), copy, seed)) << to_text(copy) << ", seed " << seed;
}

void check_random_copies(const Target& target, int count) {
  for (int seed = 0; seed < cases_to_draw(count); ++seed) {
    expect_as_on_cpu(target, RandomCopies(seed).any(), seed);
  }
}

TEST(Copies, OfEachMappingOnTheEmulator) {
  RandomCopies random(1);
  const Target target = on_emulator();
  for (const Mapping mapping :
       {Mapping::constant, Mapping::replicate, Mapping::reflect, Mapping::nearest, Mapping::linear}) {
    const bool last = mapping == Mapping::replicate || mapping == Mapping::nearest;
    expect_as_on_cpu(target, random.draw(mapping, false, DType::f16, last, mapping == Mapping::nearest), 1);
    if (mapping != Mapping::constant) expect_as_on_cpu(target, random.draw(mapping, true, DType::f16, last, last), 2);
  }
  Copy product = random.draw(Mapping::none, false, DType::bf16, false, false);
  random.combine(product, false);
  expect_as_on_cpu(target, product, 3);
}

TEST(Copies, AtRandomOnTheEmulator) { check_random_copies(on_emulator(), 2); }

TEST(Copies, AtRandomOnTheGpu) {
  if (!has_gpu()) GTEST_SKIP() << "needs a GPU";
  check_random_copies(on_gpu(), 150);
}

}  // namespace
}  // namespace haloconv::testing
