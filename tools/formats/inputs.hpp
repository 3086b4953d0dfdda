#pragma once

#include <map>
#include <mutex>
#include <string>

#include "core/error.hpp"
#include "platform/files.hpp"

namespace haloconv::formats {

// The regular files that this command has read, so that it writes over none of them, under any of its names.
class Inputs {
 public:
  // Until then nothing is noted, so that tests may read a file and write it again.
  static void start_command() { all().is_started_ = true; }

  static void note(const platform::FileStatus& file, const std::string& name) {
    const std::lock_guard lock(all().mutex_);
    if (all().is_started_ && file.is_regular()) all().names_.try_emplace(file.identity, name);
  }

  static void refuse_to_write(const platform::FileStatus& file, const std::string& name) {
    const std::lock_guard lock(all().mutex_);
    const auto input = all().names_.find(file.identity);
    if (input == all().names_.end()) return;
    core::refuse("{}: cannot be written: it is also an input, as {}", name, input->second);
  }

 private:
  static Inputs& all() {
    static Inputs inputs;
    return inputs;
  }

  bool is_started_ = false;
  std::mutex mutex_;
  std::map<decltype(platform::FileStatus::identity), std::string> names_;
};

}  // namespace haloconv::formats
