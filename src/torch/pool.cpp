#include "core/rank.hpp"
#include "torch/copy.hpp"

// Max and average pooling of batches of pictures and volumes. Whatever is unusual, invalid or small is left to
// PyTorch's own kernels and their checks.
namespace haloconv::torch {
namespace {

using core::Layout;
using core::Pool;
using Divisor = std::optional<Index>;

// The arguments that all these operators share.
struct Windows {
  const Ints &sizes, &strides, &pads;
  bool rounds_up;
};

bool is_worth_taking(const Tensor& x, int rank) {
  constexpr Index kLeastElements = Index{1} << 21;
  return (x.elements() >= kLeastElements || settings.load().everything) && x.dim() == rank + 2 && is_copyable(x);
}

// PyTorch refuses some gradients of volumes when it is to be deterministic, and so must its stand-in.
bool is_gradient_worth_taking(const Tensor& y, const Tensor& x, int rank) {
  return is_worth_taking(x, rank) && is_copyable(y) && y.type() == x.type() && y.device() == x.device() &&
         (rank == 2 || !libtorch().wants_deterministic_algorithms(libtorch().context));
}

bool is_undilated(const Ints& dilation, int rank) {
  return (dilation.size() == 1 || std::ssize(dilation) == rank) &&
         std::ranges::count(dilation, 1) == std::ssize(dilation);
}

std::optional<Pool> described(Pool pool, const Tensor& x, const Windows& windows) {
  const std::size_t rank = x.dim() - 2;
  const auto read = [&](core::Axes& to, IntSpan from) {
    if (from.size() != 1 && from.size() != rank) return false;
    for (std::size_t i = 0; i < rank; ++i) to[3 - rank + i] = from[i % from.size()];
    return true;
  };
  pool.dtype = *dtype_of(x.type());
  pool.n = x.sizes()[0], pool.c = x.sizes()[1], pool.rounds_up = windows.rounds_up;
  if (!read(pool.input, x.sizes().subspan(2)) || !read(pool.window, windows.sizes) || !read(pool.pad, windows.pads) ||
      !read(pool.stride, windows.strides.empty() ? windows.sizes : windows.strides)) {
    return {};
  }
  try {
    validate(pool);
  } catch (const core::Error&) {
    return {};
  }
  return pool;
}

// Which operators keep channels last varies with the device and the release, so `probe` makes a tiny call, on a tensor
// and its indices, with windows of one.
template <class Probe>
Layout result_layout(const Tensor& x, const Probe& probe) {
  if (x.suggested_layout() == Layout::first) return Layout::first;
  const auto tiny = [&](c10::ScalarType type) {
    return Blank::dense(Ints(x.dim(), 2), Layout::last, type, x.device()).allocate();
  };
  const Tensor zeros = tiny(c10::ScalarType::int64);
  fill_with_zeros(zeros);
  return probe(tiny(x.type()), zeros)[0].suggested_layout();
}

// `y` and `indices` are given in a gradient. The kernel keeps the layout of x, or of its gradient, so it is the smaller
// tensor that changes.
Route decide(std::optional<Pool> pool, const Tensor& x, const Tensor& y, const Tensor& indices,
             const std::function<Layout()>& layout_of_result) {
  if (!pool) return Route({});
  const Layout wanted = layout_of_result(), layout = pool->gradient ? wanted : x.suggested_layout();
  pool->channels_last = layout == Layout::last;
  const auto rank = static_cast<int>(x.dim() - 2);
  const auto blank = [&](IntSpan sizes, c10::ScalarType type) { return Blank::dense(sizes, layout, type, x.device()); };
  const Ints y_sizes = core::in_rank(pool->view(core::Tensor::y).sizes, rank);
  const auto is_usual = [&](const Tensor& each) { return each.is_dense(layout) && each.alignment() == kFullAlignment; };
  const auto fits = [&](const Tensor& each) { return !each || std::ranges::equal(each.sizes(), y_sizes); };
  if (!fits(y) || !fits(indices) || (!pool->gradient && !is_usual(x)) || (pool->is_max && layout != wanted))
    return Route({});
  if (indices && (indices.type() != c10::ScalarType::int64 || indices.device() != x.device() || !is_usual(indices)))
    return Route({});
  Route route(options_on(x.device()));
  std::vector<Slot> results{{Role::output, blank(pool->gradient ? x.sizes() : y_sizes, x.type())}};
  if (pool->is_max && !pool->gradient) results.push_back({Role::indices, blank(y_sizes, c10::ScalarType::int64), 1});
  if (y && !is_usual(y)) route.stage(Role::x, blank(y_sizes, x.type()));
  if (layout != wanted) route.converted = Blank::dense(y_sizes, wanted, x.type(), x.device());
  route.add_step(*pool, to_text(*pool), pool->gradient ? "backward" : "forward", std::move(results));
  return route;
}

template <class Probe>
std::optional<Results> try_pool(const void* kind, const Pool& pool, const Tensor& x, const Windows& windows,
                                const Tensor& y, const Tensor& indices, const Probe& probe) {
  const Key key(kind, x, y, indices, windows.sizes, windows.strides, windows.pads, windows.rounds_up,
                pool.counts_padding);
  const auto route = route_for(key, Operator::pytorchs, [&] {
    return decide(described(pool, x, windows), x, y, indices, [&] { return result_layout(x, probe); });
  });
  return route->try_run({{Role::x, pool.gradient ? y : x}, {Role::indices, indices}});
}

template <int kRank>
Results max(const Original<Tensor, Ints, Ints, Ints, Ints, bool>& original, const Tensor& x, const Ints& sizes,
            const Ints& strides, const Ints& pads, const Ints& dilation, const bool& rounds_up) {
  std::optional<Results> results;
  if (is_worth_taking(x, kRank) && is_undilated(dilation, kRank)) {
    results = try_pool(&original, {.is_max = true}, x, {sizes, strides, pads, rounds_up}, {}, {},
                       [&](const Tensor& tiny, const Tensor&) { return original(tiny, {1}, {1}, {0}, {1}, false); });
  }
  return results ? std::move(*results) : original(x, sizes, strides, pads, dilation, rounds_up);
}

template <int kRank>
Results max_backward(const Original<Tensor, Tensor, Ints, Ints, Ints, Ints, bool, Tensor>& original, const Tensor& y,
                     const Tensor& x, const Ints& sizes, const Ints& strides, const Ints& pads, const Ints& dilation,
                     const bool& rounds_up, const Tensor& indices) {
  std::optional<Results> results;
  if (is_gradient_worth_taking(y, x, kRank) && is_undilated(dilation, kRank) && indices) {
    results = try_pool(&original, {.is_max = true, .gradient = true}, x, {sizes, strides, pads, rounds_up}, y, indices,
                       [&](const Tensor& tiny, const Tensor& zeros) {
                         return original(tiny, tiny, {1}, {1}, {0}, {1}, false, zeros);
                       });
  }
  return results ? std::move(*results) : original(y, x, sizes, strides, pads, dilation, rounds_up, indices);
}

template <int kRank>
Results average(const Original<Tensor, Ints, Ints, Ints, bool, bool, Divisor>& original, const Tensor& x,
                const Ints& sizes, const Ints& strides, const Ints& pads, const bool& rounds_up,
                const bool& counts_padding, const Divisor& divisor) {
  std::optional<Results> results;
  if (is_worth_taking(x, kRank) && !divisor) {
    results =
        try_pool(&original, {.counts_padding = counts_padding}, x, {sizes, strides, pads, rounds_up}, {}, {},
                 [&](const Tensor& tiny, const Tensor&) { return original(tiny, {1}, {1}, {0}, false, true, {}); });
  }
  return results ? std::move(*results) : original(x, sizes, strides, pads, rounds_up, counts_padding, divisor);
}

template <int kRank>
Results average_backward(const Original<Tensor, Tensor, Ints, Ints, Ints, bool, bool, Divisor>& original,
                         const Tensor& y, const Tensor& x, const Ints& sizes, const Ints& strides, const Ints& pads,
                         const bool& rounds_up, const bool& counts_padding, const Divisor& divisor) {
  std::optional<Results> results;
  if (is_gradient_worth_taking(y, x, kRank) && !divisor) {
    results = try_pool(
        &original, {.gradient = true, .counts_padding = counts_padding}, x, {sizes, strides, pads, rounds_up}, y, {},
        [&](const Tensor& tiny, const Tensor&) { return original(tiny, tiny, {1}, {1}, {0}, false, true, {}); });
  }
  return results ? std::move(*results) : original(y, x, sizes, strides, pads, rounds_up, counts_padding, divisor);
}

}  // namespace

Kernels pool_overrides() {
  return {overriding<"max_pool2d_with_indices", 2, max<2>>(),
          overriding<"max_pool3d_with_indices", 2, max<3>>(),
          overriding<"max_pool2d_with_indices_backward", 1, max_backward<2>>(),
          overriding<"max_pool3d_with_indices_backward", 1, max_backward<3>>(),
          overriding<"avg_pool2d", 1, average<2>>(),
          overriding<"avg_pool3d", 1, average<3>>(),
          overriding<"avg_pool2d_backward", 1, average_backward<2>>(),
          overriding<"avg_pool3d_backward", 1, average_backward<3>>()};
}

}  // namespace haloconv::torch
