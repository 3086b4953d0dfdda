#include "core/norm.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "core/error.hpp"
#include "core/fusion_text.hpp"
#include "core/overlap.hpp"
#include "core/rank.hpp"
#include "core/text.hpp"

namespace haloconv::core {
namespace {

__extension__ using Wide = __int128;

constexpr Index kMostBytes = Index{1} << 60, kMostChannels = Index{1} << 30;
constexpr std::array<std::string_view, kNormTensors> kStridesNames{"x_strides", "y_strides", "residual_strides",
                                                                   "x_gradient_strides", "residual_gradient_strides"};

std::string text(const Norm& norm, const Strides& values) { return join_sizes(in_rank(values, norm.rank)); }

void check_sizes(const Norm& norm) {
  if (norm.samples() < 0) refuse("n is {}: the batch size must be at least 0", norm.samples());
  if (norm.channels() < 1 || norm.channels() > kMostChannels) {
    refuse("c is {}: there must be from 1 to 2^30 channels", norm.channels());
  }
  const Axes size = norm.view(kNormX).spatial();
  if (std::ranges::min(size) < 1) refuse("size is {}: it must be at least 1", join_sizes(in_rank(size, norm.rank)));
  // The workspace may hold a few sums for each element.
  Wide bytes = 8 * size_of(norm.dtype);
  for (const Index each : norm.sizes) bytes = std::min<Wide>(bytes * std::max<Index>(each, 1), kMostBytes + 1);
  if (bytes > kMostBytes) refuse("the shape of x is {}: past 2^57 bytes, sizes overflow", text(norm, norm.sizes));
  if (norm.kind != NormKind::group && norm.groups != 1) refuse("groups is {}: only a group norm has any", norm.groups);
  if (norm.groups < 1 || norm.channels() % norm.groups != 0) {
    refuse("groups is {}: it must be at least 1, and divide the channels, c={}", norm.groups, norm.channels());
  }
}

void check_strides(const Norm& norm, NormTensor tensor) {
  const View view = norm.view(tensor);
  const auto refuse_strides = [&](std::string_view rule) {
    refuse("{} is {} for the shape {}: {}", kStridesNames[tensor], text(norm, view.strides), text(norm, view.sizes),
           rule);
  };
  Wide span = 1;
  for (int axis = 0; axis < 5; ++axis) {
    if (view.strides[axis] < 0) refuse_strides("strides must not be negative");
    span += Wide{std::max<Index>(view.sizes[axis] - 1, 0)} * view.strides[axis];
  }
  if (span > kMostBytes / size_of(norm.dtype)) refuse_strides("past 2^60 bytes, offsets overflow 64 bits");
  if (norm.writes(tensor) && self_overlap(view) != Overlap::no) {
    refuse_strides("this pass writes it, so it must be plain that it does not overlap itself");
  }
}

void check_numbers(const Norm& norm) {
  if (norm.align < 1 || !std::has_single_bit(static_cast<unsigned>(norm.align))) {
    refuse("align is {}: it must be a power of two", norm.align);
  }
  if (!std::isfinite(norm.eps) || norm.eps < 0) refuse("eps is {}: it must be finite and at least 0", norm.eps);
  if (!std::isfinite(norm.factor)) refuse("factor is {}: it must be finite", norm.factor);
  if (!std::isfinite(norm.activation.slope)) refuse("slope is {}: it must be finite", norm.activation.slope);
}

void check_parts(const Norm& norm) {
  if (norm.moments && !norm.measures()) refuse("moments is 1: only instance, group and batch norms can use them");
  if (norm.updates_running && norm.kind != NormKind::batch) {
    refuse("updates_running is 1: only a batch norm in training updates running statistics");
  }
  if (norm.updates_running && norm.population() == 1) {
    refuse("the shape of x is {}: a running variance needs more than 1 value in each channel", text(norm, norm.sizes));
  }
  const auto require = [](bool wanted, bool present, std::string_view name) {
    if (wanted && !present) refuse("{0} is 0: it must be 1, since the gradient of the {0} is wanted", name);
  };
  require(norm.gradients.weight, norm.weight, "weight");
  // PyTorch does not hand its backward passes the bias, which only an activation would need.
  require(norm.gradients.bias, norm.bias || (norm.saved && !norm.activation), "bias");
  require(norm.gradients.residual, norm.residual, "residual");
  const bool has_rows = norm.over_channels() && norm.kind != NormKind::l2 && norm.pixels() == 1;
  if (norm.saved && (!(norm.has_statistics() || has_rows) || norm.moments || norm.residual || norm.gradients.x_sum)) {
    refuse("saved statistics go only with a norm that has some, and with no moments, residual or sum of gradients");
  }
  if (norm.fp8 ? norm.backward() || norm.dtype == DType::f64 : norm.y_scale)
    refuse("only a forward pass that is not f64 can write fp8, and only that has a y_scale");
  if (norm.factors && (!norm.has_statistics() || norm.backward() || norm.residual || norm.saved || norm.fp8))
    refuse("factors is 1: only the plain forward pass of an instance, group or batch norm has them");
  if (norm.sums && (!norm.has_statistics() || !norm.backward() || norm.residual || norm.gradients.x_sum))
    refuse("sums is 1: only the plain backward pass of an instance, group or batch norm takes them");
  if (norm.gradients.x_sum && norm.over_channels()) {
    refuse("gradients has the sum of x's gradient: norms over channels do not give it");
  }
}

}  // namespace

Index Norm::statistics() const {
  return has_statistics() ? channels() / group_channels() * (shares_statistics() ? 1 : samples()) : 0;
}

bool Norm::uses(NormTensor tensor) const {
  switch (tensor) {
    case kNormY: return !factors;
    case kNormResidual: return residual && (!backward() || activation);
    case kNormXGradient: return gradients.x;
    case kNormResidualGradient: return gradients.residual;
    default: return true;
  }
}

Strides dense_strides(const Norm& norm, Layout layout) {
  check_sizes(norm);
  Strides strides{};
  Index stride = 1;
  for (const int axis : layout == Layout::last ? std::array{1, 4, 3, 2, 0} : std::array{4, 3, 2, 1, 0}) {
    strides[axis] = stride;
    stride *= norm.sizes[axis];
  }
  return strides;
}

void validate(const Norm& norm) {
  check_sizes(norm);
  check_numbers(norm);
  check_parts(norm);
  for (int tensor = 0; tensor < kNormTensors; ++tensor) {
    if (norm.uses(NormTensor(tensor))) check_strides(norm, NormTensor(tensor));
  }
}

std::string_view name(NormKind kind) {
  return std::array{"instance", "group", "batch", "running", "rms", "l2", "scale", "layer"}.at(
      static_cast<std::size_t>(kind));
}

std::string to_text(const Norm& norm) {
  std::string words = fmt::format("{} norm x={}", name(norm.kind), text(norm, norm.sizes));
  if (norm.kind == NormKind::group) words += fmt::format(" groups={}", norm.groups);
  if (norm.factors) words += " factors=1";
  if (norm.sums) words += " sums=1";
  if (norm.fp8) words += " fp8=1";
  if (norm.residual) words += " residual=1";
  if (norm.activation) words += fmt::format(" activation={}", name(norm.activation.kind));
  return words +
         fmt::format(" dtype={} layout={}", name(norm.dtype), layout_of(norm).channels_inner ? "last" : "first");
}

PixelScale pixel_scale(const Norm& norm) {
  constexpr double kNoLimit = std::numeric_limits<double>::infinity();
  if (norm.kind != NormKind::l2) return {1 / static_cast<double>(norm.channels()), norm.eps, kNoLimit};
  return {1, 0, norm.eps > 0 ? 1 / norm.eps : kNoLimit};
}

Norm in_place_norm(NormKind kind, const View& view, DType dtype, int align, Activation activation) {
  return {.kind = kind,
          .dtype = dtype,
          .align = align,
          .sizes = view.sizes,
          .strides = {view.strides, view.strides},
          .activation = activation};
}

Norm norm_of(const OutputNorm& norm, const View& view, DType dtype, int align, Activation activation) {
  Norm whole =
      in_place_norm(norm.kind == OutputNorm::Kind::l2 ? NormKind::l2 : NormKind::rms, view, dtype, align, activation);
  whole.eps = norm.eps, whole.factor = norm.factor;
  whole.weight = whole.narrow_parameters = true;
  return whole;
}

Norm summing_norm(const View& view, DType dtype, int align, Activation activation) {
  Norm norm = in_place_norm(NormKind::scale, view, dtype, align, activation);
  norm.weight = norm.bias = norm.per_sample = true;
  norm.gradients = {.weight = true, .bias = true};
  return norm;
}

}  // namespace haloconv::core
