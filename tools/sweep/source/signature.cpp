#include "sweep/source/signature.hpp"

#include <algorithm>
#include <bit>

#include "core/error.hpp"
#include "sweep/source/declarations.hpp"

namespace haloconv::sweep {
namespace {

using clang::Cursor;
using clang::Kind;
using clang::Type;
using clang::TypeKind;

constexpr std::size_t kMostInputs = 512;

bool is_array(Type type) { return type.kind == TypeKind::array || type.kind == TypeKind::incomplete_array; }

Scalar number_in(Type type) {
  if (type.kind == TypeKind::enumeration) return number_in(type.element());
  if (type.kind == TypeKind::boolean) return Scalar::boolean;
  if (type.kind == TypeKind::single_precision) return Scalar::f32;
  if (type.kind == TypeKind::double_precision) return Scalar::f64;
  if (type.kind == TypeKind::record) {
    const std::string name = type.declaration().name();
    return name == "__half" || (name == "Half" && type.bytes() == 2) ? Scalar::f16
           : name == "__nv_bfloat16"                                 ? Scalar::bf16
                                                                     : Scalar::unknown;
  }
  if (type.kind < TypeKind::first_unsigned || type.kind > TypeKind::last_signed || type.bytes() > 8) return {};
  const int width = std::countr_zero(static_cast<unsigned>(type.bytes()));
  return static_cast<Scalar>(static_cast<int>(Scalar::i8) + 2 * width + (type.kind < TypeKind::first_signed ? 1 : 0));
}

struct Field {
  std::string name;
  Type type;
  std::int64_t offset = 0;
};

// libclang does not tell where a base class lies, but the first lies at the start.
std::vector<Field> fields_of(Type type) {
  std::vector<Field> fields;
  for (const Cursor& child : type.declaration().children()) {
    if (child.kind == Kind::base && fields.empty()) fields = fields_of(child.type());
  }
  for (const Cursor& field : type.fields()) fields.push_back({field.name(), field.type(), field.field_offset()});
  return fields;
}

// Small integers are harmless as numbers of any kind, so a mixed struct is filled with them.
Scalar filling_of(Type type, const std::string& name) {
  if (type.kind == TypeKind::pointer) core::refuse("{} leads to more pointers, which cannot be filled", name);
  if (is_array(type)) return filling_of(type.element(), name);
  Scalar scalar = number_in(type);
  if (scalar != Scalar::unknown || type.bytes() <= 0) return scalar;
  const Scalar mixed = type.bytes() % 4 == 0 ? Scalar::u32 : Scalar::u8;
  for (const Field& field : fields_of(type)) {
    const Scalar own = filling_of(field.type, name);
    scalar = scalar == Scalar::unknown || scalar == own ? own : mixed;
  }
  return scalar == Scalar::unknown ? mixed : scalar;
}

void add_inputs(Kernel& kernel, const std::string& name, Type type, std::int64_t offset, bool decays) {
  if (kernel.inputs.size() > kMostInputs) core::refuse("it has more than {} arguments", kMostInputs);
  if (type.kind == TypeKind::reference || type.kind == TypeKind::rvalue_reference) {
    core::refuse("{} is a reference, which a launch cannot supply", name);
  }
  Input input{name,   Input::Kind::number, number_in(type), type.bytes(), kernel.holders.size() - 1,
              offset, type.bytes()};
  if (type.kind == TypeKind::pointer || is_array(type)) {
    Type element = type.element();
    while (is_array(element)) element = element.element();
    if (element.kind == TypeKind::function) core::refuse("{} points to a function, which a launch cannot supply", name);
    input.kind = is_array(type) && !decays ? Input::Kind::array : Input::Kind::pointer;
    input.scalar = filling_of(element, name);
    input.element_bytes = input.scalar == Scalar::unknown ? 1 : element.bytes();
    if (input.is_pointer()) input.bytes = sizeof(void*);
  } else if (input.scalar == Scalar::unknown && type.kind == TypeKind::record && offset >= 0) {
    for (const Field& field : fields_of(type)) {
      add_inputs(kernel, field.name.empty() ? name : name + '.' + field.name, field.type, offset + field.offset, false);
    }
    return;
  }
  const bool fits = offset >= 0 && input.bytes > 0 && offset + input.bytes <= kernel.holders.back().bytes;
  if (!fits || (!input.is_pointer() && input.scalar == Scalar::unknown))
    core::refuse("the type of {:.80} is not known", name);
  input.is_enum = type.kind == TypeKind::enumeration;
  // The members of a union share their place, and the first has it.
  const Input* const last = kernel.inputs.empty() ? nullptr : &kernel.inputs.back();
  if (last == nullptr || last->holder != input.holder || last->offset + last->bytes <= offset) {
    kernel.inputs.push_back(std::move(input));
  }
}

void add_holder(Kernel& kernel, const Cursor& cursor, Holder holder) {
  const Type type = cursor.type();
  const bool is_parameter = holder.symbol.empty();
  holder.is_array = is_array(type) && !is_parameter;
  holder.bytes = is_array(type) && is_parameter ? sizeof(void*) : std::max<std::int64_t>(0, type.bytes());
  kernel.holders.push_back(holder);
  const std::string name = cursor.name().empty() ? fmt::format("argument{}", kernel.holders.size()) : cursor.name();
  const std::size_t inputs = kernel.inputs.size();
  try {
    if (cursor.is_invalid()) core::refuse("the type of {:.80} is not known", name);
    add_inputs(kernel, name, type, 0, is_parameter);
  } catch (const core::Error& error) {
    kernel.inputs.resize(inputs);
    if (kernel.unsupplied.empty() && !holder.has_value) kernel.unsupplied = error.what();
  }
  const bool is_one_kind = kernel.inputs.size() == inputs + 1 && !kernel.inputs.back().is_pointer();
  kernel.holders.back().scalar = is_one_kind ? kernel.inputs.back().scalar : Scalar::u8;
}

void add_variables(Kernel& kernel, const Cursor& scope) {
  for (const Cursor& cursor : scope.children()) {
    if (cursor.kind == Kind::namespace_declaration) add_variables(kernel, cursor);
    if (cursor.kind != Kind::variable || cursor.type().is_const() || cursor.has(Kind::shared_attribute)) continue;
    if (!cursor.has(Kind::device_attribute) && !cursor.has(Kind::constant_attribute)) continue;
    const std::string symbol = qualifier_of(cursor) + cursor.name();
    const Cursor meant = cursor.definition().is_declaration() ? cursor.definition() : cursor;
    if (std::ranges::count(kernel.holders, symbol, &Holder::symbol) > 0) continue;
    add_holder(kernel, meant, {.symbol = symbol, .has_value = meant.printed().find(" = ") != std::string::npos});
  }
}

}  // namespace

void read_signature(const Cursor& function, const Cursor& root, Kernel& kernel) {
  for (const Cursor& parameter : function.arguments()) add_holder(kernel, parameter, {});
  add_variables(kernel, root);
}

}  // namespace haloconv::sweep
