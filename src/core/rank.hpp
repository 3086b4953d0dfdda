#pragma once

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "core/problem.hpp"

// Between a user's arrays, which have as many spatial axes as the rank, and a problem's, which have three.
namespace haloconv::core {

inline std::span<const Index> in_rank(const Axes& axes, int rank) { return std::span(axes).last(rank); }

inline std::vector<Index> in_rank(const std::array<Index, 5>& values, int rank) {
  std::vector<Index> result(values.begin(), values.end());
  result.erase(result.begin() + 2, result.end() - rank);
  return result;
}

// The axes before the given ones keep their values.
inline void set_axes(Axes& axes, std::span<const Index> values) { std::ranges::copy_backward(values, axes.end()); }

// From rank + 2 strides. The axes that the rank lacks get 0.
inline Strides to_strides(std::span<const Index> values) {
  Strides strides{values[0], values[1]};
  std::ranges::copy_backward(values.subspan(2), strides.end());
  return strides;
}

// Those that every layer has.
inline constexpr std::array kTensors{Tensor::x, Tensor::w, Tensor::y};

inline std::span<const Tensor> tensors_of(const Problem& problem) {
  static constexpr std::array kAll{Tensor::x, Tensor::w, Tensor::y, Tensor::x2};
  return {kAll.data(), problem.on_input.joins() ? kAll.size() : kTensors.size()};
}

constexpr std::string_view name(Tensor tensor) { return std::array{"x", "w", "y", "x2"}[static_cast<int>(tensor)]; }

constexpr Strides Problem::*strides_member(Tensor tensor) {
  return std::array{&Problem::x_strides, &Problem::w_strides, &Problem::y_strides,
                    &Problem::x2_strides}[static_cast<int>(tensor)];
}

}  // namespace haloconv::core
