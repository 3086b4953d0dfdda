#include "core/device.hpp"

#include <gmock/gmock.h>

#include "core/refusal.hpp"

namespace haloconv::core {
namespace {

TEST(Device, TypicalGpus) {
  EXPECT_EQ(typical_gpu("sm_90").multiprocessors, 132);
  EXPECT_EQ(typical_gpu("sm_90a").arch, 90);
  const std::pair<const char*, Index> limits[] = {{"sm_52", 49152},  {"sm_70", 98304},  {"sm_75", 65536},
                                                  {"sm_80", 166912}, {"sm_89", 101376}, {"sm_90", 232448},
                                                  {"sm_121", 101376}};
  for (const auto& [arch, bytes] : limits) EXPECT_EQ(typical_gpu(arch).shared_bytes, bytes) << arch;
  EXPECT_THAT(testing::refusal_of([] { typical_gpu("sm_91"); }), testing::HasSubstr("arch is 'sm_91'"));
}

}  // namespace
}  // namespace haloconv::core
