#include "plan/vetting.hpp"

#include <cstring>

#include "core/problem_text.hpp"
#include "cuda/copy/recipe.hpp"
#include "cuda/driver.hpp"
#include "cuda/graph.hpp"
#include "cuda/norm/recipes.hpp"
#include "cuda/standin/machine.hpp"
#include "emulator/emulator.hpp"
#include "plan/miniature.hpp"
#include "plan/plan.hpp"

namespace haloconv::plan {
namespace {

using core::Index;
using standin::fails;

Miniature of_all_kernels(const core::Operation& operation, const Choice& choice, const core::Gpu& gpu) {
  return miniature_of(operation, choice, gpu, distinct_kernels(choice.recipe));
}

core::Norm instance_norm(std::array<Index, 5> sizes, core::NormGradients gradients = {}) {
  core::Norm norm{.kind = core::NormKind::instance,
                  .dtype = core::DType::f16,
                  .sizes = sizes,
                  .eps = 1e-5,
                  .activation = {core::ActivationKind::relu},
                  .weight = true,
                  .bias = true,
                  .gradients = gradients};
  norm.strides.fill(dense_strides(norm, core::Layout::first));
  return norm;
}

core::Copy upsampling(Index planes, Index side) {
  const core::AxisMap twice{.divisor = 2};
  return {.axes = {{side, 2 * side, 1, 0, 1, twice},
                   {side, 2 * side, side, 0, 2 * side, twice},
                   {planes, planes, side * side, 0, 4 * side * side}},
          .mapping = core::Mapping::nearest};
}

void expect_small_and_alike(const core::Operation& operation, const Choice& choice, const core::Gpu& gpu) {
  const Miniature small = of_all_kernels(operation, choice, gpu);
  EXPECT_LE(cost_to_check(small.operation), 4)
      << operation_text(operation) << " became " << operation_text(small.operation);
  EXPECT_THAT(distinct_kernels(small.choice.recipe),
              ::testing::UnorderedElementsAreArray(distinct_kernels(choice.recipe)));
}

TEST(Miniature, OfALargeOperationIsSmallAndRunsTheSameKernels) {
  const core::Gpu gpu = core::typical_gpu("sm_80");
  for (const char* layer :
       {"n=2 c=32 k=32 input=128x128x128 filter=3 pad=1 dtype=f16 layout=last",
        "n=64 c=512 k=512 input=14x14 filter=3 pad=1 dtype=bf16",
        "n=32 c=96 k=96 groups=96 input=56x56 filter=7 pad=3 dtype=f16",
        "n=1 c=32 k=64 input=95x95x95 filter=1 bias=1 dtype=f16",
        "n=2 c=320 k=320 input=8x8x8 filter=3 pad=1 dtype=f16", "n=8 c=64 k=64 input=200000 filter=7 dilation=3 pad=9",
        "n=4 c=96 k=32 input=32x64x64 filter=3 pad=1 upsample=2 join_channels=32 dtype=f16",
        "c=96 k=96 input=4x480x832 filter=3 pad=1 pad_mode=replicate join_depth=2 dtype=bf16 layout=last",
        "n=8 c=32 k=32 input=256x256 filter=3 dtype=f16 x_strides=4194304x1x16384x64"}) {
    for (const core::Problem& problem : core::parse_layer(layer, "fdwb").passes) {
      expect_small_and_alike(problem, choose(problem, gpu), gpu);
    }
  }
  for (const core::Norm& norm :
       {instance_norm({2, 32, 128, 128, 128}), instance_norm({2, 32, 96, 96, 96}, {true, true})}) {
    expect_small_and_alike(norm, {.recipe = cuda::norm_recipe(norm, gpu)}, gpu);
  }
  expect_small_and_alike(upsampling(512, 256), {.recipe = cuda::copy_recipe(upsampling(512, 256))}, gpu);
}

TEST(Miniature, IsSmallEvenIfOnlyHugeTensorsTakeTheKernel) {
  const core::Gpu gpu = core::typical_gpu("sm_70");
  const core::Problem huge = core::parse_problem("c=1 k=128 input=24x1008x1792 filter=3 pad=1 dtype=bf16");
  const Choice choice = choose(huge, gpu, {.config = "gemm"});
  const Miniature small = of_all_kernels(huge, choice, gpu);
  EXPECT_LE(cost_to_check(small.operation), 4);
  EXPECT_EQ(small.choice.config.family, "gemm");
}

// The stand-in driver's launches run the real kernels on the emulator, and are then spoilt as a test wishes.
class Vetting : public standin::Machine {
 protected:
  using Spoil = std::function<void(const kernels::Operands&)>;

  Vetting() {
    use_nvrtc();
    set("CUDA_VISIBLE_DEVICES", nullptr);
    set("STANDIN_GPUS", "80,90");
  }

  void in_process(const core::Operation& operation, const Spoil& spoil,
                  const std::function<void(standin::DriverState&)>& body) {
    standin::in_child([&] {
      standin::DriverState& state = load_driver();
      const core::Gpu& gpu = cuda::gpu_at(0);
      cuda::Recipe recipe = of_all_kernels(operation, choice_for(operation, options), gpu).choice.recipe;
      recipe.launches.insert(recipe.launches.begin(), recipe.packing.begin(), recipe.packing.end());
      std::size_t launched = 0;
      state.on_launch = [&](const standin::Launch& recorded, const std::string&, const void*) {
        cuda::Launch launch = recipe.launches[launched++ % recipe.launches.size()];
        launch.rebinding = {};
        launch.starts_early = false;
        std::vector<emulator::Region> regions;
        regions.reserve(state.memory.size());
        for (const auto& [data, bytes] : state.memory) regions.push_back({"an allocation", data, bytes, true});
        emulator::run({gpu}, {launch}, recorded.operands, regions);
        if (spoil && launched % recipe.launches.size() == 0) spoil(recorded.operands);
      };
      body(state);
    });
  }

  const core::Problem problem = core::parse_problem("n=2 c=3 k=4 input=9x8 filter=3 pad=1 bias=1 dtype=f16");
  Options options{.device = 0, .constraints = {.config = "general"}};
};

TEST_F(Vetting, AKernelIsCheckedOnceForAllProcessesAndNotOnAProvenCard) {
  in_process(problem, {}, [&](standin::DriverState& state) {
    std::ignore = Plan(problem, {.device = 1});
    EXPECT_TRUE(state.launches.empty());
    std::ignore = Plan(problem, options);
    EXPECT_EQ(state.launches.size(), 1);
    std::ignore = Plan(problem, options);
    EXPECT_EQ(state.launches.size(), 1);
    EXPECT_TRUE(state.memory.empty());
  });
  in_process(problem, {}, [&](standin::DriverState& state) {
    std::ignore = Plan(problem, options);
    EXPECT_TRUE(state.launches.empty());
  });
  set("STANDIN_DRIVER_VERSION", "13010");
  in_process(problem, {}, [&](standin::DriverState& state) {
    std::ignore = Plan(problem, options);
    EXPECT_EQ(state.launches.size(), 1) << "under another driver";
  });
}

TEST_F(Vetting, AWrongKernelIsNeverUsedButCanStillBeTested) {
  const auto element = [](const kernels::Operands& operands, Index at) {
    return static_cast<std::uint16_t*>(operands.output) + at;
  };
  const std::pair<Spoil, const char*> faults[] = {
      {[&](const kernels::Operands& given) {
         *element(given, 77) = core::to_f16(core::f16_to_float(*element(given, 77)) + 0.05);
       },
       "element 77 of output is"},
      {[&](const kernels::Operands& given) { *element(given, 575) = 0x7e00; }, "element 575 of output is nan"},
      {[&](const kernels::Operands& given) { *element(given, 576) = 0; }, "it wrote outside its outputs"}};
  for (const auto& [spoil, words] : faults) {
    std::filesystem::remove_all(cache());
    const auto plan = [&] { Plan(problem, options); };
    in_process(problem, spoil, [&, words = words](standin::DriverState&) {
      EXPECT_THAT(plan, fails(core::Failure::unavailable, words));
    });
    in_process(problem, {}, [&](standin::DriverState& state) {
      EXPECT_THAT(plan, fails(core::Failure::unavailable, "\nhaloconv check 'n=2 c=3 k=4 input=9x8"));
      EXPECT_TRUE(state.launches.empty());
      EXPECT_NO_THROW(Plan(problem, {0, 0, options.constraints, /*vetted=*/false}));
    });
  }
}

TEST_F(Vetting, KeepsOutOfAGraphThatIsBeingCaptured) {
  in_process(problem, {}, [&](standin::DriverState& state) {
    const cuda::DeviceScope scope(0);
    const cuda::Owned stream = cuda::make_stream();
    cuda::capture(
        stream.get(), [&](void*) { Plan(problem, options); }, cuda::api::kCaptureGlobal);
    ASSERT_EQ(state.launches.size(), 1);
    EXPECT_THAT(state.launches[0].stream, ::testing::AllOf(::testing::NotNull(), ::testing::Ne(stream.get())));
  });
}

TEST_F(Vetting, CoversNormsAndCopies) {
  options.constraints = {};
  const Spoil spoil = [](const kernels::Operands& given) { std::memset(given.output, 0x50, 4); };
  for (const core::Operation& operation :
       {core::Operation(instance_norm({2, 3, 1, 5, 8})), core::Operation(upsampling(3, 4))}) {
    in_process(operation, {}, [&](standin::DriverState& state) {
      EXPECT_NO_THROW(Plan(operation, options));
      EXPECT_FALSE(state.launches.empty());
    });
    std::filesystem::remove_all(cache());
    in_process(operation, spoil, [&](standin::DriverState&) {
      EXPECT_THAT([&] { Plan(operation, options); }, fails(core::Failure::unavailable, "element 0 of y"));
    });
  }
}

// The check's inputs are arbitrary, so the CPU must trust whatever the kernels trust.
TEST_F(Vetting, PassesNormsThatAreGivenTheirMomentsOrSums) {
  options.constraints = {};
  core::Norm forward = instance_norm({2, 3, 1, 5, 8}), backward = instance_norm(forward.sizes, {true, true, true});
  forward.moments = backward.sums = true;
  core::Norm batch = backward;
  batch.kind = core::NormKind::batch;
  batch.strides.fill(dense_strides(batch, core::Layout::last));
  for (const core::Norm& norm : {forward, backward, batch}) {
    in_process(norm, {}, [&](standin::DriverState& state) {
      EXPECT_NO_THROW(Plan(norm, options));
      EXPECT_FALSE(state.launches.empty());
    });
  }
}

}  // namespace
}  // namespace haloconv::plan
