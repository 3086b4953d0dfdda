// The rule takes the passes where the library is clearly faster, and none where it is slower.
#include "plan/peer_model.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <fstream>

#include "core/problem_text.hpp"
#include "core/text.hpp"
#include "plan/advice.hpp"
#include "plan/shared_kernels.hpp"

namespace haloconv::plan {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

const core::Gpu kH100 = core::typical_gpu("sm_90");

// Between these a pass may go either way, since both models err.
constexpr double kLoss = 0.95, kWin = 1.5;

struct Measured {
  core::Problem problem;
  double microseconds, peer_microseconds;

  double speedup() const { return peer_microseconds / microseconds; }
};

// As bench/hunt.py writes them. Only the last column has commas.
std::vector<Measured> measured_passes(const std::string& path) {
  std::ifstream file(path);
  std::vector<Measured> passes;
  std::string line;
  for (std::getline(file, line); std::getline(file, line);) {
    const std::vector<std::string_view> cells = core::split(line, ',');
    const auto number = [&](std::size_t column) { return std::stod(std::string(cells.at(column))); };
    passes.push_back({core::parse_problem(cells.at(3)), number(4), number(5)});
  }
  return passes;
}

Choice planned(const core::Problem& problem, const core::Gpu& gpu) {
  return on_shared_kernels(problem, gpu, {}, choose(problem, gpu, {}, Verdicts::needed));
}

std::string reason_for(const std::string& text, const char* arch = "sm_90", const std::string& config = "",
                       double saved = 0) {
  const core::Problem problem = core::parse_problem(text);
  const core::Gpu gpu = core::typical_gpu(arch);
  return reason_to_pass_on(problem, choose(problem, gpu, {.config = config}, Verdicts::needed), gpu, saved);
}

const std::string kNarrow = "n=2 c=32 k=32 input=128x128x128 filter=3 pad=1 ";
const std::string kWide = "n=1 c=256 k=256 input=64x64x64 filter=3 pad=1 dtype=f16 layout=last ";

TEST(PeerModel, EveryMeasuredLossIsPassedOn) {
  int losses = 0;
  for (const Measured& each : measured_passes("tuning/cudnn_h100.csv")) {
    if (each.speedup() >= kLoss) continue;
    ++losses;
    EXPECT_NE(reason_to_pass_on(each.problem, {.microseconds = each.microseconds}, kH100, 0), "")
        << to_text(each.problem);
  }
  EXPECT_GT(losses, 0);
}

TEST(PeerModel, MeasuredWinsAreTakenWithTheKernelsThatArePlannedToday) {
  int wins = 0;
  std::vector<std::string> missed;
  for (const Measured& each : measured_passes("tuning/cudnn_h100.csv")) {
    if (each.speedup() < kWin) continue;
    ++wins;
    if (!reason_to_pass_on(each.problem, planned(each.problem, kH100), kH100, 0).empty()) {
      missed.push_back(fmt::format("{:.2f} {}", each.speedup(), to_text(each.problem)));
    }
  }
  EXPECT_GT(wins, 100);
  EXPECT_LE(missed.size(), wins / 20) << fmt::format("{}", fmt::join(missed, "\n"));
}

TEST(PeerModel, TakesNarrowOddStridedAndGroupedLayers) {
  for (const char* layer : {"n=2 c=48 k=24 input=40x56x40 filter=3 pad=1 dtype=f16 layout=last",
                            "n=2 c=8 k=24 input=128x128x128 filter=3 pad=1 stride=2 dtype=f16",
                            "n=2 c=32 k=32 groups=32 input=128x128x128 filter=3 pad=1 dtype=f32 layout=last",
                            "n=2 c=64 k=64 groups=2 input=96x96x96 filter=3 pad=1 dtype=f16",
                            "n=64 c=1024 k=1024 groups=16 input=28x28 filter=3 pad=1 dtype=f16"}) {
    EXPECT_EQ(reason_for(layer), "") << layer;
  }
}

TEST(PeerModel, PassesOnSlowKernelsAndWideLayersThatOnlyTie) {
  EXPECT_NE(reason_for(kNarrow + "dtype=f16", "sm_90", "general"), "");
  EXPECT_NE(reason_for(kNarrow + "dtype=f16 layout=last", "sm_90", "gemm"), "");
  EXPECT_NE(reason_for(kWide, "sm_90", "mma"), "");
  EXPECT_NE(reason_for("n=2 c=256 k=256 input=8x8x8 filter=3 pad=1 dtype=f16 layout=last", "sm_90", "mma"), "");
  EXPECT_THAT(reason_for(kNarrow + "dtype=f64"), HasSubstr("f64"));
}

TEST(PeerModel, ABiasAndSavedWorkCountInFavour) {
  core::Problem problem = core::parse_problem("n=32 c=256 k=256 input=64x64 filter=1 dtype=f16 layout=last");
  const Choice slower{.microseconds = 1.1 * peer_microseconds(problem, kH100)};
  EXPECT_NE(reason_to_pass_on(problem, slower, kH100, 0), "");
  EXPECT_EQ(reason_to_pass_on(problem, slower, kH100, slower.microseconds / 2), "");
  problem.bias = true;
  EXPECT_EQ(reason_to_pass_on(problem, slower, kH100, 0), "");
  problem.pass = core::Pass::data_gradient;
  EXPECT_NE(reason_to_pass_on(problem, {.microseconds = 1.1 * peer_microseconds(problem, kH100)}, kH100, 0), "");
}

TEST(PeerModel, WinogradIsTakenOnAWideLayer) { EXPECT_EQ(reason_for(kWide + "math=fast"), ""); }

TEST(PeerModel, OtherCardsGetDepthwiseLayersAndWideLeadsOnly) {
  for (const char* arch : {"sm_75", "sm_80", "sm_86", "sm_89", "sm_100", "sm_120"}) {
    EXPECT_THAT(reason_for("n=1 c=32 k=32 groups=32 input=96x96x96 filter=5 pad=2 dtype=f16", arch), IsEmpty()) << arch;
    EXPECT_THAT(reason_for(kWide, arch), HasSubstr(std::string(arch) + " has not been measured"));
  }
}

TEST(PeerModel, ASlowerCardTakesLongerByItsOwnRates) {
  const auto on = [](const std::string& text, const char* arch) {
    return peer_microseconds(core::parse_problem(text), core::typical_gpu(arch));
  };
  // NVIDIA gives 312 TFLOP/s for an A100, which has 2,039 GB/s.
  EXPECT_GT(on(kWide, "sm_80"), flops(core::parse_problem(kWide)) / 312e6);
  EXPECT_LT(on(kWide, "sm_80"), 4 * on(kWide, "sm_90"));
  const std::string streaming = "n=64 c=64 k=64 input=256x256 filter=1 dtype=f16 layout=last";
  EXPECT_GT(on(streaming, "sm_80"), 2.0 * 2 * 64 * 64 * 256 * 256 / 2039e3);
}

TEST(LoadedNorms, PayOnLargeNarrowLayers) {
  const auto gains = [](const std::string& sizes, const std::string& type, bool trains) {
    const std::string rest = " filter=3 pad=1 layout=last scaling=sample input_activation=relu dtype=";
    return gains_by_loading_norm(core::parse_problem(sizes + rest + type), trains, core::typical_gpu("sm_90"));
  };
  EXPECT_TRUE(gains("n=2 c=32 k=32 input=96x96x96", "f16", true));
  EXPECT_TRUE(gains("c=128 k=128 input=768x768", "bf16", false));
  EXPECT_FALSE(gains("n=2 c=32 k=32 input=16x16x16", "f16", false));
  EXPECT_FALSE(gains("n=2 c=512 k=512 input=32x32x32", "f16", true));
  // No loader scales f32, so the weight gradient would repeat the pass.
  EXPECT_FALSE(gains("n=2 c=32 k=32 input=96x96x96", "tf32", true));
}

}  // namespace
}  // namespace haloconv::plan
