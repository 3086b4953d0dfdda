#include "cpu/reference.hpp"

#include <vector>

#include "core/error.hpp"
#include "cpu/terms.hpp"

namespace haloconv::cpu {
namespace {

using core::Axes;
using core::Buffers;
using core::Convolution;
using core::DType;
using core::Index;
using core::Position;
using core::View;

struct Run {
  const void* base;
  Index first, step;
};

Run run_of(const void* base, const View& view, const Line& line) {
  return {base, offset_of(view, line.first), line.step * view.strides[line.axis]};
}

template <class Stored, class Widen>
double dot(const Run& a, const Run& b, Index count, Widen widen) {
  const Stored* left = static_cast<const Stored*>(a.base) + a.first;
  const Stored* right = static_cast<const Stored*>(b.base) + b.first;
  double sum = 0;
  for (Index i = 0; i < count; ++i) sum += double{widen(left[i * a.step])} * double{widen(right[i * b.step])};
  return sum;
}

// Widening each term anew would take most of a check's time.
template <float (*widen)(std::uint16_t)>
auto from_table() {
  static const std::vector<float> table = [] {
    std::vector<float> values(1 << 16);
    for (std::size_t bits = 0; bits < values.size(); ++bits) values[bits] = widen(bits);
    return values;
  }();
  return [values = table.data()](std::uint16_t bits) { return values[bits]; };
}

double dot(DType type, const Run& a, const Run& b, Index count) {
  const auto as_it_is = [](auto value) { return value; };
  switch (type) {
    case DType::f16: return dot<std::uint16_t>(a, b, count, from_table<core::f16_to_float>());
    case DType::bf16: return dot<std::uint16_t>(a, b, count, from_table<core::bf16_to_float>());
    case DType::f64: return dot<double>(a, b, count, as_it_is);
    default: return dot<float>(a, b, count, as_it_is);
  }
}

double bias_gradient(const Convolution& conv, const Buffers& buffers, Index k) {
  const Axes size = conv.y.spatial();
  double sum = 0;
  for (Index n = 0; n < conv.batch(); ++n) {
    terms::for_each({{{0, size[0]}, {0, size[1]}, {0, size[2]}}}, [&](const Axes& out) {
      sum += core::load_element(conv.dtype, buffers.image, offset_of(conv.y, terms::position(n, k, out)));
    });
  }
  return sum;
}

}  // namespace

double reference_element(const Convolution& conv, const Buffers& buffers, const Position& position) {
  if (conv.on_input || conv.on_output) core::fail(core::Failure::internal, "a fused problem needs FusedReference");
  const bool backward = conv.pass == core::Pass::data_gradient, of_filter = conv.pass == core::Pass::weight_gradient;
  double result = 0;
  Index offset = position[0];
  if (conv.pass == core::Pass::bias_gradient) {
    result = bias_gradient(conv, buffers, position[0]);
  } else {
    for_each_line(conv, position, [&](const Line& image, const Line& other, Index count) {
      result += dot(conv.dtype, run_of(buffers.image, backward ? conv.y : conv.x, image),
                    run_of(buffers.other, of_filter ? conv.y : conv.w, other), count);
    });
    offset = offset_of(backward ? conv.x : of_filter ? conv.w : conv.y, position);
  }
  result *= buffers.alpha;
  if (conv.bias) result += core::load_element(conv.dtype, buffers.bias, position[1]);
  if (buffers.beta != 0) result += buffers.beta * core::load_element(conv.dtype, buffers.output, offset);
  return result;
}

}  // namespace haloconv::cpu
