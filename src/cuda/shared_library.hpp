#pragma once

#include <dlfcn.h>

#include <string>

namespace haloconv::cuda {

// A library opened at run time. It stays open: CUDA's libraries do not survive being unloaded.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& name) : handle_(dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
    if (handle_ == nullptr) error_ = dlerror();
  }

  template <class Function>
  void bind(Function*& function, const char* symbol) {
    function = handle_ != nullptr ? reinterpret_cast<Function*>(dlsym(handle_, symbol)) : nullptr;
    if (function == nullptr && error_.empty()) error_ = std::string("it has no function ") + symbol;
  }

  bool is_open() const { return handle_ != nullptr; }
  // The first thing that went wrong, or empty.
  const std::string& error() const { return error_; }

 private:
  void* handle_;
  std::string error_;
};

// The file from which a loaded function came.
template <class Function>
std::string file_of(Function* function) {
  Dl_info info{};
  return dladdr(reinterpret_cast<void*>(function), &info) != 0 ? info.dli_fname : "";
}

}  // namespace haloconv::cuda
