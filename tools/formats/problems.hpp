#pragma once

#include <string>
#include <vector>

#include "core/problem_text.hpp"

namespace haloconv::formats {

// Settings that replace those of every layer read. `layout` also replaces strides.
using Overrides = std::vector<core::Setting>;

// Each argument is a file, "-" for standard input, or a line of such a file. A run of single key=value words is one
// line. The format is told from the content. Errors give the file, the line and the cause.
std::vector<core::Layer> read_problems(const std::vector<std::string>& arguments, const Overrides& overrides = {});

// A whole file, decoded and limited as above.
std::string read_text(const std::string& path);

// Layers from a file's bytes, with `name` in errors. It opens no file, so it refuses benchdnn's --batch.
std::vector<core::Layer> parse_problems(std::string_view bytes, const std::string& name,
                                        const Overrides& overrides = {});

}  // namespace haloconv::formats
