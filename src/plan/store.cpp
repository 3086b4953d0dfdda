#include "plan/store.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <mutex>

#include "core/error.hpp"
#include "core/files.hpp"
#include "core/problem_text.hpp"
#include "core/text.hpp"
#include "cuda/digest.hpp"
#include "cuda/per_process.hpp"
#include "cuda/warning.hpp"
#include "plan/routes.hpp"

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
  // One entry serves any number of threads, so that the bits do not depend on it.
  return fmt::format("cpu, {}", kVectors.at(static_cast<int>(cpu.vectors)));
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
    timings[key_of(core::parse_config(words[1]))] = parse_time(words[0]);
  }
  return timings;
}

Timings read_file(const std::string& path, const std::string& heading) {
  const std::optional<std::string> text = core::read_whole(path, kLargestFile);
  if (!text) return {};
  try {
    return parse(*text, heading);
  } catch (const core::Error& error) {
    cuda::warn_once(fmt::format("skipping {}: {}. Delete it, or run `haloconv find` again", path, error.what()));
    return {};
  }
}

std::string name_for(const std::string& heading) { return cuda::digest(heading) + ".txt"; }

// Release 0.1.0 kept a CPU's times by the number of threads. Of those files, the one with the most now counts.
// Returns its heading. A process lists a folder once.
std::optional<std::string> heading_with_threads(const std::string& folder, const std::string& heading) {
  using MostThreads = std::map<std::string, std::pair<int, std::string>>;  // By the heading without them.
  struct Folders {
    std::mutex mutex;
    std::map<std::string, MostThreads> by_path;
  };
  Folders& folders = cuda::per_process<Folders>();
  const std::lock_guard lock(folders.mutex);
  const auto [listing, is_new] = folders.by_path.try_emplace(folder);
  std::error_code error;
  using Files = std::filesystem::directory_iterator;
  for (Files file = is_new ? Files(platform::to_path(folder), error) : Files(); file != Files();
       file.increment(error)) {
    const std::string text = core::read_whole(platform::to_text(file->path()), kLargestFile).value_or("");
    const std::vector<std::string_view> lines = core::split(text, '\n');
    if (lines.size() < 3 || !lines[1].starts_with("device cpu, ") || !lines[1].ends_with(" threads")) continue;
    const std::size_t comma = lines[1].rfind(", ");
    int threads = 0;
    std::from_chars(lines[1].begin() + comma + 2, lines[1].end(), threads);
    const auto with = [&](std::string_view device) { return fmt::format("{}{}\n{}\n", title(), device, lines[2]); };
    auto& most = listing->second[with(lines[1].substr(0, comma))];
    most = std::max(most, {threads, with(lines[1])});
  }
  const auto found = listing->second.find(heading);
  return found == listing->second.end() ? std::nullopt : std::optional(found->second.second);
}

}  // namespace

std::string key_of(core::Config config) {
  config.knobs.take(kThreadsKnob);
  // A time outlives the offer of a further route.
  if (config.knobs.find(kRouteKnob) == 0) config.knobs.take(kRouteKnob);
  return to_text(config);
}

StoreEntry::StoreEntry(const core::Problem& problem, const Device& device, const std::string& root)
    : heading_(fmt::format("{}device {}\nproblem {}\n", title(),
                           std::visit([](const auto& processor) { return kind_of(processor); }, device),
                           to_text(problem))),
      folder_(root.empty() ? root : fmt::format("{}/tuning-v{}", root, kFormat)),
      name_(name_for(heading_)),
      is_cpu_(std::holds_alternative<core::Cpu>(device)) {}

Timings StoreEntry::read() const {
  if (folder_.empty()) return {};
  Timings timings = read_file(path(), heading_);
  if (!timings.empty() || !is_cpu_) return timings;
  const std::optional<std::string> older = heading_with_threads(folder_, heading_);
  return older ? read_file(folder_ + "/" + name_for(*older), *older) : timings;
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

}  // namespace haloconv::plan
