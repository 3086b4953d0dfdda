#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/integers.hpp"

// Results for programs to read. Only record.cpp needs the JSON library.
namespace haloconv::cli {

struct Field;
using Record = std::vector<Field>;
using Value = std::variant<std::monostate, bool, core::Index, double, std::string, std::vector<core::Index>,
                           std::vector<double>, std::vector<std::string>, std::vector<Record>>;

struct Field {
  std::string key;
  Value value;
};

inline Value or_null(std::optional<double> number) { return number ? Value(*number) : Value(); }
inline void append(Record& record, const Record& more) { record.insert(record.end(), more.begin(), more.end()); }

std::string to_json(const Record& record);

// The columns are the keys of the first record. No cell can become a spreadsheet formula.
std::string to_csv(const std::vector<Record>& records);

// Prints a JSON list as it grows, one record a line, and closes it even after an error.
class JsonList {
 public:
  explicit JsonList(bool enabled) : enabled_(enabled) {}
  ~JsonList();
  JsonList(const JsonList&) = delete;
  JsonList& operator=(const JsonList&) = delete;

  void add(const Record& record);

 private:
  bool enabled_, started_ = false;
};

}  // namespace haloconv::cli
