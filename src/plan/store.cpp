#include "plan/store.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <mutex>
#include <set>

#include "core/error.hpp"
#include "core/files.hpp"
#include "core/problem_text.hpp"
#include "core/text.hpp"
#include "cuda/digest.hpp"
#include "cuda/per_process.hpp"

namespace haloconv::plan {
namespace {

// In both the folder's name and each file, so that releases with different formats can share a cache.
constexpr int kFormat = 1;
constexpr std::uintmax_t kLargestFile = 1 << 20;
constexpr std::string_view kWrong = "wrong";

std::string kind_of(const core::Gpu& gpu) {
  std::string name = gpu.name;
  std::ranges::replace(name, '\n', ' ');
  return fmt::format("{}, sm_{}, {} multiprocessors", name, gpu.arch, gpu.multiprocessors);
}

std::string kind_of(const core::Cpu& cpu) {
  constexpr std::array kVectors{"portable", "avx2", "avx512"};
  return fmt::format("cpu, {}, {} threads", kVectors.at(static_cast<int>(cpu.vectors)), cpu.threads);
}

std::string title() { return fmt::format("haloconv-tuning {}\n", kFormat); }
std::string checksum_line(std::string_view text) { return fmt::format("checksum {}\n", cuda::digest(text)); }

std::optional<double> parse_time(std::string_view text) {
  if (text == kWrong) return std::nullopt;
  double time = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), time);
  if (error != std::errc() || end != text.end() || !std::isfinite(time) || time < 0) {
    core::refuse("{} is not a time", core::quote(text));
  }
  return time;
}

Timings parse(std::string_view text, const std::string& heading) {
  if (!text.starts_with(title())) core::refuse("it is not a tuning file of version {}", kFormat);
  const std::string_view body = text.substr(0, text.rfind("checksum "));
  if (text.substr(body.size()) != checksum_line(body)) core::refuse("it is damaged");
  if (!body.starts_with(heading)) core::refuse("it is for another device or problem");
  Timings timings;
  for (const std::string_view line : core::split(body.substr(heading.size()), '\n')) {
    if (line.empty()) continue;
    const auto words = core::split(line, ' ');
    if (words.size() != 2) core::refuse("the line {} is not a time and a config", core::quote(line));
    timings[to_text(core::parse_config(words[1]))] = parse_time(words[0]);
  }
  return timings;
}

}  // namespace

StoreEntry::StoreEntry(const core::Problem& problem, const Device& device, const std::string& root)
    : heading_(fmt::format("{}device {}\nproblem {}\n", title(),
                           std::visit([](const auto& processor) { return kind_of(processor); }, device),
                           to_text(problem))),
      folder_(root.empty() ? root : fmt::format("{}/tuning-v{}", root, kFormat)),
      name_(cuda::digest(heading_) + ".txt") {}

Timings StoreEntry::read() const {
  const std::optional<std::string> text = folder_.empty() ? std::nullopt : core::read_whole(path(), kLargestFile);
  if (!text) return {};
  try {
    return parse(*text, heading_);
  } catch (const core::Error& error) {
    warn_once(fmt::format("skipping {}: {}. Delete it, or run `haloconv find` again", path(), error.what()));
    return {};
  }
}

std::error_code StoreEntry::add(const Timings& timings) const {
  if (folder_.empty()) return std::make_error_code(std::errc::no_such_file_or_directory);
  Timings merged = timings;
  merged.merge(read());
  std::string text = heading_;
  for (const auto& [config, time] : merged) {
    text += fmt::format("{} {}\n", time ? fmt::format("{:.3f}", *time) : std::string(kWrong), config);
  }
  return core::write_whole(folder_, name_, text + checksum_line(text));
}

void warn_once(const std::string& message) {
  struct Said {
    std::mutex mutex;
    std::set<std::string> messages;
  };
  Said& said = cuda::per_process<Said>();
  const std::lock_guard lock(said.mutex);
  if (said.messages.insert(message).second) std::fprintf(stderr, "haloconv: %s\n", message.c_str());
}

}  // namespace haloconv::plan
