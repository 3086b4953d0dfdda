#pragma once

#include <vector>

#ifdef WITH_GPU
#define THREADS 128
#endif

struct Size {
  int width, height;
};

inline std::vector<int> sides_of(Size size) { return {size.width, size.height}; }

__device__ inline bool inside(int x, int y, Size size) { return x < size.width && y < size.height; }
