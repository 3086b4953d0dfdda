#include "platform/cpp_library.hpp"

#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <regex>
#include <span>

#include "core/text.hpp"
#include "platform/files.hpp"
#include "platform/libraries.hpp"
#include "platform/windows/win32.hpp"

// After windows.h, which it needs.
#include <dbghelp.h>

namespace haloconv::platform {
namespace {

// The parameters of a declaration, spelt alike whether it comes from GCC's name or from MSVC's.
std::string parameters_of(const std::string& declaration) {
  static const std::regex kOnlyInOne(R"(\b(class|struct|enum|void(?=\))|__ptr64)\b|ull\b| )"), kLong("__int64");
  const std::size_t open = declaration.find('('), close = declaration.rfind(')');
  if (open == std::string::npos) return "";
  const std::string list = declaration.substr(open, close + 1 - open);
  return std::regex_replace(std::regex_replace(list, kLong, "long long"), kOnlyInOne, "");
}

std::string demangled(const std::string& symbol) {
  const std::unique_ptr<char, decltype(&std::free)> text(abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr),
                                                         std::free);
  return text != nullptr ? text.get() : "";
}

std::string undecorated(const char* symbol) {
  static std::mutex dbghelp;  // It serves one thread at a time.
  const std::lock_guard lock(dbghelp);
  std::array<char, 4096> text{};
  UnDecorateSymbolName(symbol, text.data(), text.size(), UNDNAME_COMPLETE);
  return text.data();
}

// How MSVC's names for the overloads of at::cpu::mul begin: "?mul@cpu@at@@".
std::string decorated_prefix(std::string_view declaration) {
  std::string prefix = "@";
  for (const std::string_view part : core::split(declaration.substr(0, declaration.find('(')), ':')) {
    if (!part.empty()) prefix.insert(0, std::string(part) + '@');
  }
  return '?' + prefix;
}

FARPROC find_overload(HMODULE module, const std::string& declaration) {
  ULONG size = 0;
  const auto* const exports = static_cast<const IMAGE_EXPORT_DIRECTORY*>(
      ImageDirectoryEntryToData(module, TRUE, IMAGE_DIRECTORY_ENTRY_EXPORT, &size));
  if (exports == nullptr) return nullptr;
  const char* const base = reinterpret_cast<const char*>(module);
  const std::span names(reinterpret_cast<const DWORD*>(base + exports->AddressOfNames), exports->NumberOfNames);
  const std::string prefix = decorated_prefix(declaration);
  const auto start_of = [&](DWORD name) { return std::string_view(base + name).substr(0, prefix.size()); };
  for (const DWORD name : std::ranges::equal_range(names, std::string_view(prefix), {}, start_of)) {
    if (parameters_of(undecorated(base + name)) == parameters_of(declaration))
      return GetProcAddress(module, base + name);
  }
  return nullptr;
}

}  // namespace

// Windows searches one module at a time, so this lists those in the library's folder and below.
CppLibrary::CppLibrary(const std::string& path) {
  const HMODULE library = GetModuleHandleW(to_path(path).make_preferred().c_str());
  if (library == nullptr) return;
  const std::string own = core::lower_case(file_at(library)), folder = own.substr(0, own.rfind('/') + 1);
  for (const HMODULE module : loaded_modules()) {
    if (core::lower_case(file_at(module)).starts_with(folder)) modules_.push_back(module);
  }
}

void* CppLibrary::find(const std::string& symbol) const {
  for (void* const each : modules_) {
    const auto module = static_cast<HMODULE>(each);
    const FARPROC found =
        symbol.starts_with("_Z") ? find_overload(module, demangled(symbol)) : GetProcAddress(module, symbol.c_str());
    if (found != nullptr) return reinterpret_cast<void*>(found);
  }
  return nullptr;
}

}  // namespace haloconv::platform
