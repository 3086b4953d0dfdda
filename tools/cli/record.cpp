#include "cli/record.hpp"

#include <fmt/core.h>

#include <cstdio>
#include <exception>
#include <nlohmann/json.hpp>

namespace haloconv::cli {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(const Record& record);

struct ToJson {
  Json operator()(std::monostate /*nothing*/) const { return nullptr; }
  Json operator()(const std::vector<Record>& records) const {
    Json list = Json::array();
    for (const Record& record : records) list.push_back(json_of(record));
    return list;
  }
  template <class Plain>
  Json operator()(const Plain& value) const {
    return value;
  }
};

Json json_of(const Record& record) {
  Json object = Json::object();
  for (const Field& field : record) object[field.key] = std::visit(ToJson{}, field.value);
  return object;
}

std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

// A spreadsheet may be set to split at semicolons or tabs, which exposes what follows them as the start of a cell.
std::string csv_text(std::string_view text) {
  constexpr std::string_view kFormulaStarts = "=+-@", kBreaks = ",;\t\r\n", kBlanks = " \"";
  std::string cell;
  bool at_start = true;
  for (const char character : text) {
    if (at_start && kFormulaStarts.find(character) != std::string_view::npos) cell += '\'';
    cell.append(character == '"' ? 2 : 1, character);
    at_start = kBreaks.find(character) != std::string_view::npos ||
               (at_start && kBlanks.find(character) != std::string_view::npos);
  }
  return cell.find_first_of(",;\t\r\n\"") == std::string::npos ? cell : fmt::format("\"{}\"", cell);
}

std::string csv_cell(const Value& value) {
  if (std::holds_alternative<std::monostate>(value)) return {};
  if (const auto* text = std::get_if<std::string>(&value)) return csv_text(*text);
  if (const auto* number = std::get_if<double>(&value)) return fmt::format("{:.6g}", *number);
  return csv_text(dump(std::visit(ToJson{}, value)));
}

}  // namespace

std::string to_json(const Record& record) { return dump(json_of(record)); }

std::string to_csv(const std::vector<Record>& records) {
  std::string text;
  if (records.empty()) return text;
  for (const Field& field : records.front()) text.append(field.key).append(",");
  text.back() = '\n';
  for (const Record& record : records) {
    for (const Field& field : record) text.append(csv_cell(field.value)).append(",");
    text.back() = '\n';
  }
  return text;
}

JsonList::~JsonList() {
  if (started_) std::fputs("\n]\n", stdout);
  if (enabled_ && !started_ && std::uncaught_exceptions() == 0) std::fputs("[]\n", stdout);
}

void JsonList::add(const Record& record) {
  if (!enabled_) return;
  std::printf("%s\n%s", started_ ? "," : "[", to_json(record).c_str());
  std::fflush(stdout);
  started_ = true;
}

}  // namespace haloconv::cli
