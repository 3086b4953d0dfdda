#include "core/overlap.hpp"

#include <algorithm>
#include <numeric>

namespace haloconv::core {
namespace {

// The sums of step * count over some terms, each count going from 0 to its term's `most`.
class Sums {
 public:
  void add(Index step, Index most) {
    if (step == 0 || most == 0) return;
    int at = size_++;
    for (; at > 0 && terms_[at - 1].step > step; --at) terms_[at] = terms_[at - 1];
    terms_[at] = {step, most};
  }

  Overlap contain(Index target) {
    merge_terms();
    const bool found = search(size_, target);
    return found ? Overlap::yes : steps_left_ < 0 ? Overlap::undecided : Overlap::no;
  }

 private:
  struct Term {
    Index step, most;
    Index reach, divisor;  // The largest sum of the terms before this one, and the gcd of their steps.
  };

  // A term that fills the gaps between the multiples of a larger step absorbs that step's term.
  void merge_terms() {
    int kept = 0;
    for (int at = 0; at < size_; ++at) {
      const Term term = terms_[at];
      auto* const filler = std::find_if(terms_.begin(), terms_.begin() + kept, [&](const Term& smaller) {
        return term.step % smaller.step == 0 && term.step / smaller.step <= smaller.most + 1;
      });
      if (filler == terms_.begin() + kept) {
        terms_[kept++] = term;
      } else {
        filler->most += term.step / filler->step * term.most;
      }
    }
    size_ = kept;
    for (int at = 1; at < size_; ++at) {
      const Term& before = terms_[at - 1];
      terms_[at].reach = before.reach + before.step * before.most;
      terms_[at].divisor = std::gcd(before.divisor, before.step);
    }
  }

  bool search(int terms, Index target) {
    if (terms == 0 || target < 0) return target == 0;
    const Term& term = terms_[terms - 1];
    if (target % std::gcd(term.divisor, term.step) != 0) return false;
    const Index least = ceil_div(std::max<Index>(target - term.reach, 0), term.step);
    for (Index count = std::min(term.most, target / term.step); count >= least && --steps_left_ >= 0; --count) {
      if (search(terms - 1, target - count * term.step)) return true;
    }
    return false;
  }

  std::array<Term, 10> terms_{};  // By rising step.
  int size_ = 0;
  int steps_left_ = 1 << 20;
};

}  // namespace

// Two positions meet if a non-zero difference of them has offset 0. Take `lead` as the first axis where they differ:
// the difference is 1 to size - 1 there, and -(size - 1) to size - 1 on later axes.
Overlap self_overlap(const View& view) {
  if (view.elements() == 0) return Overlap::no;
  for (int lead = 0; lead < 5; ++lead) {
    if (view.sizes[lead] == 1) continue;
    Sums sums;
    sums.add(view.strides[lead], view.sizes[lead] - 2);
    Index target = -view.strides[lead];
    for (int axis = lead + 1; axis < 5; ++axis) {
      sums.add(view.strides[axis], 2 * (view.sizes[axis] - 1));
      target += view.strides[axis] * (view.sizes[axis] - 1);
    }
    if (const Overlap answer = sums.contain(target); answer != Overlap::no) return answer;
  }
  return Overlap::no;
}

// Counting `second` back from its last element makes every term positive.
Overlap overlap(const View& first, const View& second, Index offset) {
  if (first.elements() == 0 || second.elements() == 0) return Overlap::no;
  if (offset >= first.span() || offset <= -second.span()) return Overlap::no;
  Sums sums;
  for (int axis = 0; axis < 5; ++axis) {
    sums.add(first.strides[axis], first.sizes[axis] - 1);
    sums.add(second.strides[axis], second.sizes[axis] - 1);
  }
  return sums.contain(offset + second.span() - 1);
}

}  // namespace haloconv::core
