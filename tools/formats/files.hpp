#pragma once

#include <fstream>
#include <initializer_list>
#include <string>
#include <string_view>

#include "core/integers.hpp"

// Errors name the file.
namespace haloconv::formats {

// As an output path, it means standard output.
inline constexpr std::string_view kStandardStream = "-";

// From then on, nothing here writes to that file, under any of its names.
std::ifstream open_for_reading(const std::string& path);
void note_standard_input();

// Appends up to `count` bytes and tells whether all were there. Memory grows with what arrives, not with `count`.
bool read_bytes(std::istream& stream, core::Index count, std::string& bytes);

// Refuses a path that write_file could not write, so that no work is spent on it.
void require_writable(const std::string& path);

// Whether writing to one would replace, or mix with, what is written to the other.
bool is_same_output(const std::string& first, const std::string& second);

// The file appears whole or not at all, and an older one survives a failure. Devices and pipes are written in place.
void write_file(const std::string& path, std::initializer_list<std::string_view> parts);

}  // namespace haloconv::formats
