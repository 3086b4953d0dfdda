#pragma once

#include <cstddef>
#include <cstdint>

// The part of XLA's stable binary interface for custom calls that the handlers use, so that they build without XLA.
// tests/python/test_jax.py compares it with the header that jaxlib ships.
namespace haloconv::xla {

inline constexpr int kMajorVersion = 0, kMinorVersion = 3;
inline constexpr int kMetadataExtension = 1, kInternalError = 13;

struct Error;
struct Context;

struct Extension {
  std::size_t struct_size;
  int type;
  Extension* next;
};

struct Version {
  std::size_t struct_size;
  Extension* extension_start;
  int major_version, minor_version;
};

struct Metadata {
  std::size_t struct_size;
  Version api_version;
  std::uint32_t traits;
};

struct MetadataExtension {
  Extension extension_base;
  Metadata* metadata;
};

struct NewError {
  std::size_t struct_size;
  Extension* extension_start;
  const char* message;
  int errc;
};

template <class Answer>
struct Query {
  std::size_t struct_size = sizeof(Query);
  Extension* extension_start = nullptr;
  Context* ctx = nullptr;
  Answer answer{};
};

struct Api {
  std::size_t struct_size;
  Extension* extension_start;
  Version api_version;
  const void* internal_api;
  Error* (*create_error)(NewError*);
  void* before_stream[3];
  Error* (*get_stream)(Query<void*>*);
  void* before_device[12];
  Error* (*get_device)(Query<std::int32_t>*);
};

struct Buffer {
  std::size_t struct_size;
  Extension* extension_start;
  int dtype;
  void* data;
  std::int64_t rank;
  std::int64_t* dims;
};

struct Buffers {
  std::size_t struct_size;
  Extension* extension_start;
  std::int64_t size;
  int* types;
  Buffer** buffers;
};

struct Text {
  const char* ptr;
  std::size_t len;
};

struct Attributes {
  std::size_t struct_size;
  Extension* extension_start;
  std::int64_t size;
  int* types;
  Text** names;
  void** attrs;
};

struct CallFrame {
  std::size_t struct_size;
  Extension* extension_start;
  const Api* api;
  Context* ctx;
  int stage;
  Buffers args, rets;
  Attributes attrs;
};

}  // namespace haloconv::xla
