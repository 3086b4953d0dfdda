#include "files.hpp"

#include <unistd.h>
#include <zlib.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>

namespace mnist {

std::string read_file(const std::string& path, std::size_t most_bytes) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) refuse("{}: {}", path, std::strerror(errno));
  std::string bytes;
  std::array<char, 65536> buffer{};
  for (int count = 0; (count = gzread(file.get(), buffer.data(), buffer.size())) > 0;) {
    bytes.append(buffer.data(), count);
    if (bytes.size() > most_bytes) refuse("{}: it holds more than {} bytes, which is the limit", path, most_bytes);
  }
  int status = Z_OK;
  const char* message = gzerror(file.get(), &status);  // It starts with the path.
  if (status != Z_OK) refuse("{}", message);
  return bytes;
}

void check_writable(const std::string& path) {
  std::error_code unreadable;
  const auto status = std::filesystem::status(path, unreadable);
  if (path.empty() || (exists(status) && !is_regular_file(status)))
    refuse("'{}': the output must be a plain file", path);
  if (access((std::filesystem::path(path).parent_path() / ".").c_str(), W_OK) != 0) {
    refuse("{}: cannot write to its folder: {}", path, std::strerror(errno));
  }
}

void replace_file(const std::string& path, std::string_view bytes) {
  check_writable(path);
  const std::string draft = fmt::format("{}.{}.part", path, getpid());
  std::ofstream file(draft, std::ios::binary);
  file << bytes;
  file.close();
  if (file && std::rename(draft.c_str(), path.c_str()) == 0) return;
  const int cause = errno;
  std::remove(draft.c_str());
  refuse("{}: {}", path, std::strerror(cause));
}

}  // namespace mnist
