#include "cuda/program.hpp"

#include <cstdlib>
#include <thread>

#include "cuda/compiler.hpp"
#include "cuda/graph.hpp"
#include "cuda/probe.hpp"
#include "cuda/standin/machine.hpp"

namespace {
thread_local int allocations = 0;
}

// Counts, so that a test can show that running allocates nothing.
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace haloconv::cuda {
namespace {

using core::Failure;
using standin::fails;
using standin::in_child;
using ::testing::ElementsAre;

// The stand-in runs no kernel, so any addresses serve.
char* at(std::uintptr_t address) { return reinterpret_cast<char*>(address); }
const core::Buffers kBuffers{at(0x1000), at(0x2000), at(0x3000), at(0x4000), at(0x5000), nullptr, 2, 3};

// Launch 1 packs; 2 and 3 compute. All would start early.
Recipe three_launches() {
  Recipe recipe{{probe_launch(1)}, {probe_launch(2, 2), probe_launch(3, 2)}, 64, 300};
  for (Launch* launch : {&recipe.packing[0], &recipe.launches[0], &recipe.launches[1]}) launch->starts_early = true;
  return recipe;
}

// As "1 2e 3e", where e marks an early start. It empties the record.
std::string take_order(standin::DriverState& state) {
  std::string order;
  for (const standin::Launch& launch : std::exchange(state.launches, {})) {
    order += fmt::format("{}{}{}", order.empty() ? "" : " ", launch.first_param_byte, launch.starts_early ? "e" : "");
  }
  return order;
}

class Programs : public standin::Machine {
 protected:
  void with_driver(const std::function<void(standin::DriverState&)>& body) {
    use_nvrtc();
    set("CUDA_VISIBLE_DEVICES", nullptr);
    set("STANDIN_GPUS", "90,80");
    in_child([&] { body(load_driver()); });
  }
};

TEST_F(Programs, ALaunchGetsItsSizesStreamAndOperands) {
  with_driver([](standin::DriverState& state) {
    Recipe recipe = three_launches();
    recipe.launches[1].grid = {70'000, 3, 2};
    recipe.launches[1].shared_bytes = 90'000;
    Program(1, recipe).run(kBuffers, at(0x99));
    ASSERT_EQ(state.launches.size(), 3);
    const standin::Launch& launch = state.launches[2];
    EXPECT_EQ(launch.entry, "haloconv_Spec_Probe");
    EXPECT_EQ(launch.device, 1);
    EXPECT_THAT(launch.grid, ElementsAre(70'000, 3, 2));
    EXPECT_EQ(launch.threads, 32);
    EXPECT_EQ(launch.shared_bytes, 90'000);
    EXPECT_EQ(launch.stream, static_cast<void*>(at(0x99)));
    const kernels::Operands& got = launch.operands;
    EXPECT_EQ((std::vector<const void*>{got.image, got.other, got.bias, got.output, got.scratch, got.packed_filter}),
              (std::vector<const void*>{at(0x1000), at(0x2000), at(0x3000), at(0x4000), at(0x5000), at(0x5200)}));
    EXPECT_EQ(got.alpha, 2);
    EXPECT_EQ(got.beta, 3);
  });
}

TEST_F(Programs, OnlyALaunchThatFollowsOneOfOursStartsEarly) {
  with_driver([](standin::DriverState& state) {
    Recipe recipe = three_launches();
    const Program program(0, recipe);
    program.run(kBuffers, nullptr);
    EXPECT_EQ(take_order(state), "1 2e 3e");

    program.pack_filter(at(0x2000), at(0x8000), nullptr);
    EXPECT_EQ(state.launches.at(0).operands.other, kBuffers.other);
    core::Buffers packed = kBuffers;
    packed.packed_filter = at(0x8000);
    program.run(packed, nullptr);
    for (const standin::Launch& launch : state.launches) EXPECT_EQ(launch.operands.packed_filter, packed.packed_filter);
    EXPECT_EQ(take_order(state), "1 2 3e");

    Program(1, recipe).run(kBuffers, nullptr);
    EXPECT_EQ(take_order(state), "1 2 3") << "before sm_90";
    recipe.packing[0].grid[1] = 0;
    Program(0, recipe).run(kBuffers, nullptr);
    EXPECT_EQ(take_order(state), "2 3e") << "an empty grid is not launched";
  });
}

TEST_F(Programs, TensorMapsAreEncodedOnEachCallsPointers) {
  with_driver([](standin::DriverState& state) {
    Recipe recipe = three_launches();
    recipe.launches[0].maps = {
        {Buffer::output, 32, 4, {1, 2, 3, 4, 5}, {16, 32, 48, 1LL << 36}, {8, 7, 6, 5, 256}, {1, 2, 1, 3, 1}, 64},
        {.buffer = Buffer::workspace, .swizzle_bytes = 128},
        {.buffer = Buffer::image}};
    const Program program(0, recipe);
    program.run(kBuffers, nullptr);
    const auto map = [&](int index) {
      standin::EncodedMap encoded{};
      std::memcpy(&encoded, &state.launches.at(1).operands.maps[index], sizeof encoded);
      return encoded;
    };
    EXPECT_EQ(map(0).base, static_cast<void*>(at(0x4020)));
    EXPECT_THAT(map(0).sizes, ElementsAre(1, 2, 3, 4, 5));
    EXPECT_THAT(map(0).stride_bytes, ElementsAre(16, 32, 48, 1LL << 36));
    EXPECT_THAT(map(0).box, ElementsAre(8, 7, 6, 5, 256));
    EXPECT_THAT(map(0).steps, ElementsAre(1, 2, 1, 3, 1));
    EXPECT_THAT((std::array{map(0).type, map(0).swizzle, map(0).promotion, map(0).fill}),
                ElementsAre(api::kMapUint32, api::kSwizzle64, api::kPromote128, api::kFillZeros));
    EXPECT_EQ(map(1).base, kBuffers.workspace);
    EXPECT_EQ(map(1).swizzle, api::kSwizzle128);
    EXPECT_EQ(map(2).base, kBuffers.image);
    EXPECT_EQ(map(2).type, api::kMapUint16);

    core::Buffers misaligned = kBuffers;
    misaligned.output = at(0x4002);
    EXPECT_THAT(([&] { program.run(misaligned, nullptr); }), fails(Failure::device, "tensor map at 0x4022"));
  });
}

TEST_F(Programs, KernelsLoadOnceADeviceAndRunningNeitherLoadsNorAllocates) {
  with_driver([](standin::DriverState& state) {
    Recipe recipe = three_launches();
    recipe.launches[0].maps.resize(1);
    const Program first(0, recipe), second(0, recipe);
    EXPECT_EQ(state.module_loads, 2);
    const Program elsewhere(1, recipe);
    state.recording = false;
    first.run(kBuffers, nullptr);  // The stand-in allocates its stack of contexts.
    const int before = allocations;
    second.run(kBuffers, nullptr);
    EXPECT_EQ(allocations, before);
    EXPECT_EQ(state.module_loads, 4);
    EXPECT_EQ(state.allocations, 0);
  });
}

TEST_F(Programs, TheFirstOneCanBeMadeDuringCapture) {
  with_driver([](standin::DriverState& state) {
    const DeviceScope scope(0);
    const Owned stream = make_stream();
    const auto make_and_run = [](void* captured) {
      Program(0, three_launches()).run(kBuffers, captured);
      int mode = api::kCaptureGlobal;
      driver().cuThreadExchangeStreamCaptureMode(&mode);
      EXPECT_EQ(mode, api::kCaptureGlobal) << "the caller's mode must be restored";
    };
    capture(stream.get(), make_and_run, api::kCaptureGlobal);
    EXPECT_EQ(take_order(state), "1 2e 3e");
  });
}

TEST_F(Programs, AKernelThatFindsNoMemoryLeavesNothingLoaded) {
  with_driver([](standin::DriverState& state) {
    const std::size_t free = std::exchange(state.free_bytes, 0);
    EXPECT_THAT([] { Program(0, three_launches()); }, standin::fails(core::Failure::out_of_memory, "load"));
    EXPECT_EQ(state.module_unloads, state.module_loads);
    state.free_bytes = free;
    Program(0, three_launches()).run(kBuffers, nullptr);
    EXPECT_EQ(state.launches.size(), 3);
  });
}

TEST_F(Programs, ManyThreadsMakeAndRunThem) {
  with_driver([](standin::DriverState& state) {
    std::vector<std::jthread> threads(6);
    for (std::jthread& thread : threads)
      thread = std::jthread([] { Program(0, three_launches()).run(kBuffers, nullptr); });
    threads.clear();
    EXPECT_EQ(state.launches.size(), 18);
    EXPECT_EQ(state.module_loads, 2);
  });
}

TEST_F(Programs, LoadTheirKernelsAgainAfterAResetOfTheDevice) {
  with_driver([](standin::DriverState& state) {
    const DeviceScope scope(0);
    const Program old(0, three_launches());
    ++state.resets;
    old.run(kBuffers, nullptr);
    Program(0, three_launches()).run(kBuffers, nullptr);
    EXPECT_EQ(state.module_loads, 4);
    EXPECT_EQ(state.launches.size(), 6);
  });
}

TEST_F(Programs, RunInTheStreamsContextOrElseTheCurrentOne) {
  with_driver([](standin::DriverState& state) {
    const Program program(0, {.launches = {probe_launch(1)}});
    const auto context_of_run = [&](void* stream) {
      void *before = nullptr, *after = nullptr;
      driver().cuCtxGetCurrent(&before);
      program.run(kBuffers, stream);
      driver().cuCtxGetCurrent(&after);
      EXPECT_EQ(after, before);
      EXPECT_EQ(state.launches.back().stream, stream);
      EXPECT_EQ(state.launches.back().device, 0);
      return state.launches.back().context;
    };
    const DeviceScope primary(0);
    const Owned primarys = make_stream();
    push_new_context(0);
    const Owned firsts = make_stream();
    for (char* stream : {at(0), at(1), at(api::kPerThreadStream)}) EXPECT_EQ(context_of_run(stream), 1);
    EXPECT_EQ(context_of_run(primarys.get()), 0);
    push_new_context(0);
    capture(
        make_stream().get(), [&](void* stream) { EXPECT_EQ(context_of_run(stream), 2); }, api::kCaptureGlobal);
    EXPECT_EQ(context_of_run(firsts.get()), 1);
    std::jthread([&] { EXPECT_EQ(context_of_run(firsts.get()), 1) << "on a thread with no context"; }).join();
    push_new_context(1);
    EXPECT_EQ(context_of_run(nullptr), 0) << "the current context is another device's";
    EXPECT_EQ(state.module_loads, 3);

    const Owned foreign = make_stream();
    EXPECT_THAT([&] { context_of_run(foreign.get()); }, fails(Failure::invalid_argument, "is not on cuda:0"));
  });
}

TEST_F(Programs, InAContextOfTheCallersOwnLeaveThePrimaryOneAlone) {
  set("STANDIN_CONTEXT_RESULT", "46");  // As in exclusive mode.
  with_driver([](standin::DriverState& state) {
    driver();
    push_new_context(0);
    Program(0, three_launches()).run(kBuffers, nullptr);
    EXPECT_EQ(state.launches.size(), 3);
    EXPECT_EQ(state.context_pushes, 0);
  });
}

TEST_F(Programs, OnACardThatActsAsAnotherTakeItsRulesAndAreBuiltForTheRealOne) {
  set("HALOCONV_ACT_AS", "sm_75");
  with_driver([](standin::DriverState& state) {
    EXPECT_EQ(gpu_at(0).name, "Stand-in 90 acting as sm_75");
    EXPECT_EQ(gpu_at(0).arch, 75);
    EXPECT_EQ(gpu_at(0).shared_bytes, 64 << 10);
    state.on_launch = [](const standin::Launch&, const std::string& binary, const void*) {
      EXPECT_THAT(binary, ::testing::ContainsRegex("-DHALOCONV_ARCH=75 .*=sm_90a "));
    };
    Program(0, three_launches()).run(kBuffers, nullptr);
    EXPECT_EQ(take_order(state), "1 2 3");
    EXPECT_THAT(binaries_for({probe()}, 90)[0]->cubin, ::testing::Not(::testing::HasSubstr("-DHALOCONV_ARCH")));
  });
  for (const auto& [arch, cause] : {std::pair{"sm_120", "an sm_80 card lacks"}, {"80", "names no card"}}) {
    set("HALOCONV_ACT_AS", arch);
    with_driver([cause = cause](standin::DriverState&) { EXPECT_THAT(driver, fails(Failure::unavailable, cause)); });
  }
}

TEST_F(Programs, ALaunchBeyondTheLimitsIsRefusedBeforeAnythingRuns) {
  with_driver([](standin::DriverState&) {
    Recipe recipe = three_launches();
    recipe.launches[1].grid[0] = (1LL << 32) + 1;
    EXPECT_THAT([&] { Program(0, recipe); }, fails(Failure::internal, "width 4294967297"));
    recipe = three_launches();
    recipe.launches[1].shared_bytes = 100 << 10;
    EXPECT_THAT([&] { Program(1, recipe); }, fails(Failure::internal, "shared bytes 102400"));
  });
}

}  // namespace
}  // namespace haloconv::cuda
