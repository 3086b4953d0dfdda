#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include "platform/files.hpp"

// Files that many processes and machines share with no locks.
namespace haloconv::core {

// Nothing if it is missing or may not be read. Empty if it is larger than `most_bytes`.
std::optional<std::string> read_whole(const std::string& path, std::uintmax_t most_bytes,
                                      platform::FileStatus* opened = nullptr);

// Readers see the old file or the new one, never a part. Makes the folder if it is missing. Other users cannot write
// the file.
std::error_code write_whole(const std::string& folder, const std::string& name, std::string_view bytes);

// The cause of a failure is in errno.
bool write_all(int descriptor, std::string_view bytes);

// A name in that folder that no other writer has.
std::string temporary_in(const std::string& folder);

}  // namespace haloconv::core
