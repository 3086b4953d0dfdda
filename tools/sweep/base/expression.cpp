#include "sweep/base/expression.hpp"

#include <algorithm>
#include <cmath>

#include "sweep/base/expression_syntax.hpp"
#include "sweep/base/hash.hpp"
#include "sweep/base/nesting.hpp"

namespace haloconv::sweep {
namespace {

using Term = Expression::Term;
using Kind = Term::Kind;
using Whole = std::int64_t;
__extension__ using Wide = __int128;

Whole narrowed(Wide wide) {
  if (wide > INT64_MAX || wide < INT64_MIN) core::refuse("a result does not fit 64 bits");
  return static_cast<Whole>(wide);
}

Value finite(double real) {
  if (!std::isfinite(real)) core::refuse("a result is not a finite number");
  return real;
}

bool truth(const Value& value) {
  if (value.is_number()) return value.real() != 0;
  return value.is_text() ? !value.text().empty() : !value.items().empty();
}

Whole whole_power(Whole base, Whole exponent) {
  if (base >= -1 && base <= 1 && exponent > 2) exponent = 2 - exponent % 2;
  Whole result = 1;
  while (exponent-- > 0) result = narrowed(Wide{result} * base);
  return result;
}

Whole whole_arithmetic(std::uint64_t operation, Wide a, Wide b) {
  const auto remainder = [&] { return (a % b + b) % b; };  // It has the divisor's sign, as in Python.
  switch (operation) {
    case "+"_key: return narrowed(a + b);
    case "-"_key: return narrowed(a - b);
    case "*"_key: return narrowed(a * b);
    case "//"_key: return narrowed((a - remainder()) / b);
    case "%"_key: return narrowed(remainder());
    case "**"_key: return whole_power(narrowed(a), narrowed(b));
    case "&"_key: return narrowed(a & b);
    case "|"_key: return narrowed(a | b);
    case "^"_key: return narrowed(a ^ b);
    default: break;
  }
  if (b < 0) core::refuse("a shift count is negative");
  if (operation == ">>"_key) return narrowed(a >> std::min<Wide>(b, 64));
  return a == 0 ? 0 : narrowed(a * whole_power(2, narrowed(b)));
}

Value arithmetic(const std::string& word, const Value& a, const Value& b) {
  const std::uint64_t operation = hash_of(word);
  const double x = a.real(), y = b.real();
  if (y == 0 && is_one_of(word, "/ // %")) core::refuse("it divides by zero");
  const bool stays_whole = a.is_whole() && b.is_whole() && word != "/" && (word != "**" || y >= 0);
  if (stays_whole || is_one_of(word, "& | ^ << >>")) return whole_arithmetic(operation, a.integer(), b.integer());
  switch (operation) {
    case "+"_key: return finite(x + y);
    case "-"_key: return finite(x - y);
    case "*"_key: return finite(x * y);
    case "/"_key: return finite(x / y);
    case "**"_key: return finite(std::pow(x, y));
    default: break;
  }
  double remainder = std::fmod(x, y);
  if (remainder != 0 && (remainder < 0) != (y < 0)) remainder += y;
  return finite(word == "%" ? remainder : std::round((x - remainder) / y));
}

bool less(const Value& a, const Value& b) {
  if (a.is_text() && b.is_text()) return a.text() < b.text();
  return a.is_whole() && b.is_whole() ? a.integer() < b.integer() : a.real() < b.real();
}

bool compare(const std::string& word, const Value& a, const Value& b) {
  switch (hash_of(word)) {
    case "=="_key: return a == b;
    case "!="_key: return a != b;
    case "<"_key: return less(a, b);
    case ">"_key: return less(b, a);
    case "<="_key: return !less(b, a);
    case ">="_key: return !less(a, b);
    default: return (std::find(b.items().begin(), b.items().end(), a) != b.items().end()) == (word == "in");
  }
}

class Evaluator {
 public:
  Evaluator(const Value& names, const Value& ranges) : names_(names), ranges_(ranges) {}

  Value operator()(const Term& term) {
    const Nesting nesting(depth_);
    Value value = compute(term);
    pay_for(value, 0);
    return value;
  }

 private:
  void pay(std::size_t steps) {
    constexpr std::size_t limit = 500'000;
    if ((steps_ += steps) > limit) core::refuse("it takes more than {} steps", limit);
  }

  // Every copy is paid for by its size, which bounds memory as well as time.
  void pay_for(const Value& value, int depth) {
    const Nesting nesting(depth);
    pay(1 + (value.is_text() ? value.text().size() / 8 : 0));
    if (!value.is_list()) return;
    for (const Value& item : value.items()) pay_for(item, depth);
  }

  Value compute(const Term& term) {
    auto& self = *this;
    const auto& terms = term.terms;
    switch (term.kind) {
      case Kind::literal: return term.literal;
      case Kind::name: return look_up(term.word);
      case Kind::unary:
        if (term.word == "not") return !truth(self(terms[0]));
        if (term.word == "~") return ~self(terms[0]).integer();
        return arithmetic(term.word, 0, self(terms[0]));
      case Kind::binary: return binary(term);
      case Kind::comparison: return chain(terms);
      case Kind::choice: return self(terms[truth(self(terms[1])) ? 0 : 2]);
      case Kind::call: return call(term);
      case Kind::index: return item(self(terms[0]), self(terms[1]).integer());
      case Kind::list: return Value::list(each(terms));
      case Kind::comprehension: return comprehension(term);
    }
    return {};
  }

  std::vector<Value> each(const std::vector<Term>& terms) {
    std::vector<Value> values;
    values.reserve(terms.size());
    for (const Term& term : terms) values.push_back((*this)(term));
    return values;
  }

  Value look_up(const std::string& name) const {
    for (auto local = locals_.rbegin(); local != locals_.rend(); ++local) {
      if (local->first == name) return local->second;
    }
    if (names_[name].is_null()) core::refuse("the name {} is not known", name);
    return names_[name];
  }

  static Value item(const Value& list, Whole index) {
    const auto size = static_cast<Whole>(list.items().size());
    if (index < -size || index >= size) core::refuse("index {} is outside a list of {}", index, size);
    return list.items()[index < 0 ? index + size : index];
  }

  Value binary(const Term& term) {
    Value left = (*this)(term.terms[0]);
    const bool is_logical = term.word == "and" || term.word == "or";
    if (is_logical && truth(left) == (term.word == "or")) return left;
    Value right = (*this)(term.terms[1]);
    if (is_logical) return right;
    if (term.word != "+" || !left.is_list()) return arithmetic(term.word, left, right);
    for (const Value& value : right.items()) left.push(value);
    return left;
  }

  bool chain(const std::vector<Term>& terms) {
    Value left = (*this)(terms[0]);
    for (std::size_t i = 1; i < terms.size(); i += 2) {
      Value right = (*this)(terms[i + 1]);
      if (!compare(terms[i].word, left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Value comprehension(const Term& term) {
    Value result = Value::list();
    const Value sequence = (*this)(term.terms[1]);
    for (const Value& value : sequence.items()) {
      locals_.emplace_back(term.word, value);
      if (term.terms.size() < 3 || truth((*this)(term.terms[2]))) result.push((*this)(term.terms[0]));
      locals_.pop_back();
    }
    return result;
  }

  Value range(const std::vector<Value>& arguments) {
    const Wide step = arguments.size() > 2 ? arguments[2].integer() : 1;
    const Wide end = arguments[arguments.size() > 1 ? 1 : 0].integer();
    if (step == 0) core::refuse("the step of a range is 0");
    Value result = Value::list();
    for (Wide i = arguments.size() > 1 ? arguments[0].integer() : 0; step > 0 ? i < end : i > end; i += step) {
      pay(1);
      result.push(narrowed(i));
    }
    return result;
  }

  Value call(const Term& term) {
    const std::string name = term.word.starts_with("math.") ? term.word.substr(5) : term.word;
    const bool is_extreme = name == "min" || name == "max";
    const bool over_range = is_extreme && term.terms.size() == 1 && term.terms[0].kind == Kind::name &&
                            !ranges_[term.terms[0].word].is_null();
    const std::vector<Value> arguments = over_range ? std::vector{ranges_[term.terms[0].word]} : each(term.terms);
    const std::size_t count = arguments.size();
    if (is_extreme && count > 0) {
      const std::vector<Value>& values = count == 1 ? arguments[0].items() : arguments;
      if (values.empty()) core::refuse("{} is given an empty list", name);
      pay(values.size());
      return name == "min" ? *std::ranges::min_element(values, less) : *std::ranges::max_element(values, less);
    }
    if (name == "range" && count >= 1 && count <= 3) return range(arguments);
    if (name == "pow" && count == 2) return arithmetic("**", arguments[0], arguments[1]);
    switch (count == 1 ? hash_of(name) : 0) {
      case "list"_key: return Value::list(arguments[0].items());
      case "len"_key: return arguments[0].items().size();
      case "abs"_key: return arithmetic(arguments[0].real() < 0 ? "-" : "+", 0, arguments[0]);
      case "float"_key: return arguments[0].real();
      case "sqrt"_key: return finite(std::sqrt(arguments[0].real()));
      case "log2"_key: return finite(std::log2(arguments[0].real()));
      case "int"_key: return rounded(arguments[0], std::trunc(arguments[0].real()));
      case "ceil"_key: return rounded(arguments[0], std::ceil(arguments[0].real()));
      case "floor"_key: return rounded(arguments[0], std::floor(arguments[0].real()));
      case "round"_key: return rounded(arguments[0], std::nearbyint(arguments[0].real()));
      default: core::refuse("there is no function {} of {} arguments", name, count);
    }
  }

  static Whole rounded(const Value& exact, double real) { return (exact.is_whole() ? exact : Value(real)).integer(); }

  const Value& names_;
  const Value& ranges_;
  std::vector<std::pair<std::string, Value>> locals_;
  std::size_t steps_ = 0;
  int depth_ = 0;
};

template <class Work>
auto quoting(std::string_view text, const Work& work) {
  try {
    return work();
  } catch (const core::Error& error) {
    throw BadExpression(fmt::format("in the expression \"{}\": {}", text.substr(0, 200), error.what()));
  }
}

}  // namespace

Expression::Expression(std::string_view text)
    : text_(text), root_(quoting(text, [&] { return std::make_shared<const Term>(parse_expression(text)); })) {}

Value Expression::evaluate(const Value& names, const Value& ranges) const {
  return quoting(text_, [&] { return Evaluator(names, ranges)(*root_); });
}

bool Expression::holds(const Value& names, const Value& ranges) const { return truth(evaluate(names, ranges)); }

Value evaluated(const Value& value, const Value& names, const Value& ranges) {
  return value.is_text() ? Expression(value.text()).evaluate(names, ranges) : value;
}

}  // namespace haloconv::sweep
