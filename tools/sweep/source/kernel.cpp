#include "sweep/source/kernel.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <unordered_map>

#include "core/error.hpp"
#include "sweep/base/hash.hpp"
#include "sweep/source/launch_sites.hpp"
#include "sweep/source/parser.hpp"
#include "sweep/source/standard_names.hpp"

namespace haloconv::sweep {
namespace {

using Kind = Declaration::Kind;
using Words = std::set<std::string, std::less<>>;

// The toolkit's headers are slow to compile, so each is included only if a word starts with one of its prefixes.
struct ToolkitHeader {
  std::string_view name;
  std::array<std::string_view, 4> prefixes;
};
constexpr std::array<ToolkitHeader, 6> kToolkitHeaders = {{
    {"cuda_fp16.h", {"half", "__half", "__float2half", "__floats2half"}},
    {"cuda_bf16.h", {"nv_bfloat16", "__nv_bfloat16", "__float2bfloat16"}},
    {"curand_kernel.h", {"curand"}},
    {"cuComplex.h", {"cuComplex", "cuFloatComplex", "cuDoubleComplex", "make_cu"}},
    {"cooperative_groups.h", {"cooperative_groups"}},
    {"mma.h", {"nvcuda"}},
}};

// Each kernel has its file searched and a part of it copied. This bounds the time and memory that one file can take.
constexpr std::size_t kMostEffort = 500'000'000;

class Unit {
 public:
  Unit(const SourceFile& source, const Preprocessing& settings)
      : text_(preprocess(source, settings)), declarations_(split_into_declarations(text_.tokens)) {
    for (std::size_t index = 0; index < declarations_.size(); ++index) {
      const bool is_standard = declarations_[index].tokens[0].file == 0;
      for (const std::string& name : declarations_[index].names) {
        auto& found = by_name_[name];
        if (!is_standard && !found.empty() && declarations_[found[0]].tokens[0].file == 0) found.clear();
        found.push_back(index);
      }
    }
  }

  // Capitalised names that nothing defines, except a branch that a build's own flags would have taken.
  std::vector<Tokens> macros_to_assume() const {
    std::map<std::string, Tokens> missing;
    for (const Token& token : text_.tokens) {
      const auto macro = token.is_word() ? text_.dormant_macros.find(token.text) : text_.dormant_macros.end();
      if (macro == text_.dormant_macros.end() || by_name_.contains(token.text)) continue;
      if (std::ranges::none_of(token.text, [](char c) { return c >= 'a' && c <= 'z'; })) missing.insert(*macro);
    }
    std::vector<Tokens> definitions;
    definitions.reserve(missing.size());
    for (auto& [name, definition] : missing) definitions.push_back(std::move(definition));
    return definitions;
  }

  std::vector<Kernel> kernels(const SpecFinder& find_spec) const {
    std::vector<Kernel> kernels;
    Words names;
    std::size_t effort = 0;
    for (std::size_t index = 0; index < declarations_.size(); ++index) {
      const Declaration& own = declarations_[index];
      if (own.kind != Kind::kernel || !own.has_body || own.names.empty()) continue;
      const Token& first = own.tokens[own.parameters - 1];
      Kernel& kernel = kernels.emplace_back(Kernel{own.names[0], text_.files[first.file], first.line});
      names.insert(kernel.name);
      if (find_spec) kernel.spec = find_spec(kernel.file, kernel.name);
      try {
        if (effort > kMostEffort) core::refuse("its file holds too many kernels");
        cut_out(index, kernel);
        effort += text_.tokens.size() + 20 * kernel.source.size();
      } catch (const core::Error& error) {
        kernel.status = error.what();
      }
    }
    for (const DormantKernel& dormant : text_.dormant_kernels) {
      if (!names.insert(dormant.name).second) continue;
      kernels.push_back({dormant.name, text_.files[dormant.file], dormant.line,
                         fmt::format("not compiled under {:.200}; -D sets a macro", dormant.condition)});
    }
    return kernels;
  }

 private:
  void cut_out(std::size_t own, Kernel& kernel) const {
    const Usage usage = usage_of(kernel.name, declarations_);
    kernel.users_block = usage.block;
    for (const std::string& scope : declarations_[own].namespaces) kernel.expression += scope + "::";
    kernel.expression += kernel.name;
    choose_template_arguments(declarations_[own], usage, kernel);

    Words words;
    for (const std::size_t index : needed_by(own, lex(kernel.expression), words)) {
      if (index == own) kernel.own_declaration = kernel.declarations.size();
      kernel.declarations.push_back(declarations_[index]);
    }
    kernel.source = headers_for(words);
    for (const Declaration& declaration : kernel.declarations) print(declaration, kernel.source);
    kernel.fingerprint = fingerprint_of(kernel);
  }

  // From the spec, else as the user's code has them, else their defaults, else float for a type.
  static void choose_template_arguments(const Declaration& own, const Usage& usage, Kernel& kernel) {
    if (own.after_template < 3) return;
    const auto parameters = split_at_commas(TokenSpan(own.tokens).subspan(2, own.after_template - 3));
    const auto& given = kernel.spec["template"].items();
    if (parameters.empty()) core::refuse("a specialisation; choose it with \"template\" in a spec file");
    for (std::size_t index = 0; index < parameters.size(); ++index) {
      const TokenSpan tokens = parameters[index];
      const auto equals = std::ranges::find_if(tokens, [](const Token& token) { return token == "="; });
      if (equals == tokens.begin()) core::refuse("its template parameters cannot be read");
      TemplateArgument argument{(equals - 1)->text, "", is_one_of(tokens[0].text, "typename class")};
      if (index < usage.template_arguments.size()) argument.text = usage.template_arguments[index];
      if (index < given.size()) argument.text = to_plain_text(given[index]);
      if (argument.text.empty() && equals != tokens.end()) argument.text = spell({equals + 1, tokens.end()});
      if (argument.text.empty() && (argument.is_type || tokens[0] == "bool")) {
        argument.text = argument.is_type ? "float" : "true";
      }
      if (argument.text.empty()) {
        core::refuse("needs a value for the template parameter {}; give \"template\" in a spec file",
                     argument.parameter);
      }
      kernel.expression += (index == 0 ? "<" : ", ") + argument.text;
      kernel.template_arguments.push_back(std::move(argument));
    }
    kernel.expression += '>';
  }

  std::set<std::size_t> needed_by(std::size_t own, const Tokens& expression, Words& words) const {
    std::set<std::size_t> needed{own};
    std::vector<const Tokens*> pending{&declarations_[own].tokens, &expression};
    const auto mention = [&](const std::string& word) {
      const auto found = words.insert(word).second ? by_name_.find(word) : by_name_.end();
      if (found == by_name_.end()) return;
      for (const std::size_t index : found->second) {
        const Kind kind = declarations_[index].kind;
        if (kind == Kind::kernel || kind == Kind::host_function || kind == Kind::host_variable) continue;
        if (needed.insert(index).second) pending.push_back(&declarations_[index].tokens);
      }
    };
    while (!pending.empty()) {
      const Tokens& tokens = *pending.back();
      pending.pop_back();
      for (const Token& token : tokens) {
        if (token.is_word()) mention(token.text);
        if (token.kind == Token::Kind::pragma) mention(token.text.substr(token.text.rfind(' ') + 1));
      }
      if (!pending.empty()) continue;
      // These bring in the `using` directives that the code so far may lean on.
      for (const std::size_t index : std::set(needed)) std::ranges::for_each(declarations_[index].namespaces, mention);
      if (words.contains("wmma")) mention("nvcuda");
      if (words.contains("this_thread_block") || words.contains("thread_block")) mention("cooperative_groups");
    }
    return needed;
  }

  std::string headers_for(const Words& words) const {
    std::string text;
    for (const ToolkitHeader& header : kToolkitHeaders) {
      const auto is_used = [&](std::string_view prefix) {
        const auto word = words.lower_bound(prefix);
        if (prefix == "half") return words.contains("half") || words.contains("half2");
        return !prefix.empty() && word != words.end() && word->starts_with(prefix) && !by_name_.contains(*word);
      };
      if (std::ranges::any_of(header.prefixes, is_used)) text += fmt::format("#include <{}>\n", header.name);
    }
    for (const std::string& header : text_.foreign_headers) {
      const std::string folder = header.substr(0, header.find('/'));
      if (folder != header && is_one_of(folder, "cub cuda cooperative_groups") && words.contains(folder)) {
        text += fmt::format("#include <{}>\n", header);
      }
    }
    for (const auto& [name, vector] : {std::pair{"cufftComplex", "float2"}, {"cufftDoubleComplex", "double2"}}) {
      if (words.contains(name) && !by_name_.contains(name)) text += fmt::format("typedef {} {};\n", vector, name);
    }
    if (words.contains("std")) text += kStandardNamespace;
    return text;
  }

  // Keeps the original files and lines, so that the compiler's errors point into the user's code.
  void print(const Declaration& declaration, std::string& text) const {
    for (const std::string& scope : declaration.namespaces) text += "namespace " + scope + " {";
    int file = -1, line = -1;
    for (const Token& token : declaration.tokens) {
      if (token == "#pragma unroll 0") continue;  // Kernel Tuner's way to leave the choice to the compiler.
      if (token.file != file || token.line < line || token.line > line + 8) {
        text += fmt::format("\n#line {} {}\n", token.line, as_string_literal(text_.files[token.file]));
      } else {
        text.append(token.line - line, '\n');
      }
      file = token.kind == Token::Kind::pragma ? -1 : token.file;
      line = token.line;
      text.append(token.text) += ' ';
    }
    text.append(declaration.namespaces.size(), '}') += '\n';
  }

  static std::uint64_t fingerprint_of(const Kernel& kernel) {
    const Declaration& own = kernel.declarations[kernel.own_declaration];
    const std::size_t parameters_end = closer_of(own.tokens, own.parameters);
    std::unordered_map<std::string, std::size_t> renamed{{kernel.name, 0}};
    for (std::size_t at = own.parameters + 1; at + 1 < own.tokens.size(); ++at) {
      const Token &token = own.tokens[at], &before = own.tokens[at - 1];
      const bool is_parameter = at < parameters_end && is_one_of(own.tokens[at + 1].text, ", )");
      if (token.is_word() && !is_arithmetic_word(token.text) && (is_parameter || is_arithmetic_word(before.text))) {
        renamed.try_emplace(token.text, renamed.size());
      }
    }
    std::uint64_t hash = hash_of(to_json(kernel.spec));
    for (const TemplateArgument& argument : kernel.template_arguments) hash = hash_of(argument.text + ',', hash);
    for (const Declaration& declaration : kernel.declarations) {
      bool is_member = false;
      for (const Token& token : declaration.tokens) {
        const auto found = &declaration == &own && !is_member ? renamed.find(token.text) : renamed.end();
        hash = hash_of(" ", hash_of(found == renamed.end() ? token.text : '@' + std::to_string(found->second), hash));
        is_member = token == "." || token == "->";
      }
    }
    return hash;
  }

  Preprocessed text_;
  std::vector<Declaration> declarations_;
  std::unordered_map<std::string, std::vector<std::size_t>> by_name_;
};

}  // namespace

std::vector<Kernel> extract_kernels(const SourceFile& source, Preprocessing settings, const SpecFinder& find_spec) {
  const Unit unit(source, settings);
  settings.assumed_macros = unit.macros_to_assume();
  std::vector<Kernel> plain = unit.kernels(find_spec);
  if (settings.assumed_macros.empty()) return plain;
  std::vector<Kernel> kernels = Unit(source, settings).kernels(find_spec);
  for (Kernel& kernel : kernels) {
    if (std::ranges::count(plain, kernel.fingerprint, &Kernel::fingerprint) > 0) continue;
    for (const Tokens& definition : settings.assumed_macros) {
      kernel.notes.push_back(
          fmt::format("its file takes \"#define {:.80}\" from an inactive branch", spell(definition)));
    }
  }
  return kernels;
}

}  // namespace haloconv::sweep
