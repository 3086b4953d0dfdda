#include "sweep/analysis/program.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace haloconv::sweep {

Program::Program(const Kernel& kernel, std::string_view ptx, const std::vector<std::string>& symbols)
    : kernel(kernel),
      module(ptx::parse(ptx)),
      holders(kernel.holders),
      inputs(kernel.inputs),
      holder_of_variable(module.variables.size(), -1) {
  if (!kernel.unsupplied.empty()) core::refuse("{}", kernel.unsupplied);
  entry_ = std::ranges::find(module.functions, symbols.at(0), &ptx::Function::name) - module.functions.begin();
  if (entry_ == module.functions.size() || entry().code.empty()) core::refuse("the compiler made no code for it");
  const std::vector<int>& parameters = entry().parameters;
  const std::size_t declared = std::ranges::count(holders, "", &Holder::symbol);
  if (declared != parameters.size()) core::refuse("the types of its parameters are not known");
  for (std::size_t at = 0; at < holders.size(); ++at) {
    Holder& holder = holders[at];
    const auto variable =
        at < declared ? module.variables.begin() + parameters[at]
                      : std::ranges::find(module.variables, symbols.at(1 + at - declared), &ptx::Variable::name);
    if (variable == module.variables.end()) continue;
    if (holder.has_value) holder.bytes = variable->bytes;
    if (variable->bytes != holder.bytes) {
      core::refuse("the type of {} is not known", at < declared ? fmt::format("parameter {}", at + 1) : holder.symbol);
    }
    const std::string name = holder.symbol.substr(holder.symbol.rfind(':') + 1);
    holder.has_value &= kernel.spec["symbols"][name].is_null();
    if (!holder.has_value) holder_of_variable[variable - module.variables.begin()] = static_cast<int>(at);
  }
  std::erase_if(inputs, [&](const Input& input) { return holders[input.holder].has_value; });

  for (const ptx::Function& function : module.functions) survey(function);
  if (has(ptx::Op::texture)) core::refuse("it uses a texture, a surface or a tensor map, which a launch cannot supply");
  if (entry().most_threads > 0) most_threads = std::min(most_threads, entry().most_threads);
  for (const ptx::Variable& variable : module.variables) {
    if (variable.space == ptx::Space::shared) shared_bytes += variable.bytes;
    if (variable.space == ptx::Space::local) local_bytes = std::max(local_bytes, variable.bytes);
  }
}

void Program::survey(const ptx::Function& function) {
  const std::int64_t dynamic_shared_memory = ptx::address_of(module, 0);
  for (const ptx::Instruction& instruction : function.code) {
    ops_ |= std::uint64_t{1} << static_cast<int>(instruction.op);
    for (const ptx::Operand& operand : instruction.operands) {
      if (operand.reg >= 0 && operand.reg < ptx::kLane) builtins_ |= std::uint64_t{1} << operand.reg;
      if (operand.reg == ptx::kLane || operand.reg == ptx::kWarp) builtins_ |= 1 << ptx::kThreadIndex;
      has_dynamic_shared_memory |= operand.is_address && operand.constant >> 24 == dynamic_shared_memory >> 24;
    }
  }
}

bool Program::mentions_prefix(std::string_view prefix) const {
  const auto word = std::ranges::lower_bound(kernel.words, prefix, std::less<>());
  return word != kernel.words.end() && word->starts_with(prefix);
}

}  // namespace haloconv::sweep
