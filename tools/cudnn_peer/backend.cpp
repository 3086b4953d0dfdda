#include "cudnn_peer/backend.hpp"

#include <algorithm>
#include <optional>
#include <string>

#include "platform/libraries.hpp"

namespace haloconv::cudnn::backend {
namespace {

std::optional<Library> find() {
  for (const std::string& name : platform::library_candidates("cudnn", {9})) {
    platform::SharedLibrary file(name);
    Library found;
#define HALOCONV_BIND(name, Result, parameters) file.bind(found.name, #name);
    HALOCONV_CUDNN_BACKEND_FUNCTIONS(HALOCONV_BIND)
#undef HALOCONV_BIND
    if (file.error().empty()) return found;
  }
  return std::nullopt;
}

}  // namespace

const Library* library() {
  static const std::optional<Library> found = find();
  return found ? &*found : nullptr;
}

void require(int status) {
  if (status != 0) throw Refusal("cuDNN gave status " + std::to_string(status));
}

Descriptor::Descriptor(int kind) {
  void* handle = nullptr;
  require(library()->cudnnBackendCreateDescriptor(kind, &handle));
  handle_.reset(handle, library()->cudnnBackendDestroyDescriptor);
}

Descriptor& Descriptor::set(int attribute, const Descriptor& part) {
  parts_.push_back(part);
  return set(attribute, kDescriptorType, part.handle());
}

Descriptor& Descriptor::finalize() {
  require(library()->cudnnBackendFinalize(handle()));
  return *this;
}

std::vector<Descriptor> Descriptor::get_parts(int attribute, int kind, std::int64_t most) const {
  std::vector<Descriptor> parts;
  std::vector<void*> handles;
  while (std::ssize(parts) < most) handles.push_back(parts.emplace_back(kind).handle());
  parts.erase(parts.begin() + get_bytes(attribute, kDescriptorType, most, handles.data()), parts.end());
  for (Descriptor& part : parts) part.parts_.push_back(*this);
  return parts;
}

Descriptor& Descriptor::set_bytes(int attribute, int type, std::int64_t count, const void* values) {
  require(library()->cudnnBackendSetAttribute(handle(), attribute, type, count, values));
  return *this;
}

std::int64_t Descriptor::get_bytes(int attribute, int type, std::int64_t most, void* values) const {
  std::int64_t count = 0;
  require(library()->cudnnBackendGetAttribute(handle(), attribute, type, most, &count, values));
  return std::min(count, most);
}

}  // namespace haloconv::cudnn::backend
