#include "formats/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "core/error.hpp"
#include "formats/inputs.hpp"

namespace haloconv::formats {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot_write(const std::string& path, int cause) {
  const bool no_room = cause == ENOSPC || cause == EDQUOT || cause == EFBIG;
  core::fail(no_room ? core::Failure::unavailable : core::Failure::invalid_argument, "{}: cannot be written: {}", path,
             std::strerror(cause));
}

bool write_parts(int file, std::initializer_list<std::string_view> parts) {
  for (std::string_view part : parts) {
    while (!part.empty()) {
      const ssize_t written = write(file, part.data(), part.size());
      if (written < 0 && errno != EINTR) return false;
      part.remove_prefix(std::max<ssize_t>(written, 0));
    }
  }
  return true;
}

// Closes the file. Returns 0 or the first errno.
int finish(int file, bool succeeded) {
  const int cause = succeeded ? 0 : errno;
  return close(file) != 0 && cause == 0 ? errno : cause;
}

// Renaming over a symbolic link would replace the link, and not the file that it names.
fs::path destination(const std::string& path) {
  std::error_code error;
  const fs::path resolved = fs::canonical(path, error);
  return error ? fs::path(path) : resolved;
}

// /dev/stdout may lead to a regular file, but one that the shell holds open.
bool is_stream(const std::string& path, const struct stat& status) {
  return !S_ISREG(status.st_mode) || path.starts_with("/dev/std") || path.starts_with("/dev/fd/") ||
         path.starts_with("/proc/");
}

fs::path folder_of(const fs::path& file) { return file.has_parent_path() ? file.parent_path() : "."; }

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
    if (pending != 0 && pending != SIGXFSZ) std::raise(pending);
  }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;

 private:
  static void note(int signal) { pending_ = signal; }

  static constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP, SIGXFSZ};
  static inline volatile std::sig_atomic_t pending_ = 0;
  std::array<void (*)(int), kSignals.size()> before_{};
};

mode_t mode_of_new_files() {
  const mode_t mask = umask(0);
  umask(mask);
  return 0666 & ~mask;
}

bool stat_of_output(const std::string& path, struct stat& status) {
  return (path == kStandardStream ? fstat(STDOUT_FILENO, &status) : stat(path.c_str(), &status)) == 0;
}

}  // namespace

void note_standard_input() {
  struct stat status {};
  if (fstat(STDIN_FILENO, &status) == 0) Inputs::note(status, "standard input");
}

std::ifstream open_for_reading(const std::string& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) core::refuse("{}: cannot be read: {}", path, std::strerror(EISDIR));
  std::ifstream stream(path, std::ios::binary);
  if (!stream) core::refuse("{}: cannot be read: {}", path, std::strerror(errno));
  struct stat status {};
  if (stat(path.c_str(), &status) == 0) Inputs::note(status, path);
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
  struct stat old {};
  const bool exists = stat_of_output(path, old);
  if (!exists && errno != ENOENT) cannot_write(path, errno);
  if (exists) Inputs::refuse_to_write(old, path);
  if (path == kStandardStream) return;
  if (exists && S_ISDIR(old.st_mode)) cannot_write(path, EISDIR);
  if (exists && access(path.c_str(), W_OK) != 0) cannot_write(path, errno);
  if (exists && is_stream(path, old)) return;
  if (access(folder_of(destination(path)).c_str(), W_OK) != 0) cannot_write(path, errno);
}

bool is_same_output(const std::string& first, const std::string& second) {
  struct stat one {
  }, other{};
  if (stat_of_output(first, one) && stat_of_output(second, other)) {
    return first == second || (one.st_dev == other.st_dev && one.st_ino == other.st_ino && !S_ISCHR(one.st_mode));
  }
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(first), ignored) == fs::weakly_canonical(fs::absolute(second), ignored);
}

void write_file(const std::string& path, std::initializer_list<std::string_view> parts) {
  require_writable(path);
  if (path == kStandardStream) {
    std::fflush(stdout);
    if (!write_parts(STDOUT_FILENO, parts)) cannot_write("standard output", errno);
    return;
  }
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && is_stream(path, old)) {
    std::fflush(stdout);
    const int file = open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (file < 0) cannot_write(path, errno);
    if (const int cause = finish(file, write_parts(file, parts))) cannot_write(path, cause);
    return;
  }

  const fs::path target = destination(path);
  std::string temporary = folder_of(target) / ".haloconv-XXXXXX";
  const HeldSignals held;
  const int file = mkostemp(temporary.data(), O_CLOEXEC);
  if (file < 0) cannot_write(path, errno);
  fchmod(file, exists ? old.st_mode & 0777 : mode_of_new_files());  // Some file systems have no modes.
  int cause = finish(file, write_parts(file, parts) && fsync(file) == 0);
  if (cause == 0 && rename(temporary.c_str(), target.c_str()) != 0) cause = errno;
  if (cause == 0) return;
  unlink(temporary.c_str());
  cannot_write(path, cause);
}

}  // namespace haloconv::formats
