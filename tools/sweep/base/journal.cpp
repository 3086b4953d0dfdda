#include "sweep/base/journal.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "sweep/base/files.hpp"

namespace haloconv::sweep {

Journal::Journal(std::string path, const Value& heading) : path_(std::move(path)) {
  if (path_ == "-") core::refuse("cannot add to standard output: a run needs a file to resume from");
  if (path_.ends_with(".gz")) core::refuse("cannot add to {}: it must not be compressed", path_);
  file_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (file_ < 0) core::refuse("cannot write {}: {}", path_, std::strerror(errno));
  try {
    resume(heading);
  } catch (...) {
    close(file_);
    throw;
  }
}

Journal::~Journal() { close(file_); }

void Journal::resume(const Value& heading) {
  // Some network file systems have no locks, and there the run goes ahead.
  if (flock(file_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    core::refuse("{} is in use by another run; give each run its own --output", path_);
  }
  const std::string text = read_file(path_), wanted = to_json(heading) + '\n';
  const bool is_unfinished = wanted.starts_with(text);
  const bool is_plain = lseek(file_, 0, SEEK_END) == static_cast<off_t>(text.size());
  if (!is_plain || (!is_unfinished && !text.starts_with(wanted))) {
    core::refuse("{} holds something else: its first line is not {}. Choose another --output", path_, to_json(heading));
  }
  if (ftruncate(file_, is_unfinished ? 0 : static_cast<off_t>(text.rfind('\n') + 1)) != 0) {
    core::refuse("cannot write {}: {}", path_, std::strerror(errno));
  }
  if (is_unfinished) append(heading);
}

void Journal::append(const Value& record) {
  const std::string line = to_json(record) + '\n';
  for (std::size_t done = 0; done < line.size();) {
    const ssize_t written = write(file_, line.data() + done, line.size() - done);
    if (written < 0 && errno != EINTR)
      core::fail(core::Failure::unavailable, "cannot write {}: {}", path_, std::strerror(errno));
    if (written > 0) done += written;
  }
}

void read_journal(const std::string& path, const std::function<void(const Value& record, bool is_heading)>& visit) {
  const std::string text = read_file(path);
  if (text.find('\n') == std::string::npos) core::refuse("{} has no whole line, so it holds no results", path);
  std::size_t start = 0;
  for (std::size_t end = 0, line = 1; (end = text.find('\n', start)) != std::string::npos; start = end + 1, ++line) {
    const std::string_view record = std::string_view(text).substr(start, end - start);
    if (line > 1 && record.find_first_not_of(" \r") == std::string_view::npos) continue;
    within(fmt::format("{}:{}", path, line), [&] { visit(parse_json(record), line == 1); });
  }
}

}  // namespace haloconv::sweep
