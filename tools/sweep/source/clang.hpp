#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The part of libclang's C interface that the scanner uses. The library is opened at run time.
namespace haloconv::sweep::clang {

// CXCursorKind.
enum class Kind : int {
  unexposed_declaration = 1,
  struct_declaration,
  union_declaration,
  class_declaration,
  enum_declaration,
  field,
  enum_constant,
  function,
  variable,
  parameter,
  method = 21,
  namespace_declaration,
  linkage,
  constructor,
  destructor,
  conversion,
  type_parameter,
  value_parameter,
  template_parameter,
  function_template,
  class_template,
  partial_specialization,
  namespace_alias,
  using_directive,
  type_reference = 43,
  base,
  template_reference,
  unexposed_expression = 100,
  name,
  member,
  call,
  parentheses = 111,
  unary_operator,
  binary_operator = 114,
  compound_assignment,
  conditional,
  c_style_cast,
  static_cast_expression = 124,
  functional_cast = 128,
  compound_statement = 202,
  case_statement,
  default_statement,
  if_statement,
  switch_statement,
  while_statement,
  do_statement,
  for_statement,
  constant_attribute = 412,
  device_attribute,
  global_attribute,
  shared_attribute = 416,
  inclusion = 503,
};

// CXTypeKind.
enum class TypeKind : int {
  void_type = 2,
  boolean,
  first_unsigned,
  last_unsigned = 12,
  first_signed,
  last_signed = 20,
  single_precision,
  double_precision,
  dependent = 26,
  pointer = 101,
  reference = 103,
  rvalue_reference,
  record,
  enumeration,
  function = 111,
  array,
  incomplete_array = 114,
};

using File = void*;

// For text that a macro made, the place where the macro is used.
struct Position {
  File file = nullptr;
  unsigned offset = 0, line = 0;
};

struct Cursor;

// Laid out as CXType.
struct Type {
  TypeKind kind;
  std::array<void*, 2> data;

  std::int64_t bytes() const;  // Negative if it is incomplete.
  bool is_const() const;
  Type canonical() const;
  // Of a pointer or an array, or the integer under an enum.
  Type element() const;
  Cursor declaration() const;
  std::vector<Cursor> fields() const;
};

// Laid out as CXCursor.
struct Cursor {
  Kind kind;
  int extra;
  std::array<const void*, 3> data;

  bool is_expression() const { return kind >= Kind::unexposed_expression && static_cast<int>(kind) < 200; }
  bool is_declaration() const;
  bool is_definition() const;
  bool is_invalid() const;
  bool is_inline_namespace() const;
  bool is_virtual() const;
  bool has(Kind child) const;

  std::string name() const;
  // A declaration as the compiler has it, without its body.
  std::string printed() const;
  Type type() const;
  std::int64_t field_offset() const;
  Position position() const;
  Position begin() const;
  Position end() const;
  bool has_extent_of(const Cursor& other) const;
  // The text between the end of this and the start of `other`, if both are in one file.
  std::string_view text_up_to(const Cursor& other) const;

  std::vector<Cursor> children() const;
  void for_each_descendant(const std::function<void(const Cursor&)>& visit) const;
  // Of a call, or the parameters of a function.
  std::vector<Cursor> arguments() const;
  Cursor referenced() const;
  Cursor definition() const;
  Cursor parent() const;
  std::optional<Cursor> primary_template() const;
  File included_file() const;
  std::optional<double> value() const;
};

struct Token {
  std::string_view text;
  unsigned offset = 0, line = 0;
  bool is_word = false;
  bool is_skipped = false;  // In a branch of the preprocessor that is not taken.
};

struct Diagnostic {
  Position position;
  std::string message;
};

// A file as it is to be read, whatever the disk holds.
struct FileText {
  std::string path, text;
};

// A parsed source. Errors do not stop the parse. Throws core::Error, of the kind `unavailable` if there is no libclang.
class TranslationUnit {
 public:
  TranslationUnit(const std::string& path, const std::vector<std::string>& arguments,
                  const std::vector<FileText>& texts);

  Cursor root() const;
  File file(const std::string& path) const;
  std::string_view text_of(File file) const;
  // Without comments.
  std::vector<Token> tokens_of(File file) const;
  std::vector<Diagnostic> errors() const;

 private:
  std::shared_ptr<void> index_, unit_;
};

std::string path_of(File file);

}  // namespace haloconv::sweep::clang
