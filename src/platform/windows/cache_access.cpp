#include "platform/cache_access.hpp"

namespace haloconv::platform {

CacheAccess::CacheAccess(const std::string&, bool is_named) : is_named_(is_named) {}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): not on Linux.
std::string CacheAccess::objection(const FileStatus& status) const {
  return status.permits(std::filesystem::perms::others_write) ? "is writable by other users" : "";
}

const char* CacheAccess::remedy() { return "Take their write access away in its Security properties"; }

}  // namespace haloconv::platform
