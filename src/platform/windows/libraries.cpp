#include "platform/libraries.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "core/text.hpp"
#include "platform/files.hpp"
#include "platform/system.hpp"
#include "platform/windows/win32.hpp"

// After windows.h, which it needs.
#include <psapi.h>

namespace haloconv::platform {
namespace {

namespace fs = std::filesystem;

using Names = std::vector<std::string>;

std::string file_of_module(HMODULE module) {
  std::wstring path(UNICODE_STRING_MAX_CHARS, L'\0');
  path.resize(GetModuleFileNameW(module, path.data(), static_cast<DWORD>(path.size())));
  return to_text(path);
}

Names loaded_files() {
  const std::vector<HMODULE> modules = loaded_modules();
  Names files(modules.size());
  std::ranges::transform(modules, files.begin(), file_of_module);
  return files;
}

// A relative path would let the current folder supply code.
void add_if_present(Names& names, const fs::path& path) {
  std::error_code ignored;
  const std::string name = to_text(path);
  if (path.is_absolute() && fs::exists(path, ignored) && std::ranges::count(names, name) == 0) names.push_back(name);
}

fs::path under(const char* variable, const char* folder) {
  return to_path(environment(variable).value_or("")) / folder;
}

// Backwards, so that v12.8 comes before v12.1.
std::vector<fs::path> folders_in(const fs::path& parent) {
  std::error_code error;
  std::vector<fs::path> folders;
  for (fs::directory_iterator each(parent, error), end; !error && each != end; each.increment(error))
    folders.push_back(*each);
  std::ranges::sort(folders, std::greater());
  return folders;
}

}  // namespace

std::vector<HMODULE> loaded_modules() {
  std::vector<HMODULE> modules(4096);
  DWORD bytes = 0;
  EnumProcessModules(GetCurrentProcess(), modules.data(), static_cast<DWORD>(modules.size() * sizeof(HMODULE)), &bytes);
  modules.resize(std::min<std::size_t>(modules.size(), bytes / sizeof(HMODULE)));
  return modules;
}

// Neither search looks in the current folder.
SharedLibrary::SharedLibrary(const std::string& name) {
  fs::path path = to_path(name);
  if (path.has_parent_path()) path = fs::absolute(path).make_preferred();
  handle_ =
      LoadLibraryExW(path.c_str(), nullptr,
                     LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | (path.is_absolute() ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0));
  if (handle_ != nullptr) return;
  const std::string cause = std::system_category().message(static_cast<int>(GetLastError()));
  error_ = fmt::format("{}: {}", name, core::trim(cause));
}

void* SharedLibrary::address_of(const char* symbol) const {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), symbol));
}

std::string file_at(const void* address) {
  constexpr DWORD kByAddress = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
  HMODULE module = nullptr;
  return GetModuleHandleExW(kByAddress, static_cast<const wchar_t*>(address), &module) != 0 ? file_of_module(module)
                                                                                            : "";
}

std::string driver_file() { return "nvcuda.dll"; }

std::string library_file(std::string_view name, int major) {
  return fmt::format("{}64_{}{}.dll", name, major, name == "nvrtc" ? "0_0" : "");
}

std::string nvrtc_builtins_file(int major, int minor) { return fmt::format("nvrtc-builtins64_{}{}.dll", major, minor); }

// A running Python's packages show in the paths of its extension modules, this library among them.
std::vector<std::string> python_packages() {
  constexpr std::string_view kMark = "/site-packages";
  Names folders;
  for (const std::string& file : loaded_files()) {
    if (const auto at = file.find(kMark); at != std::string::npos)
      add_if_present(folders, to_path(file.substr(0, at + kMark.size())));
  }
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"})
    add_if_present(folders, under(variable, "Lib/site-packages"));
  return folders;
}

std::vector<std::string> library_candidates(std::string_view name, const std::vector<int>& majors) {
  Names names;
  for (const std::string& file : loaded_files()) {
    const auto is_it = [&](int major) { return core::lower_case(file).ends_with("/" + library_file(name, major)); };
    if (std::ranges::any_of(majors, is_it)) names.push_back(file);
  }
  const auto search = [&](const fs::path& root) {
    for (const char* folder : {"", "bin", "bin/x64", "bin/x86_64"}) {
      for (const int major : majors) add_if_present(names, root / folder / library_file(name, major));
    }
  };
  for (const std::string& folder : python_packages()) {
    const fs::path packages = to_path(folder);
    std::ranges::for_each(folders_in(packages / "nvidia"), search);
    search(packages / "torch/lib");
  }
  for (const fs::path& root : {under("CONDA_PREFIX", "Library"), under("CUDA_HOME", ""), under("CUDA_PATH", "")})
    search(root);
  const std::string path = environment("PATH").value_or("");
  for (const std::string_view folder : core::split(path, ';')) search(to_path(folder));
  std::ranges::for_each(folders_in(under("ProgramFiles", "NVIDIA GPU Computing Toolkit/CUDA")), search);
  return names;
}

}  // namespace haloconv::platform
