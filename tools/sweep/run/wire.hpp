#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "core/error.hpp"

// Messages between this program and its workers, which are the same executable. They are never stored.
namespace haloconv::sweep {

class Packer {
 public:
  void operator()(const auto&... values) { (put(values), ...); }
  std::string bytes;

 private:
  void put(const std::string& text) {
    put(text.size());
    bytes += text;
  }
  template <class T>
  void put(const std::vector<T>& items) {
    put(items.size());
    for (const T& item : items) put(item);
  }
  template <class T>
  void put(const T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      const_cast<T&>(value).fields(*this);
    }
  }
};

class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : rest_(bytes) {}
  void operator()(auto&... values) { (get(values), ...); }

  template <class T>
  T next() {
    T value{};
    get(value);
    return value;
  }

 private:
  std::string_view take(std::size_t size) {
    if (size > rest_.size()) core::fail(core::Failure::internal, "a worker's message is cut short");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }
  void get(std::string& text) { text = take(next<std::size_t>()); }
  template <class T>
  void get(std::vector<T>& items) {
    for (auto count = next<std::size_t>(); count > 0; --count) items.push_back(next<T>());
  }
  template <class T>
  void get(T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      std::memcpy(&value, take(sizeof value).data(), sizeof value);
    } else {
      value.fields(*this);
    }
  }

  std::string_view rest_;
};

std::string pack(const auto&... values) {
  Packer packer;
  packer(values...);
  return std::move(packer.bytes);
}

}  // namespace haloconv::sweep
