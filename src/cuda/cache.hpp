#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "cuda/nvrtc.hpp"

namespace haloconv::cuda {

// HALOCONV_CACHE_DIR, else haloconv/ among the user's caches. Empty if there is no home at all.
std::string cache_folder();

// Compiled kernels on disk: one checksummed file each, written under a temporary name and renamed. There are no
// locks, so any number of processes and machines may share it. Nothing here throws over the state of the disk.
// What other users can write is skipped, with one warning.
class KernelCache {
 public:
  KernelCache();

  struct Key {
    int arch = 0;
    std::string digest;  // Of the source text and the options.
  };

  // A damaged entry is a miss.
  std::optional<std::string> load(const Key& key, int nvrtc_version) const;
  // For a machine with no NVRTC: from the newest compiler whose binaries that driver loads (0 for any driver).
  std::optional<std::string> load_any(const Key& key, int driver_version) const;
  // From the Python package haloconv-kernels, if it is installed. It is trusted as the packages beside it are.
  static std::optional<std::string> load_packaged(const Key& key, int driver_version);
  // False if it could not be written.
  bool store(const Key& key, int nvrtc_version, std::string_view cubin) const;

  // What a check of a binary on a card has found, under a digest of both.
  std::optional<std::string> load_verdict(const std::string& digest) const { return read(digest + ".verdict"); }
  bool store_verdict(const std::string& digest, std::string_view text) const {
    return write(digest + ".verdict", text);
  }

  // The entries that a target can load.
  int count(const Target& target = {}) const;
  // Tries a write. Empty if it worked.
  std::string why_unwritable() const;

 private:
  explicit KernelCache(std::string trusted_folder) : folder_(std::move(trusted_folder)) {}

  std::optional<std::string> read(const std::string& name) const;
  bool write(const std::string& name, std::string_view content) const;
  bool is_open() const;

  std::string root_, folder_;  // A trusted folder has no root.
  std::string why_skipped_;
};

}  // namespace haloconv::cuda
