#pragma once

#include <map>
#include <optional>
#include <string>
#include <system_error>

#include "cuda/cache.hpp"
#include "plan/choice.hpp"

namespace haloconv::plan {

// Microseconds by the text of a config. No time means that its output was wrong.
using Timings = std::map<std::string, std::optional<double>>;

// The text under which a config is stored. It leaves out the threads, on which no choice may depend.
std::string key_of(core::Config config);

// What `find` has measured for one problem on one kind of device: a checksummed text file, named by the two and
// replaced whole. There are no locks, and stores are merged by copying their files into one folder.
class StoreEntry {
 public:
  StoreEntry(const core::Problem& problem, const Device& device, const std::string& root = cuda::cache_folder());

  // A damaged or foreign file reads as empty, with one warning on stderr.
  Timings read() const;
  // Keeps the other configs that the file has.
  std::error_code add(const Timings& timings) const;

  std::string path() const { return folder_ + "/" + name_; }

 private:
  std::string heading_, folder_, name_;
  bool is_cpu_;
};

}  // namespace haloconv::plan
