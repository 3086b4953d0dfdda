#include "sweep/base/files.hpp"

#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>

#include "core/files.hpp"
#include "formats/inputs.hpp"

namespace haloconv::sweep {

std::string read_file(const std::string& path, std::size_t limit) {
  const std::optional<platform::FileStatus> status = platform::status_of(path);
  if (!status) core::refuse("cannot read {}: {}", path, std::strerror(errno));
  if (!status->is_regular()) core::refuse("cannot read {}: it is not a regular file", path);
  formats::Inputs::note(*status, path);
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file) core::refuse("cannot read {}: {}", path, std::strerror(errno));
  std::string contents;
  char chunk[1 << 14];
  for (int size = 0; (size = gzread(file.get(), chunk, sizeof chunk)) > 0;) {
    contents.append(chunk, size);
    if (contents.size() > limit) core::refuse("{} is larger than the limit of {} MiB", path, limit >> 20);
  }
  int error = Z_OK;
  gzerror(file.get(), &error);
  if (error != Z_OK) core::refuse("cannot read {}: it is damaged or cut short", path);
  return contents;
}

std::int64_t time_of(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 ? status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec : 0;
}

void write_file(const std::string& path, std::string_view contents) {
  if (path == "-") {
    std::fwrite(contents.data(), 1, contents.size(), stdout);
    return;
  }
  if (const auto old = platform::status_of(path)) formats::Inputs::refuse_to_write(*old, path);
  struct stat status {};
  // A device or a link, such as /dev/stdout, must be written through and not replaced.
  const bool in_place = lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
  const std::string draft = in_place ? path : core::temporary_in(std::filesystem::absolute(path).parent_path());
  gzFile file = gzopen(draft.c_str(), path.ends_with(".gz") ? "wb9e" : "wTe");
  if (file == nullptr) core::refuse("cannot write {}: {}", path, std::strerror(errno));
  const bool written = gzfwrite(contents.data(), 1, contents.size(), file) == contents.size();
  if (gzclose(file) == Z_OK && written && (in_place || std::rename(draft.c_str(), path.c_str()) == 0)) return;
  const int error = errno;
  if (!in_place) std::remove(draft.c_str());
  core::refuse("cannot write {}: {}", path, std::strerror(error));
}

std::string csv_field(std::string_view text) {
  std::string field = text.find_first_of("=+-@\t\r") == 0 ? "'" : "";
  for (const char c : text) field.append(c == '"' ? 2 : 1, c);
  return text.find_first_of(",;\"\n\r") == std::string_view::npos ? field : '"' + field + '"';
}

}  // namespace haloconv::sweep
