#include "formats/problems.hpp"

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <optional>

#include "formats/files.hpp"
#include "formats/limits.hpp"
#include "formats/readers.hpp"
#include "platform/files.hpp"

namespace haloconv::formats {
namespace {

namespace fs = std::filesystem;

enum class Format { unknown, problem_lines, csv, benchdnn, miopen, cudnn_log };

bool starts_with_setting(std::string_view line) {
  line = core::trim(line);
  const auto key_end = core::lower_case(line).find_first_not_of("abcdefghijklmnopqrstuvwxyz_");
  return key_end > 0 && key_end != std::string::npos && line[key_end] == '=';
}

// A title may stand above a table, and a program's own output among the lines of a log.
Format detect(Lines& lines) {
  const Lines start = lines;
  while (lines.number() <= kMostLinesAboveHeader && lines.next()) {
    if (is_csv_header(lines.text())) return Format::csv;
  }
  lines = start;
  if (!lines.next_with_content()) return Format::problem_lines;
  const Lines first = lines;
  if (is_benchdnn_line(first.text())) return Format::benchdnn;
  do {
    if (is_cudnn_record(lines.text())) return Format::cudnn_log;
    if (is_miopen_command(lines.text())) return Format::miopen;
  } while (lines.next_with_content());
  lines = first;
  return starts_with_setting(first.text()) ? Format::problem_lines : Format::unknown;
}

void read_problem_lines(Lines& lines, const Emit& emit) {
  while (lines.next_with_content()) {
    Settings settings;
    for (const std::string& word : words_of(lines.text())) {
      const auto equals = word.find('=');
      if (equals == std::string::npos) {
        core::refuse("the word {} has no value: a problem is key=value words", core::quote(word));
      }
      settings.push_back({word.substr(0, equals), word.substr(equals + 1)});
    }
    emit(std::move(settings));
  }
}

// Gathers the layers of one argument, and keeps count of what it brings in.
class Gatherer {
 public:
  Gatherer(const Overrides& overrides, std::vector<core::Layer>& layers) : overrides_(overrides), layers_(layers) {}

  std::string load(std::istream& stream, const std::string& name) {
    const auto read = [&] {
      // The start alone shows most binary files, however large.
      constexpr core::Index kStart = 4096;
      std::string bytes;
      read_bytes(stream, kStart, bytes);
      if (contains(bytes, std::string(4, '\0'))) return decode_text(bytes);
      std::error_code no_size;
      const auto size = static_cast<core::Index>(fs::file_size(platform::to_path(name), no_size));
      if (size > bytes_left_ || read_bytes(stream, std::max<core::Index>(bytes_left_ - kStart, 0) + 1, bytes)) {
        core::refuse("it is too large: the limit is {}", core::readable_bytes(kMostTextBytes));
      }
      bytes_left_ -= std::ssize(bytes);
      return decode_text(bytes);
    };
    return locate_errors(read, [&] { return name; });
  }

  // --batch looks beside `path`; with no path it is refused.
  void read(Lines& lines, const std::optional<fs::path>& path) {
    const Lines start = lines;
    const Format format = detect(lines);
    if (format != Format::unknown) lines = start;
    switch (format) {
      case Format::problem_lines: return read_problem_lines(lines, emit_);
      case Format::csv: return read_csv(lines, emit_);
      case Format::benchdnn: return read_benchdnn_lines(lines, path, 0);
      case Format::miopen: return read_miopen(lines, emit_);
      case Format::cudnn_log: return read_cudnn_log(lines, emit_);
      case Format::unknown: break;
    }
    core::refuse(
        "{} is in no known format: expected key=value words, a CSV header with c, k, input and filter, benchdnn "
        "descriptors, MIOpenDriver commands or a cuDNN log",
        core::quote(lines.text()));
  }

  void read_file(std::string_view text, const std::string& name, const std::optional<fs::path>& path) {
    Lines lines(text);
    const auto before = layers_.size();
    locate_errors([&] { read(lines, path); }, [&] { return fmt::format("{}:{}", name, lines.number()); });
    if (layers_.size() == before) core::refuse("{}: it holds no convolution", name);
  }

 private:
  void add(Settings settings) {
    if (std::ssize(layers_) >= kMostLayers) core::refuse("there are too many layers: the limit is {}", kMostLayers);
    for (const auto& [key, value] : settings) {
      if (std::ssize(value) <= kMostValueBytes) continue;
      core::refuse("the value of {} has {} bytes: the limit is {}", core::quote(key), value.size(), kMostValueBytes);
    }
    for (const core::Setting& replacement : overrides_) {
      std::erase_if(settings, [&](const core::Setting& setting) {
        const std::string key = core::lower_case(setting.key);
        return key == replacement.key || (replacement.key == "layout" && key.ends_with("_strides"));
      });
      settings.push_back(replacement);
    }
    layers_.push_back(core::parse_layer(settings));
  }

  void read_benchdnn_lines(Lines& lines, const std::optional<fs::path>& path, int depth) {
    read_benchdnn(lines, benchdnn_, emit_, [&](const std::string& name) {
      if (!path) core::refuse("--batch is {}: no file can be opened here", core::quote(name));
      if (depth >= kMostBatchDepth || ++batch_files_ > kMostBatchFiles) {
        core::refuse("--batch is {}: the limits are {} files, nested {} deep", core::quote(name), kMostBatchFiles,
                     kMostBatchDepth);
      }
      const fs::path included = path->parent_path() / platform::to_path(name);
      std::error_code ignored;
      if (!fs::is_regular_file(included, ignored)) {
        core::refuse("--batch is {}: there is no such file beside this one", core::quote(name));
      }
      std::ifstream stream = open_for_reading(platform::to_text(included));
      const std::string text = load(stream, platform::to_text(included));
      Lines inner(text);
      locate_errors([&] { read_benchdnn_lines(inner, included, depth + 1); },
                    [&] { return fmt::format("{}:{}", platform::to_text(included), inner.number()); });
    });
  }

  const Overrides& overrides_;
  std::vector<core::Layer>& layers_;
  const Emit emit_ = [this](Settings settings) { add(std::move(settings)); };
  BenchdnnOptions benchdnn_;
  core::Index bytes_left_ = kMostTextBytes;
  int batch_files_ = 0;
};

bool exists(const std::string& path) {
  std::error_code ignored;
  return fs::exists(platform::to_path(path), ignored);
}

bool is_line(const std::string& argument) {
  return !exists(argument) && (starts_with_setting(argument) || is_benchdnn_line(argument) ||
                               is_miopen_command(argument) || contains(argument, "\n"));
}

// No single word is a whole problem, so a line that the shell has split can be put together again.
std::vector<std::string> rejoin_words(const std::vector<std::string>& arguments) {
  std::vector<std::string> joined;
  bool after_word = false;
  for (const std::string& argument : arguments) {
    const bool is_word = starts_with_setting(argument) && !contains(argument, " ") && !exists(argument);
    if (is_word && after_word) {
      joined.back() += " " + argument;
    } else {
      joined.push_back(argument);
    }
    after_word = is_word;
  }
  return joined;
}

}  // namespace

std::vector<core::Layer> read_problems(const std::vector<std::string>& arguments, const Overrides& overrides) {
  std::vector<core::Layer> layers;
  for (const std::string& argument : rejoin_words(arguments)) {
    Gatherer gatherer(overrides, layers);
    if (argument == "-") {
      note_standard_input();
      gatherer.read_file(gatherer.load(std::cin, "standard input"), "standard input", fs::path());
    } else if (is_line(argument)) {
      const auto before = layers.size();
      const auto read = [&] {
        const std::string text = decode_text(argument);
        Lines lines(text);
        gatherer.read(lines, fs::path());
        if (layers.size() == before) core::refuse("it holds no convolution");
      };
      locate_errors(read, [&] { return core::quote(argument); });
    } else {
      std::ifstream stream = open_for_reading(argument);
      gatherer.read_file(gatherer.load(stream, argument), argument, platform::to_path(argument));
    }
  }
  return layers;
}

std::string read_text(const std::string& path) {
  const Overrides none;
  std::vector<core::Layer> unused;
  std::ifstream stream = open_for_reading(path);
  return Gatherer(none, unused).load(stream, path);
}

std::vector<core::Layer> parse_problems(std::string_view bytes, const std::string& name, const Overrides& overrides) {
  const std::string text = locate_errors([&] { return decode_text(bytes); }, [&] { return name; });
  std::vector<core::Layer> layers;
  Gatherer(overrides, layers).read_file(text, name, std::nullopt);
  return layers;
}

}  // namespace haloconv::formats
