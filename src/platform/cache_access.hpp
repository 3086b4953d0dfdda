#pragma once

#include <string>

#include "platform/files.hpp"

namespace haloconv::platform {

// Who may have written a cache. Its entries are code, so the rule is that of ssh for keys: only this user and root.
// On Linux, a folder that was asked for by name may also belong to a team: a group of this user's that can write to it.
class CacheAccess {
 public:
  CacheAccess(const std::string& root, bool is_named);

  // Why a folder or file of the cache cannot be relied on, as "is ...". Empty if it can.
  std::string objection(const FileStatus& status) const;
  // What ends an objection.
  static const char* remedy();

 private:
  bool is_named_, is_teams_ = false;
};

}  // namespace haloconv::platform
