#include "support/array.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "core/device.hpp"
#include "core/overlap.hpp"
#include "cpu/thread_pool.hpp"

namespace haloconv::testing {
namespace {

using core::Index;

constexpr std::size_t kGuardBytes = 4096, kWidestAlignment = 256;
constexpr std::byte kPoison{0xff};

void require_poison(const GuardedBytes& bytes, const std::byte* begin, const std::byte* end, const char* where) {
  const std::byte* changed = std::find_if(begin, end, [](std::byte value) { return value != kPoison; });
  if (changed == end) return;
  throw std::runtime_error(fmt::format("byte {} of {}, which has {}, lies {} and was written", changed - bytes.data(),
                                       bytes.name(), bytes.size(), where));
}

}  // namespace

GuardedBytes::GuardedBytes(std::string name, std::size_t size, std::size_t alignment)
    : name_(std::move(name)), storage_(size + 2 * kGuardBytes + 2 * kWidestAlignment, kPoison), size_(size) {
  whole_ = std::span(storage_).subspan(-reinterpret_cast<std::uintptr_t>(storage_.data()) % kWidestAlignment);
  data_ = whole_.data() + kGuardBytes + alignment % kWidestAlignment;
}

void GuardedBytes::poison() { std::memset(data_, std::to_integer<int>(kPoison), size_); }

void GuardedBytes::check_guards() const {
  require_poison(*this, whole_.data(), data_, "in a guard zone");
  require_poison(*this, data_ + size_, whole_.data() + whole_.size(), "in a guard zone");
}

Array::Array(std::string name, core::DType type, const core::View& view, std::size_t alignment)
    : GuardedBytes(std::move(name), view.span() * size_of(type), alignment), type_(type), view_(view) {}

Index Array::offset_of(const Position& position) const {
  return std::inner_product(position.begin(), position.end(), view_.strides.begin(), Index{0});
}

void Array::for_each(const std::function<void(const Position&, int)>& visit) const {
  // In the order of memory, which large arrays need.
  std::array axes{4, 3, 2, 1, 0};
  std::ranges::stable_sort(axes, {}, [&](int axis) { return view_.strides[axis]; });
  // Positions that share an element must not write it at once.
  const int threads = self_overlap(view_) == core::Overlap::no ? core::this_cpu().threads : 1;
  const Index elements = view_.elements(), per_task = std::max<Index>(256, elements / (8 * threads));
  cpu::reserve_threads(threads);
  cpu::parallel_for(core::ceil_div(elements, per_task), threads, [&](Index task, int slot) {
    Position position{};
    Index rest = task * per_task;
    for (const int axis : axes) position[axis] = std::exchange(rest, rest / view_.sizes[axis]) % view_.sizes[axis];
    for (Index left = std::min(per_task, elements - task * per_task); left > 0; --left) {
      visit(position, slot);
      for (const int axis : axes) {
        if (++position[axis] < view_.sizes[axis]) break;
        position[axis] = 0;
      }
    }
  });
}

void Array::fill(const std::function<double(Index)>& value) {
  for_each([&](const Position& position, int) {
    const Index offset = offset_of(position);
    core::store_element(type_, data(), offset, value(offset));
  });
}

void Array::check_gaps() const {
  if (view_.span() == view_.elements()) return;
  const Index element_bytes = size_of(type_);
  std::vector<char> used(view_.span());
  for_each([&](const Position& position, int) { used[offset_of(position)] = 1; });
  for (Index offset = 0; offset < view_.span(); ++offset) {
    const std::byte* element = data() + offset * element_bytes;
    if (used[offset] == 0) require_poison(*this, element, element + element_bytes, "between its elements");
  }
}

}  // namespace haloconv::testing
