#include "cudnn_shim/cudnn.hpp"

#include <dlfcn.h>

#include <cstdio>
#include <optional>

#include "platform/libraries.hpp"

namespace haloconv::cudnn {
namespace {

std::optional<Library> bind_all(void* scope) {
  Library library;
#define HALOCONV_BIND(name, Result, parameters)                                 \
  library.name = reinterpret_cast<decltype(library.name)>(dlsym(scope, #name)); \
  if (library.name == nullptr) return std::nullopt;
  HALOCONV_CUDNN_FUNCTIONS(HALOCONV_BIND)
#undef HALOCONV_BIND
  return library;
}

std::optional<Library> find() {
  if (auto next = bind_all(RTLD_NEXT)) return next;
  // A plug-in or a Python extension brings its cuDNN privately, where RTLD_NEXT does not look.
  for (const std::string& name : platform::library_candidates("cudnn", {9, 8})) {
    void* loaded = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (loaded == nullptr) continue;
    if (auto library = bind_all(loaded)) return library;
  }
  std::fputs("haloconv: libhaloconv_cudnn.so was called, but the program has not loaded cuDNN 8 or 9\n", stderr);
  return std::nullopt;
}

}  // namespace

const Library* real() {
  static const std::optional<Library> library = find();
  return library ? &*library : nullptr;
}

}  // namespace haloconv::cudnn
