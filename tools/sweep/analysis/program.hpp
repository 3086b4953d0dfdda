#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sweep/ptx/module.hpp"
#include "sweep/source/kernel.hpp"

namespace haloconv::sweep {

// A kernel's compiled code, tied to the inputs that its source declares.
class Program {
 public:
  // `symbols` are the compiler's names for the kernel, then for each holder that is a variable. Refuses a kernel that
  // takes something which no launch here could supply.
  Program(const Kernel& kernel, std::string_view ptx, const std::vector<std::string>& symbols);

  const ptx::Function& entry() const { return module.functions[entry_]; }
  bool reads(ptx::Builtin builtin, int axis) const { return (builtins_ >> (builtin + axis) & 1) != 0; }
  bool reads(ptx::Builtin builtin) const { return (builtins_ >> builtin & 7) != 0; }
  bool has(ptx::Op op) const { return (ops_ >> static_cast<int>(op) & 1) != 0; }
  bool has_shared_memory() const { return module.shared.size() > 1 || has_dynamic_shared_memory; }
  bool mentions_prefix(std::string_view prefix) const;

  const Kernel& kernel;
  ptx::Module module;
  std::vector<Holder> holders;
  std::vector<Input> inputs;
  std::vector<int> holder_of_variable;  // Or -1.
  std::int64_t most_threads = kMostThreadsInBlock;
  std::int64_t shared_bytes = 0, local_bytes = 0;
  bool has_dynamic_shared_memory = false;

 private:
  void survey(const ptx::Function& function);

  std::size_t entry_ = 0;
  std::uint64_t builtins_ = 0, ops_ = 0;
};

}  // namespace haloconv::sweep
