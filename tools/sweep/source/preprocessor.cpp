#include "sweep/source/preprocessor.hpp"

#include <algorithm>
#include <set>

#include "core/error.hpp"
#include "sweep/base/hash.hpp"
#include "sweep/source/macros.hpp"
#include "sweep/source/parser.hpp"
#include "sweep/source/standard_names.hpp"

namespace haloconv::sweep {
namespace {

struct Branch {
  bool is_active = false;
  bool is_settled = false;  // No later #elif or #else can be taken.
  std::string condition;
};

class Preprocessor {
 public:
  explicit Preprocessor(const Preprocessing& settings) : settings_(settings) {}

  Preprocessed run(const SourceFile& source) {
    macros_.define(lex(fmt::format("__CUDA_ARCH__ {}0", settings_.arch)));
    read({"<standard names>", std::string(kStandardNames)});
    for (std::string definition : settings_.definitions) {
      const std::size_t equals = definition.find('=');
      macros_.define(lex(equals == std::string::npos ? definition + " 1" : definition.replace(equals, 1, " ")));
    }
    for (const Tokens& definition : settings_.assumed_macros) macros_.assume(definition);
    read(source);
    return std::move(result_);
  }

 private:
  void read(const SourceFile& source) {
    constexpr std::size_t most_bytes = 32 << 20;
    if ((bytes_read_ += source.text.size() + 1024) > most_bytes) core::refuse("it includes more than 32 MiB");
    const Tokens tokens = lex(source.text, static_cast<int>(result_.files.size()));
    result_.files.push_back(source.path);
    open_files_.push_back(source.path);
    std::vector<Branch> branches;
    const auto starts_directive = [](const Token& token) { return token.starts_line && token == "#"; };
    for (auto at = tokens.begin(); at != tokens.end();) {
      const bool is_directive = starts_directive(*at);
      const auto end = std::find_if(at + 1, tokens.end(), [&](const Token& token) {
        return is_directive ? token.starts_line : starts_directive(token);
      });
      const auto inactive = std::ranges::find(branches, false, &Branch::is_active);
      if (is_directive) {
        if (end - at > 1) obey({at + 1, end}, inactive == branches.end(), branches);
      } else if (inactive == branches.end()) {
        for (Token& token : macros_.expand({at, end})) result_.tokens.push_back(std::move(token));
      } else {
        note_dormant_kernels({at, end}, inactive->condition);
      }
      at = end;
    }
    open_files_.pop_back();
  }

  void obey(TokenSpan line, bool is_active, std::vector<Branch>& branches) {
    const std::string& name = line[0].text;
    const TokenSpan rest = line.subspan(1);
    if (is_one_of(name, "if ifdef ifndef")) {
      if (branches.size() > 200) core::refuse("its conditions are nested more than 200 deep");
      const bool taken = is_active && holds(name, rest);
      branches.push_back({taken, taken || !is_active, '#' + spell(line)});
    } else if (is_one_of(name, "elif else") && !branches.empty()) {
      Branch& branch = branches.back();
      branch.is_active = !branch.is_settled && (name == "else" || holds("if", rest));
      branch.is_settled |= branch.is_active;
      branch.condition = name == "else" ? "the #else of " + branch.condition.substr(0, 200) : '#' + spell(line);
    } else if (name == "endif" && !branches.empty()) {
      branches.pop_back();
    } else if (!rest.empty() && is_active) {
      obey_active(name, rest);
    } else if (name == "define" && rest.size() > 1 && rest[0].is_word()) {
      result_.dormant_macros.try_emplace(rest[0].text, rest.begin(), rest.end());
    }
  }

  void obey_active(const std::string& name, TokenSpan rest) {
    if (name == "define") macros_.define(rest);
    if (name == "undef") macros_.undefine(rest[0].text);
    if (name == "include") include(spell(rest[0].is_word() ? TokenSpan(macros_.expand(rest)) : rest));
    if (name != "pragma") return;
    if (rest[0] == "once") read_once_.insert(open_files_.back());
    if (rest[0] == "unroll") {
      result_.tokens.push_back({"#pragma " + spell(macros_.expand(rest)), Token::Kind::pragma, true, true, false,
                                rest[0].file, rest[0].line});
    }
  }

  void include(const std::string& bracketed) {
    if (bracketed.size() < 3) return;
    const std::string name = bracketed.substr(1, bracketed.size() - 2);
    const auto header = settings_.find_header ? settings_.find_header(name, open_files_.back()) : std::nullopt;
    if (!header) {
      result_.foreign_headers.push_back(name);
    } else if (!read_once_.contains(header->path) && std::ranges::count(open_files_, header->path) == 0 &&
               open_files_.size() < 64) {
      read(*header);
    }
  }

  bool holds(const std::string& directive, TokenSpan condition) {
    if (condition.empty()) return false;
    if (directive != "if") return macros_.is_defined(condition[0].text) == (directive == "ifdef");
    Tokens tokens;
    for (std::size_t at = 0; at < condition.size(); ++at) {
      if (condition[at] != "defined" || at + 1 == condition.size()) {
        tokens.push_back(condition[at]);
        continue;
      }
      const std::size_t bracket = condition[at + 1] == "(" && at + 2 < condition.size() ? 1 : 0;
      tokens.push_back({macros_.is_defined(condition[at + 1 + bracket].text) ? "1" : "0", Token::Kind::number});
      at += 1 + 2 * bracket;
    }
    tokens = macros_.expand(tokens);
    for (Token& token : tokens) {
      if (token.is_word()) token = {token == "true" ? "1" : "0", Token::Kind::number};
    }
    Scope scope;
    return Parser(tokens, scope).constant().value_or(0) != 0;
  }

  void note_dormant_kernels(TokenSpan text, const std::string& condition) {
    bool in_heading = false;
    for (std::size_t at = 0; at + 1 < text.size(); ++at) {
      in_heading |= text[at] == "__global__";
      if (!in_heading || !text[at].is_word() || text[at + 1] != "(" || is_attribute(text[at].text)) continue;
      result_.dormant_kernels.push_back({text[at].text, text[at].file, text[at].line, condition});
      in_heading = false;
    }
  }

  const Preprocessing& settings_;
  Macros macros_;
  Preprocessed result_;
  std::vector<std::string> open_files_;
  std::set<std::string> read_once_;
  std::size_t bytes_read_ = 0;
};

}  // namespace

Preprocessed preprocess(const SourceFile& source, const Preprocessing& settings) {
  return Preprocessor(settings).run(source);
}

}  // namespace haloconv::sweep
