#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "core/error.hpp"
#include "sweep/base/expression.hpp"

namespace haloconv::sweep {

// Unpacks gzip on the way. Refuses anything but a regular file of at most `limit` bytes.
std::string read_file(const std::string& path, std::size_t limit = std::size_t{1} << 30);

// When it was last changed, in nanoseconds. 0 if there is no such file.
std::int64_t time_of(const std::string& path);

// Replaces the file in one step, so a kill leaves the old contents or the new. A name ending in .gz is packed.
// "-" is standard output. A file that the command has read is refused.
void write_file(const std::string& path, std::string_view contents);

// Puts `place` in front of the message of whatever `work` refuses.
template <class Work>
auto within(std::string_view place, const Work& work) {
  try {
    return work();
  } catch (const BadExpression& error) {
    throw BadExpression(fmt::format("{}: {}", place, error.what()));
  } catch (const core::Error& error) {
    if (error.failure() != core::Failure::invalid_argument) throw;
    core::refuse("{}: {}", place, error.what());
  }
}

// Quoted where needed, and never read as a formula by a spreadsheet.
std::string csv_field(std::string_view text);

}  // namespace haloconv::sweep
