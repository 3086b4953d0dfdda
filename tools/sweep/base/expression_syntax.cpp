#include "sweep/base/expression_syntax.hpp"

#include <array>
#include <cctype>
#include <charconv>

#include "sweep/base/hash.hpp"
#include "sweep/base/nesting.hpp"

namespace haloconv::sweep {
namespace {

using Term = Expression::Term;
using Kind = Term::Kind;

constexpr std::array<std::string_view, 8> kBinaryLevels = {"or", "and", "|", "^", "&", "<< >>", "+ -", "* / // %"};
constexpr std::size_t kFirstArithmeticLevel = 2;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return std::isalpha(static_cast<unsigned char>(c)) != 0 || c == '_'; }

template <class... Terms>
Term make(Kind kind, std::string_view word, Terms... terms) {
  Term term{kind, std::string(word)};
  (term.terms.push_back(std::move(terms)), ...);
  return term;
}

Value number_from(std::string_view word) {
  const char* const end = word.data() + word.size();
  const bool is_hex = word.starts_with("0x");
  std::int64_t integer = 0;
  const auto whole = std::from_chars(word.data() + (is_hex ? 2 : 0), end, integer, is_hex ? 16 : 10);
  if (whole.ptr == end && whole.ec == std::errc()) return integer;
  double real = 0;
  const auto fraction = std::from_chars(word.data(), end, real);
  if (whole.ptr == end || fraction.ptr != end || fraction.ec != std::errc()) {
    core::refuse("{} is not a number that fits 64 bits", word);
  }
  return real;
}

class Reader {
 public:
  explicit Reader(std::string_view text) : rest_(text) { advance(); }

  Term whole() {
    Term term = choice();
    if (!word_.empty()) unexpected();
    return term;
  }

 private:
  [[noreturn]] void unexpected() const {
    if (word_.empty()) core::refuse("it ends too early");
    core::refuse("\"{}\" is not allowed there", word_);
  }

  std::size_t word_length() const {
    const char first = rest_[0];
    if (first == '"' || first == '\'') {
      if (rest_.find(first, 1) == std::string_view::npos) core::refuse("a quote is not closed");
      return rest_.find(first, 1) + 1;
    }
    const bool is_number = is_digit(first) || (first == '.' && rest_.size() > 1 && is_digit(rest_[1]));
    if (!is_number && !is_letter(first)) {
      return first != ' ' && rest_.size() > 1 && is_one_of(rest_.substr(0, 2), "// ** << >> <= >= == !=") ? 2 : 1;
    }
    std::size_t end = 1;
    for (; end < rest_.size(); ++end) {
      const char c = rest_[end];
      const bool exponent_sign = is_number && (c == '-' || c == '+') && (rest_[end - 1] | ' ') == 'e';
      if (!is_letter(c) && !is_digit(c) && c != '.' && !exponent_sign) break;
    }
    return end;
  }

  std::string_view advance() {
    const std::string_view taken = word_;
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    word_ = rest_.substr(0, rest_.empty() ? 0 : word_length());
    rest_.remove_prefix(word_.size());
    return taken;
  }

  bool accept(std::string_view word) { return word_ == word && !advance().empty(); }

  void expect(std::string_view word) {
    if (!accept(word)) unexpected();
  }

  Term choice() {
    const Nesting nesting(depth_);
    Term value = binary(0);
    if (!accept("if")) return value;
    Term condition = binary(0);
    expect("else");
    return make(Kind::choice, "", std::move(value), std::move(condition), choice());
  }

  Term binary(std::size_t level) {
    if (level == kBinaryLevels.size()) return unary();
    const auto operand = [&] { return level + 1 == kFirstArithmeticLevel ? comparison() : binary(level + 1); };
    Term left = operand();
    while (is_one_of(word_, kBinaryLevels[level])) {
      const std::string_view operation = advance();
      left = make(Kind::binary, operation, std::move(left), operand());
    }
    return left;
  }

  Term comparison() {
    const Nesting nesting(depth_);
    if (accept("not")) return make(Kind::unary, "not", comparison());
    Term chain = make(Kind::comparison, "", binary(kFirstArithmeticLevel));
    while (is_one_of(word_, "< <= > >= == != in not")) {
      chain.terms.push_back(make(Kind::name, advance()));
      if (chain.terms.back().word == "not") expect("in");
      chain.terms.push_back(binary(kFirstArithmeticLevel));
    }
    if (chain.terms.size() == 1) return std::move(chain.terms[0]);
    return chain;
  }

  Term unary() {
    const Nesting nesting(depth_);
    if (is_one_of(word_, "- + ~")) {
      const std::string_view operation = advance();
      return make(Kind::unary, operation, unary());
    }
    Term base = atom();
    while (accept("[")) {
      base = make(Kind::index, "", std::move(base), choice());
      expect("]");
    }
    if (accept("**")) return make(Kind::binary, "**", std::move(base), unary());
    return base;
  }

  Term atom() {
    if (word_.empty() || is_one_of(word_, "if else for in and or not lambda")) unexpected();
    if (accept("(")) return sequence(")", /*one_is_list=*/false);
    if (accept("[")) return sequence("]", /*one_is_list=*/true);
    const char first = word_[0];
    if (first == '"' || first == '\'') {
      const std::string_view quoted = advance();
      return {Kind::literal, "", std::string(quoted.substr(1, quoted.size() - 2))};
    }
    if (is_digit(first) || first == '.') return {Kind::literal, "", number_from(advance())};
    if (!is_letter(first)) unexpected();
    if (is_one_of(word_, "True False true false")) return {Kind::literal, "", advance().size() == 4};
    const std::string_view name = advance();
    if (!accept("(")) return make(Kind::name, name);
    Term arguments = sequence(")", /*one_is_list=*/true);
    if (arguments.kind == Kind::comprehension) return make(Kind::call, name, std::move(arguments));
    return {Kind::call, std::string(name), {}, std::move(arguments.terms)};
  }

  Term sequence(std::string_view closer, bool one_is_list) {
    Term list{Kind::list};
    while (!accept(closer)) {
      list.terms.push_back(choice());
      if (list.terms.size() == 1 && accept("for")) return comprehension(std::move(list.terms[0]), closer);
      if (accept(",")) continue;
      expect(closer);
      if (list.terms.size() == 1 && !one_is_list) return std::move(list.terms[0]);
      break;
    }
    return list;
  }

  Term comprehension(Term element, std::string_view closer) {
    if (word_.empty() || !is_letter(word_[0])) unexpected();
    const std::string_view variable = advance();
    expect("in");
    Term term = make(Kind::comprehension, variable, std::move(element), binary(0));
    if (accept("if")) term.terms.push_back(binary(0));
    expect(closer);
    return term;
  }

  std::string_view rest_;
  std::string_view word_;
  int depth_ = 0;
};

}  // namespace

Term parse_expression(std::string_view text) {
  constexpr std::size_t longest = 16384;
  if (text.size() > longest) core::refuse("it is longer than {} characters", longest);
  return Reader(text).whole();
}

}  // namespace haloconv::sweep
