#include <algorithm>
#include <bit>
#include <cctype>
#include <cstdlib>
#include <map>
#include <span>
#include <utility>

#include "core/error.hpp"
#include "sweep/base/hash.hpp"
#include "sweep/ptx/module.hpp"

namespace haloconv::sweep::ptx {
namespace {

using Words = std::span<const std::string_view>;

constexpr int kSharedRangeBits = 24, kRangeBits = 48;

bool is_number(std::string_view word) { return !word.empty() && std::isdigit(word[word[0] == '-' ? 1 : 0] & 127) != 0; }

// A real is written as its bits, after 0f or 0d.
std::int64_t number_of(std::string_view word) {
  const std::string text(word);
  if (text.starts_with("0f") || text.starts_with("0d")) return std::strtoull(text.c_str() + 2, nullptr, 16);
  return std::strtoull(text.c_str(), nullptr, 0);
}

std::vector<std::string_view> split_into_words(std::string_view text) {
  std::vector<std::string_view> words;
  for (std::size_t at = 0, end = 0; at < text.size(); at = std::min(end, text.size())) {
    const std::string_view rest = text.substr(at);
    const auto after = [&](std::string_view closer) { return std::min(text.find(closer, at + 1), text.size()); };
    const auto is_in_word = [&] {
      if (end < text.size() && text[end] == ':') return text.substr(end, 2) == "::" || text[end - 1] == ':';
      return end < text.size() && (std::isalnum(text[end] & 127) != 0 || is_one_of(text.substr(end, 1), "_ $ % ."));
    };
    end = at + 1;
    if (rest.starts_with("//")) {
      end = after("\n");
    } else if (rest.starts_with("/*")) {
      end = after("*/") + 2;
    } else if (std::isspace(rest[0] & 127) == 0) {
      if (rest[0] == '"') end = after("\"") + 1;
      while (rest.find_first_of("\"{}()[],;:|@!+=<>") != 0 && is_in_word()) ++end;
      words.push_back(text.substr(at, end - at));
    }
  }
  return words;
}

Type type_named(std::string_view name) {
  if (name == "pred") return {1};
  if (is_one_of(name, "f16x2 bf16x2 tf32")) return {32};
  if (name == "bf16") return {16, false, true};
  if (name.size() < 2 || name.find_first_of("busf") != 0 || !is_one_of(name.substr(1), "8 16 32 64 128")) return {};
  return {static_cast<std::uint8_t>(number_of(name.substr(1))), name[0] == 's', name[0] == 'f'};
}

Op op_named(std::string_view name, std::string_view whole) {
  static constexpr std::pair<Op, std::string_view> spellings[] = {
      {Op::move, "mov cvta"},
      {Op::convert, "cvt"},
      {Op::add, "add"},
      {Op::subtract, "sub"},
      {Op::multiply, "mul mad fma mul24 mad24"},
      {Op::divide, "div"},
      {Op::remainder, "rem"},
      {Op::absolute, "abs"},
      {Op::negate, "neg"},
      {Op::minimum, "min"},
      {Op::maximum, "max"},
      {Op::bit_and, "and"},
      {Op::bit_or, "or"},
      {Op::bit_xor, "xor"},
      {Op::bit_not, "not"},
      {Op::shift_left, "shl"},
      {Op::shift_right, "shr"},
      {Op::extract_bits, "bfe"},
      {Op::insert_bits, "bfi"},
      {Op::leading_zeros, "clz"},
      {Op::count_bits, "popc"},
      {Op::square_root, "sqrt"},
      {Op::reciprocal, "rcp"},
      {Op::exp2, "ex2"},
      {Op::log2, "lg2"},
      {Op::compare, "setp"},
      {Op::select, "selp"},
      {Op::load, "ld ldu ldmatrix"},
      {Op::store, "st stmatrix"},
      {Op::atomic, "atom red"},
      {Op::shuffle, "shfl"},
      {Op::vote, "vote match redux mma"},
      {Op::barrier, "bar barrier"},
      {Op::texture, "tex tld4 txq suld sust sured suq"},
      {Op::call, "call"},
      {Op::branch, "bra brx"},
      {Op::leave, "ret exit"},
      {Op::trap, "trap"},
  };
  if (whole.starts_with("cp.async.bulk.tensor")) return Op::texture;
  if (whole.starts_with("cp.async") && whole.find(".global") != std::string_view::npos) return Op::copy;
  if (whole.starts_with("wmma.load")) return Op::load;
  if (whole.starts_with("wmma.store")) return Op::store;
  for (const auto& [op, names] : spellings) {
    if (is_one_of(name, names)) return op;
  }
  return Op::other;
}

// The rows of a row-major fragment, or else its columns. The shape is written as m16n16k16.
int matrix_lines_of(std::string_view opcode, std::string_view shape) {
  const std::string_view axes = opcode.find(".a.") != std::string_view::npos   ? "mk"
                                : opcode.find(".b.") != std::string_view::npos ? "kn"
                                                                               : "mn";
  const char axis = axes[opcode.find(".row") != std::string_view::npos ? 0 : 1];
  return static_cast<int>(number_of(shape.substr(shape.find(axis) + 1)));
}

Instruction decode_opcode(std::string_view opcode) {
  Instruction instruction{op_named(opcode.substr(0, opcode.find('.')), opcode)};
  for (std::size_t dot = opcode.find('.'); dot != std::string_view::npos;) {
    const std::size_t start = dot + 1;
    dot = opcode.find('.', start);
    const std::string_view part = opcode.substr(start, dot - start);
    if (const Type type = type_named(part); type.bits != 0) {
      instruction.source_type = type;
      if (instruction.type.bits == 0) instruction.type = type;
    }
    const bool is_pair = part.ends_with("x2") && part.size() > 2;
    if (is_pair && instruction.op < Op::load) instruction.op = Op::other;
    instruction.is_wide |= part == "wide";
    instruction.is_shared |= part.starts_with("shared");
    instruction.is_high |= part == "hi";
    if (is_one_of(part, "rni rzi rmi rpi")) instruction.rounding = part[1];
    if (is_one_of(part, "lt ltu lo le leu ls ne neu num")) instruction.relation |= kLess;
    if (is_one_of(part, "eq equ le leu ls ge geu hs num")) instruction.relation |= kEqual;
    if (is_one_of(part, "gt gtu hi ge geu hs ne neu num")) instruction.relation |= kGreater;
    if (is_one_of(part, "and or xor")) instruction.joiner = op_named(part, part);
    if (opcode.starts_with("wmma") && part.size() > 5 && part[0] == 'm') {
      instruction.matrix_lines = matrix_lines_of(opcode, part);
    }
  }
  return instruction;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : words_(split_into_words(text)) {}

  Module run() {
    while (at_ < words_.size()) {
      const std::string_view word = words_[at_++];
      if (word == ".section") take_until("}");
      if (is_one_of(word, ".entry .func")) read_function();
      if (is_one_of(word, ".global .const .shared")) declare(word, take_until(";"));
    }
    return std::move(module_);
  }

 private:
  std::string_view peek(std::size_t ahead = 0) const { return at_ + ahead < words_.size() ? words_[at_ + ahead] : ""; }

  Words take_until(std::string_view closers) {
    const std::size_t begin = at_ = std::min(at_, words_.size());
    while (at_ < words_.size() && !is_one_of(words_[at_], closers)) ++at_;
    return Words(words_).subspan(begin, at_++ - begin);
  }

  int declare(std::string_view space, Words words) {
    Variable variable{"", space == ".shared"  ? Space::shared
                          : space == ".local" ? Space::local
                          : space == ".param" ? Space::parameter
                                              : Space::global};
    std::size_t element = 0;
    const auto equals = std::ranges::find(words, "=");
    for (auto word = words.begin(); word != equals; ++word) {
      if (const int bits = type_named(word->substr(1)).bits; word->starts_with('.') && bits != 0) {
        variable.bytes = static_cast<std::int64_t>(element = bits / 8);
      } else if (*word == "[" && word + 1 != equals) {
        variable.bytes = std::clamp<std::int64_t>(number_of(word[1]), 0, std::int64_t{1} << 40) * element;
      } else if (variable.name.empty() && !is_number(*word) && word->find_first_of(".()") != 0) {
        variable.name = *word;
      }
    }
    for (auto word = equals; word != words.end(); ++word) {
      if (is_one_of(*word, "= { } , ( ) generic") || word[-1] == "+" || *word == "+") continue;
      const std::int64_t value = is_number(*word) ? number_of(*word) : 0;
      variable.initial.append(reinterpret_cast<const char*>(&value), std::min(element, sizeof value));
    }
    const bool is_dynamic = variable.space == Space::shared && variable.bytes == 0;
    const auto [place, is_new] = variables_.try_emplace(variable.name, is_dynamic ? 0 : module_.variables.size());
    if (!is_new || is_dynamic) return place->second;
    if (variable.space == Space::shared) module_.shared.push_back(place->second);
    module_.variables.push_back(std::move(variable));
    if (module_.shared.size() > 127 || module_.variables.size() > 30000) core::refuse("it has too many variables");
    return place->second;
  }

  std::vector<int> read_parameters() {
    std::vector<int> parameters;
    if (peek() != "(") return parameters;
    for (++at_; at_ < words_.size() && words_[at_ - 1] != ")";) {
      if (const Words words = take_until(", )"); !words.empty()) parameters.push_back(declare(".param", words));
    }
    return parameters;
  }

  int function_named(std::string_view name) {
    const auto found = std::ranges::find(module_.functions, name, &Function::name);
    if (found != module_.functions.end()) return static_cast<int>(found - module_.functions.begin());
    module_.functions.push_back({std::string(name)});
    return static_cast<int>(module_.functions.size()) - 1;
  }

  void read_function() {
    const std::vector<int> returned = read_parameters();
    Function function{std::string(peek())};
    ++at_;
    function.parameters = read_parameters();
    if (!returned.empty()) function.returned = returned[0];
    const Words directives = take_until("{ ;");
    for (auto word = directives.begin(); word != directives.end(); ++word) {
      if (!is_one_of(*word, ".maxntid .reqntid")) continue;
      std::array<std::int64_t, 3> block = {1, 1, 1};
      for (int axis = 0; axis < 3 && directives.end() - word > 2 * axis + 1; ++axis) {
        if (axis > 0 && word[2 * axis] != ",") break;
        block[axis] = std::clamp<std::int64_t>(number_of(word[2 * axis + 1]), 1, 1024);
      }
      function.most_threads = block[0] * block[1] * block[2];
      if (*word == ".reqntid") function.required_block = block;
    }
    const int index = function_named(function.name);
    if (at_ > words_.size() || words_[at_ - 1] != "{") return;
    read_body(function);
    module_.functions[index] = std::move(function);
  }

  void read_body(Function& function) {
    registers_ = {{"%laneid", kLane}, {"%warpid", kWarp}};
    int builtin = 0;
    for (const char* name : {"%tid.", "%ctaid.", "%ntid.", "%nctaid."}) {
      for (const char axis : {'x', 'y', 'z'}) registers_[std::string(name) + axis] = builtin++;
    }
    std::multimap<std::string_view, int> labels;
    std::map<std::string_view, Words> tables;
    std::map<int, Words> jumps;
    int line = 0;
    for (int depth = 1; depth > 0 && at_ < words_.size();) {
      const std::string_view word = peek();
      const int here = static_cast<int>(function.code.size());
      if (is_one_of(word, "{ } ;")) {
        depth += word == "{" ? 1 : word == "}" ? -1 : 0;
        ++at_;
      } else if (peek(1) == ":") {
        at_ += 2;
        labels.emplace(word, here);
        if (peek() == ".branchtargets") tables[word] = take_until(";").subspan(1);
      } else if (word == ".loc") {
        if (peek(4) != "," && peek(2) != "0") line = static_cast<int>(number_of(peek(2)));
        for (at_ += 4; peek() == ",";) at_ += peek(1) == "inlined_at" ? 5 : 3;
      } else if (word.starts_with('.')) {
        const Words words = take_until(";");
        if (is_one_of(word, ".shared .local .param")) declare(word, words);
      } else {
        const Words words = take_until(";");
        function.code.push_back(read_instruction(words));
        function.code.back().line = line;
        if (function.code.back().op == Op::branch) jumps[here] = words.last(1);
      }
    }
    function.code.push_back({Op::leave});
    function.registers = static_cast<int>(registers_.size());
    for (const auto& [from, label] : jumps) {
      for (const std::string_view name : tables.contains(label[0]) ? tables[label[0]] : label) {
        // Inline assembly can repeat a label in several scopes.
        const auto [first, last] = labels.equal_range(name);
        const auto nearest = std::ranges::min_element(
            first, last, {}, [from = from](const auto& place) { return std::abs(place.second - from); });
        if (nearest != last) function.code[from].targets.push_back(nearest->second);
      }
    }
    find_control_flow(function);
  }

  Operand operand_named(std::string_view word) {
    if (is_number(word)) return {-1, number_of(word)};
    if (word == "WARP_SZ") return {-1, 32};
    if (word.starts_with("%envreg")) return {};  // Only a cooperative launch sets them.
    if (const auto found = variables_.find(word); found != variables_.end()) {
      return {-1, address_of(module_, found->second), false, true};
    }
    return {registers_.try_emplace(std::string(word), registers_.size()).first->second};
  }

  // The operands of a call become its arguments, then the place of its result.
  void read_call(Words words, Instruction& instruction) {
    Operand result;
    bool is_in_list = false, has_name = false;
    for (const std::string_view word : words) {
      if (is_one_of(word, "( )")) is_in_list = word == "(";
      if (is_one_of(word, "( ) ,")) continue;
      if (is_in_list) {
        (has_name ? instruction.operands.emplace_back() : result) = operand_named(word);
      } else if (!std::exchange(has_name, true)) {
        if (word == "__assertfail") instruction.op = Op::trap;
        if (!word.starts_with('%')) instruction.targets = {function_named(word)};
      }
    }
    instruction.operands.push_back(result);
  }

  Instruction read_instruction(Words words) {
    Operand guard{-1, 1};
    if (words.size() > 3 || (words.size() == 3 && words[1] != "!")) {
      const std::size_t name = words[1] == "!" ? 2 : 1;
      if (words[0] == "@") {
        guard = {operand_named(words[name]).reg, 0, name == 2};
        words = words.subspan(name + 1);
      }
    }
    Instruction instruction = decode_opcode(words[0]);
    instruction.guard = guard;
    if (instruction.op == Op::call) {
      read_call(words.subspan(1), instruction);
      return instruction;
    }
    if (instruction.op == Op::branch) words = words.first(words[0].starts_with("brx") && words.size() > 1 ? 2 : 1);
    const bool is_plain_barrier = instruction.op == Op::barrier && words[0].find(".red") == std::string_view::npos;
    bool is_result = instruction.op != Op::branch && !is_plain_barrier, is_in_vector = false;
    for (std::size_t at = 1; at < words.size(); ++at) {
      const std::string_view word = words[at];
      if (is_one_of(word, "{ }")) is_in_vector = word == "{";
      if (word == "[" || (word == "," && !is_in_vector)) is_result = false;
      if (is_one_of(word, "{ } [ ] , | + !")) continue;
      Operand operand = operand_named(word);
      operand.is_negated = words[at - 1] == "!";
      if (words[at - 1] == "+" && !instruction.operands.empty()) {
        instruction.operands.back().constant += static_cast<std::uint64_t>(operand.constant);
      } else if (!is_result) {
        instruction.operands.push_back(operand);
      } else if (operand.reg >= kBuiltins) {
        instruction.results.push_back(operand.reg);
      }
    }
    return instruction;
  }

  std::vector<std::string_view> words_;
  std::size_t at_ = 0;
  Module module_;
  std::map<std::string, int, std::less<>> variables_, registers_;
};

}  // namespace

std::int64_t address_of(const Module& module, int object) {
  const auto shared = std::ranges::find(module.shared, object);
  if (shared == module.shared.end()) return (2 * std::int64_t{object} + 3) << (kRangeBits - 1);
  return (2 * (shared - module.shared.begin()) + 3) << (kSharedRangeBits - 1);
}

Location locate(const Module& module, std::int64_t address) {
  const bool is_shared = address >> kRangeBits == 0;
  const int bits = is_shared ? kSharedRangeBits : kRangeBits;
  const std::int64_t index = (address >> bits) - 1;
  if (index < 0 || (is_shared && index >= std::ssize(module.shared))) return {};
  const std::int64_t half = std::int64_t{1} << (bits - 1);
  return {is_shared ? module.shared[index] : static_cast<int>(index), address % (2 * half) - half};
}

Module parse(std::string_view text) { return Parser(text).run(); }

}  // namespace haloconv::sweep::ptx
