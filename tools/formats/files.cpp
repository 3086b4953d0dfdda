#include "formats/files.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "core/error.hpp"
#include "core/files.hpp"
#include "formats/inputs.hpp"

namespace haloconv::formats {
namespace {

namespace fs = std::filesystem;

using platform::FileStatus;
using platform::to_path;

[[noreturn]] void cannot_write(const std::string& path, int cause) {
  const bool no_room = cause == ENOSPC || cause == platform::kOverQuota || cause == EFBIG;
  core::fail(no_room ? core::Failure::unavailable : core::Failure::invalid_argument, "{}: cannot be written: {}", path,
             std::strerror(cause));
}

bool write_parts(int file, std::initializer_list<std::string_view> parts) {
  return std::ranges::all_of(parts, [&](std::string_view part) { return core::write_all(file, part); });
}

// Closes the file. Returns 0 or the first errno.
int finish(int file, bool succeeded) {
  const int cause = succeeded ? 0 : errno;
  return close(file) != 0 && cause == 0 ? errno : cause;
}

// Renaming over a symbolic link would replace the link, and not the file that it names.
std::string destination(const std::string& path) {
  std::error_code error;
  const fs::path resolved = fs::canonical(to_path(path), error);
  return error ? path : platform::to_text(resolved);
}

// /dev/stdout may lead to a regular file, but one that the shell holds open.
bool is_stream(const std::string& path, const FileStatus& status) {
  return !status.is_regular() || path.starts_with("/dev/std") || path.starts_with("/dev/fd/") ||
         path.starts_with("/proc/");
}

std::string folder_of(const std::string& file) {
  const fs::path path = to_path(file);
  return path.has_parent_path() ? platform::to_text(path.parent_path()) : ".";
}

// Puts off signals that would end the process and leave the temporary file behind.
class HeldSignals {
 public:
  HeldSignals() {
    for (std::size_t i = 0; i < kSignals.size(); ++i) before_[i] = std::signal(kSignals[i], note);
  }
  ~HeldSignals() {
    for (std::size_t i = 0; i < kSignals.size(); ++i) std::signal(kSignals[i], before_[i]);
    const int pending = pending_;
    pending_ = 0;
    if (pending != 0) std::raise(pending);
  }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;

 private:
  static void note(int signal) { pending_ = signal; }

  static constexpr auto kSignals = platform::kEndingSignals;
  static inline volatile std::sig_atomic_t pending_ = 0;
  std::array<void (*)(int), kSignals.size()> before_{};
};

std::optional<FileStatus> status_of_output(const std::string& path) {
  return path == kStandardStream ? platform::status_of(STDOUT_FILENO) : platform::status_of(path);
}

}  // namespace

void note_standard_input() {
  if (const auto status = platform::status_of(STDIN_FILENO)) Inputs::note(*status, "standard input");
}

std::ifstream open_for_reading(const std::string& path) {
  std::error_code ignored;
  if (fs::is_directory(to_path(path), ignored)) core::refuse("{}: cannot be read: {}", path, std::strerror(EISDIR));
  std::ifstream stream(to_path(path), std::ios::binary);
  if (!stream) core::refuse("{}: cannot be read: {}", path, std::strerror(errno));
  if (const auto status = platform::status_of(path)) Inputs::note(*status, path);
  return stream;
}

bool read_bytes(std::istream& stream, core::Index count, std::string& bytes) {
  constexpr core::Index kFirstStep = 4096;
  while (count > 0 && stream) {
    const auto before = std::ssize(bytes);
    const core::Index step = std::min(count, std::max(before, kFirstStep));
    bytes.resize(before + step);
    stream.read(bytes.data() + before, step);
    bytes.resize(before + stream.gcount());
    count -= stream.gcount();
  }
  if (stream.bad()) core::refuse("reading failed: {}", std::strerror(errno));
  return count == 0;
}

void require_writable(const std::string& path) {
  if (path.empty()) core::refuse("the output path is empty: it must name a file");
  const std::optional<FileStatus> old = status_of_output(path);
  if (!old && errno != ENOENT) cannot_write(path, errno);
  if (old) Inputs::refuse_to_write(*old, path);
  if (path == kStandardStream) return;
  if (old && old->type == fs::file_type::directory) cannot_write(path, EISDIR);
  if (old && !platform::may_write(path)) cannot_write(path, errno);
  if (old && is_stream(path, *old)) return;
  if (!platform::may_write(folder_of(destination(path)))) cannot_write(path, errno);
}

bool is_same_output(const std::string& first, const std::string& second) {
  const std::optional<FileStatus> one = status_of_output(first), other = status_of_output(second);
  if (one && other)
    return first == second || (one->identity == other->identity && one->type != fs::file_type::character);
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(to_path(first)), ignored) ==
         fs::weakly_canonical(fs::absolute(to_path(second)), ignored);
}

void write_file(const std::string& path, std::initializer_list<std::string_view> parts) {
  require_writable(path);
  if (path == kStandardStream) {
    std::fflush(stdout);
    if (!write_parts(STDOUT_FILENO, parts)) cannot_write("standard output", errno);
    return;
  }
  const std::optional<FileStatus> old = platform::status_of(path);
  if (old && is_stream(path, *old)) {
    std::fflush(stdout);
    const int file = platform::open_to_append(path);
    if (file < 0) cannot_write(path, errno);
    if (const int cause = finish(file, write_parts(file, parts))) cannot_write(path, cause);
    return;
  }

  std::uint64_t bytes = 0;
  for (const std::string_view part : parts) bytes += part.size();
  if (platform::exceeds_size_limit(bytes)) cannot_write(path, EFBIG);
  const std::string target = destination(path), temporary = core::temporary_in(folder_of(target));
  const HeldSignals held;
  const int file = platform::create_file(temporary, old ? old->permissions : fs::perms{0666});
  if (file < 0) cannot_write(path, errno);
  if (old) platform::set_permissions(file, old->permissions);
  int cause = finish(file, write_parts(file, parts) && platform::flush_to_disk(file));
  if (cause == 0) cause = platform::rename_over(temporary, target).value();
  if (cause == 0) return;
  std::error_code ignored;
  fs::remove(to_path(temporary), ignored);
  cannot_write(path, cause);
}

}  // namespace haloconv::formats
