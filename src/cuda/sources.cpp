#include "cuda/sources.hpp"

#include <algorithm>
#include <set>

#include "cuda/digest.hpp"
#include "cuda/embedded.hpp"
#include "cuda/per_process.hpp"

namespace haloconv::cuda {
namespace {

// Skips blanks, then takes `word` if it comes next.
bool take(std::string_view& line, std::string_view word) {
  line.remove_prefix(std::min(line.size(), line.find_first_not_of(" \t")));
  if (!line.starts_with(word)) return false;
  line.remove_prefix(word.size());
  return true;
}

std::vector<std::string_view> includes_of(std::string_view text) {
  std::vector<std::string_view> names;
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    if (take(line, "#") && take(line, "include") && (take(line, "\"") || take(line, "<"))) {
      names.push_back(line.substr(0, line.find_first_of("\">")));
    }
  }
  return names;
}

std::vector<Header> embedded_headers() {
  std::vector<Header> headers;
  for (const EmbeddedFile* file = kEmbeddedFiles; file->name != nullptr; ++file) {
    headers.push_back({file->name, file->text});
  }
  return headers;
}

struct KernelSources {
  SourceTree tree{embedded_headers()};
};

}  // namespace

SourceTree::SourceTree(std::span<const Header> headers) {
  for (const Header& header : headers)
    files_[header.name] = {header.text, digest(header.text), includes_of(header.text)};
}

SourceTree::Closure SourceTree::closure(std::string_view source) const {
  Closure result;
  std::string summary = digest(source);
  std::set<std::string_view> seen;
  for (std::vector<std::string_view> pending = includes_of(source); !pending.empty();) {
    const auto found = files_.find(pending.back());
    pending.pop_back();
    // A name that is not here is for the compiler to report, if it ever gets there.
    if (found == files_.end() || !seen.insert(found->first).second) continue;
    const auto& [name, file] = *found;
    result.headers.push_back({name, file.text});
    summary += file.digest;
    pending.insert(pending.end(), file.includes.begin(), file.includes.end());
  }
  result.digest = digest(summary);
  return result;
}

const SourceTree& kernel_sources() { return per_process<KernelSources>().tree; }

}  // namespace haloconv::cuda
