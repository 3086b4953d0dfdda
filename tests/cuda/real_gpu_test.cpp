#include <numeric>

#include "cuda/compiler.hpp"
#include "cuda/gpu.hpp"
#include "cuda/graph.hpp"
#include "cuda/probe.hpp"
#include "cuda/program.hpp"
#include "cuda/standin/machine.hpp"
#include "platform/libraries.hpp"

namespace haloconv::cuda {
namespace {

using core::Failure;
using standin::fails;
using standin::in_child;

// 0, 1, 2 and so on, which probes update in place.
class Counters {
 public:
  Counters() {
    Values values{};
    std::iota(values.begin(), values.end(), 0);
    memory_.upload(values.data(), sizeof values);
  }
  core::Buffers buffers() const { return {.image = memory_.data(), .output = memory_.data()}; }
  int last() const {
    Values values{};
    memory_.download(values.data(), sizeof values);
    return values.back();
  }

 private:
  using Values = std::array<int, 32>;
  DeviceMemory memory_{0, sizeof(Values)};
};

// x becomes 3 * (2 * x + 1) + 5, through a launch that starts early and asks for all shared memory.
Recipe chain() {
  Recipe recipe{.launches = {probe_launch(1, 2), probe_launch(5, 3)}};
  recipe.launches[1].starts_early = true;
  recipe.launches[1].shared_bytes = gpus()[0].shared_bytes;
  if (gpus()[0].arch >= 90) {
    recipe.launches[0].maps = {{Buffer::image, 0, 4, {32, 1, 1, 1, 1}, {128, 128, 128, 128}, {32, 1, 1, 1, 1}}};
  }
  return recipe;
}
constexpr int chained(int x) { return 3 * (2 * x + 1) + 5; }

class RealGpu : public standin::Machine {
 protected:
  static void with_gpu(const std::function<void()>& body) {
    in_child([&] {
      if (const std::string reason = why_unusable(0); !reason.empty()) GTEST_SKIP() << reason;
      body();
    });
  }
};

TEST_F(RealGpu, TheFirstProgramEverCanBeMadeDuringCapture) {
  with_gpu([] {
    const Counters counters;
    const DeviceScope scope(0);
    const Owned stream = make_stream();
    const auto make_and_run = [&](void* captured) {
      EXPECT_TRUE(is_capturing(captured));
      Program(0, chain()).run(counters.buffers(), captured);
    };
    const Owned graph = capture(stream.get(), make_and_run, api::kCaptureGlobal);
    EXPECT_EQ(compile_count(), 2);
    EXPECT_EQ(counters.last(), 31);
    for (int replay = 0; replay < 2; ++replay) check(driver().cuGraphLaunch(graph.get(), stream.get()), "replay");
    EXPECT_EQ(counters.last(), chained(chained(31)));
  });
}

TEST_F(RealGpu, WorkGoesOnAfterRunningOutOfMemory) {
  with_gpu([] {
    EXPECT_THAT([] { DeviceMemory(0, gpus()[0].memory_bytes); }, fails(Failure::out_of_memory, "are free"));
    EXPECT_THAT([] { DeviceMemory(0, SIZE_MAX); }, fails(Failure::out_of_memory, "are free"));
    const Counters counters;
    Program(0, chain()).run(counters.buffers(), nullptr);
    EXPECT_EQ(counters.last(), chained(31));
    EXPECT_FALSE(is_capturing(nullptr));
  });
}

TEST_F(RealGpu, CompilingDoesNotSpoilAForkButStartingDoes) {
  in_child([] {
    try {
      compile_afresh(probe(), 80);
    } catch (const core::Error& error) {
      GTEST_SKIP() << error.what();
    }
    in_child([] { EXPECT_THAT(why_unusable(0), ::testing::Not(::testing::HasSubstr("forked"))); });
  });
  with_gpu([] { in_child([] { EXPECT_THAT(why_unusable(0), ::testing::HasSubstr("forked")); }); });
}

TEST_F(RealGpu, NewProgramsWorkAfterAReset) {
  with_gpu([] {
    const Program old(0, chain());
    int (*reset)(int) = nullptr;
    platform::SharedLibrary("libcuda.so.1").bind(reset, "cuDevicePrimaryCtxReset_v2");
    ASSERT_EQ(reset(0), 0);
    const Counters counters;
    EXPECT_THAT(([&] { old.run(counters.buffers(), nullptr); }), fails(Failure::invalid_argument, "was reset"));
    Program(0, chain()).run(counters.buffers(), nullptr);
    EXPECT_EQ(counters.last(), chained(31));
  });
}

TEST_F(RealGpu, MoreWorkTakesLonger) {
  with_gpu([] {
    const Counters counters;
    const Program program(0, {.launches = {probe_launch(1)}});
    const auto time = [&](int runs) {
      return time_on_gpu(0, [&](void* stream) {
        for (int run = 0; run < runs; ++run) program.run(counters.buffers(), stream);
      });
    };
    const double one = time(1), many = time(200);
    EXPECT_GT(one, 0);
    EXPECT_GT(many, 5 * one);
  });
}

}  // namespace
}  // namespace haloconv::cuda
