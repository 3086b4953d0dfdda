#include "cpu/tiled/mover.hpp"

#include <algorithm>

#include "cpu/vector_set.hpp"

namespace haloconv::cpu {
namespace {

using vector::Loop;

// Loops in the order of the user's memory, innermost first, with no more of them than it takes.
class Nest {
 public:
  static constexpr int kInner = 3;  // These are the copy kernel's.

  void add(Loop loop) {
    if (loop.count == 1) return;
    // Unsigned, so that a stride of 0 goes last.
    const auto rank = [](const Loop& of) { return static_cast<std::uint64_t>(of.user - 1); };
    int at = size_++;
    for (; at > 0 && rank(loops_[at - 1]) > rank(loop); --at) loops_[at] = loops_[at - 1];
    loops_[at] = loop;
  }

  // Calls visit(inner loops, user offset, staged offset).
  template <class Visit>
  void run(Index user, Index staged, Visit visit) {
    merge_adjacent();
    arrange_inner();
    std::array<Index, kMost> position{};
    while (true) {
      visit(loops_.data(), user, staged);
      int level = kInner;
      for (; level < size_ && ++position[level] == loops_[level].count; ++level) {
        position[level] = 0;
        user -= (loops_[level].count - 1) * loops_[level].user;
        staged -= (loops_[level].count - 1) * loops_[level].staged;
      }
      if (level == size_) return;
      user += loops_[level].user;
      staged += loops_[level].staged;
    }
  }

 private:
  static constexpr int kMost = 7;

  void merge_adjacent() {
    int last = 0;
    for (int i = 1; i < size_; ++i) {
      Loop& inner = loops_[last];
      if (loops_[i].user == inner.user * inner.count && loops_[i].staged == inner.staged * inner.count) {
        inner.count *= loops_[i].count;
      } else {
        loops_[++last] = loops_[i];
      }
    }
    for (size_ = std::min(size_, last + 1); size_ < kInner; ++size_) loops_[size_] = {1, 0, 0};
  }

  void arrange_inner() {
    const auto begin = loops_.begin(), end = begin + size_;
    const auto bring = [&](auto loop, int level) { std::rotate(begin + level, loop, loop + 1); };
    const auto contiguous = std::find_if(begin + 1, end, [](const Loop& loop) { return loop.staged == 1; });
    if (loops_[0].staged != 1 && contiguous != end) bring(contiguous, 1);
    // Too little work would not pay for the call.
    if (loops_[0].count * loops_[1].count * loops_[2].count < 256) {
      bring(std::max_element(begin + 2, end, [](const Loop& a, const Loop& b) { return a.count < b.count; }), 2);
    }
  }

  std::array<Loop, kMost> loops_{};
  int size_ = 0;
};

}  // namespace

Mover::Mover(core::VectorSet vectors, core::DType type, Index groups_per_unit)
    : copier_(copier_of(vectors, type)),
      user_bytes_(core::size_of(type)),
      staged_bytes_(std::max<Index>(user_bytes_, sizeof(float))),
      groups_per_unit_(groups_per_unit) {}

template <class Visit>
void Mover::for_each_part(const Region& region, const Layout& layout, Visit visit) const {
  if (std::ranges::min(region.count) <= 0) return;
  const auto visit_units = [&](Index first_unit, Index units, Index groups) {
    if (units == 0 || groups == 0) return;
    const Index group_stride = region.strides[kGroupDim];
    Nest nest;
    nest.add({groups, group_stride, 1});
    if (units > 1) nest.add({units, groups * group_stride, layout.strides[kGroupDim]});
    for (int dim = kChannelDim; dim <= kWidthDim; ++dim) {
      nest.add({region.count[dim], region.strides[dim], layout.strides[dim]});
    }
    nest.run(region.offset + first_unit * groups_per_unit_ * group_stride, first_unit * layout.strides[kGroupDim],
             visit);
  };
  const Index whole_units = region.count[kGroupDim] / groups_per_unit_;
  visit_units(0, whole_units, groups_per_unit_);
  visit_units(whole_units, 1, region.count[kGroupDim] % groups_per_unit_);
}

void Mover::load(const void* tensor, const Region& region, const Layout& layout, std::byte* staged) const {
  for_each_part(region, layout, [&](const Loop* loops, Index user_offset, Index staged_offset) {
    copier_.load(loops, static_cast<const std::byte*>(tensor) + user_offset * user_bytes_,
                 staged + staged_offset * staged_bytes_);
  });
}

void Mover::store(const std::byte* staged, const Layout& layout, const Region& region, void* tensor) const {
  for_each_part(region, layout, [&](const Loop* loops, Index user_offset, Index staged_offset) {
    copier_.store(loops, staged + staged_offset * staged_bytes_,
                  static_cast<std::byte*>(tensor) + user_offset * user_bytes_);
  });
}

}  // namespace haloconv::cpu
