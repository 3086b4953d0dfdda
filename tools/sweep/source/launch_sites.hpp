#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sweep/base/dim.hpp"
#include "sweep/source/clang.hpp"

namespace haloconv::sweep {

// How the user's own code launches or instantiates a kernel, as far as constants tell.
struct Usage {
  std::string name;
  clang::Position definition;  // Of the kernel. It has no file if that is in another translation unit.
  std::string template_arguments;
  std::optional<Dim> block;
  std::vector<std::optional<double>> arguments;
  int probe = -1;
  Dim known_sides{};       // Of the block. The others are 0.
  clang::Position launch;  // Where it begins. It has no file if the kernel is only named.
};

// A call of this with a probe's number, a slot and an expression asks what is known of the expression at that place.
// Slots from 0 go to `arguments`. The slot -1 is the block, and ends the probe.
inline constexpr const char* kProbe = "__haloconv_probe";

// Follows constants through the functions, into the functions and templates that they call.
std::vector<Usage> find_usages(const std::vector<clang::Cursor>& host_functions);

// "<float, 3>" for an instance of a function template. Empty if they cannot be written outside their function.
std::string template_arguments_of(const clang::Cursor& function);

}  // namespace haloconv::sweep
