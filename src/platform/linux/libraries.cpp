#include "platform/libraries.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <glob.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>

namespace haloconv::platform {
namespace {

using Names = std::vector<std::string>;

void add(Names& names, const std::string& name) {
  if (std::find(names.begin(), names.end(), name) == names.end()) names.push_back(name);
}

Names loaded_files() {
  Names files;
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* list) {
        static_cast<Names*>(list)->emplace_back(info->dlpi_name);
        return 0;
      },
      &files);
  return files;
}

// A path as a pattern that matches only itself.
std::string literal(std::string_view path) {
  std::string pattern;
  for (const char letter : path) {
    if (std::string_view("*?[\\").find(letter) != std::string_view::npos) pattern += '\\';
    pattern += letter;
  }
  return pattern;
}

void add_under(Names& patterns, const char* variable, const char* folder) {
  const char* root = std::getenv(variable);
  if (root != nullptr && *root == '/') add(patterns, literal(root) + folder);
}

void add_matches(Names& names, const std::string& pattern) {
  glob_t found{};
  if (glob(pattern.c_str(), 0, nullptr, &found) == 0) {
    // Backwards, so that cuda-12.8 comes before cuda-12.1.
    for (std::size_t index = found.gl_pathc; index > 0; --index) add(names, found.gl_pathv[index - 1]);
  }
  globfree(&found);
}

// Also matches a copy that a wheel has renamed, such as libnvrtc-672ee683.so.12.
bool is_copy_of(std::string_view path, std::string_view name, int major) {
  std::string_view file = path.substr(path.rfind('/') + 1);
  const std::string stem = fmt::format("lib{}", name);
  if (!file.starts_with(stem)) return false;
  file.remove_prefix(stem.size());
  if (file.starts_with('-')) file.remove_prefix(std::min(file.size(), file.find_first_not_of("0123456789abcdef", 1)));
  return file == ".so" || file.starts_with(fmt::format(".so.{}", major));
}

}  // namespace

SharedLibrary::SharedLibrary(const std::string& name) : handle_(dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
  if (handle_ == nullptr) error_ = dlerror();
}

void* SharedLibrary::address_of(const char* symbol) const { return dlsym(handle_, symbol); }

std::string file_at(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 ? info.dli_fname : "";
}

std::string driver_file() { return "libcuda.so.1"; }

std::string library_file(std::string_view name, int major) { return fmt::format("lib{}.so.{}", name, major); }

std::string nvrtc_builtins_file(int major, int minor) {
  return fmt::format("libnvrtc-builtins.so.{}.{}", major, minor);
}

// A running Python's packages show in the paths of its extension modules, this library among them.
std::vector<std::string> python_packages() {
  Names patterns, folders;
  for (const std::string& file : loaded_files()) {
    for (const std::string_view mark : {"/site-packages/", "/dist-packages/"}) {
      if (const auto at = file.find(mark); at != std::string::npos)
        add(patterns, literal(file.substr(0, at + mark.size() - 1)));
    }
  }
  add_under(patterns, "VIRTUAL_ENV", "/lib/python3*/site-packages");
  add_under(patterns, "CONDA_PREFIX", "/lib/python3*/site-packages");
  add_under(patterns, "HOME", "/.local/lib/python3*/site-packages");
  add(patterns, "/usr/local/lib/python3*/*-packages");
  for (const std::string& pattern : patterns) add_matches(folders, pattern);
  return folders;
}

std::vector<std::string> library_candidates(std::string_view name, const std::vector<int>& majors) {
  Names names;
  for (const std::string& file : loaded_files()) {
    for (const int major : majors) {
      if (is_copy_of(file, name, major)) add(names, file);
    }
  }
  const auto search = [&](const Names& folders) {
    for (const std::string& folder : folders) {
      for (const int major : majors) add_matches(names, folder + "/" + library_file(name, major));
    }
  };
  Names folders;
  for (const std::string& packages : python_packages()) add(folders, literal(packages) + "/nvidia/*/lib");
  add_under(folders, "CONDA_PREFIX", "/lib");
  add_under(folders, "CUDA_HOME", "/lib*");
  add_under(folders, "CUDA_PATH", "/lib*");
  search(folders);
  for (const int major : majors) add(names, library_file(name, major));
  search({"/usr/local/cuda/lib*", "/usr/local/cuda-*/lib*", "/opt/cuda/lib*"});
  return names;
}

}  // namespace haloconv::platform
