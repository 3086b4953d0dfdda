#include "sweep/source/clang.hpp"

#include <glob.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <span>

#include "cuda/unavailable.hpp"
#include "platform/libraries.hpp"

namespace haloconv::sweep::clang {
namespace {

constexpr int kOldestRelease = 14, kNewestRelease = 40;

struct String {
  const void* data;
  unsigned flags;
};
struct Location {
  std::array<const void*, 2> pointers;
  unsigned data;
};
struct Range {
  std::array<const void*, 2> pointers;
  unsigned begin, end;
};
struct Ranges {
  unsigned count;
  Range* ranges;
};
struct RawToken {
  std::array<unsigned, 4> data;
  void* pointer;
};
struct UnsavedFile {
  const char *path, *text;
  unsigned long bytes;
};

#define HALOCONV_CLANG_FUNCTIONS(X)                                                                               \
  X(getCString, const char*, (String))                                                                            \
  X(disposeString, void, (String))                                                                                \
  X(createIndex, void*, (int, int))                                                                               \
  X(disposeIndex, void, (void*))                                                                                  \
  X(parseTranslationUnit, void*, (void*, const char*, const char* const*, int, UnsavedFile*, unsigned, unsigned)) \
  X(disposeTranslationUnit, void, (void*))                                                                        \
  X(getTranslationUnitCursor, Cursor, (void*))                                                                    \
  X(getNumDiagnostics, unsigned, (void*))                                                                         \
  X(getDiagnostic, void*, (void*, unsigned))                                                                      \
  X(getDiagnosticLocation, Location, (void*))                                                                     \
  X(getDiagnosticSpelling, String, (void*))                                                                       \
  X(getFile, File, (void*, const char*))                                                                          \
  X(getFileName, String, (File))                                                                                  \
  X(getFileContents, const char*, (void*, File, std::size_t*))                                                    \
  X(getIncludedFile, File, (Cursor))                                                                              \
  X(getLocationForOffset, Location, (void*, File, unsigned))                                                      \
  X(getExpansionLocation, void, (Location, File*, unsigned*, unsigned*, unsigned*))                               \
  X(getRange, Range, (Location, Location))                                                                        \
  X(getRangeStart, Location, (Range))                                                                             \
  X(getRangeEnd, Location, (Range))                                                                               \
  X(equalRanges, unsigned, (Range, Range))                                                                        \
  X(getSkippedRanges, Ranges*, (void*, File))                                                                     \
  X(disposeSourceRangeList, void, (Ranges*))                                                                      \
  X(tokenize, void, (void*, Range, RawToken**, unsigned*))                                                        \
  X(disposeTokens, void, (void*, RawToken*, unsigned))                                                            \
  X(getTokenKind, int, (RawToken))                                                                                \
  X(getTokenExtent, Range, (void*, RawToken))                                                                     \
  X(visitChildren, unsigned, (Cursor, int (*)(Cursor, Cursor, void*), const void*))                               \
  X(isDeclaration, unsigned, (Kind))                                                                              \
  X(isCursorDefinition, unsigned, (Cursor))                                                                       \
  X(isInvalidDeclaration, unsigned, (Cursor))                                                                     \
  X(Cursor_isNull, int, (Cursor))                                                                                 \
  X(Cursor_isInlineNamespace, unsigned, (Cursor))                                                                 \
  X(Cursor_getTranslationUnit, void*, (Cursor))                                                                   \
  X(Cursor_getNumArguments, int, (Cursor))                                                                        \
  X(Cursor_getArgument, Cursor, (Cursor, unsigned))                                                               \
  X(Cursor_getOffsetOfField, long long, (Cursor))                                                                 \
  X(Cursor_Evaluate, void*, (Cursor))                                                                             \
  X(CXXMethod_isVirtual, unsigned, (Cursor))                                                                      \
  X(EvalResult_getKind, int, (void*))                                                                             \
  X(EvalResult_getAsLongLong, long long, (void*))                                                                 \
  X(EvalResult_getAsDouble, double, (void*))                                                                      \
  X(EvalResult_dispose, void, (void*))                                                                            \
  X(getCursorSpelling, String, (Cursor))                                                                          \
  X(getCursorLocation, Location, (Cursor))                                                                        \
  X(getCursorExtent, Range, (Cursor))                                                                             \
  X(getCursorReferenced, Cursor, (Cursor))                                                                        \
  X(getCursorDefinition, Cursor, (Cursor))                                                                        \
  X(getCursorSemanticParent, Cursor, (Cursor))                                                                    \
  X(getSpecializedCursorTemplate, Cursor, (Cursor))                                                               \
  X(getCursorPrintingPolicy, void*, (Cursor))                                                                     \
  X(PrintingPolicy_setProperty, void, (void*, int, unsigned))                                                     \
  X(PrintingPolicy_dispose, void, (void*))                                                                        \
  X(getCursorPrettyPrinted, String, (Cursor, void*))                                                              \
  X(getCursorType, Type, (Cursor))                                                                                \
  X(getCanonicalType, Type, (Type))                                                                               \
  X(getPointeeType, Type, (Type))                                                                                 \
  X(getArrayElementType, Type, (Type))                                                                            \
  X(getEnumDeclIntegerType, Type, (Cursor))                                                                       \
  X(getTypeDeclaration, Cursor, (Type))                                                                           \
  X(isConstQualifiedType, unsigned, (Type))                                                                       \
  X(Type_getSizeOf, long long, (Type))                                                                            \
  X(Type_visitFields, unsigned, (Type, int (*)(Cursor, void*), void*))

struct Library {
#define HALOCONV_MEMBER(name, Returned, parameters) Returned(*name) parameters = nullptr;  // NOLINT(*-parentheses)
  HALOCONV_CLANG_FUNCTIONS(HALOCONV_MEMBER)
#undef HALOCONV_MEMBER
};

// PyPI's build, in the active environment or the program's own, then the system's newest.
std::vector<std::string> candidates() {
  std::error_code ignored;
  std::vector<std::string> names, roots;
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const char* root = std::getenv(variable)) roots.emplace_back(root);
  }
  roots.push_back(std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path().parent_path());
  if (const char* home = std::getenv("HOME")) roots.push_back(std::string(home) + "/.local");
  roots.emplace_back("/usr/local");
  for (const std::string& root : roots) {
    for (const char* pattern : {"/lib/python3*/*-packages/clang/native/libclang.so", "/lib/libclang.so*"}) {
      glob_t found{};
      if (glob((root + pattern).c_str(), 0, nullptr, &found) == 0) names.emplace_back(found.gl_pathv[0]);
      globfree(&found);
    }
  }
  for (int release = kNewestRelease; release >= kOldestRelease; --release) {
    for (const char* form : {"libclang-{0}.so.{0}", "libclang-{0}.so.1", "libclang.so.{0}", "libclang.so.{0}.1"}) {
      names.push_back(fmt::format(fmt::runtime(form), release));
    }
  }
  names.insert(names.end(), {"libclang.so.13", "libclang.so"});  // Most releases have kept the first.
  return names;
}

Library open_library() {
  const char* const forced = std::getenv("HALOCONV_LIBCLANG");
  const bool is_forced = forced != nullptr && *forced != '\0';
  for (const std::string& name : is_forced ? std::vector<std::string>{forced} : candidates()) {
    Library found;
    platform::SharedLibrary library(name);
#define HALOCONV_BIND(name, Returned, parameters) library.bind(found.name, "clang_" #name);
    HALOCONV_CLANG_FUNCTIONS(HALOCONV_BIND)
#undef HALOCONV_BIND
    if (library.error().empty()) return found;
  }
  throw cuda::Unavailable(is_forced ? fmt::format("HALOCONV_LIBCLANG is '{}', which is not libclang", forced)
                                    : "libclang, which reads CUDA source, was not found",
                          "install it (pip install libclang, or apt install libclang1), "
                          "or set HALOCONV_LIBCLANG to its path");
}

const Library& api() {
  static const Library library = open_library();
  return library;
}

std::string taken(String string) {
  const char* const letters = api().getCString(string);
  std::string text = letters != nullptr ? letters : "";
  api().disposeString(string);
  return text;
}

Position position_of(Location location) {
  Position position;
  api().getExpansionLocation(location, &position.file, &position.line, nullptr, &position.offset);
  return position;
}

std::string_view contents_of(void* unit, File file) {
  std::size_t size = 0;
  const char* const text = file != nullptr ? api().getFileContents(unit, file, &size) : nullptr;
  return {text, size};
}

constexpr int kContinue = 1, kRecurse = 2;

}  // namespace

std::int64_t Type::bytes() const { return api().Type_getSizeOf(*this); }
bool Type::is_const() const { return api().isConstQualifiedType(*this) != 0; }
Type Type::canonical() const { return api().getCanonicalType(*this); }
Cursor Type::declaration() const { return api().getTypeDeclaration(*this); }

Type Type::element() const {
  if (kind == TypeKind::enumeration) return api().getEnumDeclIntegerType(declaration()).canonical();
  return (kind == TypeKind::pointer ? api().getPointeeType(*this) : api().getArrayElementType(*this)).canonical();
}

std::vector<Cursor> Type::fields() const {
  std::vector<Cursor> fields;
  const auto add = [](Cursor field, void* list) {
    static_cast<std::vector<Cursor>*>(list)->push_back(field);
    return kContinue;
  };
  api().Type_visitFields(*this, add, &fields);
  return fields;
}

bool Cursor::is_declaration() const { return api().isDeclaration(kind) != 0; }
bool Cursor::is_definition() const { return api().isCursorDefinition(*this) != 0; }
bool Cursor::is_invalid() const { return api().isInvalidDeclaration(*this) != 0; }
bool Cursor::is_inline_namespace() const { return api().Cursor_isInlineNamespace(*this) != 0; }
bool Cursor::is_virtual() const { return api().CXXMethod_isVirtual(*this) != 0; }
bool Cursor::has(Kind child) const { return std::ranges::count(children(), child, &Cursor::kind) > 0; }
std::string Cursor::name() const { return taken(api().getCursorSpelling(*this)); }
Type Cursor::type() const { return api().getCursorType(*this).canonical(); }
std::int64_t Cursor::field_offset() const { return api().Cursor_getOffsetOfField(*this) / 8; }
Position Cursor::position() const { return position_of(api().getCursorLocation(*this)); }
Position Cursor::begin() const { return position_of(api().getRangeStart(api().getCursorExtent(*this))); }
Position Cursor::end() const { return position_of(api().getRangeEnd(api().getCursorExtent(*this))); }
Cursor Cursor::referenced() const { return api().getCursorReferenced(*this); }
Cursor Cursor::definition() const { return api().getCursorDefinition(*this); }
Cursor Cursor::parent() const { return api().getCursorSemanticParent(*this); }
File Cursor::included_file() const { return api().getIncludedFile(*this); }

bool Cursor::has_extent_of(const Cursor& other) const {
  return api().equalRanges(api().getCursorExtent(*this), api().getCursorExtent(other)) != 0;
}

std::string_view Cursor::text_up_to(const Cursor& other) const {
  const Position from = end(), to = other.begin();
  const std::string_view text = contents_of(api().Cursor_getTranslationUnit(*this), from.file);
  if (from.file != to.file || from.offset > to.offset || to.offset > text.size()) return {};
  return text.substr(from.offset, to.offset - from.offset);
}

std::string Cursor::printed() const {
  constexpr int suppress_unwritten_scope = 5, terse_output = 17, polish_for_declaration = 18;
  const std::unique_ptr<void, void (*)(void*)> policy(api().getCursorPrintingPolicy(*this),
                                                      api().PrintingPolicy_dispose);
  for (const int property : {suppress_unwritten_scope, terse_output, polish_for_declaration}) {
    api().PrintingPolicy_setProperty(policy.get(), property, 1);
  }
  return taken(api().getCursorPrettyPrinted(*this, policy.get()));
}

std::vector<Cursor> Cursor::children() const {
  std::vector<Cursor> children;
  const auto add = [](Cursor child, Cursor, void* list) {
    static_cast<std::vector<Cursor>*>(list)->push_back(child);
    return kContinue;
  };
  api().visitChildren(*this, add, &children);
  return children;
}

void Cursor::for_each_descendant(const std::function<void(const Cursor&)>& visit) const {
  const auto forward = [](Cursor child, Cursor, void* function) {
    (*static_cast<const std::function<void(const Cursor&)>*>(function))(child);
    return kRecurse;
  };
  api().visitChildren(*this, forward, &visit);
}

std::vector<Cursor> Cursor::arguments() const {
  std::vector<Cursor> arguments(std::max(0, api().Cursor_getNumArguments(*this)));
  for (unsigned at = 0; at < arguments.size(); ++at) arguments[at] = api().Cursor_getArgument(*this, at);
  return arguments;
}

std::optional<Cursor> Cursor::primary_template() const {
  const Cursor primary = api().getSpecializedCursorTemplate(*this);
  return api().Cursor_isNull(primary) != 0 ? std::nullopt : std::optional(primary);
}

std::optional<double> Cursor::value() const {
  constexpr int integer = 1, real = 2;
  const std::unique_ptr<void, void (*)(void*)> result(api().Cursor_Evaluate(*this), api().EvalResult_dispose);
  const int kind = result ? api().EvalResult_getKind(result.get()) : 0;
  if (kind == integer) return api().EvalResult_getAsLongLong(result.get());
  return kind == real ? std::optional(api().EvalResult_getAsDouble(result.get())) : std::nullopt;
}

TranslationUnit::TranslationUnit(const std::string& path, const std::vector<std::string>& arguments,
                                 const std::vector<FileText>& texts)
    : index_(api().createIndex(0, 0), api().disposeIndex) {
  constexpr unsigned record_preprocessing = 0x1, keep_going = 0x200;
  std::vector<const char*> words(arguments.size());
  std::ranges::transform(arguments, words.begin(), &std::string::c_str);
  std::vector<UnsavedFile> files;
  files.reserve(texts.size());
  for (const FileText& file : texts) files.push_back({file.path.c_str(), file.text.data(), file.text.size()});
  unit_ = {api().parseTranslationUnit(index_.get(), path.c_str(), words.data(), static_cast<int>(words.size()),
                                      files.data(), files.size(), record_preprocessing | keep_going),
           api().disposeTranslationUnit};
  if (!unit_) core::refuse("libclang could not parse it");
}

Cursor TranslationUnit::root() const { return api().getTranslationUnitCursor(unit_.get()); }
File TranslationUnit::file(const std::string& path) const { return api().getFile(unit_.get(), path.c_str()); }
std::string_view TranslationUnit::text_of(File file) const { return contents_of(unit_.get(), file); }

std::vector<Token> TranslationUnit::tokens_of(File file) const {
  constexpr int keyword = 1, identifier = 2, comment = 4;
  const std::string_view text = text_of(file);
  if (text.empty()) return {};
  const auto at = [&](std::size_t offset) { return api().getLocationForOffset(unit_.get(), file, offset); };
  const auto ends_of = [](Range range) {
    return std::pair(position_of(api().getRangeStart(range)), position_of(api().getRangeEnd(range)));
  };
  RawToken* raw = nullptr;
  unsigned count = 0;
  api().tokenize(unit_.get(), api().getRange(at(0), at(text.size())), &raw, &count);
  std::vector<Token> tokens;
  for (const RawToken& token : std::span(raw, count)) {
    const int kind = api().getTokenKind(token);
    if (kind == comment) continue;
    const auto [begin, end] = ends_of(api().getTokenExtent(unit_.get(), token));
    if (begin.offset >= std::min<std::size_t>(end.offset, text.size())) continue;
    tokens.push_back({text.substr(begin.offset, end.offset - begin.offset), begin.offset, begin.line,
                      kind == keyword || kind == identifier});
  }
  api().disposeTokens(unit_.get(), raw, count);
  Ranges* const skipped = api().getSkippedRanges(unit_.get(), file);
  for (const Range& range : std::span(skipped->ranges, skipped->count)) {
    const auto [begin, end] = ends_of(range);
    auto token = std::ranges::lower_bound(tokens, begin.offset, {}, &Token::offset);
    for (; token != tokens.end() && token->offset < end.offset; ++token) token->is_skipped = true;
  }
  api().disposeSourceRangeList(skipped);
  return tokens;
}

std::vector<Diagnostic> TranslationUnit::errors() const {
  std::vector<Diagnostic> errors(api().getNumDiagnostics(unit_.get()));
  for (unsigned at = 0; at < errors.size(); ++at) {
    void* const diagnostic = api().getDiagnostic(unit_.get(), at);
    errors[at] = {position_of(api().getDiagnosticLocation(diagnostic)), taken(api().getDiagnosticSpelling(diagnostic))};
  }
  return errors;
}

std::string path_of(File file) { return taken(api().getFileName(file)); }

}  // namespace haloconv::sweep::clang
