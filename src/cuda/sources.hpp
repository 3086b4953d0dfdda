#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cuda/nvrtc.hpp"

namespace haloconv::cuda {

// Headers that include one another by their full names, each scanned and hashed once.
class SourceTree {
 public:
  explicit SourceTree(std::span<const Header> headers);

  struct Closure {
    std::vector<Header> headers;
    std::string digest;  // Of the source and those headers, and of nothing else in the tree.
  };
  // All that a source includes, directly or not. It follows both sides of an #if.
  Closure closure(std::string_view source) const;

 private:
  struct File {
    std::string_view text;
    std::string digest;
    std::vector<std::string_view> includes;
  };
  std::map<std::string_view, File> files_;
};

// The files under kernels/.
const SourceTree& kernel_sources();

}  // namespace haloconv::cuda
