#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace haloconv::sweep {

// A JSON value, which is also what expressions compute. Reading it as the wrong kind is refused, naming its key.
class Value {
 public:
  enum class Kind { null, boolean, integer, real, text, list, object };

  Value();
  Value(bool truth);
  Value(std::int64_t integer);
  template <std::integral Integer>
  Value(Integer integer) : Value(static_cast<std::int64_t>(integer)) {}
  Value(double real);
  Value(std::string text);
  Value(const char* text);
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  static Value list(std::vector<Value> items = {});
  static Value object();

  Kind kind() const { return kind_; }
  bool is_null() const { return kind_ == Kind::null; }
  bool is_whole() const { return kind_ == Kind::integer || kind_ == Kind::boolean; }
  bool is_number() const { return is_whole() || kind_ == Kind::real; }
  bool is_text() const { return kind_ == Kind::text; }
  bool is_list() const { return kind_ == Kind::list; }

  std::int64_t integer() const;
  double real() const;
  const std::string& text() const;
  // Null reads as an empty list or object, so an optional key needs no test.
  const std::vector<Value>& items() const;
  const std::vector<Value>& members() const;
  // The name of a member within its object.
  const std::string& key() const { return key_; }

  // Null if it is missing.
  const Value& operator[](std::string_view key) const;
  const Value& at(std::string_view key) const;
  Value& set(std::string_view key, Value value);
  void push(Value item);

  // As Python compares: 1, 1.0 and True are equal.
  bool operator==(const Value& other) const;

 private:
  [[noreturn]] void refuse_as(std::string_view wanted) const;

  Kind kind_ = Kind::null;
  std::int64_t integer_ = 0;
  double real_ = 0;
  std::string text_;
  std::string key_;
  std::vector<Value> children_;
};

Value parse_json(std::string_view text);
std::string to_json(const Value& value, int indent = -1);
// Text as it is, and anything else as JSON.
std::string to_plain_text(const Value& value);

}  // namespace haloconv::sweep
