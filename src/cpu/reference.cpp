#include "cpu/reference.hpp"

#include <algorithm>

namespace haloconv::cpu {
namespace {

using core::Axes;
using core::Buffers;
using core::Convolution;
using core::DType;
using core::Index;
using core::View;
using Position = std::array<Index, 5>;

Index offset_of(const View& view, Index outer, Index channel, const Axes& at) {
  const auto& s = view.strides;
  return outer * s[0] + channel * s[1] + at[0] * s[2] + at[1] * s[3] + at[2] * s[4];
}

struct Run {
  const void* base;
  Index first, step;
};

template <class Stored, class Widen>
double dot(const Run& a, const Run& b, Index count, Widen widen) {
  const Stored* left = static_cast<const Stored*>(a.base) + a.first;
  const Stored* right = static_cast<const Stored*>(b.base) + b.first;
  double sum = 0;
  for (Index i = 0; i < count; ++i) sum += double{widen(left[i * a.step])} * double{widen(right[i * b.step])};
  return sum;
}

double dot(DType type, const Run& a, const Run& b, Index count) {
  const auto as_it_is = [](auto value) { return value; };
  switch (type) {
    case DType::f16: return dot<std::uint16_t>(a, b, count, core::f16_to_float);
    case DType::bf16: return dot<std::uint16_t>(a, b, count, core::bf16_to_float);
    case DType::f64: return dot<double>(a, b, count, as_it_is);
    default: return dot<float>(a, b, count, as_it_is);
  }
}

// The i in [0, count) for which i * step + shift lies in [0, size).
struct Range {
  Index begin, end;
};

Range inside(Index count, Index step, Index shift, Index size) {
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

Axes x_position(const Convolution& conv, const Axes& out, const Axes& tap) {
  Axes at{};
  for (int a = 0; a < 3; ++a) at[a] = out[a] * conv.stride[a] - conv.pad[a] + tap[a] * conv.dilation[a];
  return at;
}

double forward(const Convolution& conv, const Buffers& buffers, Index n, Index k, const Axes& out) {
  const Index first_c = k / conv.k_per_group() * conv.c_per_group();
  std::array<Range, 3> taps{};
  for (int a = 0; a < 3; ++a) {
    taps[a] = inside(conv.filter()[a], conv.dilation[a], out[a] * conv.stride[a] - conv.pad[a], conv.x.spatial()[a]);
  }
  double sum = 0;
  for_each(taps, [&](const Axes& tap) {
    sum +=
        dot(conv.dtype, {buffers.image, offset_of(conv.x, n, first_c, x_position(conv, out, tap)), conv.x.strides[1]},
            {buffers.other, offset_of(conv.w, k, 0, tap), conv.w.strides[1]}, conv.c_per_group());
  });
  return sum;
}

double data_gradient(const Convolution& conv, const Buffers& buffers, Index n, Index c, const Axes& at) {
  const Index first_k = c / conv.c_per_group() * conv.k_per_group();
  const Axes filter = conv.filter();
  double sum = 0;
  for_each({{{0, filter[0]}, {0, filter[1]}, {0, filter[2]}}}, [&](const Axes& tap) {
    Axes out{};
    for (int a = 0; a < 3; ++a) {
      const Index distance = at[a] + conv.pad[a] - tap[a] * conv.dilation[a];
      out[a] = distance / conv.stride[a];
      if (distance < 0 || distance % conv.stride[a] != 0 || out[a] >= conv.y.spatial()[a]) return;
    }
    sum += dot(conv.dtype, {buffers.image, offset_of(conv.y, n, first_k, out), conv.y.strides[1]},
               {buffers.other, offset_of(conv.w, first_k, c % conv.c_per_group(), tap), conv.w.strides[0]},
               conv.k_per_group());
  });
  return sum;
}

double weight_gradient(const Convolution& conv, const Buffers& buffers, Index k, Index c, const Axes& tap) {
  const Index channel = k / conv.k_per_group() * conv.c_per_group() + c;
  std::array<Range, 3> outs{};
  for (int a = 0; a < 3; ++a) {
    outs[a] = inside(conv.y.spatial()[a], conv.stride[a], tap[a] * conv.dilation[a] - conv.pad[a], conv.x.spatial()[a]);
  }
  const Index row = outs[2].end - outs[2].begin;
  if (row <= 0) return 0;
  outs[2].end = outs[2].begin + 1;
  const Index x_step = row > 1 ? conv.stride[2] * conv.x.strides[4] : 0;
  double sum = 0;
  for (Index n = 0; n < conv.batch(); ++n) {
    for_each(outs, [&](const Axes& out) {
      sum += dot(conv.dtype, {buffers.image, offset_of(conv.x, n, channel, x_position(conv, out, tap)), x_step},
                 {buffers.other, offset_of(conv.y, n, k, out), conv.y.strides[4]}, row);
    });
  }
  return sum;
}

double bias_gradient(const Convolution& conv, const Buffers& buffers, Index k) {
  const Axes size = conv.y.spatial();
  double sum = 0;
  for (Index n = 0; n < conv.batch(); ++n) {
    for_each({{{0, size[0]}, {0, size[1]}, {0, size[2]}}}, [&](const Axes& out) {
      sum += core::load_element(conv.dtype, buffers.image, offset_of(conv.y, n, k, out));
    });
  }
  return sum;
}

}  // namespace

double reference_element(const Convolution& convolution, const Buffers& buffers, const Position& position) {
  const Index outer = position[0], channel = position[1];
  const Axes at{position[2], position[3], position[4]};
  double result = 0;
  Index offset = outer;
  switch (convolution.pass) {
    case core::Pass::forward:
      result = forward(convolution, buffers, outer, channel, at);
      offset = offset_of(convolution.y, outer, channel, at);
      break;
    case core::Pass::data_gradient:
      result = data_gradient(convolution, buffers, outer, channel, at);
      offset = offset_of(convolution.x, outer, channel, at);
      break;
    case core::Pass::weight_gradient:
      result = weight_gradient(convolution, buffers, outer, channel, at);
      offset = offset_of(convolution.w, outer, channel, at);
      break;
    case core::Pass::bias_gradient: result = bias_gradient(convolution, buffers, outer); break;
  }
  result *= buffers.alpha;
  if (convolution.bias) result += core::load_element(convolution.dtype, buffers.bias, channel);
  if (buffers.beta != 0) result += buffers.beta * core::load_element(convolution.dtype, buffers.output, offset);
  return result;
}

}  // namespace haloconv::cpu
