#include "platform/cpp_library.hpp"

#include <dlfcn.h>

namespace haloconv::platform {

CppLibrary::CppLibrary(const std::string& path) {
  if (void* const handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD)) modules_.push_back(handle);
}

// The search covers the libraries that it depends on.
void* CppLibrary::find(const std::string& symbol) const {
  return is_loaded() ? dlsym(modules_[0], symbol.c_str()) : nullptr;
}

void call_out(Work work) { work(); }
void call_in(Work work) { work(); }

void delete_theirs(void* memory) { ::operator delete(memory); }

}  // namespace haloconv::platform
