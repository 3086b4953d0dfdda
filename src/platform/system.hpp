#pragma once

#include <cstdint>
#include <cstdio>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What differs between operating systems. Text and paths are UTF-8 on all of them.
namespace haloconv::platform {

std::optional<std::string> environment(const char* name);

// Where this user's programs keep their caches. Empty if the environment does not say.
std::string cache_home();
// The variables that it reads.
std::vector<const char*> cache_home_variables();

// Those that affinity and a container's quota allow.
int usable_cores();
// With swap.
double memory_bytes();
// Infinite outside a container.
double container_memory_bytes();

// Judged without starting the driver, which may be the part that is broken.
bool has_nvidia_card();

// Whether it takes escape codes.
bool is_terminal(std::FILE* stream);

void call_in_forked_child(void (*function)());

// A detached thread that takes none of the program's signals. Throws std::system_error if the system allows no more.
void start_helper_thread(std::function<void()> work);

// Nothing if the bytes are not valid in that encoding: UTF-8, CP1252, UTF-16BE, or UTF-16, which obeys a mark.
std::optional<std::string> to_utf8(std::string_view bytes, std::string_view encoding);

// For `main`: makes the standard streams pass bytes unchanged, and returns the arguments after the program's name.
std::vector<std::string> start_program(int argc, char** argv);

}  // namespace haloconv::platform
