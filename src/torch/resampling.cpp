#include <cmath>
#include <numeric>

#include "torch/copy.hpp"

// Padding and upsampling, as copies with a map along each of the last axes. Whatever is unusual, or invalid, is left to
// PyTorch's own kernels and their checks.
namespace haloconv::torch {
namespace {

using core::AxisMap;
using core::Layout;
using core::Mapping;
using Scale = std::optional<double>;

// One call. In a backward one, x is the gradient.
struct Resampling {
  Mapping mapping;
  bool gradient;
  Ints y_sizes;
  std::vector<std::optional<AxisMap>> maps;  // Of the last axes.
  double fill = 0;
};

Route route_of(const Tensor& x, const std::optional<Resampling>& call, const std::function<Layout()>& layout) {
  if (!call || std::ranges::any_of(call->y_sizes, [](Index size) { return size < 1 || size > Index{1} << 30; }))
    return Route({});
  const Layout x_layout = x.suggested_layout(), y_layout = layout();
  // Sums need x's elements to be adjacent where y's are, so the smaller of the two changes its layout.
  const bool differ = (call->gradient || call->mapping == Mapping::linear) && x_layout != y_layout;
  const bool converts = differ && std::reduce(call->y_sizes.begin(), call->y_sizes.end(), 1.0, std::multiplies()) <
                                      static_cast<double>(x.elements()),
             moves = differ && !converts;
  const Blank y = Blank::dense(call->y_sizes, converts ? x_layout : y_layout, x.type(), x.device());
  core::Copy copy = copy_between(x, y);
  const Blank moved = Blank::dense(x.sizes(), y_layout, x.type(), x.device());
  const IntSpan strides = moves ? moved.strides : x.strides();
  for (std::size_t axis = 0; axis < strides.size(); ++axis) copy.axes[axis].x_stride = strides[axis];
  copy.mapping = call->mapping, copy.gradient = call->gradient, copy.fill = call->fill;
  for (std::size_t i = 0; i < call->maps.size(); ++i) {
    const std::size_t axis = copy.axes.size() - call->maps.size() + i;
    copy.axes[axis].x_size = x.sizes()[axis];
    copy.axes[axis].map = call->maps[i];
  }
  Route route = copy_route(copy, x.device(), y);
  if (moves) route.stage(Role::x, moved);
  if (converts) route.converted = Blank::dense(y.sizes, y_layout, y.type, y.device);
  return route;
}

// The gradient of a forward route, for compiling ahead.
void foresee_gradient(Route& route, const Tensor& x) {
  if (route.steps.empty() || !libtorch().is_grad_enabled() || !x.requires_grad()) return;
  auto copy = std::get<core::Copy>(*route.steps[0].operation);
  copy.gradient = true;
  for (core::CopyAxis& axis : copy.axes) std::swap(axis.x_size, axis.y_size), std::swap(axis.x_stride, axis.y_stride);
  route.backward = [copy, device = x.device()] { return copy_route(copy, device, {}); };
}

// Which results are channels-last varies with the operator, the device and the release. A tiny call tells.
Tensor tiny_like(const Tensor& tensor) {
  Ints sizes(tensor.dim(), 2);
  sizes[1] = 4;
  return Blank::dense(sizes, tensor.suggested_layout(), tensor.type(), tensor.device()).allocate();
}

template <class Call>
Layout result_layout(const Tensor& x, const Tensor& other, const Call& call) {
  if (x.suggested_layout() == Layout::first && other.suggested_layout() == Layout::first) return Layout::first;
  return call(tiny_like(x), tiny_like(other))[0].suggested_layout();
}

// PyTorch refuses these gradients when it is to be deterministic, and so must its stand-in.
bool must_refuse(Mapping mapping) {
  return mapping != Mapping::nearest && libtorch().wants_deterministic_algorithms(libtorch().context);
}

template <class Decide, class Otherwise>
Results run(const Key& key, const Tensor& x, const Decide& decide, const Otherwise& otherwise) {
  std::optional<Results> results = route_for(key, Operator::pytorchs, decide)->try_run({{Role::x, x}});
  return results ? std::move(*results) : otherwise();
}

// `amounts` are the two sides of the last axis, then of the one before it, and so on.
std::optional<Resampling> padding_of(Mapping mapping, IntSpan source, const Ints& amounts) {
  const std::size_t rank = amounts.size() / 2;
  const auto is_huge = [](Index amount) { return std::abs(amount) > Index{1} << 30; };
  if (amounts.size() % 2 != 0 || rank > source.size() || std::ranges::any_of(amounts, is_huge)) return {};
  Resampling call{mapping, false, {source.begin(), source.end()}, std::vector<std::optional<AxisMap>>(rank)};
  for (std::size_t i = 0; i < rank; ++i) {
    const Index near = amounts[2 * i], far = amounts[2 * i + 1];
    Index& size = call.y_sizes[source.size() - 1 - i];
    if (size + std::min<Index>(near, 0) + std::min<Index>(far, 0) < 1) return {};
    size += near + far;
    if (near != 0 || far != 0) call.maps[rank - 1 - i] = AxisMap{.pad = near};
  }
  return call;
}

bool fits_padding(const Tensor& source, const Ints& amounts, int rank) {
  return std::ssize(amounts) == 2 * rank && (source.dim() == rank + 1 || source.dim() == rank + 2);
}

template <Mapping kMapping, int kRank>
Results pad(const Original<Tensor, Ints>& original, const Tensor& x, const Ints& amounts) {
  const auto by_pytorch = [&] { return original(x, amounts); };
  if (!is_copyable(x) || !fits_padding(x, amounts, kRank)) return by_pytorch();
  const auto decide = [&] {
    Route route = route_of(x, padding_of(kMapping, x.sizes(), amounts), [&] {
      return result_layout(x, x, [&](const Tensor& tiny, const Tensor&) { return original(tiny, Ints(2 * kRank)); });
    });
    foresee_gradient(route, x);
    return route;
  };
  return run(Key(&original, x, amounts), x, decide, by_pytorch);
}

template <Mapping kMapping, int kRank>
Results pad_backward(const Original<Tensor, Tensor, Ints>& original, const Tensor& y, const Tensor& source,
                     const Ints& amounts) {
  const auto by_pytorch = [&] { return original(y, source, amounts); };
  if (!is_copyable(y) || y.type() != source.type() || y.device() != source.device() ||
      !fits_padding(source, amounts, kRank) || must_refuse(kMapping)) {
    return by_pytorch();
  }
  const auto decide = [&] {
    std::optional<Resampling> call = padding_of(kMapping, source.sizes(), amounts);
    if (!call || !std::ranges::equal(call->y_sizes, y.sizes())) return Route({});
    call->gradient = true;
    call->y_sizes.assign(source.sizes().begin(), source.sizes().end());
    return route_of(y, call, [&] {
      return result_layout(
          y, source, [&](const Tensor& tiny_y, const Tensor& tiny) { return original(tiny_y, tiny, Ints(2 * kRank)); });
    });
  };
  return run(Key(&original, y, source, amounts), y, decide, by_pytorch);
}

Results constant_pad(const Tensor& x, const Ints& amounts, const double& fill) {
  // With nothing to add, PyTorch only slices. It refuses a value that overflows the type.
  constexpr double kMostInEveryType = 65504;
  const auto nothing = [] { return Results{}; };
  if (!is_copyable(x) || std::ranges::none_of(amounts, [](Index amount) { return amount > 0; })) return nothing();
  if (std::isfinite(fill) && std::abs(fill) > kMostInEveryType) return nothing();
  const auto decide = [&] {
    std::optional<Resampling> call = padding_of(Mapping::constant, x.sizes(), amounts);
    if (call) call->fill = fill;
    return route_of(x, call, [&] { return x.suggested_layout(); });
  };
  return run(Key("constant_pad", x, amounts, fill), x, decide, nothing);
}

enum class Sampling { nearest, nearest_exact, linear, linear_on_corners };

// PyTorch finds a nearest source in float32, by another formula in each pass. The library works in integers, so it
// takes only the sizes at which all three agree.
std::optional<AxisMap> nearest_map(Index from, Index to, Scale scale, bool exact) {
  const Index common = std::gcd(from, to), halves = exact ? 2 : 1;
  const AxisMap map{
      .step = halves * from / common, .offset = exact ? from / common : 0, .divisor = halves * to / common};
  const bool is_scaled = scale && *scale > 0;
  const float down = is_scaled ? static_cast<float>(1 / *scale) : static_cast<float>(from) / static_cast<float>(to);
  const float up = is_scaled ? static_cast<float>(*scale) : static_cast<float>(to) / static_cast<float>(from);
  const float half = exact ? 0.5F : 0;
  const Index factor = to / from;
  const bool is_exact_in_floats = to % from == 0 && std::has_single_bit(static_cast<std::uint64_t>(factor)) &&
                                  up == static_cast<float>(factor) && down * up == 1 && to < Index{1} << 22;
  for (Index position = 0, previous = -1; position < to && !is_exact_in_floats; ++position) {
    const Index source = (position * map.step + map.offset) / map.divisor;
    if (source != std::min(static_cast<Index>((static_cast<float>(position) + half) * down), from - 1)) return {};
    // The gradient of a source starts at the first position that reads it.
    for (; previous < source; ++previous) {
      const auto next = static_cast<float>(previous + 1);
      // A GPU rounds the product and the difference as one.
      for (const float start : {next * up - half, std::fma(next, up, -half)}) {
        if (position != static_cast<Index>(std::ceil(start))) return {};
      }
    }
  }
  const auto end = static_cast<float>(from);
  return std::ceil(std::min(end * up - half, std::fma(end, up, -half))) >= static_cast<float>(to) ? std::optional(map)
                                                                                                  : std::nullopt;
}

AxisMap linear_map(Index from, Index to, Scale scale, bool on_corners) {
  if (on_corners) return {.scale = to > 1 ? static_cast<double>(from - 1) / static_cast<double>(to - 1) : 0};
  return {.scale = scale && *scale > 0 ? 1 / *scale : static_cast<double>(from) / static_cast<double>(to),
          .centred = true};
}

std::optional<Resampling> upsampling_of(Sampling sampling, IntSpan source, const Ints& sizes,
                                        std::span<const Scale> scales) {
  if (sizes.size() != scales.size() || source.size() != sizes.size() + 2) return {};
  const bool linear = sampling >= Sampling::linear;
  Resampling call{linear ? Mapping::linear : Mapping::nearest, false, {source[0], source[1]}, {}};
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const Index from = source[i + 2], to = sizes[i];
    if (std::min(from, to) < 1 || std::max(from, to) > Index{1} << 28) return {};
    // Some of PyTorch's kernels heed a scale between equal sizes, and some do not.
    if (from == to && scales[i].value_or(1) != 1) return {};
    std::optional<AxisMap> map;
    if (from != to) {
      map = linear ? linear_map(from, to, scales[i], sampling == Sampling::linear_on_corners)
                   : nearest_map(from, to, scales[i], sampling == Sampling::nearest_exact);
      if (!map) return {};
    }
    call.y_sizes.push_back(to);
    call.maps.push_back(map);
  }
  return call;
}

// It takes a tensor, the sizes of the result's spatial axes, and all those of the source.
using Upsampler = std::function<Results(const Tensor&, const Ints&, const Ints&, bool with_scales)>;

// `source_sizes` is null in a forward call.
Results upsample(const void* kind, Sampling sampling, const Tensor& x, const Ints& sizes, const Ints* source_sizes,
                 std::span<const Scale> scales, const Upsampler& by_pytorch) {
  const Ints source = source_sizes != nullptr ? *source_sizes : Ints(x.sizes().begin(), x.sizes().end());
  const auto otherwise = [&] { return by_pytorch(x, sizes, source, true); };
  if (!is_copyable(x) || (source_sizes != nullptr && sampling >= Sampling::linear && must_refuse(Mapping::linear)))
    return otherwise();
  const auto decide = [&] {
    std::optional<Resampling> call = upsampling_of(sampling, source, sizes, scales);
    if (call && source_sizes != nullptr) {
      if (!std::ranges::equal(call->y_sizes, x.sizes())) return Route({});
      call->gradient = true, call->y_sizes = source;
    }
    Route route = route_of(x, call, [&] {
      return result_layout(x, x, [&](const Tensor& tiny, const Tensor&) {
        return by_pytorch(tiny, Ints(sizes.size(), 2), {tiny.sizes().begin(), tiny.sizes().end()}, false);
      });
    });
    if (source_sizes == nullptr) foresee_gradient(route, x);
    return route;
  };
  const auto scale = [&](std::size_t axis) { return axis < scales.size() ? scales[axis] : Scale(); };
  return run(Key(kind, sampling, x, sizes, source, scale(0), scale(1), scale(2)), x, decide, otherwise);
}

template <Sampling kSampling, class... Scales>
Results nearest(const Original<Tensor, Ints, Scales...>& original, const Tensor& x, const Ints& sizes,
                const Scales&... scales) {
  return upsample(&original, kSampling, x, sizes, nullptr, std::array{scales...},
                  [&](const Tensor& from, const Ints& to, const Ints&, bool scaled) {
                    return original(from, to, (scaled ? scales : Scale())...);
                  });
}

template <Sampling kSampling, class... Scales>
Results nearest_backward(const Original<Tensor, Ints, Ints, Scales...>& original, const Tensor& y, const Ints& sizes,
                         const Ints& source_sizes, const Scales&... scales) {
  return upsample(&original, kSampling, y, sizes, &source_sizes, std::array{scales...},
                  [&](const Tensor& from, const Ints& to, const Ints& source, bool scaled) {
                    return original(from, to, source, (scaled ? scales : Scale())...);
                  });
}

template <class... Scales>
Results linear(const Original<Tensor, Ints, bool, Scales...>& original, const Tensor& x, const Ints& sizes,
               const bool& on_corners, const Scales&... scales) {
  return upsample(&original, on_corners ? Sampling::linear_on_corners : Sampling::linear, x, sizes, nullptr,
                  std::array{scales...}, [&](const Tensor& from, const Ints& to, const Ints&, bool scaled) {
                    return original(from, to, on_corners, (scaled ? scales : Scale())...);
                  });
}

template <class... Scales>
Results linear_backward(const Original<Tensor, Ints, Ints, bool, Scales...>& original, const Tensor& y,
                        const Ints& sizes, const Ints& source_sizes, const bool& on_corners, const Scales&... scales) {
  return upsample(&original, on_corners ? Sampling::linear_on_corners : Sampling::linear, y, sizes, &source_sizes,
                  std::array{scales...}, [&](const Tensor& from, const Ints& to, const Ints& source, bool scaled) {
                    return original(from, to, source, on_corners, (scaled ? scales : Scale())...);
                  });
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define HALOCONV_OVERRIDES(rank, linear_name, ...)                                                              \
  overriding<"replication_pad" #rank "d", 1, pad<Mapping::replicate, rank>>(),                                  \
      overriding<"replication_pad" #rank "d_backward", 1, pad_backward<Mapping::replicate, rank>>(),            \
      overriding<"reflection_pad" #rank "d", 1, pad<Mapping::reflect, rank>>(),                                 \
      overriding<"reflection_pad" #rank "d_backward", 1, pad_backward<Mapping::reflect, rank>>(),               \
      overriding<"upsample_nearest" #rank "d", 1, nearest<Sampling::nearest, __VA_ARGS__>>(),                   \
      overriding<"upsample_nearest" #rank "d_backward", 1, nearest_backward<Sampling::nearest, __VA_ARGS__>>(), \
      overriding<"_upsample_nearest_exact" #rank "d", 1, nearest<Sampling::nearest_exact, __VA_ARGS__>>(),      \
      overriding<"_upsample_nearest_exact" #rank "d_backward", 1,                                               \
                 nearest_backward<Sampling::nearest_exact, __VA_ARGS__>>(),                                     \
      overriding<"upsample_" linear_name #rank "d", 1, linear<__VA_ARGS__>>(),                                  \
      overriding<"upsample_" linear_name #rank "d_backward", 1, linear_backward<__VA_ARGS__>>()
// NOLINTEND(bugprone-macro-parentheses)

Kernels resampling_overrides() {
  return {HALOCONV_OVERRIDES(1, "linear", Scale), HALOCONV_OVERRIDES(2, "bilinear", Scale, Scale),
          HALOCONV_OVERRIDES(3, "trilinear", Scale, Scale, Scale)};
}

Kernels constant_pad_kernels() { return {kernel<constant_pad>("constant_pad")}; }

}  // namespace haloconv::torch
