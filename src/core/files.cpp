#include "core/files.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <memory>

namespace haloconv::core {
namespace {

namespace fs = std::filesystem;

std::error_code last_error() { return {errno, std::generic_category()}; }

}  // namespace

std::optional<std::string> read_whole(const std::string& path, std::uintmax_t most_bytes,
                                      platform::FileStatus* opened) {
  const int file = platform::open_to_read(path);
  if (file < 0) return std::nullopt;
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(fdopen(file, "rb"), std::fclose);
  if (!stream) {
    close(file);
    return std::nullopt;
  }
  // The size of what was opened: by now the name may be another file's.
  const std::optional<platform::FileStatus> status = platform::status_of(file);
  if (!status || status->bytes > most_bytes) return std::string();
  if (opened != nullptr) *opened = *status;
  std::string bytes(status->bytes, '\0');
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), stream.get()));
  return bytes;
}

std::error_code write_whole(const std::string& folder, const std::string& name, std::string_view bytes) {
  if (platform::exceeds_size_limit(bytes.size())) return std::make_error_code(std::errc::file_too_large);
  std::error_code error = platform::make_folders(folder), ignored;
  if (error) return error;
  const std::string temporary = temporary_in(folder);
  const int file = platform::create_file(temporary, fs::perms{0644});
  if (file < 0) return last_error();
  if (!write_all(file, bytes)) error = last_error();
  if (close(file) != 0 && !error) error = last_error();
  if (!error) error = platform::rename_over(temporary, folder + "/" + name);
  if (error) fs::remove(platform::to_path(temporary), ignored);
  return error;
}

bool write_all(int descriptor, std::string_view bytes) {
  constexpr std::size_t kMostAtOnce = 1 << 30;  // Windows counts in 32 bits.
  while (!bytes.empty()) {
    const auto written = write(descriptor, bytes.data(), std::min(bytes.size(), kMostAtOnce));
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

// Thread numbers repeat across machines and containers, so the time is in the name too.
std::string temporary_in(const std::string& folder) {
  return fmt::format("{}/.haloconv-{}-{}.tmp", folder, platform::thread_number(),
                     std::chrono::system_clock::now().time_since_epoch().count());
}

}  // namespace haloconv::core
