#pragma once

#include <algorithm>

#include "core/convolution.hpp"

// Which products make up one element of a convolution's output. Only the references use this.
namespace haloconv::cpu {

// Elements of a tensor that lie `step` apart along one axis.
struct Line {
  core::Position first;
  int axis;
  core::Index step = 1;
};

namespace terms {

using core::Axes;
using core::Convolution;
using core::Index;

constexpr core::Position position(Index outer, Index channel, const Axes& at) {
  return {outer, channel, at[0], at[1], at[2]};
}

struct Range {
  Index begin, end;
};

// The i in [0, count) for which i * step + shift lies in [0, size).
inline Range inside(Index count, Index step, Index shift, Index size) {
  return {std::max<Index>(0, -core::floor_div(shift, step)),
          std::min(count, core::floor_div(size - 1 - shift, step) + 1)};
}

template <class Visit>
void for_each(const std::array<Range, 3>& box, Visit visit) {
  for (Index d = box[0].begin; d < box[0].end; ++d) {
    for (Index h = box[1].begin; h < box[1].end; ++h) {
      for (Index w = box[2].begin; w < box[2].end; ++w) visit(Axes{d, h, w});
    }
  }
}

inline Axes x_position(const Convolution& conv, const Axes& out, const Axes& tap) {
  Axes at{};
  for (int a = 0; a < 3; ++a) at[a] = out[a] * conv.stride[a] - conv.pad[a] + tap[a] * conv.dilation[a];
  return at;
}

template <class Visit>
void forward(const Convolution& conv, Index n, Index k, const Axes& out, const Visit& visit) {
  const Index first_c = k / conv.k_per_group() * conv.c_per_group();
  std::array<Range, 3> taps{};
  for (int a = 0; a < 3; ++a) {
    taps[a] = inside(conv.filter()[a], conv.dilation[a], out[a] * conv.stride[a] - conv.pad[a], conv.x.spatial()[a]);
  }
  for_each(taps, [&](const Axes& tap) {
    visit({position(n, first_c, x_position(conv, out, tap)), 1}, {position(k, 0, tap), 1}, conv.c_per_group());
  });
}

template <class Visit>
void data_gradient(const Convolution& conv, Index n, Index c, const Axes& at, const Visit& visit) {
  const Index first_k = c / conv.c_per_group() * conv.k_per_group();
  const Axes filter = conv.filter();
  for_each({{{0, filter[0]}, {0, filter[1]}, {0, filter[2]}}}, [&](const Axes& tap) {
    Axes out{};
    for (int a = 0; a < 3; ++a) {
      const Index distance = at[a] + conv.pad[a] - tap[a] * conv.dilation[a];
      out[a] = distance / conv.stride[a];
      if (distance < 0 || distance % conv.stride[a] != 0 || out[a] >= conv.y.spatial()[a]) return;
    }
    visit({position(n, first_k, out), 1}, {position(first_k, c % conv.c_per_group(), tap), 0}, conv.k_per_group());
  });
}

template <class Visit>
void weight_gradient(const Convolution& conv, Index k, Index c, const Axes& tap, const Visit& visit) {
  const Index channel = k / conv.k_per_group() * conv.c_per_group() + c;
  std::array<Range, 3> outs{};
  for (int a = 0; a < 3; ++a) {
    outs[a] = inside(conv.y.spatial()[a], conv.stride[a], tap[a] * conv.dilation[a] - conv.pad[a], conv.x.spatial()[a]);
  }
  const Index row = outs[2].end - outs[2].begin;
  if (row <= 0) return;
  outs[2].end = outs[2].begin + 1;
  const Index x_step = row > 1 ? conv.stride[2] : 0;
  for (Index n = 0; n < conv.batch(); ++n) {
    for_each(outs, [&](const Axes& out) {
      visit({position(n, channel, x_position(conv, out, tap)), 4, x_step}, {position(n, k, out), 4}, row);
    });
  }
}

}  // namespace terms

// Calls visit(image, other, count) on lines of the two operands, which have the roles of core::Buffers. The element
// is the sum of the lines' inner products. Not for the bias gradient.
template <class Visit>
void for_each_line(const core::Convolution& conv, const core::Position& element, const Visit& visit) {
  const core::Axes at{element[2], element[3], element[4]};
  switch (conv.pass) {
    case core::Pass::forward: return terms::forward(conv, element[0], element[1], at, visit);
    case core::Pass::data_gradient: return terms::data_gradient(conv, element[0], element[1], at, visit);
    default: return terms::weight_gradient(conv, element[0], element[1], at, visit);
  }
}

}  // namespace haloconv::cpu
