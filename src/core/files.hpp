#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

// Files that many processes and machines share with no locks.
namespace haloconv::core {

// Nothing if it is missing or may not be read. Empty if it is larger than `most_bytes`.
std::optional<std::string> read_whole(const std::string& path, std::uintmax_t most_bytes,
                                      struct stat* opened = nullptr);

// Readers see the old file or the new one, never a part. Makes the folder if it is missing. Whatever the umask, other
// users cannot write what it makes, except that a folder within a team's folder is the team's too.
std::error_code write_whole(const std::string& folder, const std::string& name, std::string_view bytes);

}  // namespace haloconv::core
