#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/problem.hpp"

namespace haloconv::testing {

using core::Position;

// Memory between two guard zones, at an address that has the given alignment and no more. Every byte starts as 0xff,
// which is NaN in every type.
class GuardedBytes {
 public:
  GuardedBytes(std::string name, std::size_t size, std::size_t alignment);
  GuardedBytes(const GuardedBytes&) = delete;
  GuardedBytes& operator=(const GuardedBytes&) = delete;

  const std::string& name() const { return name_; }
  std::byte* data() { return data_; }
  const std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }
  // Starts at a multiple of 256, as memory on a GPU does.
  std::span<std::byte> with_guards() { return whole_; }

  void poison();
  // Throws if a guard zone has changed.
  void check_guards() const;

 private:
  std::string name_;
  std::vector<std::byte> storage_;
  std::span<std::byte> whole_;
  std::byte* data_;
  std::size_t size_;
};

class Array : public GuardedBytes {
 public:
  Array(std::string name, core::DType type, const core::View& view, std::size_t alignment);

  const core::View& view() const { return view_; }
  core::Index offset_of(const Position& position) const;
  double get(const Position& position) const { return core::load_element(type_, data(), offset_of(position)); }
  void set(const Position& position, double value) { core::store_element(type_, data(), offset_of(position), value); }

  // Both use all cores. `slot` is below core::this_cpu().threads, and differs between calls that overlap.
  void for_each(const std::function<void(const Position&, int slot)>& visit) const;
  void fill(const std::function<double(core::Index offset)>& value);

  // Throws if memory between the elements is no longer as poison() left it.
  void check_gaps() const;

 private:
  core::DType type_;
  core::View view_;
};

}  // namespace haloconv::testing
