// The program's own check, on what GPU kernels compute.
#include <gtest/gtest.h>

#include "checking/check.hpp"
#include "core/problem_text.hpp"
#include "emulator/emulator.hpp"
#include "support/target.hpp"

namespace haloconv::checking {
namespace {

Report check_on_emulator(const core::Problem& problem, const cuda::Recipe& recipe, const Options& options) {
  const auto run = [&](const core::Arguments& arguments) {
    std::vector<emulator::Region> regions{{"the workspace", arguments.workspace, arguments.workspace_bytes, true}};
    for (const bool written : {false, true}) {
      for (const core::Parameter& each : written ? outputs_of(problem) : inputs_of(problem)) {
        regions.push_back({std::string(name(each.role)), pointer_of(arguments, each.role),
                           static_cast<std::size_t>(each.span_bytes()), written});
      }
    }
    std::vector<cuda::Launch> launches = recipe.packing;
    launches.insert(launches.end(), recipe.launches.begin(), recipe.launches.end());
    emulator::run({testing::on_emulator().emulated}, launches, operands_for(recipe, lower(problem, arguments)),
                  regions);
  };
  return check({problem, plan::kCpuDevice, recipe.workspace_bytes(), recipe.tensor_cores, run}, options);
}

TEST(EmulatedCheck, PassesWinograd) {
  const std::string layer = "c=64 k=32 input=2x8x8 filter=3 pad=1 dtype=f16 layout=last math=fast ";
  for (const char* rest :
       {"", "scaling=channel input_activation=silu activation=relu moments=1", "pad_mode=replicate passes=d"}) {
    const core::Problem problem = core::parse_problem(layer + rest);
    const cuda::Recipe recipe = choice_for(problem, testing::on_emulator("halo:winograd=1")).recipe;
    for (const Values values : {Values::real, Values::exact}) {
      const Report report = check_on_emulator(problem, recipe, {.values = values, .samples = 4096});
      EXPECT_EQ(report.failure, "") << rest;
      EXPECT_LT(report.tolerance_used, 0.5) << rest;
    }
  }
}

// Only tensors of gigabytes get these kernels, whose blocks take several tiles each.
TEST(EmulatedCheck, PassesTheAssemblyWithWideCoordinates) {
  const std::string layer = "n=2 c=20 k=2 input=3x9x10 filter=3 pad=1 pad_mode=reflect upsample=1x1x2 join_channels=7";
  const std::string narrow = "kWide = 0";
  for (const core::Problem& problem : core::parse_layer(layer, "fd").passes) {
    cuda::Recipe recipe = choice_for(problem, testing::on_emulator()).recipe;
    int widened = 0;
    for (cuda::Launch& launch : recipe.launches) {
      if (!launch.kernel.name.starts_with("fusion::")) continue;
      launch.kernel.spec.replace(launch.kernel.spec.find(narrow), narrow.size(), "kWide = 1");
      ASSERT_GT(launch.grid[0], 3);
      launch.grid[0] = 3;
      ++widened;
    }
    EXPECT_EQ(widened, 2);
    EXPECT_EQ(check_on_emulator(problem, recipe, {.values = Values::exact}).failure, "");
  }
}

}  // namespace
}  // namespace haloconv::checking
