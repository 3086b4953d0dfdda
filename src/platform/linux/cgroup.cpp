#include "platform/linux/cgroup.hpp"

#include <algorithm>
#include <fstream>

#include "core/integers.hpp"
#include "core/text.hpp"

namespace haloconv::platform {
namespace {

using core::Index;

constexpr Index kUnlimited = 1 << 30;

Index limit_in(const std::string& folder) {
  Index quota = 0, period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? core::ceil_div(quota, period) : kUnlimited;
}

// Every ancestor's limit applies. In a container the path may not exist, and the root is the container's group.
Index limit_along(const std::string& root, std::string path) {
  Index limit = limit_in(root);
  for (; path.size() > 1 && path[0] == '/'; path.resize(path.rfind('/')))
    limit = std::min(limit, limit_in(root + path));
  return limit;
}

}  // namespace

std::optional<int> cgroup_core_limit(const std::string& membership_file, const std::string& mount) {
  Index limit = kUnlimited;
  std::ifstream membership(membership_file);
  std::string id, controllers, path;
  while (std::getline(membership, id, ':') && std::getline(membership, controllers, ':') &&
         std::getline(membership, path)) {
    if (controllers.empty()) limit = std::min(limit, limit_along(mount, path));
    if (std::ranges::count(core::split(controllers, ','), "cpu") > 0)
      limit = std::min(limit, limit_along(mount + "/cpu", path));
  }
  return limit < kUnlimited ? std::optional(static_cast<int>(limit)) : std::nullopt;
}

}  // namespace haloconv::platform
