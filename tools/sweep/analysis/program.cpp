#include "sweep/analysis/program.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "sweep/base/hash.hpp"
#include "sweep/source/parser.hpp"

namespace haloconv::sweep {
namespace {

using Kind = Declaration::Kind;

constexpr std::size_t kMostInputs = 512;

void add_inputs(Program& program, const std::string& name, const Type& type, std::int64_t offset) {
  if (program.inputs.size() > kMostInputs) core::refuse("it has more than {} arguments", kMostInputs);
  if (type.base_bytes == 0) core::refuse("the type of {:.80} is not known", name);
  if (type.is_reference) core::refuse("{} is a reference, which a launch cannot supply", name);
  const bool is_aggregate = type.pointers == 0 && type.extents.empty() && type.fields;
  if (is_aggregate) {
    for (const Field& field : *type.fields)
      add_inputs(program, name + '.' + field.name, field.type, offset + field.offset);
    return;
  }
  if (type.pointers > 1 || type.holds_pointers) core::refuse("{} leads to more pointers, which cannot be filled", name);
  program.inputs.push_back({name, type, program.holders.size() - 1, offset});
}

void add_variables(Program& program, const Declaration& declaration,
                   std::vector<std::pair<std::string, Node>>& symbols) {
  Node block = Parser(TokenSpan(declaration.tokens).subspan(declaration.after_template), program.scope).statements();
  for (Node& statement : block.children) {
    for (Node& variable : statement.children) {
      if (variable.kind != Node::Kind::declare) continue;
      const bool is_symbol = variable.storage == Storage::global || variable.storage == Storage::constant;
      if (!is_symbol || variable.type.is_const) {
        program.globals.push_back(std::move(variable));
        continue;
      }
      std::string prefix;
      for (const std::string& scope : declaration.namespaces) prefix += scope + "::";
      if (!variable.children.empty() && !variable.type.extents.empty() && variable.type.extents[0] == 0) {
        variable.type.extents[0] = static_cast<std::int64_t>(variable.children[0].children.size());
      }
      symbols.emplace_back(prefix + variable.text, std::move(variable));
    }
  }
}

void bind_template_arguments(const Kernel& kernel, Scope& scope) {
  for (const TemplateArgument& argument : kernel.template_arguments) {
    const Tokens tokens = lex(argument.text);
    if (argument.is_type) {
      scope.types[argument.parameter] = Parser(tokens, scope).type_name().value_or(Type{});
    } else if (const auto value = Parser(tokens, scope).constant()) {
      scope.constants[argument.parameter] = *value;
    }
  }
}

void collect_words(TokenSpan tokens, Program& program) {
  program.tokens += tokens.size();
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    if (!tokens[at].is_word()) continue;
    const bool has_axis = is_one_of(tokens[at].text, "threadIdx blockIdx blockDim gridDim") && at + 2 < tokens.size();
    program.words.insert(has_axis ? tokens[at].text + '.' + tokens[at + 2].text : tokens[at].text);
    if (tokens[at] != "__launch_bounds__" || at + 2 >= tokens.size()) continue;
    const auto bounds = split_at_commas(tokens.subspan(at + 2, std::max(closer_of(tokens, at + 1), at + 2) - at - 2));
    const auto bound = bounds.empty() ? std::nullopt : Parser(bounds[0], program.scope).constant();
    program.most_threads = static_cast<std::int64_t>(std::clamp(bound.value_or(1024), 1.0, 1024.0));
  }
}

}  // namespace

bool Program::mentions(std::string_view builtin, int axis) const {
  return words.contains(std::string(builtin) + '.' + "xyz"[axis]);
}

bool Program::mentions_prefix(std::string_view prefix) const {
  const auto word = words.lower_bound(prefix);
  return word != words.end() && word->starts_with(prefix);
}

Program parse_program(const Kernel& kernel) {
  Program program;
  std::vector<std::pair<std::string, Node>> symbols;
  for (const Declaration& declaration : kernel.declarations) {
    if (declaration.kind != Kind::kernel && declaration.kind != Kind::device_function) {
      add_variables(program, declaration, symbols);
    }
  }
  bind_template_arguments(kernel, program.scope);
  for (const Declaration& declaration : kernel.declarations) {
    if (declaration.tokens[0].file == 0) continue;  // One of the standard names.
    collect_words(declaration.tokens, program);
    if (!declaration.has_body || declaration.names.empty()) continue;
    Scope scope = program.scope;
    Function function = Parser(TokenSpan(declaration.tokens).subspan(declaration.parameters), scope).function();
    if (declaration.kind == Kind::kernel) {
      program.kernel = std::move(function);
    } else {
      program.functions.emplace(hash_of(declaration.names[0]), std::move(function));
    }
  }
  for (const Node& parameter : program.kernel.parameters) {
    program.holders.push_back({"", parameter.type});
    add_inputs(program, parameter.text, parameter.type, 0);
  }
  for (auto& [symbol, variable] : symbols) {
    const auto is_hidden = [&name = variable.text](const Node& parameter) { return parameter.text == name; };
    if (std::ranges::any_of(program.kernel.parameters, is_hidden)) continue;
    const bool is_given = !kernel.spec["symbols"][variable.text].is_null();
    program.holders.push_back({symbol, variable.type, !variable.children.empty() && !is_given});
    if (program.holders.back().has_value) {
      program.globals.push_back(std::move(variable));
    } else {
      add_inputs(program, variable.text, variable.type, 0);
    }
  }
  return program;
}

}  // namespace haloconv::sweep
