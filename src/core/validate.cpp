#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "core/error.hpp"
#include "core/fusion_text.hpp"
#include "core/overlap.hpp"
#include "core/problem.hpp"
#include "core/rank.hpp"
#include "core/text.hpp"

namespace haloconv::core {
namespace {

// Holds any product of two Index values.
__extension__ using Wide = __int128;

// The limit on coordinates and byte counts. Back ends can add several such values without overflow.
constexpr Index kLargest = Index{1} << 60;

std::string text(const Problem& problem, const Axes& axes) { return join_sizes(in_rank(axes, problem.rank)); }

std::string on_axis(const Problem& problem, int axis) {
  return problem.rank == 1 ? "" : fmt::format(" along the {}", std::array{"depth", "height", "width"}[axis]);
}

std::string padding_text(const Problem& problem) {
  const std::string near = "pad=" + text(problem, problem.pad);
  return problem.pad == problem.pad_end ? near : near + " pad_end=" + text(problem, problem.pad_end);
}

std::string input_text(const Problem& problem) {
  const InputFusion& fusion = problem.on_input;
  std::string words = "input=" + text(problem, problem.input);
  if (fusion.upsample != Axes{1, 1, 1}) words += " upsample=" + text(problem, fusion.upsample);
  if (fusion.join_front != Axes{}) words += fmt::format(" join_depth={}", fusion.join_front[3 - problem.rank]);
  return words;
}

void check_counts(const Problem& problem) {
  if (problem.rank < 1 || problem.rank > 3) refuse("rank is {}: there must be 1, 2 or 3 spatial axes", problem.rank);
  if (problem.align < 1 || !std::has_single_bit(static_cast<unsigned>(problem.align))) {
    refuse("align is {}: it must be a power of two", problem.align);
  }
  if (problem.n < 0) refuse("n is {}: the batch size must be at least 0", problem.n);
  if (problem.c < 1) refuse("c is {}: there must be at least 1 input channel", problem.c);
  if (problem.k < 1) refuse("k is {}: there must be at least 1 output channel", problem.k);
  if (problem.groups < 1) refuse("groups is {}: it must be at least 1", problem.groups);
  if (problem.c % problem.groups != 0) {
    refuse("groups is {}: it must divide the input channels, c={}", problem.groups, problem.c);
  }
  if (problem.k % problem.groups != 0) {
    refuse("groups is {}: it must divide the output channels, k={}", problem.groups, problem.k);
  }
}

void check_range(const Problem& problem, std::string_view key, const Axes& axes, Index neutral, Index least) {
  if (std::any_of(axes.begin(), axes.end() - problem.rank, [&](Index value) { return value != neutral; })) {
    refuse("{} is {}: with rank {}, its leading axes must be {}", key, join_sizes(axes), problem.rank, neutral);
  }
  const auto [smallest, largest] = std::ranges::minmax(axes);
  if (smallest < least && least >= 0) refuse("{} is {}: it must be at least {}", key, text(problem, axes), least);
  if (smallest < least || largest > kLargest) {
    refuse("{} is {}: past 2^60, coordinates overflow 64 bits", key, text(problem, axes));
  }
}

void check_slope(std::string_view key, const Activation& activation) {
  if (!(std::abs(activation.slope) <= std::numeric_limits<float>::max())) {
    refuse("{} is {}: it must be finite in f32", key, activation.slope);
  }
  if (activation.slope != 0 && activation.kind != ActivationKind::leaky_relu) {
    refuse("{} is {}: only leaky_relu has a slope, and the activation is {}", key, activation.slope,
           name(activation.kind));
  }
}

void check_join(const Problem& problem) {
  const InputFusion& fusion = problem.on_input;
  const Index depth = fusion.join_front[3 - problem.rank];
  if (fusion.join_channels < 0 || fusion.join_channels >= problem.c) {
    refuse("join_channels is {}: it must be from 0 to {}, which leaves x one of the c={} channels",
           fusion.join_channels, problem.c - 1, problem.c);
  }
  if (depth < 0 || depth > kLargest) refuse("join_depth is {}: it must be from 0 to 2^60", depth);
  if (std::ranges::count(fusion.join_front, 0) != (depth == 0 ? 3 : 2)) {
    refuse("x2 lies {} in front: it may do so only along the first spatial axis", join_sizes(fusion.join_front));
  }
  if (depth > 0 && fusion.join_channels > 0) {
    refuse("join_depth is {} and join_channels is {}: x2 can be joined in only one way", depth, fusion.join_channels);
  }
  for (int axis = 0; axis < 3; ++axis) {
    if (Wide{problem.input[axis]} * fusion.upsample[axis] + fusion.join_front[axis] > kLargest) {
      refuse("the input's size with {} is past 2^60, where coordinates overflow 64 bits", input_text(problem));
    }
  }
}

// `side` is "" or "_end".
void check_pad_mode(const Problem& problem, int axis, std::string_view side, PadMode mode, Index pad) {
  if (mode == PadMode::zeros) return;
  const auto refuse_padding = [&](std::string_view rule) {
    refuse("pad{0} is {1}{2}, with pad_mode{0}={3}: {4}", side, pad, on_axis(problem, axis), name(mode), rule);
  };
  const Index size = joined_size(problem)[axis];
  if (axis < 3 - problem.rank) refuse_padding(fmt::format("rank {} has no such axis", problem.rank));
  if (problem.transposed) refuse_padding("a transposed layer's mode must be zeros");
  if (pad < 0) refuse_padding("only zeros allows negative padding");
  if (mode == PadMode::reflect && pad >= size) {
    refuse_padding(fmt::format("it must be less than the input's size, {} ({})", size, input_text(problem)));
  }
  if (mode == PadMode::circular && pad > size) {
    refuse_padding(fmt::format("it must be at most the input's size, {} ({})", size, input_text(problem)));
  }
}

void check_fusions(const Problem& problem) {
  const InputFusion& fusion = problem.on_input;
  check_slope("input_slope", fusion.activation);
  check_slope("slope", problem.on_output.activation);
  check_range(problem, "upsample", fusion.upsample, 1, 1);
  check_join(problem);
  for (int axis = 0; axis < 3; ++axis) {
    check_pad_mode(problem, axis, "", fusion.pad_mode[axis], problem.pad[axis]);
    check_pad_mode(problem, axis, "_end", fusion.pad_mode_end[axis], problem.pad_end[axis]);
  }
}

void check_norm(const Problem& problem) {
  const OutputNorm& norm = problem.on_output.norm;
  if (!norm && norm != OutputNorm{}) refuse("norm is none: there can be no eps and no factor");
  if (!std::isfinite(norm.eps) || norm.eps < 0) refuse("eps is {}: it must be finite and at least 0", norm.eps);
  if (!std::isfinite(norm.factor)) refuse("factor is {}: it must be finite", norm.factor);
  if (norm && (problem.on_output.moments || problem.fp8 != Fp8::no))
    refuse("norm is set: there can be no moments and no fp8");
}

void check_sums(const Problem& problem) {
  if (problem.on_output.sums && !can_sum(problem))
    refuse("sums is 1: the layer must not be transposed, and x must have scaling=sample and at most an activation");
}

void check_fp8(const Problem& problem) {
  if (problem.fp8 == Fp8::no) return;
  if (problem.pass != Pass::forward) refuse("fp8 is set: only the forward pass takes operands in e4m3");
  if (problem.dtype == DType::f64) refuse("dtype is f64: with fp8, the output must be f16, bf16 or f32");
  if (problem.on_input.changes_values())
    refuse("fp8 is set: x is rounded already, so it can have no scaling and no input_activation");
}

void check_transposed_axis(const Problem& problem, int axis, Index reach) {
  const Index input = joined_size(problem)[axis];
  if (problem.output_pad[axis] >= std::max(problem.stride[axis], problem.dilation[axis])) {
    refuse("output_pad is {}: it must be less than the stride ({}) or the dilation ({}){}",
           text(problem, problem.output_pad), text(problem, problem.stride), text(problem, problem.dilation),
           on_axis(problem, axis));
  }
  if (Wide{input - 1} * problem.stride[axis] > kLargest) {
    refuse("stride is {}: with {}, the output's size overflows 64-bit coordinates", text(problem, problem.stride),
           input_text(problem));
  }
  const Index size =
      (input - 1) * problem.stride[axis] + reach + problem.output_pad[axis] - problem.pad[axis] - problem.pad_end[axis];
  if (size < 1) {
    refuse("the output size is {}{} with {} filter={} stride={} {}: it must be at least 1", size,
           on_axis(problem, axis), input_text(problem), text(problem, problem.filter), text(problem, problem.stride),
           padding_text(problem));
  }
}

void check_axis(const Problem& problem, int axis) {
  if (Wide{problem.filter[axis] - 1} * problem.dilation[axis] >= kLargest) {
    refuse("dilation is {}: with filter={}, the dilated filter overflows 64-bit coordinates",
           text(problem, problem.dilation), text(problem, problem.filter));
  }
  const Index reach = (problem.filter[axis] - 1) * problem.dilation[axis] + 1;
  if (problem.transposed) return check_transposed_axis(problem, axis, reach);
  if (problem.output_pad[axis] != 0) {
    refuse("output_pad is {}: it must be 0 unless the layer is transposed", text(problem, problem.output_pad));
  }
  const Index padded = joined_size(problem)[axis] + problem.pad[axis] + problem.pad_end[axis];
  if (reach > padded) {
    refuse("filter is {}: with dilation={} it spans {}{}, and must not be larger than the padded input, {} ({} {})",
           text(problem, problem.filter), text(problem, problem.dilation), reach, on_axis(problem, axis), padded,
           input_text(problem), padding_text(problem));
  }
}

// An empty batch counts as one sample, whose size is still a stride.
void check_bytes(const Problem& problem, std::string_view tensor, Index outer, Index channels, const Axes& axes) {
  const std::array sizes{outer, channels, axes[0], axes[1], axes[2]};
  Wide bytes = size_of(problem.dtype);
  for (const Index size : sizes) bytes = std::min<Wide>(bytes * std::max<Index>(size, 1), kLargest + 1);
  if (bytes > kLargest) {
    refuse("the shape of {} is {}: past 2^60 bytes, its size overflows 64 bits", tensor,
           join_sizes(in_rank(sizes, problem.rank)));
  }
}

void check_strides(const Problem& problem, Tensor tensor) {
  const View view = view_of(problem, tensor);
  const auto refuse_strides = [&](std::string_view rule) {
    refuse("{}_strides is {} for the shape {}: {}", name(tensor), join_sizes(in_rank(view.strides, problem.rank)),
           join_sizes(in_rank(view.sizes, problem.rank)), rule);
  };
  Wide span = 1;
  for (int axis = 0; axis < 5; ++axis) {
    if (view.strides[axis] < 0) refuse_strides("strides must not be negative");
    span += Wide{std::max<Index>(view.sizes[axis] - 1, 0)} * view.strides[axis];
  }
  if (span > kLargest / size_of(problem.dtype)) refuse_strides("past 2^60 bytes, offsets overflow 64 bits");
  if (written_tensor(problem.pass) != (tensor == Tensor::x2 ? Tensor::x : tensor)) return;
  const Overlap overlap = self_overlap(view);
  if (overlap == Overlap::yes) refuse_strides("this pass writes it, and an output must not overlap itself");
  if (overlap == Overlap::undecided) refuse_strides("an output must not overlap itself, and that cannot be ruled out");
}

}  // namespace

void validate(const Problem& problem) {
  check_counts(problem);
  check_range(problem, "input", problem.input, 1, 1);
  check_range(problem, "filter", problem.filter, 1, 1);
  check_range(problem, "stride", problem.stride, 1, 1);
  check_range(problem, "dilation", problem.dilation, 1, 1);
  check_range(problem, "pad", problem.pad, 0, -kLargest);
  check_range(problem, "pad_end", problem.pad_end, 0, -kLargest);
  check_range(problem, "output_pad", problem.output_pad, 0, 0);
  check_fusions(problem);
  check_norm(problem);
  check_sums(problem);
  check_fp8(problem);
  for (int axis = 0; axis < 3; ++axis) check_axis(problem, axis);

  check_bytes(problem, "x", problem.n, problem.c, problem.input);
  check_bytes(problem, "the joined and padded input", problem.n, problem.c, assembled_size(problem));
  const auto [outer, inner] = problem.transposed ? std::pair{problem.c, problem.k} : std::pair{problem.k, problem.c};
  check_bytes(problem, "w", outer, inner / problem.groups, problem.filter);
  check_bytes(problem, "y", problem.n, problem.k, output_size(problem));
  if (problem.layout != Layout::strided) return;
  for (const Tensor tensor : tensors_of(problem)) check_strides(problem, tensor);
}

}  // namespace haloconv::core
