#include "cuda/cache.hpp"

#include <fmt/format.h>

#include <cstdio>
#include <filesystem>

#include "core/files.hpp"
#include "cuda/digest.hpp"
#include "cuda/per_process.hpp"
#include "cuda/unavailable.hpp"
#include "cuda/warning.hpp"
#include "platform/cache_access.hpp"
#include "platform/libraries.hpp"
#include "platform/system.hpp"

namespace haloconv::cuda {
namespace {

namespace fs = std::filesystem;

// In both the folder's name and each entry, so that releases with different formats can share a cache.
constexpr int kFormat = 1;
constexpr std::uintmax_t kLargestEntry = 256 << 20;

std::string file_name(const KernelCache::Key& key, int nvrtc_version) {
  return fmt::format("sm{}-{}-nvrtc{}.kernel", key.arch, key.digest, nvrtc_version);
}

// The first line of an entry; the CUBIN follows. With the name in it, a file under the wrong name is a miss too.
std::string title(const std::string& name, std::string_view cubin) {
  return fmt::format("haloconv-kernel {} {} {} {}\n", kFormat, name, cubin.size(), digest(cubin));
}

struct Entry {
  KernelCache::Key key;
  int nvrtc_version = 0;
};

std::vector<Entry> entries_for(const std::string& folder, const Target& target) {
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(platform::to_path(folder), error), end; !error && file != end;
       file.increment(error)) {
    const std::string name = platform::to_text(file->path().filename());
    Entry entry;
    char hex[33]{};
    if (std::sscanf(name.c_str(), "sm%4d-%32[0-9a-f]-nvrtc%6d", &entry.key.arch, hex, &entry.nvrtc_version) != 3)
      continue;
    entry.key.digest = hex;
    const bool loads = target.driver_version == 0 || major_of(entry.nvrtc_version) <= major_of(target.driver_version);
    const bool runs = target.arch == 0 || entry.key.arch == target.arch;
    if (loads && runs && name == file_name(entry.key, entry.nvrtc_version)) entries.push_back(entry);
  }
  return entries;
}

std::string named_folder() { return platform::environment("HALOCONV_CACHE_DIR").value_or(""); }

platform::CacheAccess access_to(const std::string& root) { return {root, !named_folder().empty()}; }

void warn_of_skipping(const std::string& what, const std::string& cause) {
  warn_once(fmt::format("skipping {}, since {} and kernels are code. {}, or set HALOCONV_CACHE_DIR to another folder",
                        what, cause, platform::CacheAccess::remedy()));
}

}  // namespace

std::string cache_folder() {
  if (std::string named = named_folder(); !named.empty()) return named;
  const std::string home = platform::cache_home();
  return home.empty() ? home : home + "/haloconv";
}

KernelCache::KernelCache() : root_(cache_folder()) {
  if (root_.empty()) return;
  folder_ = fmt::format("{}/kernels-v{}", root_, kFormat);
  const platform::CacheAccess access = access_to(root_);
  for (const std::string& path : {root_, folder_}) {
    const std::optional<platform::FileStatus> status = platform::status_of(path);
    const std::string objection = status ? access.objection(*status) : "";
    if (why_skipped_.empty() && !objection.empty()) why_skipped_ = fmt::format("{} {}", path, objection);
  }
}

bool KernelCache::is_open() const {
  if (!why_skipped_.empty()) warn_of_skipping("the kernel cache", why_skipped_);
  return !folder_.empty() && why_skipped_.empty();
}

// The file that was opened is judged too, so it gains nobody anything to swap a folder above it.
std::optional<std::string> KernelCache::read(const std::string& name) const {
  if (!is_open()) return std::nullopt;
  platform::FileStatus status;
  const std::string bytes = core::read_whole(folder_ + "/" + name, kLargestEntry, &status).value_or("");
  const std::size_t title_end = bytes.find('\n');
  if (title_end == std::string::npos) return std::nullopt;
  if (!root_.empty() && !access_to(root_).objection(status).empty()) {
    warn_of_skipping("files of " + folder_, "other users can write them");
    return std::nullopt;
  }
  std::string content = bytes.substr(title_end + 1);
  if (!bytes.starts_with(title(name, content))) return std::nullopt;
  return content;
}

bool KernelCache::write(const std::string& name, std::string_view content) const {
  return is_open() && !core::write_whole(folder_, name, title(name, content).append(content));
}

std::optional<std::string> KernelCache::load(const Key& key, int nvrtc_version) const {
  return read(file_name(key, nvrtc_version));
}

std::optional<std::string> KernelCache::load_any(const Key& key, int driver_version) const {
  std::optional<std::string> newest;
  int newest_version = 0;
  for (const Entry& entry : entries_for(folder_, {key.arch, driver_version})) {
    if (entry.key.digest != key.digest || entry.nvrtc_version < newest_version) continue;
    if (auto cubin = load(key, entry.nvrtc_version)) {
      newest = std::move(cubin);
      newest_version = entry.nvrtc_version;
    }
  }
  return newest;
}

std::optional<std::string> KernelCache::load_packaged(const Key& key, int driver_version) {
  struct Folders {
    std::vector<std::string> of_python = platform::python_packages();
  };
  for (const std::string& packages : per_process<Folders>().of_python) {
    const KernelCache package(fmt::format("{}/haloconv_kernels/sm_{}/kernels-v{}", packages, key.arch, kFormat));
    if (auto cubin = package.load_any(key, driver_version)) return cubin;
  }
  return std::nullopt;
}

bool KernelCache::store(const Key& key, int nvrtc_version, std::string_view cubin) const {
  return write(file_name(key, nvrtc_version), cubin);
}

int KernelCache::count(const Target& target) const {
  return is_open() ? static_cast<int>(entries_for(folder_, target).size()) : 0;
}

std::string KernelCache::why_unwritable() const {
  if (folder_.empty())
    return fmt::format("none of HALOCONV_CACHE_DIR, {} is set", fmt::join(platform::cache_home_variables(), " and "));
  if (!why_skipped_.empty()) return why_skipped_;
  if (const std::error_code error = core::write_whole(folder_, ".probe", "probe\n")) return error.message();
  std::error_code ignored;
  fs::remove(platform::to_path(folder_ + "/.probe"), ignored);
  return {};
}

}  // namespace haloconv::cuda
