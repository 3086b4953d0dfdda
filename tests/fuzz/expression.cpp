#include "sweep/base/expression.hpp"

#include "fuzz.hpp"

void haloconv::fuzz::try_input(std::string_view input) {
  using sweep::Value;
  const Value sizes = Value::list({4096, 3});
  const Value names = Value().set("x", 7).set("big", INT64_MIN).set("r", -0.5).set("mode", "fast").set("sizes", sizes);
  const Value ranges = Value().set("x", sizes);
  const sweep::Expression expression(input);
  require(expression.evaluate(names, ranges) == expression.evaluate(names, ranges));
}
