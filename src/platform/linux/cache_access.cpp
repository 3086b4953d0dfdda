#include "platform/cache_access.hpp"

#include <fmt/core.h>
#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include <string_view>
#include <vector>

namespace haloconv::platform {
namespace {

using std::filesystem::perms;

// Many systems give each user a group of the same name, and let that group write to every new file.
bool is_private_group(gid_t id) {
  constexpr std::size_t kRecordBytes = 16 << 10;
  std::vector<char> user_text(kRecordBytes), group_text(kRecordBytes);
  passwd user{}, *found_user = nullptr;
  group team{}, *found_team = nullptr;
  getpwuid_r(geteuid(), &user, user_text.data(), kRecordBytes, &found_user);
  getgrgid_r(id, &team, group_text.data(), kRecordBytes, &found_team);
  if (found_user == nullptr || found_team == nullptr) return false;
  const std::string_view name = user.pw_name;
  char** member = team.gr_mem;
  while (*member != nullptr && *member == name) ++member;
  return user.pw_gid == id && team.gr_name == name && *member == nullptr;
}

}  // namespace

CacheAccess::CacheAccess(const std::string& root, bool is_named) : is_named_(is_named) {
  const std::optional<FileStatus> status = is_named ? status_of(root) : std::nullopt;
  is_teams_ =
      status && status->permits(perms::group_write) && (status->group == getegid() || group_member(status->group) != 0);
}

std::string CacheAccess::objection(const FileStatus& status) const {
  if (status.permits(perms::others_write)) return "is writable by every user";
  if (is_teams_) return {};
  if (status.owner != geteuid() && status.owner != 0) return fmt::format("is owned by user {}", status.owner);
  if (!status.permits(perms::group_write) || is_private_group(status.group)) return {};
  // Whoever names a folder that an administrator has opened to a group means to rely on that group.
  return is_named_ && status.owner == 0 && geteuid() != 0 ? "" : fmt::format("is writable by group {}", status.group);
}

const char* CacheAccess::remedy() { return "Make it yours and run chmod -R go-w on it"; }

}  // namespace haloconv::platform
