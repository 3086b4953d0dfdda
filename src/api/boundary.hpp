#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <new>

#include "core/error.hpp"
#include "cpu/thread_pool.hpp"
#include "haloconv/haloconv.h"

// What every function of the C interface does: it stops exceptions, and trusts no struct's size or enum's value.
namespace haloconv::api {

// Of fixed size, so that running out of memory can be reported too.
inline thread_local char last_error[4096];

inline haloconv_status record(haloconv_status status, const char* message) noexcept {
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return status;
}

template <class Body>
haloconv_status guarded(const Body& body) noexcept {
  try {
    body();
    return HALOCONV_OK;
  } catch (const core::Error& error) {
    return record(static_cast<haloconv_status>(error.failure()), error.what());
  } catch (const cpu::Interrupted& error) {
    return record(HALOCONV_INTERRUPTED, error.what());
  } catch (const std::bad_alloc&) {
    return record(HALOCONV_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return record(HALOCONV_INTERNAL_ERROR, error.what());
  } catch (...) {
    return record(HALOCONV_INTERNAL_ERROR, "an unknown exception was thrown");
  }
}

// That of release 0.1.0. Later fields are off at zero.
template <class Struct>
constexpr std::size_t kFirstSize = sizeof(Struct);
template <>
inline constexpr std::size_t kFirstSize<haloconv_problem> = offsetof(haloconv_problem, fp8);
template <>
inline constexpr std::size_t kFirstSize<haloconv_arguments> = offsetof(haloconv_arguments, x_scale);

// `name` is that of the type, without haloconv_.
template <class Struct>
std::size_t checked_size(std::string_view name, const Struct* given) {
  constexpr std::size_t kLargestSize = 4096;
  const std::string_view argument = name.substr(name.rfind('_') + 1);
  if (given == nullptr) core::refuse("{} is null: it must point to a haloconv_{}", argument, name);
  const bool is_first = given->struct_size == kFirstSize<Struct>;
  if (!is_first && (given->struct_size < sizeof(Struct) || given->struct_size > kLargestSize)) {
    core::refuse("{}->struct_size is {}: it must be sizeof(haloconv_{}), which is {} in this release", argument,
                 given->struct_size, name, sizeof(Struct));
  }
  return given->struct_size;
}

// A newer caller is served unless it uses a field that we lack.
template <class Struct>
Struct in_this_release(std::string_view name, const Struct* given) {
  const std::size_t size = checked_size(name, given);
  const auto* bytes = reinterpret_cast<const char*>(given);
  const std::size_t known = std::min(size, sizeof(Struct));
  if (std::any_of(bytes + known, bytes + size, [](char byte) { return byte != 0; })) {
    core::refuse("{}->struct_size is {}: haloconv {} knows the first {} bytes, and newer fields must be zero",
                 name.substr(name.rfind('_') + 1), size, HALOCONV_VERSION, sizeof(Struct));
  }
  Struct copy{};
  std::memcpy(&copy, given, known);
  return copy;
}

template <class Enum>
Enum enumerator(std::string_view name, std::int64_t value, Enum last) {
  if (value < 0 || value > static_cast<int>(last)) {
    core::refuse("{} is {}: it must be from 0 to {}", name, value, static_cast<int>(last));
  }
  return static_cast<Enum>(value);
}

}  // namespace haloconv::api
