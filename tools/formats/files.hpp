#pragma once

#include <fstream>
#include <initializer_list>
#include <string>
#include <string_view>

#include "core/integers.hpp"

// Errors name the file.
namespace haloconv::formats {

std::ifstream open_for_reading(const std::string& path);

// Appends up to `count` bytes and tells whether all were there. Memory grows with what arrives, not with `count`.
bool read_bytes(std::istream& stream, core::Index count, std::string& bytes);

// Refuses a path that write_file could not write, so that no work is spent on it.
void require_writable(const std::string& path);

// The file appears whole or not at all, and an older one survives a failure. Devices and pipes are written in place.
void write_file(const std::string& path, std::initializer_list<std::string_view> parts);

}  // namespace haloconv::formats
