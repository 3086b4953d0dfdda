#pragma once

#include <optional>
#include <string>

namespace haloconv::platform {

// The cores' worth of time that control groups (version 1 or 2) grant a process, rounded up; nothing if unlimited.
std::optional<int> cgroup_core_limit(const std::string& membership_file = "/proc/self/cgroup",
                                     const std::string& mount = "/sys/fs/cgroup");

}  // namespace haloconv::platform
