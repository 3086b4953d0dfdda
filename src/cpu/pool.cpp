#include "cpu/pool.hpp"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace haloconv::cpu {
namespace {

using core::Index;
using core::Pool;

struct Window {
  std::vector<Index> pixels;  // Of the input, in order.
  double count = 1;

  Window(const Pool& pool, const core::Axes& output, Index number) : pixels{0} {
    const core::Axes at{number / output[2] / output[1], number / output[2] % output[1], number % output[2]};
    for (int axis = 0; axis < 3; ++axis) {
      const Index size = pool.input[axis], pad = pool.pad[axis], start = at[axis] * pool.stride[axis] - pad;
      const Index end = std::min(start + pool.window[axis], size + pad);
      const Index first = std::max<Index>(start, 0), last = std::min(end, size);
      count *= static_cast<double>(pool.counts_padding ? end - start : last - first);
      for (const Index outer : std::exchange(pixels, {})) {
        for (Index position = first; position < last; ++position) pixels.push_back(outer * size + position);
      }
    }
  }
};

// x(pixel) reads one channel's image.
template <class Image>
Index largest(const Window& window, const Image& x) {
  Index best = window.pixels[0];
  for (const Index pixel : window.pixels) best = x(pixel) > x(best) || std::isnan(x(pixel)) ? pixel : best;
  return best;
}

}  // namespace

void pool(const Pool& pool, const void* from, void* to, std::int64_t* indices) {
  const core::View x = pool.view(core::Tensor::x), y = pool.view(core::Tensor::y);
  const Index images = pool.n * pool.c;
  for (Index image = 0; image < images; ++image) {
    const auto offset = [&](const core::View& view, Index pixel) {
      return image / pool.c * view.strides[0] + image % pool.c * view.strides[1] + pixel * view.strides[4];
    };
    const auto input = [&](Index pixel) { return load_element(pool.dtype, from, offset(x, pixel)); };
    std::vector<double> gradient(pool.gradient ? x.elements() / images : 0);
    for (Index number = 0; number < y.elements() / images; ++number) {
      const Window window(pool, pool.output(), number);
      const Index at = offset(y, number);
      if (pool.gradient) {
        const double share = load_element(pool.dtype, from, at) / (pool.is_max ? 1 : window.count);
        for (const Index pixel : window.pixels) gradient[pixel] += !pool.is_max || indices[at] == pixel ? share : 0;
      } else if (pool.is_max) {
        store_element(pool.dtype, to, at, input(indices[at] = largest(window, input)));
      } else {
        double sum = 0;
        for (const Index pixel : window.pixels) sum += input(pixel);
        store_element(pool.dtype, to, at, sum / window.count);
      }
    }
    for (Index pixel = 0; pixel < std::ssize(gradient); ++pixel)
      store_element(pool.dtype, to, offset(x, pixel), gradient[pixel]);
  }
}

}  // namespace haloconv::cpu
