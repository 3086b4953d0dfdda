#pragma once

#include <functional>
#include <string>

#include "sweep/base/value.hpp"

namespace haloconv::sweep {

// A file of JSON lines that only grows, so that a kill loses at most the line being written. The first line says what
// the rest is about.
class Journal {
 public:
  // Makes the file, or continues it. Refuses, and leaves it as it is, if its first line is another or it is in use.
  Journal(std::string path, const Value& heading);
  ~Journal();
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;

  void append(const Value& record);

 private:
  void resume(const Value& heading);

  std::string path_;
  int file_ = -1;
};

// Visits every whole line, the first included.
void read_journal(const std::string& path, const std::function<void(const Value& record, bool is_heading)>& visit);

}  // namespace haloconv::sweep
