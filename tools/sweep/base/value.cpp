#include "sweep/base/value.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "sweep/base/nesting.hpp"

namespace haloconv::sweep {
namespace {

using Json = nlohmann::ordered_json;

Value from_library(const Json& json, int& depth) {
  const Nesting nesting(depth);
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned() && json.get<std::uint64_t>() > INT64_MAX) return json.get<double>();
  if (json.is_number_integer()) return json.get<std::int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_string()) return json.get<std::string>();
  if (json.is_null()) return {};
  Value value = json.is_array() ? Value::list() : Value::object();
  for (auto child = json.begin(); child != json.end(); ++child) {
    if (json.is_array()) {
      value.push(from_library(*child, depth));
    } else {
      value.set(child.key(), from_library(*child, depth));
    }
  }
  return value;
}

Json to_library(const Value& value) {
  Json json;
  switch (value.kind()) {
    case Value::Kind::null: break;
    case Value::Kind::boolean: return value.integer() != 0;
    case Value::Kind::integer: return value.integer();
    case Value::Kind::real: return value.real();
    case Value::Kind::text: return value.text();
    case Value::Kind::list:
      json = Json::array();
      for (const Value& item : value.items()) json.push_back(to_library(item));
      break;
    case Value::Kind::object:
      json = Json::object();
      for (const Value& member : value.members()) json[member.key()] = to_library(member);
      break;
  }
  return json;
}

}  // namespace

Value::Value() = default;
Value::Value(bool truth) : kind_(Kind::boolean), integer_(truth) {}
Value::Value(std::int64_t integer) : kind_(Kind::integer), integer_(integer) {}
Value::Value(double real) : kind_(Kind::real), real_(real) {}
Value::Value(std::string text) : kind_(Kind::text), text_(std::move(text)) {}
Value::Value(const char* text) : Value(std::string(text)) {}
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

Value Value::list(std::vector<Value> items) {
  Value value;
  value.kind_ = Kind::list;
  value.children_ = std::move(items);
  return value;
}

Value Value::object() {
  Value value;
  value.kind_ = Kind::object;
  return value;
}

void Value::refuse_as(std::string_view wanted) const {
  core::refuse("{} is {:.60}, but must be {}", key_.empty() ? "a value" : key_, to_json(*this), wanted);
}

std::int64_t Value::integer() const {
  if (is_whole()) return integer_;
  if (kind_ != Kind::real || real_ != std::trunc(real_) || std::abs(real_) > 0x1p62) refuse_as("a whole number");
  return static_cast<std::int64_t>(real_);
}

double Value::real() const {
  if (!is_number()) refuse_as("a number");
  return is_whole() ? static_cast<double>(integer_) : real_;
}

const std::string& Value::text() const {
  if (!is_text()) refuse_as("text");
  return text_;
}

const std::vector<Value>& Value::items() const {
  if (!is_list() && !is_null()) refuse_as("a list");
  return children_;
}

const std::vector<Value>& Value::members() const {
  if (kind_ != Kind::object && !is_null()) refuse_as("an object");
  return children_;
}

const Value& Value::operator[](std::string_view key) const {
  static const Value missing;
  for (const Value& member : members()) {
    if (member.key_ == key) return member;
  }
  return missing;
}

const Value& Value::at(std::string_view key) const {
  const Value& member = (*this)[key];
  if (member.is_null()) core::refuse("the key \"{}\" is missing{}{}", key, key_.empty() ? "" : " from ", key_);
  return member;
}

Value& Value::set(std::string_view key, Value value) {
  kind_ = Kind::object;
  value.key_ = key;
  for (Value& member : children_) {
    if (member.key_ != key) continue;
    member = std::move(value);
    return *this;
  }
  children_.push_back(std::move(value));
  return *this;
}

void Value::push(Value item) {
  kind_ = Kind::list;
  children_.push_back(std::move(item));
}

bool Value::operator==(const Value& other) const {
  if (is_whole() && other.is_whole()) return integer_ == other.integer_;
  if (is_number() && other.is_number()) return real() == other.real();
  if (kind_ != other.kind_ || text_ != other.text_ || children_.size() != other.children_.size()) return false;
  if (kind_ != Kind::object) return children_ == other.children_;
  return std::ranges::all_of(children_, [&](const Value& member) { return member == other[member.key_]; });
}

Value parse_json(std::string_view text) {
  try {
    int depth = 0;
    return from_library(Json::parse(text, nullptr, true, /*ignore_comments=*/true), depth);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    core::refuse("not valid JSON:{:.200}", message.substr(message.find(']') + 1));
  }
}

std::string to_json(const Value& value, int indent) {
  return to_library(value).dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string to_plain_text(const Value& value) { return value.is_text() ? value.text() : to_json(value); }

}  // namespace haloconv::sweep
