#include "sweep/source/compile_commands.hpp"

#include <filesystem>

#include "sweep/base/files.hpp"
#include "sweep/base/hash.hpp"
#include "sweep/base/value.hpp"

namespace haloconv::sweep {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

// As a shell would, but nothing is expanded.
Words split_command(std::string_view command) {
  Words words(1);
  char quote = 0;
  for (std::size_t at = 0; at < command.size(); ++at) {
    const char c = command[at];
    if (c == '\\' && quote != '\'' && at + 1 < command.size()) {
      words.back() += command[++at];
    } else if (quote != 0 ? c == quote : c == '"' || c == '\'') {
      quote = quote != 0 ? '\0' : c;
    } else if (quote != 0 || c < 0 || c > ' ') {
      words.back() += c;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  return words;
}

void add_flags(const Words& words, const fs::path& folder, bool is_nested, CompileFlags& flags) {
  for (std::size_t at = 0; at < words.size(); ++at) {
    const std::string& word = words[at];
    // The value stands after the name, after an equals sign, or in the next word.
    std::string value;
    const auto is = [&](auto... names) {
      for (const std::string_view name : {names...}) {
        if (!word.starts_with(name)) continue;
        value = word.size() > name.size() ? word.substr(name.size() + (word[name.size()] == '=' ? 1 : 0))
                : ++at < words.size()     ? words[at]
                                          : "";
        return !value.empty();
      }
      return false;
    };
    if (is("-I", "-isystem", "--include-path")) {
      flags.include_folders.push_back(folder / value);
    } else if (is("-D", "--define-macro")) {
      flags.definitions.push_back(value);
    } else if (is("-std", "--std")) {
      if (value.ends_with("++20")) flags.options.emplace_back("--std=c++20");
    } else if (is("-maxrregcount", "--maxrregcount")) {
      flags.options.push_back("--maxrregcount=" + value);
    } else if (is_one_of(word, "-use_fast_math --use_fast_math")) {
      flags.options.emplace_back("--use_fast_math");
    } else if (is("--options-file", "-optf", "@") && !is_nested && fs::is_regular_file(folder / value)) {
      add_flags(split_command(read_file(folder / value)), folder, true, flags);  // CMake keeps nvcc's -I there.
    }
  }
}

}  // namespace

std::map<std::string, CompileFlags> read_compile_commands(const std::string& path) {
  const std::string text = read_file(path);
  return within(path, [&] {
    std::map<std::string, CompileFlags> by_source;
    const Value commands = parse_json(text);
    for (const Value& entry : commands.items()) {
      const fs::path folder = fs::absolute(path).parent_path() / entry.at("directory").text();
      Words words;
      for (const Value& word : entry["arguments"].items()) words.push_back(word.text());
      if (words.empty()) words = split_command(entry.at("command").text());
      std::error_code ignored;
      const auto [place, is_new] =
          by_source.try_emplace(fs::weakly_canonical(folder / entry.at("file").text(), ignored));
      if (is_new) add_flags(words, folder, false, place->second);
    }
    return by_source;
  });
}

}  // namespace haloconv::sweep
