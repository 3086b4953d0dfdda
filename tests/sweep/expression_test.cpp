#include "sweep/base/expression.hpp"

#include "support.hpp"
#include "sweep/base/dim.hpp"

namespace haloconv::sweep {
namespace {

Value value_of(const std::string& text) {
  return Expression(text).evaluate(parse_json(R"({"x": 7, "w": 3, "mode": "fast", "ProblemSize": [40, 50]})"),
                                   parse_json(R"({"w": [3, 15, 9]})"));
}

TEST(Expression, ComputesAsPythonDoes) {
  const std::pair<const char*, const char*> cases[] = {
      {"1 + 2 * 3 - 4", "3"},
      {"7 / 2", "3.5"},
      {"-7 // 2", "-4"},
      {"-7 % 3", "2"},
      {"7 % -3", "-2"},
      {"7.5 // 2", "3.0"},
      {"-2 ** 2", "-4"},
      {"2 ** 3 ** 2", "512"},
      {"2 ** -1", "0.5"},
      {"(-1) ** 1000001", "-1"},
      {"1 << 4 | 3 & 2", "18"},
      {"1 < x <= 7", "true"},
      {"3 > 2 > 2", "false"},
      {"0 or x", "7"},
      {"0 and 1 // 0", "0"},
      {"not x == 7", "false"},
      {"1 if x % 2 else 1 // 0", "1"},
      {"mode == 'fast'", "true"},
      {"x not in (1, 7)", "false"},
      {"True + True", "2"},
      {"ProblemSize[0] + ProblemSize[-1]", "90"},
      {"max(w) - w", "12"},
      {"min(w, 2)", "2"},
      {"max(ProblemSize)", "50"},
      {"[2**i for i in range(4) if i != 1] + [5,]", "[1,4,8,5]"},
      {"list(range(9, 0, -4))", "[9,5,1]"},
      {"math.ceil(x / 2)", "4"},
      {"round(2.5)", "2"},
      {"1e-3 * 0x10", "0.016"},
      {"9007199254740993 > 9007199254740992", "true"},
  };
  for (const auto& [text, json] : cases) EXPECT_EQ(to_json(value_of(text)), json) << text;
}

TEST(Expression, RefusesAllElseAndSaysWhy) {
  const std::pair<std::string, const char*> cases[] = {
      {"__import__('os')", "no function __import__"},
      {"x.__class__", "not known"},
      {"lambda: 1", "not allowed"},
      {"y + 1", "the name y is not known"},
      {"1 // 0", "divides by zero"},
      {"9 ** 9 ** 9", "does not fit"},
      {"1 << 99999999999", "does not fit"},
      {"99999999999999999999", "fits 64 bits"},
      {"range(10 ** 12)", "steps"},
      {"[[a for a in range(9999)] for b in range(9999)]", "steps"},
      {"ProblemSize[2]", "outside a list of 2"},
      {"mode * 2", "must be a number"},
      {"(1", "ends too early"},
      {"", "ends too early"},
      {"'a", "not closed"},
      {std::string(5000, '(') + "1", "nested"},
      {std::string(5000, '-') + "1", "nested"},
  };
  for (const auto& item : cases) EXPECT_THAT(refusal_of([&] { value_of(item.first); }), HasSubstr(item.second));
}

TEST(Block, RoundTripsAndRefusesWhatNoGpuTakes) {
  for (const char* text : {"1", "1024", "16x16", "8x1x4"}) EXPECT_EQ(text_of(parse_block(text)), text);
  for (const char* text : {"", "0", "-4", "1025", "64x32", "16x", "x16", "1x1x1x1", "1x1x65", "16 "}) {
    EXPECT_THAT(refusal_of([&] { parse_block(text); }), HasSubstr("like 256 or 16x16")) << text;
  }
}

}  // namespace
}  // namespace haloconv::sweep
