#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <vector>

#include "cudnn_shim/backend_names.hpp"

// The part of cuDNN's graph interface that we use. It is what PyTorch calls, and it reaches engines that the older
// interface does not. tests/cudnn_shim compares these declarations with cudnn.h where that is installed.
namespace haloconv::cudnn::backend {

// X(function, result, parameters)
#define HALOCONV_CUDNN_BACKEND_FUNCTIONS(X)                                               \
  X(cudnnCreate, int, (void**))                                                           \
  X(cudnnDestroy, int, (void*))                                                           \
  X(cudnnSetStream, int, (void*, void*))                                                  \
  X(cudnnBackendCreateDescriptor, int, (int, void**))                                     \
  X(cudnnBackendDestroyDescriptor, int, (void*))                                          \
  X(cudnnBackendSetAttribute, int, (void*, int, int, std::int64_t, const void*))          \
  X(cudnnBackendGetAttribute, int, (void*, int, int, std::int64_t, std::int64_t*, void*)) \
  X(cudnnBackendFinalize, int, (void*))                                                   \
  X(cudnnBackendExecute, int, (void*, void*, void*))

struct Library {
#define HALOCONV_MEMBER(name, Result, parameters) Result(*name) parameters = nullptr;  // NOLINT(*-parentheses)
  HALOCONV_CUDNN_BACKEND_FUNCTIONS(HALOCONV_MEMBER)
#undef HALOCONV_MEMBER
};

// Null if none is installed.
const Library* library();

struct Refusal : std::runtime_error {
  using runtime_error::runtime_error;
};
// Throws a Refusal unless the status is success.
void require(int status);

class Descriptor {
 public:
  explicit Descriptor(int kind);

  template <class T>
  Descriptor& set(int attribute, int type, const T& value) {
    return set_bytes(attribute, type, 1, &value);
  }
  template <class T>
  Descriptor& set_list(int attribute, int type, std::span<const T> values) {
    return set_bytes(attribute, type, std::ssize(values), values.data());
  }
  // cuDNN may keep a pointer to the part, so this keeps the part.
  Descriptor& set(int attribute, const Descriptor& part);
  Descriptor& finalize();

  template <class T>
  std::vector<T> get(int attribute, int type, std::int64_t most) const {
    std::vector<T> values(most);
    values.resize(get_bytes(attribute, type, most, values.data()));
    return values;
  }
  std::vector<Descriptor> get_parts(int attribute, int kind, std::int64_t most) const;

  void* handle() const { return handle_.get(); }

 private:
  Descriptor& set_bytes(int attribute, int type, std::int64_t count, const void* values);
  std::int64_t get_bytes(int attribute, int type, std::int64_t most, void* values) const;

  std::vector<Descriptor> parts_;
  std::shared_ptr<void> handle_;
};

}  // namespace haloconv::cudnn::backend
