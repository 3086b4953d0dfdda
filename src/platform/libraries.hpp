#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace haloconv::platform {

// A library opened at run time. It stays open: CUDA's libraries do not survive being unloaded.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& name);

  template <class Function>
  void bind(Function*& function, const char* symbol) {
    function = is_open() ? reinterpret_cast<Function*>(address_of(symbol)) : nullptr;
    if (function == nullptr && error_.empty()) error_.append("it has no function ").append(symbol);
  }

  bool is_open() const { return handle_ != nullptr; }
  // The first thing that went wrong, or empty.
  const std::string& error() const { return error_; }

 private:
  void* address_of(const char* symbol) const;

  void* handle_ = nullptr;
  std::string error_;
};

// The file from which loaded code came, with forward slashes.
std::string file_at(const void* address);

template <class Function>
std::string file_of(Function* function) {
  return file_at(reinterpret_cast<const void*>(function));
}

// The names of NVIDIA's files.
std::string driver_file();
std::string library_file(std::string_view name, int major);
std::string nvrtc_builtins_file(int major, int minor);

// The folders of installed packages: first the running Python's, then those that the environment names.
std::vector<std::string> python_packages();

// Names to open for one of NVIDIA's libraries, such as "nvrtc" in major versions 13 and 12. In order: copies already
// in the process, Python's packages, the toolkit that the environment names, the loader's own search, and toolkits in
// their usual places.
std::vector<std::string> library_candidates(std::string_view name, const std::vector<int>& majors);

}  // namespace haloconv::platform
