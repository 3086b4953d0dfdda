#pragma once

#include "core/error.hpp"

namespace haloconv::sweep {

// Bounds a recursion that follows the input, which could otherwise overflow the stack.
class Nesting {
 public:
  static constexpr int kLimit = 200;

  explicit Nesting(int& depth) : depth_(depth) {
    if (depth_ >= kLimit) core::refuse("the text is nested more than {} deep", kLimit);
    ++depth_;
  }
  ~Nesting() { --depth_; }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;

 private:
  int& depth_;
};

}  // namespace haloconv::sweep
