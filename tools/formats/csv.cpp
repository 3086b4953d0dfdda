#include <algorithm>
#include <optional>

#include "formats/limits.hpp"
#include "formats/readers.hpp"

namespace haloconv::formats {
namespace {

using Row = std::vector<std::string>;

// Cells as RFC 4180 has them. Nothing if a quoted cell runs on past the end.
std::optional<Row> split_row(std::string_view text, char separator) {
  Row cells(1);
  bool quoted = false, at_start = true;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char character = text[i];
    if (quoted && text.substr(i).starts_with("\"\"")) {
      cells.back() += text[i++];
    } else if (character == '"' && (quoted || at_start)) {
      quoted = !quoted;
    } else if (character == separator && !quoted) {
      cells.emplace_back();
      at_start = true;
      continue;
    } else {
      cells.back() += character;
    }
    at_start = at_start && (character == ' ' || character == '\t');
  }
  if (quoted) return std::nullopt;
  for (std::string& cell : cells) cell = std::string(core::trim(cell));
  return cells;
}

std::string key_of(std::string_view title) {
  std::string key = core::lower_case(title);
  std::replace_if(
      key.begin(), key.end(), [](char each) { return each == ' ' || each == '-'; }, '_');
  return key;
}

Row keys_of(Row titles) {
  for (std::string& title : titles) title = key_of(title);
  return titles;
}

struct Header {
  char separator;
  Row keys;
};

// Two of the four required columns are enough, so that a missing one is reported as such.
std::optional<Header> header_in(std::string_view line) {
  if (line.starts_with('#')) line.remove_prefix(1);  // As numpy.savetxt writes it.
  for (const char separator : {',', ';', '\t', '|'}) {
    const Row keys = keys_of(split_row(line, separator).value_or(Row{}));
    const auto is_required = [](const std::string& key) {
      return key == "c" || key == "k" || key == "input" || key == "filter";
    };
    if (std::count_if(keys.begin(), keys.end(), is_required) >= 2) return Header{separator, keys};
  }
  return std::nullopt;
}

bool is_digits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

// "32.0" and "32,00" are 32.
std::string_view without_zero_decimals(std::string_view cell) {
  const auto mark = cell.find_last_of(".,");
  if (mark == std::string_view::npos) return cell;
  const std::string_view decimals = cell.substr(mark + 1);
  return decimals == "0" || decimals == "00" ? cell.substr(0, mark) : cell;
}

// "1.2800e+02" is 128. "1.31E+05" is left to be refused: a narrow column has rounded its last digits away.
std::string without_exponent(const std::string& cell) {
  const auto mark = cell.find("e+");
  if (mark == std::string::npos || cell.size() != mark + 4 || !is_digits(cell.substr(mark + 2))) return cell;
  std::string digits = cell.substr(0, mark);
  if (digits.size() > 1 && !contains(".,", digits.substr(1, 1))) return cell;
  if (digits.size() > 1) digits.erase(1, 1);
  const std::size_t length = std::stoi(cell.substr(mark + 2)) + 1;
  const bool is_whole =
      is_digits(digits) && digits.size() >= length && digits.find_first_not_of('0', length) == std::string::npos;
  return is_whole ? digits.substr(0, length) : cell;
}

// "1,024", "1.024" and "1 024" are 1024, since a count has no fraction.
std::string without_digit_groups(const std::string& key, std::string_view cell) {
  const auto mark = cell.substr(0, 4).find_first_of(",. '");
  if (mark == std::string_view::npos) return std::string(cell);
  const auto groups = core::split(cell, cell[mark]);
  const auto is_group = [](std::string_view group) { return group.size() == 3 && is_digits(group); };
  if (!is_digits(groups[0]) || cell[0] == '0' || !std::all_of(groups.begin() + 1, groups.end(), is_group)) {
    return std::string(cell);
  }
  if (cell.substr(mark) == ".000" || cell.substr(mark) == ",000") {
    core::refuse("{} is {}, which may be {} or {}000: write it with digits alone", key, core::quote(cell), groups[0],
                 groups[0]);
  }
  std::string digits(cell);
  std::erase(digits, cell[mark]);
  return digits;
}

// Undoes what spreadsheets do to a value. What is left is for core to judge.
std::string plain_value(const std::string& key, const std::string& cell) {
  if (key == "name" || key == "class") {
    const bool guarded = cell.size() > 1 && cell[0] == '\'' && contains("=+-@", cell.substr(1, 1));
    return cell.substr(guarded ? 1 : 0);
  }
  const std::string value = without_exponent(core::lower_case(cell));
  if (key == "transposed" || key == "bias" || key == "residual" || key == "moments" || key == "sums") {
    if (value == "yes" || value == "no") return value == "yes" ? "1" : "0";
  }
  if (key.ends_with("slope")) {
    std::string number = value;
    std::ranges::replace(number, ',', '.');
    return number;
  }
  if (key == "n" || key == "c" || key == "k" || key == "groups" || key == "join_channels") {
    return without_digit_groups(key, without_zero_decimals(value));
  }
  // In a column of axes, "1,0" could be two numbers.
  return contains(value, ",") ? value : std::string(without_zero_decimals(value));
}

Row next_row(Lines& lines, char separator) {
  const core::Index first_line = lines.number();
  std::string text(lines.text());
  constexpr int kMostLinesInRow = 100;
  for (int count = 1;; ++count) {
    if (auto row = split_row(text, separator)) return *row;
    if (count == kMostLinesInRow || std::ssize(text) > kMostLineBytes || !lines.next()) break;
    text.append("\n").append(lines.text());
  }
  lines.blame(first_line);
  core::refuse("a quotation mark in this row is never closed");
}

// "#3" is a layer's name; "# conv3" and "#conv3" are a row turned into a comment.
bool is_row_named_with_hash(std::string_view line, const Header& header) {
  return header.keys[0] == "name" && is_digits(core::trim(line).substr(1, 1)) &&
         std::count(line.begin(), line.end(), header.separator) + 1 >= std::ssize(header.keys);
}

// Other unknown titles are errors, or a misspelt "stride" would silently be 1.
bool is_for_notes(std::string_view key) {
  if (key.ends_with('s')) key.remove_suffix(1);
  return key == "note" || key == "comment" || key == "remark" || key == "description";
}

// A column with no title must be empty, unless it is the first: data frames put their row numbers there.
Settings settings_of(const Row& keys, const Row& row) {
  const auto last_key = std::find_if(keys.rbegin(), keys.rend(), [](const std::string& key) { return !key.empty(); });
  if (std::ssize(row) < keys.rend() - last_key) {
    core::refuse("the row has {} cells, and the header has {}", row.size(), keys.rend() - last_key);
  }
  Settings settings;
  for (std::size_t i = 0; i < row.size(); ++i) {
    if (row[i].empty() || (i < keys.size() && is_for_notes(keys[i]))) continue;
    if (i < keys.size() && !keys[i].empty()) {
      settings.push_back({keys[i], plain_value(keys[i], row[i])});
    } else if (i > 0) {
      core::refuse("cell {} is {}, but the header has no title for it", i + 1, core::quote(row[i]));
    }
  }
  return settings;
}

}  // namespace

bool is_csv_header(std::string_view line) {
  // A comment that lists the columns of some other format is no header.
  const auto header = header_in(line);
  return header && (!line.starts_with('#') || std::count(header->keys.begin(), header->keys.end(), "filter") > 0);
}

void read_csv(Lines& lines, const Emit& emit) {
  while (lines.next() && !is_csv_header(lines.text())) {
  }
  const auto header = header_in(lines.text());
  if (!header) core::refuse("the table has no header");
  while (lines.next()) {
    if (core::trim(lines.text()).starts_with('#') && !is_row_named_with_hash(lines.text(), *header)) continue;
    const Row row = next_row(lines, header->separator);
    const bool blank = std::all_of(row.begin(), row.end(), [](const std::string& cell) { return cell.empty(); });
    if (!blank && keys_of(row) != header->keys) emit(settings_of(header->keys, row));
  }
}

}  // namespace haloconv::formats
