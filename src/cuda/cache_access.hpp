#pragma once

#include <sys/stat.h>

#include <string>

namespace haloconv::cuda {

// Who may have written a cache. Its entries are code, so the rule is that of ssh for keys: only this user and root.
// A folder that was asked for by name may also belong to a team: a group of this user's that can write to it.
class CacheAccess {
 public:
  CacheAccess(const std::string& root, bool is_named);

  // Why a folder or file of the cache cannot be relied on, as "is ...". Empty if it can.
  std::string objection(const struct stat& status) const;

 private:
  bool is_named_, is_teams_ = false;
};

}  // namespace haloconv::cuda
