#pragma once

#include <string>

#include "core/operation.hpp"
#include "plan/choice.hpp"

namespace haloconv::plan {

// The level that a variable such as HALOCONV_LOG asks for: its number, 0 if it is unset or says no, and otherwise 1.
int level_in_environment(const char* variable);

// A shell command that runs the same kernel on the same problem, then a comment naming the kernel.
// The program runs only convolutions, so any other operation is a comment alone.
std::string replay_command(const core::Operation& operation, int device, const Choice& choice);

// What core::parse_operation_line reads, from such a command or comment. Empty for any other line.
std::string_view operation_in(std::string_view log_line);

// These write to stderr. Each line is a shell command or a comment, so a log is a script.
void log_call(const std::string& command, const core::Call& call);
void log_reasons(const core::Problem& problem, int device, const Choice& choice);

}  // namespace haloconv::plan
