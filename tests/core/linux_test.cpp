#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "core/device.hpp"
#include "platform/linux/cgroup.hpp"

namespace haloconv::core {
namespace {

TEST(Device, TheCpuObeysAffinity) {
  std::thread([] {
    cpu_set_t one_core{};
    CPU_SET(sched_getcpu(), &one_core);
    ASSERT_EQ(sched_setaffinity(0, sizeof one_core, &one_core), 0);
    EXPECT_EQ(this_cpu().threads, 1);
  }).join();
}

// The limit that a tree of files implies. "self" is the process's list of groups.
std::optional<int> limit_with(std::initializer_list<std::pair<const char*, const char*>> files) {
  const std::filesystem::path root = ::testing::TempDir() + "haloconv-cgroup-" + std::to_string(getpid());
  for (const auto& [path, text] : files) {
    create_directories((root / path).parent_path());
    std::ofstream(root / path) << text;
  }
  const auto limit = platform::cgroup_core_limit(root / "self", root);
  remove_all(root);
  return limit;
}

TEST(Cgroup, TheTightestQuotaApplies) {
  EXPECT_EQ(limit_with({}), std::nullopt);
  EXPECT_EQ(limit_with({{"self", "0::/job\n"}, {"job/cpu.max", "max 100000\n"}}), std::nullopt);
  EXPECT_EQ(
      limit_with(
          {{"self", "0::/job/step\n"}, {"job/cpu.max", "250000 100000\n"}, {"job/step/cpu.max", "800000 100000\n"}}),
      3);
  EXPECT_EQ(limit_with({{"self", "5:cpuset:/\n4:cpu,cpuacct:/outside/the/container\n"},
                        {"cpu/cpu.cfs_quota_us", "50000\n"},
                        {"cpu/cpu.cfs_period_us", "100000\n"}}),
            1);
  EXPECT_EQ(
      limit_with({{"self", "4:cpu:/\n"}, {"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}),
      std::nullopt);
}

}  // namespace
}  // namespace haloconv::core
