#include "sweep/source/reader.hpp"

#include <algorithm>
#include <filesystem>
#include <memory>

#include "core/error.hpp"
#include "core/text.hpp"
#include "sweep/base/hash.hpp"
#include "sweep/source/launch_sites.hpp"
#include "sweep/source/resolver.hpp"
#include "sweep/source/signature.hpp"
#include "sweep/source/slice.hpp"
#include "sweep/source/stand_ins.hpp"

namespace haloconv::sweep {
namespace {

using clang::Cursor;
using clang::FileText;
using clang::Kind;

const std::string kStandardPath = std::string(kFolderOfStandIns) + "/standard names";

// The files of `forced` are read first.
clang::TranslationUnit parse(const Reading& reading, const std::string& path, const std::vector<FileText>& forced,
                             std::vector<FileText> texts) {
  std::vector<std::string> arguments = {"-xcuda",     "--cuda-host-only",      "-nocudainc", "-nocudalib",
                                        "-nostdinc",  "--cuda-path=/dev/null", "-w",         "-ferror-limit=0",
                                        "-std=c++17", "-Wno-everything"};
  for (const std::string& option : reading.options) {
    if (option.ends_with("++20")) arguments.emplace_back("-std=c++20");
  }
  arguments.push_back(fmt::format("-D__CUDA_ARCH__={}0", reading.arch));
  for (const std::string& folder : reading.include_folders) arguments.push_back("-I" + folder);
  const std::vector<FileText> stand_ins = headers_for_clang();
  arguments.insert(arguments.end(), {"-I", kFolderOfStandIns, "-include", stand_ins[0].path});
  for (const FileText& file : forced) arguments.insert(arguments.end(), {"-include", file.path});
  texts.insert(texts.end(), stand_ins.begin(), stand_ins.end());
  for (const std::string& header : reading.endless) texts.push_back({header, ""});
  texts.insert(texts.end(), forced.begin(), forced.end());
  return {path, arguments, texts};
}

std::vector<Cursor> host_functions_in(const Outline& outline) {
  std::vector<Cursor> functions;
  for (const Declaration& declaration : outline.declarations) {
    for (const Cursor& cursor : declaration.cursors) {
      if (!cursor.has(Kind::device_attribute) && !is_kernel(cursor)) functions.push_back(cursor);
    }
  }
  return functions;
}

// A launch or an instantiation as it is written, for when an error near it has kept it from the compiler.
struct Site {
  std::string name;
  clang::Position position;
  std::vector<Range> template_arguments;
  std::optional<Range> block;
  std::vector<Range> arguments;
  std::size_t statement = 0;  // The token before which a statement can be put.
};

class Unit {
 public:
  Unit(const Reading& reading, const std::string& definitions)
      : reading_(reading),
        standard_{kStandardPath, kStandardNames + definitions},
        unit_(parse(reading, reading.path, {standard_}, {})),
        text_(unit_, {kStandardPath, reading.path}),
        outline_(outline_of(unit_, text_)),
        slicer_(text_, outline_, file_names()),
        resolver_(text_, outline_, [this](const std::string& word) { return is_global(word); }) {}

  // Capitalised names that nothing defines, except a branch that a build's own flags would have taken.
  std::map<std::string, std::string> macros_to_assume() const {
    std::map<std::string, std::string> missing;
    for (const clang::Diagnostic& error : unit_.errors()) {
      if (error.message.find("undeclared") == std::string::npos && !error.message.starts_with("unknown type")) continue;
      const std::size_t start = error.message.find('\'') + 1;
      const std::string name = error.message.substr(start, error.message.find('\'', start) - start);
      const auto macro = text_.dormant_macros.find(name);
      if (macro == text_.dormant_macros.end() || slicer_.knows(name)) continue;
      if (std::ranges::none_of(name, [](char c) { return c >= 'a' && c <= 'z'; })) missing.insert(*macro);
    }
    return missing;
  }

  Contents contents() {
    Contents contents;
    for (const clang::File file : text_.files) contents.paths.push_back(clang::path_of(file));
    if (reading_.only.empty()) find_launches();
    for (std::size_t index = 0; index < outline_.declarations.size(); ++index) {
      for (const Cursor& cursor : outline_.declarations[index].cursors) {
        if (!is_kernel(cursor) || !cursor.is_definition()) continue;
        if (!reading_.only.empty() && cursor.name() != reading_.only) continue;
        Kernel& kernel = contents.kernels.emplace_back(
            Kernel{cursor.name(), shown(cursor.position().file), static_cast<int>(cursor.position().line)});
        try {
          read_kernel(index, cursor, kernel);
        } catch (const core::Error& error) {
          kernel.status = error.what();
        }
      }
    }
    add_unread_kernels(contents.kernels);
    for (const Usage& usage : usages_) {
      if (usage.probe >= 0 || !usage.block || usage.definition.file != nullptr) continue;
      contents.foreign_launches.push_back({usage.name, *usage.block});
    }
    return contents;
  }

 private:
  bool is_global(const std::string& word) const {
    const std::string_view element = std::string_view(word).substr(0, word.find_last_not_of("1234") + 1);
    return slicer_.knows(word) || scalar_named(word) != Scalar::unknown ||
           is_one_of(word, "true false unsigned signed const sizeof static_cast std cub thrust dim3") ||
           is_one_of(element, "char uchar short ushort int uint long ulong longlong ulonglong half float double");
  }

  std::string shown(clang::File file) const {
    return std::filesystem::path(clang::path_of(file)).lexically_normal().lexically_relative(reading_.base);
  }

  std::vector<std::string> file_names() const {
    std::vector<std::string> names = {"<standard names>"};
    for (std::size_t at = 1; at < text_.files.size(); ++at) names.push_back(shown(text_.files[at]));
    return names;
  }

  void add_unread_kernels(std::vector<Kernel>& kernels) const {
    const std::vector<Token>& tokens = text_.tokens;
    auto declaration = outline_.declarations.begin();
    for (std::size_t at = 1; at < tokens.size(); ++at) {
      if (tokens[at] != "__global__") continue;
      while (declaration != outline_.declarations.end() && declaration->range.end <= at) ++declaration;
      const bool is_inside = declaration != outline_.declarations.end() && declaration->range.begin <= at;
      std::size_t end = at, name = 0;
      for (; end < tokens.size() && !is_one_of(tokens[end].text, "; {"); ++end) {
        if (name == 0 && tokens[end] == "(" && !tokens[end - 1].text.starts_with("__")) name = end - 1;
      }
      const bool is_read = is_inside && declaration->kind == Declaration::Kind::kernel;
      if (is_read || name == 0 || end == tokens.size() || tokens[end] == ";") continue;
      const clang::File file = text_.files[tokens[name].file];
      kernels.push_back({tokens[name].text, shown(file), tokens[name].line, "does not parse: " + error_near(at, end)});
    }
    for (const Text::DormantKernel& dormant : text_.dormant_kernels) {
      if (std::ranges::count(kernels, dormant.name, &Kernel::name) > 0) continue;
      kernels.push_back({dormant.name, shown(text_.files[dormant.file]), dormant.line,
                         fmt::format("not compiled under {:.200}; -D sets a macro", dormant.condition)});
    }
  }

  // The first among these tokens, or else the last before them, or else the next.
  std::string error_near(std::size_t begin, std::size_t end) const {
    std::string text;
    for (const auto& [position, message] : unit_.errors()) {
      const std::size_t at = text_.index_of(position);
      if (at == text_.tokens.size() || message.ends_with("file not found") || (at > end && !text.empty())) continue;
      text = fmt::format("{}({}): error: {:.200}", shown(position.file), position.line, message);
      if (at >= begin) break;
    }
    return text.empty() ? "it is not at namespace scope" : text;
  }

  std::optional<Site> site_at(std::size_t name) const {
    const std::vector<Token>& tokens = text_.tokens;
    Site site{tokens[name].text, {text_.files[tokens[name].file], tokens[name].offset}};
    std::size_t at = name + 1;
    if (tokens[at] == "<") {
      const std::size_t open = at;
      at = text_.after_closer(open);
      site.template_arguments = text_.split_at_commas({open + 1, at - 1});
    }
    if (at < tokens.size() && tokens[at] == "<<<") {
      const std::vector<Range> configuration = text_.split_at_commas({at + 1, text_.after_closer(at) - 1});
      if (configuration.size() > 1) site.block = configuration[1];
      if (const std::size_t open = text_.after_closer(at); open < tokens.size() && tokens[open] == "(")
        site.arguments = text_.split_at_commas({open + 1, text_.after_closer(open) - 1});
    }
    if (at == name + 1 && !site.block) return {};
    // A launch inside a macro's arguments, as in PyTorch's AT_DISPATCH, is lost with the whole statement.
    bool has_start = false;
    for (int depth = 0, steps = 0; name > 0 && steps < 4000; --name, ++steps) {
      const std::string& before = tokens[name - 1].text;
      if (depth == 0 && !has_start && is_one_of(before, "; { } : else")) {
        site.statement = name;
        has_start = true;
      }
      depth += before == ")" ? 1 : before == "(" ? -1 : 0;
      has_start &= depth >= 0;
      depth = std::max(depth, 0);
    }
    return site;
  }

  void find_launches() {
    usages_ = find_usages(host_functions_in(outline_));
    std::set<std::string> wanted;
    for (const Declaration& declaration : outline_.declarations) {
      if (declaration.kind == Declaration::Kind::kernel)
        wanted.insert(declaration.names.begin(), declaration.names.end());
    }
    for (const Usage& usage : usages_) {
      if (!usage.arguments.empty() || usage.block) wanted.erase(usage.name);
    }
    const std::vector<Token>& tokens = text_.tokens;
    std::map<clang::File, std::map<unsigned, std::string, std::greater<>>> probes;
    for (std::size_t at = 0; at + 2 < tokens.size(); ++at) {
      const std::optional<Site> site = wanted.contains(tokens[at].text) ? site_at(at) : std::nullopt;
      if (!site) continue;
      sites_.push_back(*site);
      if (!site->block) continue;
      std::string& probe = probes[text_.files[tokens[site->statement].file]][tokens[site->statement].offset];
      const auto ask = [&](int slot, Range range) {
        probe += fmt::format(" {}({}, {}, {});", kProbe, sites_.size() - 1, slot,
                             resolver_.spell(range).value_or(text_.spell(range)));
      };
      for (int slot = 0; const Range argument : site->template_arguments) ask(slot++, argument);
      ask(-1, *site->block);
    }
    if (probes.empty()) return;
    std::vector<FileText> texts;
    for (const auto& [file, insertions] : probes) {
      texts.push_back({clang::path_of(file), std::string(unit_.text_of(file))});
      for (const auto& [offset, probe] : insertions) texts.back().text.insert(offset, probe);
    }
    const clang::TranslationUnit probed = parse(reading_, reading_.path, {standard_}, texts);
    for (Usage& usage : find_usages(host_functions_in(outline_of(probed, Text(probed, {reading_.path}))))) {
      if (usage.probe >= 0 && usage.probe < std::ssize(sites_)) usages_.push_back(std::move(usage));
    }
  }

  // Empty where an argument is neither a constant nor a type that is known outside its function.
  std::vector<std::string> template_arguments_at(const Site& site, const Usage& probed) const {
    std::vector<std::string> arguments;
    for (const Range range : site.template_arguments) {
      const std::size_t slot = arguments.size();
      const bool is_known = slot < probed.arguments.size() && probed.arguments[slot];
      arguments.push_back(
          resolver_.spell(range).value_or(is_known ? fmt::format("{:.0f}", *probed.arguments[slot]) : ""));
    }
    return arguments;
  }

  // What is not given is the parameter's default, or else true for a bool, int for a type of indices and float for any
  // other.
  static std::string complete(const Cursor& function, std::vector<std::string> given) {
    std::size_t count = 0;
    for (const Cursor& parameter : function.children()) {
      if (parameter.kind < Kind::type_parameter || parameter.kind > Kind::template_parameter) continue;
      if (given.size() < ++count) given.emplace_back();
      if (!given[count - 1].empty()) continue;
      const std::string printed = parameter.printed();
      if (printed.find(" = ") != std::string::npos || printed.find("...") != std::string::npos) {
        given.resize(count - 1);
        break;
      }
      if (parameter.kind != Kind::type_parameter && parameter.type().kind != clang::TypeKind::boolean) {
        core::refuse("needs a value for the template parameter {}; give \"template\" in a spec file", parameter.name());
      }
      const std::string name = core::lower_case(parameter.name());
      const bool is_index = name.find("index") != std::string::npos || name.find("idx") != std::string::npos ||
                            name.starts_with("size") || name.starts_with("offset");
      given[count - 1] = parameter.kind != Kind::type_parameter ? "true" : is_index ? "int" : "float";
    }
    std::string text;
    for (const std::string& argument : given) text += (text.empty() ? "" : ", ") + argument;
    return '<' + text + '>';
  }

  // The first launch whose block is known, with that launch's own template arguments.
  std::vector<Usage> usages_of(const Cursor& function) const {
    const clang::Position own = function.position();
    const bool is_template = function.kind == Kind::function_template;
    std::vector<Usage> found;
    const auto add_site = [&](const Site& site, const Usage& probed) {
      if (site.name != function.name()) return;
      try {
        found.push_back({site.name,
                         own,
                         is_template ? complete(function, template_arguments_at(site, probed)) : "",
                         probed.block,
                         {},
                         -1,
                         probed.known_sides,
                         site.block ? site.position : clang::Position{}});
      } catch (const core::Error&) {
        // Another site may give all of them.
      }
    };
    for (const Usage& usage : usages_) {
      if (usage.probe >= 0) add_site(sites_[usage.probe], usage);
      const bool is_own = usage.definition.file == own.file && usage.definition.offset == own.offset;
      if (is_own && usage.name == function.name() && !(is_template && usage.template_arguments.empty()))
        found.push_back(usage);
    }
    for (const Site& site : sites_) add_site(site, {});
    std::ranges::stable_partition(found, [](const Usage& usage) { return usage.launch.file != nullptr; });
    std::ranges::stable_partition(found, [](const Usage& usage) { return usage.block.has_value(); });
    return found;
  }

  // Of `dim3(a, b)`, of a variable that is declared so, or else of a number.
  std::vector<Range> sides_of(Range block) const {
    constexpr std::size_t kFurthest = 2000;
    const std::vector<Token>& tokens = text_.tokens;
    const auto inside = [&](std::size_t open) {
      return text_.split_at_commas({open + 1, text_.after_closer(open) - 1});
    };
    if (tokens[block.begin] == "dim3") return inside(block.begin + 1);
    for (std::size_t at = block.begin - 1; block.end == block.begin + 1 && at > 0 && at + kFurthest > block.begin;
         --at) {
      if (tokens[at - 1] != "dim3" || tokens[at].text != tokens[block.begin].text) continue;
      const std::size_t open = tokens[at + 1] == "=" && tokens[at + 2] == "dim3" ? at + 3 : at + 1;
      return is_one_of(tokens[open].text, "( {") ? inside(open) : std::vector<Range>();
    }
    return {block};
  }

  // Nothing for a launch that a macro writes.
  std::optional<Site> site_of(const Usage& usage) const {
    const std::vector<Token>& tokens = text_.tokens;
    std::size_t at = text_.index_of(usage.launch);
    while (at + 2 < tokens.size() && (tokens[at] == "::" || tokens[at + 1] == "::")) ++at;
    return at + 2 < tokens.size() && tokens[at] == usage.name ? site_at(at) : std::nullopt;
  }

  // As in k<<<rows, columns>>>(columns), where the kernel has a thread for each column and no loop over them.
  void tie_arguments_to_block(Kernel& kernel, const Usage& usage) const {
    const std::optional<Site> site = site_of(usage);
    if (!site || !site->block) return;
    const std::vector<Range> sides = sides_of(*site->block);
    for (Input& input : kernel.inputs) {
      if (!is_a_whole_argument(kernel, input) || input.holder >= site->arguments.size()) continue;
      const Range argument = site->arguments[input.holder];
      const auto side = std::ranges::find(sides, text_.spell(argument), [&](Range each) { return text_.spell(each); });
      if (text_.tokens[argument.begin].is_word && side != sides.end() && side - sides.begin() < 3)
        input.block_axis = static_cast<int>(side - sides.begin());
    }
  }

  static bool is_a_whole_argument(const Kernel& kernel, const Input& input) {
    return input.is_number() && input.bytes == kernel.holders[input.holder].bytes;
  }

  void read_kernel(std::size_t index, const Cursor& function, Kernel& kernel) {
    std::vector<Usage> usages = usages_of(function);
    const bool is_template = function.kind == Kind::function_template;
    std::string arguments = !is_template && function.primary_template() ? template_arguments_of(function) : "";
    for (const std::string& key : {kernel.name, kernel.file + ':' + kernel.name}) {
      const auto given = std::ranges::find(reading_.instances, key, &Reading::Instance::key);
      if (is_template && given != reading_.instances.end()) arguments = complete(function, given->arguments);
    }
    if (is_template && arguments.empty())
      arguments = usages.empty() ? complete(function, {}) : usages[0].template_arguments;
    kernel.expression = qualifier_of(function) + kernel.name + arguments;
    kernel.options = reading_.options;
    slicer_.cut_out(index, kernel);
    const std::string whole = read_instance(kernel);
    if (is_template && !whole.empty()) kernel.expression = qualifier_of(function) + kernel.name + whole;
    std::erase_if(usages, [&](const Usage& usage) {
      return is_template && usage.template_arguments != arguments && usage.template_arguments != whole;
    });
    if (usages.empty()) return;
    tie_arguments_to_block(kernel, usages[0]);
    kernel.users_block = usages[0].block;
    kernel.users_sides = usages[0].known_sides;
    for (Input& input : kernel.inputs) {
      if (is_a_whole_argument(kernel, input) && input.holder < usages[0].arguments.size())
        input.users_value = usages[0].arguments[input.holder];
    }
  }

  // Parses the kernel alone, for the types of its instance. Gives its template arguments as the compiler has them.
  std::string read_instance(Kernel& kernel) const {
    const std::string path = std::string(kFolderOfStandIns) + "/kernel.cu";
    const std::string source =
        fmt::format("{}\nvoid* __haloconv_instance = (void*)&{};", kernel.source, kernel.expression);
    const clang::TranslationUnit alone =
        parse({.options = reading_.options, .arch = reading_.arch}, path, {}, {{path, source}});
    std::optional<Cursor> instance;
    for (const Cursor& variable : alone.root().children()) {
      if (variable.name() != "__haloconv_instance") continue;
      variable.for_each_descendant([&](const Cursor& cursor) {
        if (cursor.kind == Kind::name && !instance && is_kernel(cursor.referenced())) instance = cursor.referenced();
      });
    }
    if (!instance || instance->kind != Kind::function) {
      kernel.unsupplied = "the types of its parameters are not known";
      // The instance comes last, and so does its error. Earlier ones are mostly for lack of headers.
      if (const auto errors = alone.errors(); !errors.empty())
        kernel.unsupplied += ": " + errors.back().message.substr(0, 200);
      return "";
    }
    read_signature(*instance, alone.root(), kernel);
    return template_arguments_of(*instance);
  }

  const Reading& reading_;
  FileText standard_;
  clang::TranslationUnit unit_;
  Text text_;
  Outline outline_;
  Slicer slicer_;
  Resolver resolver_;
  std::vector<Usage> usages_;
  std::vector<Site> sites_;
};

}  // namespace

Contents read_source(const Reading& reading) {
  std::string definitions;
  for (std::string definition : reading.definitions) {
    std::ranges::replace(definition, '\n', ' ');
    const std::size_t equals = definition.find('=');
    definitions +=
        "#define " + (equals == std::string::npos ? definition + " 1" : definition.replace(equals, 1, " ")) + '\n';
  }
  auto unit = std::make_unique<Unit>(reading, definitions);
  const std::map<std::string, std::string> assumed = unit->macros_to_assume();
  for (const auto& [name, definition] : assumed) definitions += definition + '\n';
  if (!assumed.empty()) unit = std::make_unique<Unit>(reading, definitions);
  Contents contents = unit->contents();
  for (Kernel& kernel : contents.kernels) {
    for (const auto& [name, definition] : assumed) {
      if (!std::ranges::binary_search(kernel.words, name)) continue;
      kernel.notes.push_back(fmt::format("its file takes \"{:.80}\" from an inactive branch", definition));
    }
  }
  return contents;
}

}  // namespace haloconv::sweep
