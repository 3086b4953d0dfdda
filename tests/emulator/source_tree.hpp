#pragma once

#include <filesystem>
#include <string>

namespace haloconv::emulator {

// The checkout that the tests were built from, or HALOCONV_SOURCE_DIR where they have moved to another machine.
std::filesystem::path source_root();

// Both throw on failure. Writing makes the folders above the file.
std::string read_text(const std::filesystem::path& path);
void write_text(const std::filesystem::path& path, const std::string& text);

// Replaces every occurrence, and throws if there is none: a planted mistake must not silently miss its place.
std::string replaced(std::string source, const std::string& text, const std::string& replacement);

}  // namespace haloconv::emulator
