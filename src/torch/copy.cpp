#include "torch/copy.hpp"

namespace haloconv::torch {
namespace {

using core::Copy;

// Below this, a launch takes longer than either kernel, and it is not worth compiling one.
constexpr Index kLeastElements = Index{1} << 20;

bool is_large(const Tensor& tensor) { return tensor.elements() >= kLeastElements || settings.load().everything; }

// The stride of `tensor` along an axis of a larger shape, or nothing if it does not broadcast to that.
std::optional<Index> stride_along(const Tensor& tensor, IntSpan shape, std::size_t axis) {
  const Index own = static_cast<Index>(axis) + tensor.dim() - std::ssize(shape);
  if (own < 0 || tensor.sizes()[own] == 1) return 0;
  return tensor.sizes()[own] == shape[axis] ? std::optional(tensor.strides()[own]) : std::nullopt;
}

bool broadcasts(const Tensor& tensor, IntSpan shape) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (!stride_along(tensor, shape, axis)) return false;
  }
  return tensor.dim() <= std::ssize(shape);
}

// PyTorch's kernels run at the speed of memory along a single run of adjacent elements of one type.
bool is_one_run(const Copy& copy) {
  const core::CopyAxis& row = copy.axes[0];
  return copy.axes.size() == 1 && row.x_stride == 1 && row.y_stride == 1 && copy.x_type == copy.y_type &&
         (copy.combine == core::Combine::none || row.x2_stride == 1);
}

Blank blank_of(const Tensor& tensor, int device) {
  return {{tensor.sizes().begin(), tensor.sizes().end()},
          {tensor.strides().begin(), tensor.strides().end()},
          tensor.type(),
          device};
}

bool try_copy(const Tensor& to, const Tensor& from) {
  if (!to || !from || !is_large(to) || to.device() != from.device() || !is_copyable(to) || !is_copyable(from))
    return false;
  const RoutePointer route = route_for(Key("copy", to, from), Operator::pytorchs, [&] {
    if (!broadcasts(from, to.sizes())) return Route({});
    Copy copy = copy_between(from, blank_of(to, to.device()));
    copy.align = std::min(copy.align, to.alignment());
    return is_one_run(simplified(copy)) ? Route({}) : copy_route(copy, to.device(), {});
  });
  return route->try_run({{Role::x, from}, {Role::y, to, true}}).has_value();
}

Results copy(Tensor& to, const Tensor& from, const bool& non_blocking) {
  copy_into(to, from, non_blocking);
  return {std::move(to)};
}

template <core::Combine kCombine>
Results combined(const Original<Tensor, Tensor>& original, const Tensor& first, const Tensor& second) {
  const bool swaps = kCombine == core::Combine::multiply && second.elements() > first.elements();
  const Tensor &x = swaps ? second : first, &x2 = swaps ? first : second;
  if (!is_large(x) || x.type() != x2.type() || x.device() != x2.device() || !is_copyable(x) || !is_copyable(x2)) {
    return original(first, second);
  }
  const RoutePointer route = route_for(Key(&original, first, second), Operator::pytorchs, [&] {
    if (!broadcasts(x2, x.sizes())) return Route({});
    const Results shapes =
        original.shapes(blank_of(first, kMetaDevice).allocate(), blank_of(second, kMetaDevice).allocate());
    const Blank y = blank_of(shapes[0], x.device());
    Copy copy = copy_between(x, y);
    copy.combine = kCombine;
    copy.align = std::min(copy.align, x2.alignment());
    for (std::size_t axis = 0; axis < copy.axes.size(); ++axis)
      copy.axes[axis].x2_stride = *stride_along(x2, y.sizes, axis);
    return is_one_run(simplified(copy)) ? Route({}) : copy_route(copy, x.device(), y);
  });
  std::optional<Results> results = route->try_run({{Role::x, x}, {Role::x2, x2}});
  return results ? std::move(*results) : original(first, second);
}

// With over four axes PyTorch copies one piece after another, by its slow kernel for any strides.
Results cat(const Original<TensorList, Index>& original, const TensorList& list, const Index& dim) {
  constexpr Index kAxes = 5;
  const std::vector<Tensor>& pieces = list.items;
  const auto is_usual = [&](const Tensor& piece) {
    return piece && piece.dim() == kAxes && piece.type() == pieces[0].type() && piece.device() == pieces[0].device();
  };
  if (!std::ranges::all_of(pieces, is_usual) || std::ranges::none_of(pieces, is_large) || dim < -kAxes ||
      dim >= kAxes || !std::ranges::all_of(pieces, is_copyable)) {
    return original(list, dim);
  }
  const Index axis = (dim + kAxes) % kAxes;
  Ints sizes(pieces[0].sizes().begin(), pieces[0].sizes().end());
  Index length = 0;
  core::Layout layout = core::Layout::last;
  for (const Tensor& piece : pieces) {
    length += sizes[axis] = piece.sizes()[axis];
    if (!std::ranges::equal(sizes, piece.sizes())) return original(list, dim);
    if (piece.suggested_layout() == core::Layout::first) layout = core::Layout::first;
  }
  sizes[axis] = length;
  const Blank blank = Blank::dense(sizes, layout, pieces[0].type(), pieces[0].device());
  Tensor result = blank.allocate();
  Index start = 0;
  for (const Tensor& piece : pieces) {
    copy_into(result.view(piece.sizes(), blank.strides, start * blank.strides[axis]), piece);
    start += piece.sizes()[axis];
  }
  return {std::move(result)};
}

}  // namespace

Kernels copy_overrides() {
  return {kernel<copy>("copy_"), overriding<"cat", 1, cat>(),
          overriding<"mul.Tensor", 1, combined<core::Combine::multiply>>(),
          overriding<"div.Tensor", 1, combined<core::Combine::divide>>()};
}

void copy_into(const Tensor& to, const Tensor& from, bool non_blocking) {
  if (!try_copy(to, from)) copy_by_pytorch(to, from, non_blocking);
}

// On the CPU the library has only its reference.
bool is_copyable(const Tensor& tensor) {
  const int device = tensor.device();
  return (device >= 0 || (device == plan::kCpuDevice && settings.load().everything)) && tensor.elements() > 0 &&
         tensor.is_plain();
}

Copy copy_between(const Tensor& x, const Blank& y) {
  Copy copy{.x_type = *dtype_of(x.type()), .y_type = *dtype_of(y.type), .align = x.alignment()};
  for (std::size_t axis = 0; axis < y.sizes.size(); ++axis) {
    copy.axes.push_back({y.sizes[axis], y.sizes[axis], stride_along(x, y.sizes, axis).value_or(0), 0, y.strides[axis]});
  }
  return copy;
}

Route copy_route(const Copy& copy, int device, std::optional<Blank> result) {
  Route route(options_on(device));
  const Copy simple = simplified(copy);
  std::vector<Slot> results;
  if (result) results.push_back({Role::y, std::move(*result)});
  try {
    route.add_step(simple, to_text(simple), copy.gradient ? "backward" : "forward", std::move(results));
  } catch (const core::Error& error) {
    if (error.failure() != core::Failure::invalid_argument) throw;
  }
  return route;
}

}  // namespace haloconv::torch
