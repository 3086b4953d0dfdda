// The emulator's model of each instruction, against a card.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <functional>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "cuda/gpu.hpp"
#include "emulator/machine/fault.hpp"
#include "emulator/model_cases.hpp"
#include "support/target.hpp"

namespace haloconv::emulator {
namespace {

bool has_hopper() { return testing::has_gpu() && cuda::gpus()[0].arch == 90; }

Words emulated(const ProbeCase& probe) { return run_emulated(probe.launches, *probe.input, probe.output_words); }
Words on_card(const ProbeCase& probe) { return run_on_gpu(probe.launches, *probe.input, probe.output_words); }

std::string differences(const Words& card, const Words& model) {
  std::string text;
  int count = 0;
  for (std::size_t i = 0; i < card.size(); ++i) {
    if (card[i] != model[i] && ++count <= 12) text += fmt::format(" [{}] {:08x}/{:08x}", i, card[i], model[i]);
  }
  return count == 0 ? "" : fmt::format("{} of {} words differ (card/model):{}", count, card.size(), text);
}

// FNV-1a, a word at a time.
std::uint64_t digest_of(const std::vector<ProbeCase>& cases, Words (*run)(const ProbeCase&)) {
  std::uint64_t digest = core::kFnvBasis;
  for (const ProbeCase& probe : cases) digest = core::fnv1a(run(probe), digest);
  return digest;
}

struct Group {
  const char* name;
  std::vector<ProbeCase> (*cases)();
  std::uint64_t digest_on_h100;
};

void PrintTo(const Group& group, std::ostream* stream) { *stream << group.name; }

class Model : public ::testing::TestWithParam<Group> {};

TEST_P(Model, AgreesWithTheCardBitForBit) {
  if (!has_hopper()) GTEST_SKIP() << "needs an sm_90 GPU";
  const std::vector<ProbeCase> cases = GetParam().cases();
  for (const ProbeCase& probe : cases) {
    Words card;
    // A fault on the card spoils all later work.
    ASSERT_NO_THROW(card = on_card(probe)) << probe.label;
    EXPECT_EQ(differences(card, emulated(probe)), "") << probe.label;
  }
  EXPECT_EQ(digest_of(cases, on_card), GetParam().digest_on_h100) << "if the probes have changed, record this digest";
}

TEST_P(Model, GivesWhatAnH100Gave) { EXPECT_EQ(digest_of(GetParam().cases(), emulated), GetParam().digest_on_h100); }

TEST_P(Model, HasAProbeThatCompilesForTheCard) { expect_to_compile(GetParam().cases()[0].launches[0].kernel); }

INSTANTIATE_TEST_SUITE_P(Instructions, Model,
                         ::testing::Values(Group{"Warp", warp_cases, 0x895c852b9c567c4c},
                                           Group{"Grids", grid_cases, 0x7196649696011187},
                                           Group{"WgmmaAtPixels", wgmma_cases_at_pixels, 0x9a636b0a684104b2},
                                           Group{"WgmmaAtAnyOffset", wgmma_cases_at_any_offset, 0xa7006faf4e4c099d},
                                           Group{"WgmmaFromRegisters", wgmma_register_cases, 0x25778b8887213925},
                                           Group{"TmaLoads", tma_load_cases, 0x448f8ada2194e2d1},
                                           Group{"TmaPixels", tma_pixel_cases, 0x5286921d12a4e9d0},
                                           Group{"TmaStores", tma_store_cases, 0x3daefdceb2d53ea1}),
                         ::testing::PrintToStringParamName());

TEST(TensorMaps, AreRefusedWhereTheDriverRefusesThem) {
  const cuda::TensorMap legal{
      .sizes = {32, 4, 4, 1, 1}, .stride_bytes = {64, 256, 1024, 1024}, .box = {32, 2, 2, 1, 1}};
  EXPECT_NO_THROW(emulated(box_case(legal, {}, 0)));
  const std::vector<std::function<void(cuda::TensorMap&)>> mistakes{
      [](auto& map) { map.offset_bytes = 8; },
      [](auto& map) { map.sizes[3] = 0; },
      [](auto& map) { map.sizes[4] = (core::Index{1} << 32) + 1; },
      [](auto& map) { map.stride_bytes[0] = 72; },
      [](auto& map) { map.stride_bytes[3] = 2; },
      [](auto& map) { map.stride_bytes[3] = core::Index{1} << 40; },
      [](auto& map) { map.box[0] = 12; },
      [](auto& map) { map.box[1] = 257; },
      [](auto& map) { map.box[2] = 0; },
      [](auto& map) { map.steps[1] = 9; },
      [](auto& map) { map.steps[1] = 0; },
      [](auto& map) { map.swizzle_bytes = 32; },
      [](auto& map) {
        map.box = {32, 256, 256, 1, 1};
      }};
  for (const auto& mistake : mistakes) {
    cuda::TensorMap map = legal;
    mistake(map);
    const ProbeCase probe = box_case(map, {}, 0);
    EXPECT_THROW(emulated(probe), Fault) << probe.label;
    if (!has_hopper()) continue;
    EXPECT_THROW(on_card(probe), core::Error) << probe.label;
    ASSERT_NO_THROW(cuda::synchronize(0)) << "the driver let it through: " << probe.label;
  }
}

}  // namespace
}  // namespace haloconv::emulator
