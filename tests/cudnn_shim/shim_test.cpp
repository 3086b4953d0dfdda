// The built shim, between a stand-in cuDNN and a stand-in driver whose memory is the host's. So that there are
// results to check, plans are made for the CPU, and the shim's own kernel runs on the emulator.

#include <dlfcn.h>
#include <haloconv/haloconv.h>

#include <cmath>
#include <cstring>

#include "core/device.hpp"
#include "cuda/driver.hpp"
#include "cuda/graph.hpp"
#include "cuda/standin/machine.hpp"
#include "cudnn_shim/graph.hpp"
#include "elementwise/params.h"
#include "emulator/emulator.hpp"

namespace {

struct Seen {
  std::vector<haloconv_problem> problems;
  int device = -1;
  haloconv_arguments arguments{};
  std::uint64_t extra_workspace = 0;  // Added to what each plan asks for.
  haloconv_status run_status = HALOCONV_OK;
  std::function<void()> on_run;
  std::vector<haloconv::emulator::Region> regions;
} seen;

template <class Function>
Function* next(Function*, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

haloconv_status haloconv_plan_create(const haloconv_problem* problem, const haloconv_options* options,
                                     haloconv_plan** plan) {
  seen.problems.push_back(*problem);
  haloconv_options on_cpu = *options;
  seen.device = std::exchange(on_cpu.device, HALOCONV_DEVICE_CPU);
  on_cpu.threads = 1;
  return next(haloconv_plan_create, __func__)(problem, &on_cpu, plan);
}

uint64_t haloconv_plan_workspace_bytes(const haloconv_plan* plan) {
  return next(haloconv_plan_workspace_bytes, __func__)(plan) + seen.extra_workspace;
}

haloconv_status haloconv_plan_run(const haloconv_plan* plan, const haloconv_arguments* arguments) {
  seen.arguments = *arguments;
  if (seen.on_run) seen.on_run();
  return seen.run_status != HALOCONV_OK ? seen.run_status : next(haloconv_plan_run, __func__)(plan, arguments);
}

namespace haloconv::cudnn_test {

std::shared_ptr<void> device_allocate(std::size_t bytes) {
  void* data = std::aligned_alloc(256, core::round_up(bytes, 256));
  seen.regions.push_back({"a tensor", data, bytes, true});
  return {data, [](void* freed) {
            std::erase_if(seen.regions, [&](const emulator::Region& region) { return region.begin == freed; });
            std::free(freed);
          }};
}
void device_copy(void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); }

namespace {

using ::testing::HasSubstr;
using ::testing::internal::CaptureStderr;
using ::testing::internal::GetCapturedStderr;

// The stand-in NVRTC's binary ends with the kernel's source.
void emulate(const standin::Launch& recorded, const std::string& binary, const void* params) {
  const std::size_t begin = binary.find("struct Spec {\n") + std::strlen("struct Spec {\n");
  cuda::Launch launch{
      {"elementwise/copy.cuh", "elementwise::Copy", binary.substr(begin, binary.find("};", begin) - begin)},
      {recorded.grid[0], recorded.grid[1], recorded.grid[2]},
      static_cast<int>(recorded.threads)};
  launch.set_params(*static_cast<const kernels::elementwise::CopyParams*>(params));
  emulator::run({core::typical_gpu("sm_90")}, {launch}, recorded.operands, seen.regions);
}

class Shim : public standin::Machine {
 protected:
  Shim() {
    use_nvrtc();
    set("STANDIN_GPUS", "80,90");
    for (const char* name : {"CUDA_VISIBLE_DEVICES", "NVIDIA_TF32_OVERRIDE", "HALOCONV_LOG"}) set(name, nullptr);
    cudnnCreate(&handle);
  }
  ~Shim() override { cudnnDestroy(handle); }

  // With the second GPU current.
  void with_driver(const std::function<void()>& body) {
    standin::in_child([&] {
      driver = &load_driver();
      const cuda::DeviceScope scope(1);
      body();
    });
  }

  int call_with_workspace(const Trial& trial) const {
    constexpr std::size_t kBytes = 16 << 20;
    return trial.call(handle, 1, device_allocate(kBytes).get(), kBytes);
  }

  // Why the call was left to cuDNN, which must have been given it with the output untouched.
  std::string reason_to_pass_on(const Trial& trial) {
    set("HALOCONV_LOG", "1");
    CaptureStderr();
    EXPECT_EQ(trial.call(handle, 3), kRanInCudnn + 3);
    EXPECT_EQ(trial.output().value(0), trial.output().first_value(0));
    return GetCapturedStderr();
  }

  cudnnHandle_t handle = nullptr;
  standin::DriverState* driver = nullptr;
};

TEST_F(Shim, EachCallGivesWhatTheManualSaysWithOneRounding) {
  with_driver([&] {
    driver->on_launch = emulate;
    for (const auto& [type, half_a_unit] : {std::pair{CUDNN_DATA_FLOAT, 0.0},
                                            {CUDNN_DATA_DOUBLE, 0.0},
                                            {CUDNN_DATA_HALF, 0x1p-11},
                                            {CUDNN_DATA_BFLOAT16, 0x1p-8}}) {
      // The shim treats types alike, so only one takes every case.
      const std::vector<Case> cases = small_cases(type);
      for (std::size_t index = 0; index < cases.size(); index += type == CUDNN_DATA_HALF ? 1 : 7) {
        const Case& spec = cases[index];
        const Trial trial(spec);
        ASSERT_EQ(call_with_workspace(trial), 0) << to_text(spec);
        ASSERT_LE(trial.error(), half_a_unit) << to_text(spec);
      }
    }
  });
}

TEST_F(Shim, NanIsKeptOrDroppedAsAskedAndNotReadWithoutBeta) {
  with_driver([&] {
    driver->on_launch = emulate;
    for (const bool keeps_nan : {true, false}) {
      const Trial trial({.call = 'a', .beta = 1, .keeps_nan = keeps_nan});
      trial.z.poison(5);
      ASSERT_EQ(call_with_workspace(trial), 0);
      EXPECT_THAT(trial.y.value(5), ::testing::NanSensitiveDoubleEq(keeps_nan ? NAN : 0));
    }
    for (const char call : {'f', 'd', 'w', 'a'}) {
      const Trial trial({.call = call, .flip = true});
      trial.output().poison(5);
      trial.z.poison(5);
      ASSERT_EQ(call_with_workspace(trial), 0);
      EXPECT_EQ(trial.error(), 0) << call;
    }
  });
}

TEST_F(Shim, RunsOnTheCurrentDeviceAndTheHandlesStream) {
  with_driver([&] {
    char stream = 0;
    cudnnSetStream(handle, &stream);
    ASSERT_EQ(Trial({.call = 'a', .flip = true, .beta = 1}).call(handle), 0);
    EXPECT_EQ(seen.device, 1);
    EXPECT_EQ(seen.arguments.stream, static_cast<void*>(&stream));
    EXPECT_EQ(driver->launches.size(), 3);
    for (const standin::Launch& launch : driver->launches) EXPECT_TRUE(launch.stream == &stream && launch.device == 1);
  });
}

TEST_F(Shim, RunsInAContextOfTheProgramsOwn) {
  with_driver([&] {
    ASSERT_EQ(Trial({.flip = true}).call(handle), 0);
    push_new_context(1);
    ASSERT_EQ(Trial({.flip = true}).call(handle), 0);
    ASSERT_EQ(driver->launches.size(), 2);
    EXPECT_EQ(driver->launches[1].context, 1);
  });
}

TEST_F(Shim, FloatRoundsToTf32OnlyWhereCudnnMay) {
  with_driver([&] {
    int batch = 0;
    const auto dtype_under = [&](cudnnMathType_t math) {
      EXPECT_EQ(Trial({.x{++batch, 9, 4, 4}, .w{9, 9, 3, 2}, .math = math}).call(handle), 0);
      return seen.problems.back().dtype;
    };
    EXPECT_EQ(dtype_under(CUDNN_DEFAULT_MATH), HALOCONV_TF32);
    EXPECT_EQ(dtype_under(CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION), HALOCONV_TF32);
    EXPECT_EQ(dtype_under(CUDNN_FMA_MATH), HALOCONV_F32);
    for (const Case& narrow : {Case{.x{1, 8, 4, 4}, .w{32, 8, 3, 2}}, Case{.x{1, 32, 4, 4}, .w{8, 32, 3, 2}},
                               Case{.x{1, 32, 4, 4}, .w{16, 16, 3, 2}, .groups = 2}}) {
      EXPECT_EQ(Trial(narrow).call(handle), 0);
      EXPECT_EQ(seen.problems.back().dtype, HALOCONV_F32) << to_text(narrow);
    }
    set("NVIDIA_TF32_OVERRIDE", "0");
    EXPECT_EQ(dtype_under(CUDNN_TENSOR_OP_MATH), HALOCONV_F32);
  });
}

TEST_F(Shim, PlansAreKeptByLayerAndAlignmentNotByDescriptor) {
  with_driver([&] {
    for (const Case& spec : {Case{}, Case{.alpha = 3, .beta = 1}, Case{.offset = 2}, Case{}, Case{.nhwc = true}}) {
      ASSERT_EQ(Trial(spec).call(handle), 0);
    }
    ASSERT_EQ(seen.problems.size(), 3);
    EXPECT_EQ(seen.problems[0].align, 16);
    EXPECT_EQ(seen.problems[1].align, 8);
    EXPECT_EQ(seen.problems[2].layout, HALOCONV_CHANNELS_LAST);
  });
}

TEST_F(Shim, TakesTheProgramsWorkspaceIfItFitsAndOtherwiseBorrows) {
  with_driver([&] {
    seen.extra_workspace = 1000;
    const std::size_t free = driver->free_bytes;
    const Trial trial({});
    const std::shared_ptr<void> memory = device_allocate(16 << 20);
    char* const workspace = static_cast<char*>(memory.get());
    ASSERT_EQ(trial.call(handle, 1, workspace + 4, 8 << 20), 0);
    EXPECT_EQ(seen.arguments.workspace, static_cast<void*>(workspace + 256));
    const std::size_t needed = seen.arguments.workspace_bytes;
    ASSERT_EQ(trial.call(handle, 1, workspace, needed), 0);
    EXPECT_EQ(driver->allocations, 0);
    ASSERT_EQ(trial.call(handle, 1, workspace + 4, needed), 0);
    ASSERT_EQ(trial.call(handle, 1, nullptr, needed), 0);
    EXPECT_EQ(driver->allocations, 2);
    EXPECT_EQ(driver->free_bytes, free);
    driver->free_bytes = 0;
    EXPECT_THAT(reason_to_pass_on(Trial({})), HasSubstr("no room"));
  });
}

TEST_F(Shim, WhatWeLackOrIsInvalidGoesToCudnn) {
  with_driver([&] {
    for (const char call : {'f', 'd', 'w', 'a'}) {
      EXPECT_THAT(reason_to_pass_on(Trial({.call = call, .type = CUDNN_DATA_INT8})),
                  HasSubstr("data and compute types"));
    }
    EXPECT_THAT(reason_to_pass_on(Trial({.type = CUDNN_DATA_HALF, .math = CUDNN_FMA_MATH})),
                HasSubstr("CUDNN_FMA_MATH"));
    EXPECT_THAT(reason_to_pass_on(Trial({.call = 'a', .activation = CUDNN_ACTIVATION_TANH})), HasSubstr("ReLU"));
    EXPECT_THAT(reason_to_pass_on(Trial({.w{16, 5, 3, 3}})), HasSubstr("do not agree"));
    EXPECT_THAT(reason_to_pass_on(Trial({.groups = 3})), HasSubstr("groups"));
    EXPECT_THAT(reason_to_pass_on(Trial({.x{1, 8, 5}, .w{8, 8, 3}})), HasSubstr("axes"));

    Trial trial({.call = 'a'});
    std::swap(trial.x_desc, trial.y_desc);
    EXPECT_THAT(reason_to_pass_on(trial), HasSubstr("bias"));
    cudnnDestroyFilterDescriptor(std::exchange(trial.w_desc, nullptr));
    EXPECT_THAT(reason_to_pass_on(trial), HasSubstr("descriptors"));
    EXPECT_EQ(Trial({}).call(nullptr), kRanInCudnn + 1);
    EXPECT_TRUE(driver->launches.empty());
  });
}

TEST_F(Shim, ALongPassWithNoLeadGoesToCudnn) {
  with_driver([&] {
    const Trial wide({.x{8, 1024, 32, 32}, .w{1024, 1024, 1, 1}, .pad{0, 0}});
    EXPECT_THAT(reason_to_pass_on(wide), HasSubstr("cuDNN is expected to be about as fast"));
  });
}

class ShimRace : public Shim {
 protected:
  // With this algorithm, the stand-in's convolutions succeed.
  static constexpr int kSucceeds = -kRanInCudnn;

  void find() const {
    ASSERT_EQ(cudnnFindConvolutionForwardAlgorithm(handle, nullptr, nullptr, nullptr, nullptr, 0, nullptr, nullptr), 0);
  }

  // Whether it was timed. cuDNN goes first, and takes 2 ms.
  bool call(const Trial& trial, float our_milliseconds, int algorithm = kSucceeds) {
    driver->timeline.clear();
    driver->replay_milliseconds = {2};
    seen.on_run = [=, this] { driver->replay_milliseconds = {our_milliseconds}; };
    EXPECT_EQ(trial.call(handle, algorithm, device_allocate(1 << 20).get(), 1 << 20), 0);
    return driver->timeline.find('E') != std::string::npos;
  }
};

TEST_F(ShimRace, FollowsAFindAndItsWinnerServesLaterProcesses) {
  const Trial won({}), lost({.call = 'd'});
  with_driver([&] {
    EXPECT_FALSE(call(lost, 3));
    find();
    EXPECT_TRUE(call(won, 1));
    EXPECT_TRUE(call(lost, 3));
    EXPECT_EQ(won.error(), 0);
    EXPECT_FALSE(call(won, 3));
    EXPECT_EQ(lost.call(handle, 3), kRanInCudnn + 3);
  });
  with_driver([&] {
    EXPECT_FALSE(call(won, 3, 3));
    EXPECT_THAT(reason_to_pass_on(lost), HasSubstr("when both were timed"));
  });
}

TEST_F(ShimRace, NeverRepeatsACallThatAddsOrIsCaptured) {
  with_driver([&] {
    find();
    const Trial adds({.beta = -2}), plain({});
    EXPECT_FALSE(call(adds, 1));
    EXPECT_EQ(adds.error(), 0);
    char stream = 0;
    cudnnSetStream(handle, &stream);
    cuda::capture(&stream, [&](void*) { EXPECT_FALSE(call(plain, 1)); });
    EXPECT_TRUE(call(plain, 1));
  });
}

TEST_F(ShimRace, IsDroppedIfCudnnFails) {
  with_driver([&] {
    find();
    const Trial trial({});
    EXPECT_FALSE(call(trial, 3, 5));
    EXPECT_EQ(trial.error(), 0);
  });
}

TEST_F(Shim, EachGraphGivesWhatTheLegacyCallMust) {
  with_driver([&] {
    driver->on_launch = [](const standin::Launch& launch, const std::string& binary, const void* params) {
      // The copy of a filter is in memory that the shim borrowed.
      const std::vector<emulator::Region> tensors = seen.regions;
      for (const auto& [data, bytes] : load_driver().memory) seen.regions.push_back({"scratch", data, bytes, true});
      emulate(launch, binary, params);
      seen.regions = tensors;
    };
    for (const Case& spec : small_cases(CUDNN_DATA_HALF)) {
      const Trial trial(spec);
      ASSERT_EQ(Graph(trial).execute(handle), 0) << to_text(spec);
      ASSERT_LE(trial.error(), 0x1p-11) << to_text(spec);
    }
  });
}

TEST_F(Shim, AGraphsEngineDecidesOnTf32AndItsStepsOnTheProblem) {
  using namespace cudnn::backend;
  with_driver([&] {
    const Trial trial({.call = 'a', .x{1, 16, 4, 4}, .w{16, 16, 3, 3}});
    Graph graph(trial);
    const auto problem = [&] {
      EXPECT_EQ(graph.execute(handle), 0);
      return seen.problems.back();
    };
    EXPECT_EQ(problem().dtype, HALOCONV_TF32);
    graph.engine_note = kNarrowsInputs;
    EXPECT_EQ(problem().dtype, HALOCONV_F32);
    graph.activation.set(kReluSlope, kDoubleType, 0.25);
    EXPECT_EQ(problem().activation, HALOCONV_LEAKY_RELU);
    EXPECT_EQ(problem().slope, 0.25);
    for (const auto& [mode, ours] :
         {std::pair{kSwish, HALOCONV_SILU}, {kGelu, HALOCONV_GELU}, {kGeluTanh, HALOCONV_GELU_TANH}}) {
      graph.activation.set(kPointwiseMode, kPointwiseModeType, mode);
      EXPECT_EQ(problem().activation, ours);
    }
    graph.convolution.set(kPad, kInt64Type, std::vector<std::int64_t>{2, 1})
        .set(kPadEnd, kInt64Type, std::vector<std::int64_t>{0, 1});
    EXPECT_EQ(problem().pad[0], 2);
    EXPECT_EQ(problem().pad_end[0], 0);
  });
}

TEST_F(Shim, AnyOtherGraphStaysCudnns) {
  using namespace cudnn::backend;
  constexpr int kMatmulOperation = 19, kReluFloor = 3, kReordering = 909, kOverriddenShapes = 1011, kTanh = 101;
  const Node matmul(kMatmulOperation);
  const std::pair<std::function<void(Graph&)>, const char*> changes[] = {
      {[&](Graph& g) { g.other_operations = {matmul.handle}; }, "not a convolution"},
      {[](Graph& g) { g.sum.set(kTensorIsVirtual, kBooleanType, false); }, "not a convolution"},
      {[](Graph& g) { g.sum.set<int>(kTensorType, kDataType, CUDNN_DATA_INT8); }, "a type of its own"},
      {[](Graph& g) { g.y.set<int>(kTensorType, kDataType, CUDNN_DATA_HALF); }, "does not lie as"},
      {[](Graph& g) { g.bias.set<int>(kTensorType, kDataType, CUDNN_DATA_HALF); }, "more than a bias"},
      {[](Graph& g) { g.w.set(kTensorVector, kInt64Type, std::int64_t{4}); }, "vectorised"},
      {[](Graph& g) { g.w.set(kReordering, kReorderingType, 1); }, "attribute 909"},
      {[](Graph& g) { g.x.set(kTensorId, kInt64Type, std::int64_t{7}); }, "not in the variant pack"},
      {[](Graph& g) { g.pack.set(kOverriddenShapes, kPointerType, &g); }, "attribute 1011"},
      {[](Graph& g) { g.activation.set(kReluCeiling, kDoubleType, 6.0); }, "clipped"},
      {[](Graph& g) { g.activation.set(kReluFloor, kDoubleType, -1.0); }, "attribute 3"},
      {[](Graph& g) { g.activation.set(kPointwiseMode, kPointwiseModeType, +kTanh); }, "pointwise mode"},
  };
  with_driver([&] {
    set("HALOCONV_LOG", "1");
    for (const auto& [change, reason] : changes) {
      const Trial trial({.call = 'a'});
      Graph graph(trial);
      change(graph);
      CaptureStderr();
      EXPECT_EQ(graph.execute(handle), kRanInCudnn) << reason;
      EXPECT_THAT(GetCapturedStderr(), HasSubstr(reason));
    }
    CaptureStderr();
    EXPECT_EQ(cudnnBackendExecute(handle, Node(kPlan).handle, Node(kPack).handle), kRanInCudnn);
    EXPECT_THAT(GetCapturedStderr(), HasSubstr("not built from a graph"));
    EXPECT_TRUE(seen.problems.empty());
  });
}

TEST_F(Shim, OnlyAFailureThatTouchedNothingIsRetriedInCudnn) {
  with_driver([&] {
    seen.run_status = HALOCONV_INVALID_ARGUMENT;
    EXPECT_THAT(reason_to_pass_on(Trial({})), HasSubstr("is left to cuDNN"));
    seen.run_status = HALOCONV_DEVICE_ERROR;
    CaptureStderr();
    EXPECT_EQ(Trial({}).call(handle), cudnn::kExecutionFailed9);
    EXPECT_THAT(GetCapturedStderr(), HasSubstr("cudnnConvolutionForward failed"));
  });
}

TEST_F(Shim, WithNoContextOrNoNvrtcTheProgramStillRuns) {
  standin::in_child([&] {
    load_driver();
    EXPECT_THAT(reason_to_pass_on(Trial({})), HasSubstr("no CUDA context"));
  });
  set("HALOCONV_NVRTC", (folder() / "absent").c_str());
  with_driver([&] {
    CaptureStderr();
    for (int call = 0; call < 2; ++call) EXPECT_EQ(Trial({.flip = true}).call(handle), kRanInCudnn + 1);
    const std::string told = GetCapturedStderr();
    EXPECT_THAT(told, HasSubstr("HALOCONV_NVRTC"));
    EXPECT_EQ(std::ranges::count(told, '\n'), 1);
  });
}

}  // namespace
}  // namespace haloconv::cudnn_test
