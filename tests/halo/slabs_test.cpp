// Fast math copies a channels-first image for TMA, a slab at a time.
#include <fmt/core.h>

#include <algorithm>

#include "core/slabs.hpp"
#include "cpu/reference.hpp"
#include "halo/layers.hpp"
#include "support/exact.hpp"

namespace haloconv::testing {
namespace {

using core::Index;

Index copies_in(const plan::Choice& choice) {
  return std::ranges::count(choice.recipe.launches, "fusion::Assemble",
                            [](const cuda::Launch& launch) { return launch.kernel.name; });
}

// The reference at every element of the output, added to what is there. It reads the image where it lies.
void add_reference(const core::Route& route, const float* image, const float* filter, float* output) {
  core::Convolution convolution = route.convolution;
  const core::View box{route.input->assembled.sizes, route.input->parts[0].view.strides};
  (convolution.pass == core::Pass::forward ? convolution.x : convolution.y) = box;
  image += offset_of(box, route.input->origin);
  const core::View& view = route.output();
  for (Index i = 0; i < view.elements(); ++i) {
    core::Position at{};
    for (Index axis = 4, rest = i; axis >= 0; rest /= view.sizes[axis--]) at[axis] = rest % view.sizes[axis];
    output[offset_of(view, at)] +=
        static_cast<float>(cpu::reference_element(convolution, {.image = image, .other = filter}, at));
  }
}

std::string random_geometry(std::mt19937_64& random) {
  const auto axes = [&](int least, int choices) {
    const auto draw = [&] { return least + static_cast<int>(random() % choices); };
    return fmt::format("{}x{}x{}", draw(), draw(), draw());
  };
  std::string text = fmt::format("n={} input={}", 1 + random() % 3, axes(9, 16));
  text += " filter=" + axes(1, 3);
  text += " pad=" + axes(-1, 5);
  text += " pad_end=" + axes(-1, 4);
  text += " dilation=" + axes(1, 2);
  if (random() % 3 == 0) text += " stride=" + axes(1, 2);
  return text + (random() % 2 == 0 ? " passes=f" : " passes=d");
}

TEST(Slabs, MakeEachOutputOnceAndAsTheWholeDoes) {
  std::mt19937_64 random(4);
  std::vector<float> values(1 << 19);
  std::ranges::generate(values, [&] { return static_cast<float>(random() % 9); });
  int cut = 0;
  for (int i = 0; i < 120; ++i) {
    const core::Problem problem = core::parse_problem("c=7 k=7 dtype=tf32 math=fast " + random_geometry(random));
    const core::Route whole = route_of(problem, core::kInputUnfused, true);
    const Index most_bytes = whole.input->bytes() / static_cast<Index>(2 + random() % 6);
    const auto slabs = core::Slabs::cut(whole, most_bytes);
    if (!slabs) continue;
    ++cut;
    std::vector<float> expected(whole.output().span()), got = expected;
    add_reference(whole, values.data(), values.data(), expected.data());
    for (Index number = 0; number < slabs->count(); ++number) {
      const core::Slab slab = (*slabs)[number];
      ASSERT_LE(slab.route.input->bytes(), most_bytes) << to_text(problem);
      ASSERT_EQ(slab.offset % 16, 0) << to_text(problem);
      add_reference(slab.route, values.data(), values.data(), &got[slab.offset / 4]);
    }
    ASSERT_TRUE(got == expected) << to_text(problem) << " in " << most_bytes << " bytes";
  }
  EXPECT_GT(cut, 50);
}

// With one multiprocessor a slab is 512 KiB.
TEST(Slabs, AreExactOnTheEmulator) {
  for (const char* layer : {"n=9 c=64 k=32 input=4x8x16 filter=3 pad=1 bias=1 passes=f",
                            "n=1 c=64 k=32 input=37x8x16 filter=3 pad=2x1x1 pad_end=0x1x1 passes=f",
                            "n=2 c=32 k=64 input=3x93x16 filter=3 pad=1x0x1 passes=d",
                            "n=1 c=64 k=32 input=35x9x15 filter=3 pad=1 transposed=1 passes=f"}) {
    const core::Problem problem = core::parse_problem(std::string(layer) + " dtype=f16 math=fast layout=first");
    const Target target = on_emulator("halo:unfused=1,winograd=1", 90, 1);
    EXPECT_GT(copies_in(choice_for(problem, target)), 1) << layer;
    EXPECT_TRUE(is_exact(problem, target, {.alpha = 2, .beta = -1})) << layer;
  }
}

TEST(Slabs, AreExactOnAGpu) {
  if (!has_hopper()) GTEST_SKIP() << "needs a Hopper GPU";
  for (const char* layer : {"n=4 c=128 k=96 input=12x70x90 passes=f", "n=1 c=96 k=192 input=6x150x202 passes=d"}) {
    const core::Problem problem = core::parse_problem(std::string(layer) + " filter=3 pad=1 dtype=f16 math=fast");
    const Target target = on_gpu("halo:unfused=1,winograd=1");
    EXPECT_GT(copies_in(choice_for(problem, target)), 1) << layer;
    EXPECT_TRUE(is_exact(problem, target)) << layer;
  }
}

TEST(Slabs, BoundTheWorkspaceOfEveryCandidate) {
  std::mt19937_64 random(5);
  int cut = 0;
  for (int i = 0; i < 600; ++i) {
    core::Problem problem = random_dense_problem(random, 1e13);
    problem.math = core::Math::fast;
    for (const int multiprocessors : {2, 132}) {
      const Target target = on_emulator({}, 90, multiprocessors);
      for (const core::Config& config : halo_configs(problem, target)) {
        const plan::Choice choice = plan::choice_of(problem, target.emulated, config);
        const bool has_terms = config.knobs.contains("terms");  // Those share the limit with the packed filter.
        const Index limit = has_terms ? 256 : problem.pass == core::Pass::weight_gradient ? 192 : 96;
        ASSERT_LE(has_terms ? choice.workspace_bytes : choice.recipe.scratch_bytes, limit << 20)
            << to_text(problem) << " " << to_text(config);
        cut += copies_in(choice) > 2;
      }
    }
  }
  EXPECT_GT(cut, 200);
}

// Many channels in and few out: the image is large, yet its few tiles call for a split reduction.
TEST(Slabs, LeaveRoomForASplitReduction) {
  const Target target = on_emulator({}, 90, 132);
  for (int planes = 2; planes <= 20; ++planes) {
    const auto problem =
        core::parse_problem(fmt::format("c=4096 k=128 input={}x32x32 filter=3 pad=1 dtype=f16 math=fast", planes));
    for (const core::Config& config : halo_configs(problem, target)) {
      ASSERT_LE(plan::choice_of(problem, target.emulated, config).recipe.scratch_bytes, Index{96} << 20)
          << to_text(problem) << " " << to_text(config);
    }
  }
}

TEST(Slabs, KeepWinogradForLargeChannelsFirstLayers) {
  for (const char* sizes : {"n=4 c=320 k=640 input=8x64x64", "c=384 k=384 input=8x270x480"}) {
    const auto problem = core::parse_problem(std::string(sizes) + " filter=3 pad=1 dtype=bf16 math=fast");
    const plan::Choice choice = choice_for(problem, on_emulator("halo:winograd=1", 90, 132));
    const core::Config first = choice_for(problem, on_emulator({}, 90, 132)).config;
    EXPECT_TRUE(first.knobs.contains("winograd") || first.knobs.contains("terms")) << sizes;
    EXPECT_LE(choice.recipe.scratch_bytes, Index{64} << 20) << sizes;
  }
}

}  // namespace
}  // namespace haloconv::testing
