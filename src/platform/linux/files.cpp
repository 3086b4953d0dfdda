#include "platform/files.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

namespace haloconv::platform {
namespace {

namespace fs = std::filesystem;

std::error_code last_error() { return {errno, std::generic_category()}; }

fs::file_type type_of(mode_t mode) {
  switch (mode & S_IFMT) {
    case S_IFREG: return fs::file_type::regular;
    case S_IFDIR: return fs::file_type::directory;
    case S_IFCHR: return fs::file_type::character;
    default: return fs::file_type::unknown;
  }
}

FileStatus translate(const struct stat& status) {
  return {.type = type_of(status.st_mode),
          .identity = {status.st_dev, status.st_ino},
          .bytes = static_cast<std::uint64_t>(status.st_size),
          .permissions = static_cast<fs::perms>(status.st_mode) & fs::perms::all,
          .owner = status.st_uid,
          .group = status.st_gid};
}

}  // namespace

fs::path to_path(std::string_view text) { return text; }

std::string to_text(const fs::path& path) { return path; }

std::optional<FileStatus> status_of(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 ? std::optional(translate(status)) : std::nullopt;
}

std::optional<FileStatus> status_of(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 ? std::optional(translate(status)) : std::nullopt;
}

int open_to_read(const std::string& path) { return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); }

int open_to_append(const std::string& path) { return open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC); }

int create_file(const std::string& path, fs::perms before_umask) {
  return open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, static_cast<mode_t>(before_umask));
}

void set_permissions(int descriptor, fs::perms permissions) { fchmod(descriptor, static_cast<mode_t>(permissions)); }

bool flush_to_disk(int descriptor) { return fsync(descriptor) == 0; }

bool may_write(const std::string& path) { return access(path.c_str(), W_OK) == 0; }

bool exceeds_size_limit(std::uint64_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur;
}

std::error_code make_folders(const std::string& folder) {
  struct stat status {};
  if (stat(folder.c_str(), &status) == 0) return {};
  const std::string parent = fs::path(folder).has_parent_path() ? fs::path(folder).parent_path() : ".";
  if (errno != ENOENT || parent == folder) return last_error();
  if (const std::error_code error = make_folders(parent)) return error;
  const bool is_teams = stat(parent.c_str(), &status) == 0 && (status.st_mode & (S_IWGRP | S_IWOTH)) == S_IWGRP;
  return mkdir(folder.c_str(), is_teams ? 0775 : 0755) == 0 || errno == EEXIST ? std::error_code() : last_error();
}

std::error_code rename_over(const std::string& from, const std::string& to) {
  std::error_code error;
  fs::rename(from, to, error);
  return error;
}

std::uint64_t thread_number() { return syscall(SYS_gettid); }

}  // namespace haloconv::platform
