#include "cuda/cache.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "core/files.hpp"
#include "cuda/digest.hpp"
#include "cuda/unavailable.hpp"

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
  for (fs::directory_iterator file(folder, error), end; !error && file != end; file.increment(error)) {
    const std::string name = file->path().filename();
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

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

std::string cache_folder() {
  if (std::string chosen = environment("HALOCONV_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const std::string xdg = environment("XDG_CACHE_HOME"); xdg.starts_with('/')) return xdg + "/haloconv";
  if (const std::string home = environment("HOME"); home.starts_with('/')) return home + "/.cache/haloconv";
  return {};
}

KernelCache::KernelCache(const std::string& root)
    : folder_(root.empty() ? root : fmt::format("{}/kernels-v{}", root, kFormat)) {}

std::optional<std::string> KernelCache::load(const Key& key, int nvrtc_version) const {
  if (folder_.empty()) return std::nullopt;
  const std::string name = file_name(key, nvrtc_version);
  const std::string bytes = core::read_whole(folder_ + "/" + name, kLargestEntry).value_or("");
  const std::size_t title_end = bytes.find('\n');
  if (title_end == std::string::npos) return std::nullopt;
  std::string cubin = bytes.substr(title_end + 1);
  if (!bytes.starts_with(title(name, cubin))) return std::nullopt;
  return cubin;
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

bool KernelCache::store(const Key& key, int nvrtc_version, std::string_view cubin) const {
  const std::string name = file_name(key, nvrtc_version);
  return !folder_.empty() && !core::write_whole(folder_, name, title(name, cubin).append(cubin));
}

int KernelCache::count(const Target& target) const { return static_cast<int>(entries_for(folder_, target).size()); }

std::string KernelCache::why_unwritable() const {
  if (folder_.empty()) return "none of HALOCONV_CACHE_DIR, XDG_CACHE_HOME and HOME is set";
  if (const std::error_code error = core::write_whole(folder_, ".probe", "probe\n")) return error.message();
  unlink((folder_ + "/.probe").c_str());
  return {};
}

}  // namespace haloconv::cuda
