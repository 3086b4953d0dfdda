#pragma once

#include <sys/stat.h>

#include <map>
#include <mutex>
#include <string>

#include "core/error.hpp"

namespace haloconv::formats {

// The regular files that this command has read, so that it writes over none of them, under any of its names.
class Inputs {
 public:
  // Until then nothing is noted, so that tests may read a file and write it again.
  static void start_command() { all().is_started_ = true; }

  static void note(const struct stat& file, const std::string& name) {
    const std::lock_guard lock(all().mutex_);
    if (all().is_started_ && S_ISREG(file.st_mode)) all().names_.try_emplace({file.st_dev, file.st_ino}, name);
  }

  static void refuse_to_write(const struct stat& file, const std::string& name) {
    const std::lock_guard lock(all().mutex_);
    const auto input = all().names_.find({file.st_dev, file.st_ino});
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
  std::map<std::pair<dev_t, ino_t>, std::string> names_;
};

}  // namespace haloconv::formats
