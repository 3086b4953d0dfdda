#pragma once

#include <gtest/gtest.h>

#include <array>
#include <string>

#include "core/device.hpp"

namespace haloconv::testing {

// A test for each vector set. It is skipped where the processor lacks the set.
class ForEachVectorSet : public ::testing::TestWithParam<core::VectorSet> {
 public:
  static auto sets() {
    return ::testing::Values(core::VectorSet::portable, core::VectorSet::avx2, core::VectorSet::avx512);
  }
  static std::string name(const ::testing::TestParamInfo<core::VectorSet>& info) {
    return std::array{"portable", "avx2", "avx512"}[static_cast<int>(info.param)];
  }

 protected:
  void SetUp() override {
    if (GetParam() > core::this_cpu().vectors) GTEST_SKIP() << "this processor lacks these vectors";
  }
};

}  // namespace haloconv::testing
