#include "cuda/driver.hpp"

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
using ::testing::HasSubstr;

class Driving : public standin::Machine {
 protected:
  Driving() {
    use_nvrtc();
    set("CUDA_VISIBLE_DEVICES", nullptr);
    set("STANDIN_GPUS", "90,61");
  }
};

TEST_F(Driving, StartsOnceAndOnlyWhenAskedForAGpu) {
  in_child([] {
    const standin::DriverState& state = load_driver();
    binaries_for({probe()}, 90);
    EXPECT_EQ(state.starts, 0);
    ASSERT_EQ(gpus().size(), 2);
    EXPECT_EQ(gpus()[1].arch, 61);
    EXPECT_EQ(gpus()[0].shared_bytes, 227 << 10);
    EXPECT_EQ(state.starts, 1);
  });
}

TEST_F(Driving, SaysWhyAGpuIsUnusableWithoutMakingAContext) {
  in_child([] {
    const standin::DriverState& state = load_driver();
    EXPECT_EQ(why_unusable(0), "");
    EXPECT_THAT(why_unusable(1), HasSubstr("sm_61 is too old for NVRTC 13.0"));
    EXPECT_THAT(why_unusable(2), HasSubstr("cuda:2 does not exist"));
    EXPECT_THAT(why_unusable(-1), HasSubstr("cuda:-1 does not exist"));
    EXPECT_EQ(state.context_pushes, 0);
  });
}

TEST_F(Driving, AFilledCacheMakesAGpuUsableWithNoNvrtc) {
  in_child([] { binaries_for({probe()}, 90); });
  set("HALOCONV_NVRTC", (folder() / "absent").c_str());
  in_child([] {
    const standin::DriverState& state = load_driver();
    EXPECT_EQ(why_unusable(0), "");
    EXPECT_THAT(why_unusable(1), HasSubstr("HALOCONV_NVRTC"));
    Program(0, {.launches = {probe_launch(0)}}).run({}, nullptr);
    EXPECT_EQ(state.launches.size(), 1);
  });
}

TEST_F(Driving, RefusesAChildForkedAfterTheStart) {
  in_child([] {
    const standin::DriverState& state = load_driver();
    in_child([] { EXPECT_EQ(why_unusable(0), ""); });
    const Program program(0, {.launches = {probe_launch(0)}});
    std::optional<DeviceMemory> memory(std::in_place, 0, 100);
    in_child([&] {
      EXPECT_THAT(([&] { program.run({}, nullptr); }), fails(Failure::unavailable, "forked"));
      EXPECT_THAT(why_unusable(0), HasSubstr("'spawn'"));
      const std::size_t free = state.free_bytes;
      memory.reset();
      EXPECT_EQ(state.free_bytes, free) << "the child must not free its parent's memory";
    });
    program.run({}, nullptr);
    EXPECT_EQ(state.launches.size(), 1);
  });
}

TEST_F(Driving, RefusesAChildWhoseParentStartedCudaThroughAnotherLibrary) {
  in_child([] {
    load_driver();
    int (*init)(unsigned) = nullptr;
    platform::SharedLibrary("libcuda.so.1").bind(init, "cuInit");
    ASSERT_EQ(init(0), 0);
    in_child([] { EXPECT_THAT(why_unusable(0), HasSubstr("forked")); });
  });
}

TEST_F(Driving, SwitchesContextOnlyWhenItMustAndSwitchesBack) {
  in_child([] {
    const standin::DriverState& state = load_driver();
    const auto current = [] {
      int device = -1;
      driver().cuCtxGetDevice(&device);
      return device;
    };
    {
      const DeviceScope outer(1), same(1);
      EXPECT_EQ(state.context_pushes, 1);
      synchronize(0);
      EXPECT_EQ(state.context_pushes, 2);
      EXPECT_EQ(current(), 1);
    }
    EXPECT_EQ(current(), -1);
    EXPECT_FALSE(is_capturing(nullptr));
  });
}

TEST_F(Driving, MemoryIsCheckedAndGivenBack) {
  in_child([] {
    standin::DriverState& state = load_driver();
    state.free_bytes = 1000;
    {
      DeviceMemory memory(0, 600);
      EXPECT_THAT([] { DeviceMemory(0, 500); },
                  fails(Failure::out_of_memory, "500 bytes (0.00 GiB) are needed, and 400"));
      memory = DeviceMemory(0, 4);
      memory.fill('-');
      memory.upload("ab", 2, 1);
      std::string text(4, ' ');
      memory.download(text.data(), 4);
      EXPECT_EQ(text, "-ab-");
      EXPECT_THAT([&] { memory.upload("ab", 2, 3); }, fails(Failure::invalid_argument, "2 bytes at offset 3"));
    }
    EXPECT_EQ(state.free_bytes, 1000);
  });
}

TEST_F(Driving, TimingIsTheMedianOfFlushedReplays) {
  in_child([] {
    standin::DriverState& state = load_driver();
    state.replay_milliseconds = {40, 1, 8, 16};  // The fourth brings the total past 60 ms.
    std::vector<bool> captured;
    EXPECT_EQ(time_on_gpu(0, [&](void* stream) { captured.push_back(is_capturing(stream)); }), 12'000);
    EXPECT_THAT(captured, ::testing::ElementsAre(false, true));
    EXPECT_EQ(state.timeline, "FEGEFEGEFEGEFEGE");
  });
}

TEST_F(Driving, AFailureDuringCaptureEndsTheCapture) {
  in_child([] {
    load_driver();
    const DeviceScope scope(0);
    const Owned stream = make_stream();
    EXPECT_THROW(capture(stream.get(), [](void*) { core::refuse("no"); }), core::Error);
    EXPECT_FALSE(is_capturing(stream.get()));
  });
}

}  // namespace
}  // namespace haloconv::cuda
