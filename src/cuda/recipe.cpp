#include "cuda/recipe.hpp"

#include <fmt/core.h>

namespace haloconv::cuda {

Kernel& Kernel::with_type(const std::string& member, std::string_view type) {
  spec += fmt::format("  using {} = {};\n", member, type);
  return *this;
}

Kernel& Kernel::with(const std::string& member, core::Index value) {
  spec += fmt::format("  static constexpr int {} = {};\n", member, value);
  return *this;
}

std::string Kernel::entry() const {
  std::string symbol = "haloconv_" + name;
  for (auto at = symbol.find("::"); at != std::string::npos; at = symbol.find("::")) symbol.replace(at, 2, "_");
  return symbol;
}

std::string Kernel::source() const {
  return fmt::format(
      "#include \"{}\"\n"
      "namespace haloconv::kernels {{\n"
      "struct Spec {{\n{}}};\n"
      "}}\n"
      "HALOCONV_ENTRY({}, haloconv::kernels::{}<haloconv::kernels::Spec>)\n",
      header, spec, entry(), name);
}

}  // namespace haloconv::cuda
