#include "core/files.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <memory>

namespace haloconv::core {
namespace {

namespace fs = std::filesystem;

std::error_code last_error() { return {errno, std::generic_category()}; }

std::error_code write_all(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return last_error();
    if (written > 0) bytes.remove_prefix(written);
  }
  return {};
}

// A write past `ulimit -f` raises SIGXFSZ, which would end the caller's program.
bool exceeds_size_limit(std::size_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur;
}

std::error_code make_folders(const fs::path& folder) {
  struct stat status {};
  if (stat(folder.c_str(), &status) == 0) return {};
  const fs::path parent = folder.has_parent_path() ? folder.parent_path() : ".";
  if (errno != ENOENT || parent == folder) return last_error();
  if (const std::error_code error = make_folders(parent)) return error;
  const bool is_teams = stat(parent.c_str(), &status) == 0 && (status.st_mode & (S_IWGRP | S_IWOTH)) == S_IWGRP;
  return mkdir(folder.c_str(), is_teams ? 0775 : 0755) == 0 || errno == EEXIST ? std::error_code() : last_error();
}

}  // namespace

std::optional<std::string> read_whole(const std::string& path, std::uintmax_t most_bytes, struct stat* opened) {
  // A pipe in its place must not block.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return std::nullopt;
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(fdopen(file, "rb"), std::fclose);
  if (!stream) {
    close(file);
    return std::nullopt;
  }
  // The size of what was opened: by now the name may be another file's.
  struct stat status {};
  if (fstat(file, &status) != 0 || static_cast<std::uintmax_t>(status.st_size) > most_bytes) return std::string();
  if (opened != nullptr) *opened = status;
  std::string bytes(status.st_size, '\0');
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), stream.get()));
  return bytes;
}

std::error_code write_whole(const std::string& folder, const std::string& name, std::string_view bytes) {
  if (exceeds_size_limit(bytes.size())) return std::make_error_code(std::errc::file_too_large);
  std::error_code error = make_folders(folder);
  if (error) return error;
  // Thread ids repeat across machines and containers, so the time is in the name too.
  const std::string temporary = fmt::format("{}/.{}-{}.tmp", folder, syscall(SYS_gettid),
                                            std::chrono::system_clock::now().time_since_epoch().count());
  const int file = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
  if (file < 0) return last_error();
  error = write_all(file, bytes);
  if (close(file) != 0 && !error) error = last_error();
  if (!error) fs::rename(temporary, fs::path(folder) / name, error);
  if (error) unlink(temporary.c_str());
  return error;
}

}  // namespace haloconv::core
