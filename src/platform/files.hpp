#pragma once

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

// A function that returns no error code leaves the cause of a failure in errno.
namespace haloconv::platform {

// What errno is when a quota is full, and the signals by which a user or a session ends a program.
#ifdef _WIN32
inline constexpr int kOverQuota = ENOSPC;
inline constexpr std::array kEndingSignals{SIGINT, SIGTERM, SIGBREAK};
#else
inline constexpr int kOverQuota = EDQUOT;
inline constexpr std::array kEndingSignals{SIGINT, SIGTERM, SIGHUP};
#endif

// On Windows, std::filesystem does not read a plain string as UTF-8, so every conversion must go through these.
std::filesystem::path to_path(std::string_view text);
std::string to_text(const std::filesystem::path& path);  // With forward slashes.

struct FileStatus {
  std::filesystem::file_type type{};
  std::pair<std::uint64_t, std::uint64_t> identity;  // The same under each of a file's names.
  std::uint64_t bytes = 0;
  // On Windows the owner and group are 0, and `others_write` stands for anyone but this user and administrators.
  std::filesystem::perms permissions{};
  unsigned owner = 0, group = 0;

  bool is_regular() const { return type == std::filesystem::file_type::regular; }
  bool permits(std::filesystem::perms action) const { return (permissions & action) == action; }
};

std::optional<FileStatus> status_of(const std::string& path);
std::optional<FileStatus> status_of(int descriptor);

// Each returns a descriptor that passes bytes unchanged and that no child inherits, or -1.
// A pipe in the file's place does not block.
int open_to_read(const std::string& path);
int open_to_append(const std::string& path);
// Fails if it exists.
int create_file(const std::string& path, std::filesystem::perms before_umask);

// Where the file system has them.
void set_permissions(int descriptor, std::filesystem::perms permissions);
bool flush_to_disk(int descriptor);
bool may_write(const std::string& path);

// Whether writing so much would raise a signal that ends the program.
bool exceeds_size_limit(std::uint64_t bytes);

// Whatever the umask, other users cannot write what it makes, except that a folder within a team's is the team's too.
std::error_code make_folders(const std::string& folder);

// In one step: readers see the old file or the new one.
std::error_code rename_over(const std::string& from, const std::string& to);

// Distinct among the threads of this machine.
std::uint64_t thread_number();

}  // namespace haloconv::platform
