// Each way in which the halo kernels can be put together: on the emulator, and on a Hopper GPU where there is one.
#include <algorithm>

#include "halo/layers.hpp"
#include "support/exact.hpp"

namespace haloconv::testing {
namespace {

struct Case {
  const char* name;
  const char* layer;
  const char* config;
};

// One pass each where that suffices, since every kernel costs a host compile.
constexpr Case kCases[] = {
    {"FoldedByTma", "n=2 c=32 k=32 input=7x18x20 filter=3 pad=1 dtype=f16 layout=last bias=1 passes=fd",
     "halo:folded=1"},
    {"FoldedThroughRegisters", "n=1 c=32 k=32 input=5x9x36 filter=3 pad=1 dtype=bf16 bias=1 passes=f", "halo:folded=1"},
    {"SixteenChannels", "n=1 c=16 k=16 input=9x32x32 filter=3 pad=1 dtype=f16 layout=last passes=f",
     "halo:multipliers=4"},
    {"Streamed", "n=1 c=192 k=128 input=2x16x16 filter=3 pad=1 dtype=f16 layout=last passes=f", "halo:streamed=1"},
    {"StreamedThroughRegisters", "n=1 c=130 k=140 input=9x15 filter=3 pad=1 dtype=f16 passes=d", "halo:streamed=1"},
    {"StreamedInALoop", "n=1 c=64 k=64 input=300 filter=127 dtype=f16 passes=f", "halo:streamed=1,outer=0"},
    {"OneStage", "n=1 c=32 k=32 input=3x8x16 filter=3 pad=1 dtype=f16 layout=last passes=f",
     "halo:chunk=64,columns=16,folded=1,multipliers=2,outer=0,planes=1,rows=8,slice=32,splits=1,stages=1,streamed=0"},
    {"SplitReduction", "n=1 c=512 k=40 input=6x8 filter=3 pad=1 dtype=f16 layout=last bias=1 passes=f",
     "halo:splits=3"},
    {"OddChannelsLast", "n=2 c=45 k=30 input=3x7x9 filter=3 pad=1 dtype=f16 layout=last passes=fd", "halo"},
    {"OddChannelsInPhases",
     "n=1 c=16 k=39 input=5x9 filter=3 stride=2 transposed=1 bias=1 dtype=bf16 layout=last passes=f", "halo"},
    {"OddRowOfALine", "n=2 c=16 k=44 input=3x11x17 filter=1 bias=1 dtype=bf16 passes=f", "halo:columns=256"},
    {"OddRowsInPhases", "n=1 c=16 k=20 input=2x15x31 filter=1x3x3 stride=1x2x2 transposed=1 bias=1 dtype=f16 passes=f",
     "halo:rows=8,columns=32,outer=0"},
    {"OddRowsWithFusions", "n=2 c=16 k=24 input=7x123 filter=3 pad=1 dtype=tf32 residual=1 moments=1 passes=f",
     "halo:rows=4,columns=64,unfused=0"},
    {"Stem", "n=2 c=3 k=20 input=3x14x18 filter=3x7x7 stride=1x2x2 pad=1x3x3 dtype=f16 passes=f", "halo"},
    {"StemOfVectors", "n=1 c=4 k=16 input=4x9x11 filter=3 pad=1 dtype=tf32 layout=last passes=f", "halo"},
    {"StemOfEightStridedChannels", "n=1 c=8 k=16 input=4x9x21 filter=3 stride=2 pad=1 dtype=f16 layout=last passes=f",
     "halo:chunk=64"},
    {"StemWithGapsBetweenTaps",
     "n=1 c=4 k=16 input=9x11 filter=3 pad=1 dtype=tf32 x_strides=396x1x44x4 w_strides=72x1x24x8 "
     "y_strides=1584x1x176x16 passes=f",
     "halo"},
    {"StemWithFlippedTaps",
     "n=1 c=16 k=4 input=9x11 filter=3 pad=1 dtype=tf32 x_strides=1584x1x176x16 w_strides=1x36x12x4 "
     "y_strides=396x1x44x4 passes=d",
     "halo"},
    {"Strided", "n=1 c=32 k=64 input=6x17x16 filter=3 stride=2 pad=1 dtype=f16 layout=last passes=fd", "halo"},
    {"Transposed", "n=1 c=24 k=16 input=3x4x8 filter=4 stride=2 pad=1 transposed=1 bias=1 dtype=bf16 passes=f", "halo"},
    {"OuterTaps", "n=1 c=16 k=16 input=40x50 filter=3 stride=3x5 dilation=18 pad=18 dtype=tf32 layout=last passes=fd",
     "halo:outer=2"},
    {"LongRows", "n=2 c=32 k=32 input=700 filter=7 dilation=9 pad=27 dtype=bf16 layout=last passes=f", "halo"},
    {"Groups", "n=2 c=80 k=48 groups=2 input=9x10 filter=3 pad=1 dtype=f16 layout=last bias=1 passes=f", "halo"},
    {"WindowAsChannels", "n=70 c=3 k=40 input=2x4x4 filter=2x4x4 dtype=f16 passes=fd", "halo"},
    {"StrideAsChannels", "n=2 c=40 k=1 input=9 filter=60 stride=20 pad=20 transposed=1 dtype=f16 passes=fd", "halo"},
    {"SlicesOfChannels",
     "n=3 c=5 k=13 input=6x8 filter=1 dtype=f16 x_strides=384x1x64x8 w_strides=8x1x0x0 y_strides=768x1x128x16 "
     "passes=fd",
     "halo"},
    {"NegativePadding", "n=1 c=16 k=8 input=20x30 filter=3 pad=-7x-9 pad_end=9x-3 dtype=f16 passes=fd", "halo"},
    {"LongestReach",
     "n=1 c=8 k=8 input=5x9 filter=2 dilation=134217728 pad=134217728 pad_end=0 dtype=f16 layout=last passes=d",
     "halo"},
    {"PairedPlanesSideways",
     "n=2 c=96 k=140 input=3x13x10 filter=3 pad=1 dtype=f16 layout=last bias=1 math=fast passes=f",
     "halo:winograd=1,sideways=1"},
    {"PairedPlanes", "n=1 c=40 k=96 input=4x9x17 filter=3 pad=0x1x2 dtype=bf16 layout=last math=fast passes=d",
     "halo:winograd=1,sideways=0"},
    {"PairedRows", "n=2 c=64 k=72 input=19x12 filter=3 pad=1 dtype=tf32 layout=last bias=1 math=fast passes=f",
     "halo:winograd=2"},
    {"PairedPlanesGathered", "n=2 c=40 k=136 input=5x9x20 filter=3 pad=1 dtype=f16 bias=1 math=fast passes=f",
     "halo:winograd=1,unfused=0"},
    {"PairedRowsGathered", "n=1 c=20 k=16 input=19x13 filter=3 pad=1 dtype=tf32 math=fast passes=d",
     "halo:winograd=2,unfused=0"},
    {"Sideways", "n=1 c=64 k=136 input=2x14x14 filter=3 pad=1 dtype=f16 layout=last bias=1 passes=f",
     "halo:sideways=1,columns=16"},
    {"FlatPlanes", "n=1 c=32 k=48 input=5x9x10 filter=3 pad=1 dtype=f16 layout=last bias=1 moments=1 passes=f",
     "halo:flat=1,planes=3,unfused=0"},
    {"FlatRowsThroughRegisters",
     "n=2 c=24 k=17 input=3x19x18 filter=3x2x5 pad=1x1x3 pad_end=1x0x0 dtype=bf16 passes=fd", "halo:flat=1"},
    {"FlatWithPaddingThatIsNotZero",
     "n=2 c=16 k=16 input=9x9 filter=3 pad=1 dtype=tf32 layout=last pad_mode=zeros/reflect passes=f",
     "halo:flat=1,unfused=0"},
    {"FlatSidewaysInTwoStrips", "n=1 c=32 k=104 input=17x17 filter=1x7 pad=0x3 dtype=f16 layout=last passes=f",
     "halo:flat=1,sideways=1,rows=17"},
    {"SidewaysAndSplit", "n=1 c=256 k=96 input=12x12 filter=3 pad=1 dtype=f16 layout=last bias=1 passes=f",
     "halo:flat=1,sideways=1,splits=2"},
    {"FilterInPlace", "n=1 c=128 k=128 input=2x8x8 filter=3 pad=1 dtype=f16 layout=last passes=fd", "halo:in_place=1"},
    {"SidewaysWithFilterInPlace", "n=1 c=128 k=64 input=14x14 filter=3 pad=1 dtype=f16 layout=last passes=d",
     "halo:in_place=1,sideways=1"},
    {"JoinedChannelsAndMoments",
     "n=2 c=64 k=32 input=5x9x18 filter=3 pad=1 dtype=f16 layout=last bias=1 join_channels=32 moments=1 passes=f",
     "halo:unfused=0"},
    {"ScaledInputAndResidual",
     "n=2 c=32 k=32 input=4x9x18 filter=3 pad=1 dtype=f16 layout=last scaling=sample input_activation=relu residual=1 "
     "activation=relu passes=f",
     "halo:unfused=0"},
    {"CausalCacheAndPadding",
     "n=1 c=24 k=24 input=4x7x12 filter=3 pad=0x1x1 dtype=bf16 join_depth=2 pad_mode=zeros/reflect/circular "
     "activation=silu passes=f",
     "halo:unfused=0"},
    {"Upsampled",
     "n=1 c=32 k=16 input=6x10 filter=3 pad=1 dtype=f16 layout=last upsample=2 pad_mode=replicate passes=f",
     "halo:unfused=0"},
    {"GradientOfAllTaps", "n=2 c=32 k=32 input=7x18x20 filter=3 pad=1 dtype=f16 layout=last passes=w",
     "halo_wgrad:outer=0"},
    {"GradientOfSixteenChannels", "n=1 c=16 k=16 input=5x9x32 filter=3 pad=1 dtype=bf16 passes=w", "halo_wgrad"},
    // Two teams of loaders on three stages, so each stage passes from one team to the other.
    {"GradientWithTeamsThatShareStages", "n=1 c=32 k=32 input=9x8x56 filter=3 pad=1 dtype=f16 passes=w",
     "halo_wgrad:rows=4,columns=64,outer=1,inputs=32"},
    {"GradientInRounds", "n=1 c=130 k=70 input=3x8x14 filter=3 pad=1 dtype=f16 passes=w", "halo_wgrad"},
    {"GradientSwapped", "n=2 c=128 k=40 groups=2 input=3x9x16 filter=3x2x3 pad=1x0x2 dtype=bf16 passes=w",
     "halo_wgrad:swapped=1"},
    {"GradientStrided", "n=1 c=32 k=64 input=6x17x16 filter=3 stride=2 pad=1 dtype=f16 layout=last passes=w",
     "halo_wgrad"},
    {"GradientOfLongRowsInSegments", "n=2 c=64 k=40 groups=2 input=700 filter=41 stride=2 pad=20 dtype=f16 passes=w",
     "halo_wgrad:segment=14"},
    {"GradientOfStem", "n=2 c=3 k=20 input=3x14x18 filter=3x7x7 stride=1x2x2 pad=1x3x3 dtype=f16 passes=w",
     "halo_wgrad"},
    {"GradientInPlace", "n=1 c=136 k=128 input=2x8x8 filter=3 pad=1 dtype=f16 layout=last passes=w",
     "halo_wgrad:in_place=1"},
    {"GradientSummedStraight", "n=5 c=20 k=70 input=2x8x8 filter=1x3x3 pad=0x1x1 dtype=f16 layout=last passes=w",
     "halo_wgrad:swapped=0"},
    {"GradientOverPlanesOfPadding", "n=2 c=32 k=64 input=2x8x14 filter=3 pad=2x1x1 dtype=f16 layout=last passes=w",
     "halo_wgrad:outer=0,multipliers=3,swapped=0"},
    {"GradientOfCopies", "n=2 c=97 k=100 input=5x7 filter=3 pad=1 dtype=f16 passes=w", "halo_wgrad:unfused=1"},
    {"TransposedGradientOfCopies", "n=2 c=97 k=104 input=5x7 filter=3 stride=2 transposed=1 dtype=f16 passes=w",
     "halo_wgrad:unfused=1"},
    {"GradientOfAssembledInput",
     "n=2 c=64 k=32 input=4x8x18 filter=3 pad=1 dtype=f16 layout=last join_channels=32 pad_mode=replicate "
     "scaling=channel input_activation=relu passes=w",
     "halo_wgrad:unfused=0"},
    {"GradientInSeveralChains", "n=1 c=16 k=16 input=110000 filter=1 dtype=f16 layout=last passes=w", "halo_wgrad"},
};

class Halo : public ::testing::TestWithParam<Case> {};

// Tiles are offered by the size of the card, so a real one may lack what the emulated one has.
Target nearest_on_gpu(const core::Problem& problem, const std::string& config) {
  const core::Config wanted = core::parse_config(config);
  const bool is_offered = std::ranges::any_of(halo_configs(problem, on_gpu()),
                                              [&](const core::Config& each) { return plan::agrees(each, wanted); });
  return on_gpu(is_offered ? config : wanted.family);
}

TEST_P(Halo, IsExactAndConfinesNan) {
  std::vector<Job> jobs;
  for (const core::Problem& problem : core::parse_layer(GetParam().layer).passes) {
    jobs.push_back({problem, on_emulator(GetParam().config)});
    if (has_hopper()) jobs.push_back({problem, nearest_on_gpu(problem, GetParam().config)});
  }
  compile_ahead(jobs);
  for (const Job& job : jobs) {
    const double beta = job.problem.on_output.residual ? 0 : -1;
    EXPECT_TRUE(is_exact(job.problem, job.target));
    EXPECT_TRUE(is_exact(job.problem, job.target, {.seed = 2, .alpha = 2, .beta = beta, .prepack = true}));
    EXPECT_TRUE(confines_nan(job.problem, job.target));
  }
}

INSTANTIATE_TEST_SUITE_P(Parts, Halo, ::testing::ValuesIn(kCases), [](const auto& info) { return info.param.name; });

// Each in a random one of its configs that agree with `wanted`.
void expect_random_layers_to_be_exact(std::size_t count, double most_flops, const Target& target,
                                      const core::Config& wanted) {
  std::mt19937_64 random(::testing::UnitTest::GetInstance()->random_seed() * GTEST_FLAG_GET(shuffle));
  std::vector<Job> jobs;
  while (jobs.size() < count) {
    core::Problem problem = random_dense_problem(random, most_flops);
    if (jobs.size() % 2 == 1) problem = with_random_options(random, problem);
    std::vector<core::Config> configs = halo_configs(problem, target);
    std::erase_if(configs, [&](const core::Config& config) { return !plan::agrees(config, wanted); });
    if (configs.empty()) continue;
    jobs.push_back({problem, target});
    jobs.back().target.config = to_text(configs[random() % configs.size()]);
  }
  compile_ahead(jobs);
  std::uint64_t seed = 0;
  for (const Job& job : jobs) {
    ++seed;
    const bool blends = seed % 3 == 0 && !job.problem.on_output.residual;
    EXPECT_TRUE(is_exact(job.problem, job.target, {seed, blends ? 2.0 : 1.0, blends ? -1.0 : 0.0}));
    EXPECT_TRUE(confines_nan(job.problem, job.target, seed));
  }
}

TEST(HaloOnGpu, RandomLayersAreExactInAnyOfferedConfig) {
  if (!has_hopper()) GTEST_SKIP() << "there is no Hopper GPU";
  expect_random_layers_to_be_exact(200, 1e8, on_gpu(), {});
}

TEST(HaloOnGpu, RandomLayersAreExactInFlatTiles) {
  if (!has_hopper()) GTEST_SKIP() << "there is no Hopper GPU";
  expect_random_layers_to_be_exact(100, 1e8, on_gpu(), core::parse_config("halo:flat=1"));
}

TEST(HaloOnEmulator, RandomLayersAreExactInFlatTiles) {
  expect_random_layers_to_be_exact(6, 2e7, on_emulator(), core::parse_config("halo:flat=1"));
}

}  // namespace
}  // namespace haloconv::testing
