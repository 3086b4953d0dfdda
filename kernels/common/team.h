#pragma once

namespace haloconv::kernels {

// A block as `count` teams of `size` threads, both powers of two. Each team makes one sum.
struct Teams {
  int count, size;
  int interleaved;  // Whether adjacent threads are in adjacent teams, and not in the same one.
};

}  // namespace haloconv::kernels
