#include "core/route.hpp"

#include <algorithm>
#include <utility>

namespace haloconv::core {
namespace {

constexpr Index kPitchBytes = 16;
// Kernels read so few channels best as they lie, and a wider pitch would multiply the traffic.
constexpr Index kMostStemChannels = 6;
constexpr Index kLeastWideChannels = 96;
// The rest of the workspace is for a family's partial sums.
constexpr Index kMostCopiedBytes = Index{184} << 20;
// From so many output channels, several tiles read the same pixels. A small image's copy costs little anyway.
constexpr Index kLeastSlicedChannels = 160, kMostOfASmallImage = Index{1} << 22;

Tensor image_of(const Problem& problem) { return problem.pass == Pass::data_gradient ? Tensor::y : Tensor::x; }

bool suits_copy_engine(const Problem& problem, const View& image) {
  const DType type = dtype_of(problem, Tensor::x);
  const bool tensor_cores = type != DType::f32 && type != DType::f64;
  return tensor_cores && problem.groups == 1 && image.sizes[1] > kMostStemChannels;
}

bool copy_engine_reads(const View& image, DType dtype) {
  for (const int axis : {0, 2, 3, 4}) {
    if (image.sizes[axis] > 1 && image.strides[axis] * size_of(dtype) % kPitchBytes != 0) return false;
  }
  return image.strides[1] == 1;
}

// The elements from one pixel of a copy to the next. TMA reads a wide one far more slowly if it starts within a sector.
Index pitch_of(Index channels, DType dtype) {
  constexpr Index kLineBytes = 128;
  return round_up(channels, (channels * size_of(dtype) > kLineBytes ? kLineBytes / 2 : kPitchBytes) / size_of(dtype));
}

bool is_worth_copying(const Problem& problem, Tensor tensor) {
  const View image = view_of(problem, tensor);
  return suits_copy_engine(problem, image) && !copy_engine_reads(image, dtype_of(problem, tensor));
}

// Each tile of a wide weight gradient would otherwise gather the same pixels again.
bool may_copy_both(const Problem& problem) {
  if (problem.pass != Pass::weight_gradient || size_of(problem.dtype) != 2 || input_fusion(problem)) return false;
  Index copied = 0;
  for (const Tensor tensor : {Tensor::x, Tensor::y}) {
    const View image = view_of(problem, tensor);
    if (image.sizes[1] < kLeastWideChannels) return false;
    copied += is_worth_copying(problem, tensor)
                  ? image.elements() / image.sizes[1] * pitch_of(image.sizes[1], problem.dtype)
                  : 0;
  }
  return copied > 0 && copied <= kMostCopiedBytes / size_of(problem.dtype);
}

// One alignment holds for all of a convolution's tensors, so a copy cannot improve it.
bool gains_by_a_copy(const Problem& problem) {
  if (problem.align < kPitchBytes) return false;
  if (!reads(problem.pass, Tensor::w)) return may_copy_both(problem);
  const Index outputs = problem.pass == Pass::forward ? problem.k : problem.c;
  const bool is_small = view_of(problem, image_of(problem)).elements() <= kMostOfASmallImage;
  const bool is_wide =
      std::min(problem.c, problem.k) >= kLeastWideChannels && (outputs >= kLeastSlicedChannels || is_small);
  // Taps that lie far apart each gather a patch of their own.
  const bool is_spread = problem.rank > 1 && std::min(problem.dilation[1], problem.dilation[2]) > 2;
  return (problem.math == Math::fast || problem.fp8 != Fp8::no || is_wide || is_spread) &&
         is_worth_copying(problem, image_of(problem));
}

Assembly copy_of_y(const Problem& problem) {
  return copy_of(view_of(problem, Tensor::y), problem.dtype, problem.align);
}

void lay_out(Assembly& assembly, bool channels_last, bool widens_pixels) {
  auto sizes = assembly.assembled.sizes;
  if (channels_last && widens_pixels) sizes[1] = pitch_of(sizes[1], assembly.dtype);
  assembly.assembled.strides = dense_strides(sizes, channels_last ? Layout::last : Layout::first);
}

// Gives `inner` the assembled tensor in place of x or y, and leaves the others as they lie.
void substitute(Problem& inner, Tensor tensor, const Assembly& assembly) {
  inner.x_strides = view_of(inner, Tensor::x).strides;
  inner.w_strides = view_of(inner, Tensor::w).strides;
  inner.y_strides = view_of(inner, Tensor::y).strides;
  inner.x2_strides = view_of(inner, Tensor::x2).strides;
  inner.layout = Layout::strided;
  inner.align = std::min<int>(inner.align, kPitchBytes);
  (tensor == Tensor::x ? inner.x_strides : inner.y_strides) = assembly.assembled.strides;
  if (tensor == Tensor::y) return;
  for (int axis = 0; axis < 3; ++axis) {
    if (inner.on_input.pad_mode[axis] != PadMode::zeros) inner.pad[axis] = 0;
    if (inner.on_input.pad_mode_end[axis] != PadMode::zeros) inner.pad_end[axis] = 0;
  }
  inner.input = assembly.assembled.spatial();
  inner.on_input = {};
}

// Those of which the problem has any, on the side of the convolution where they run.
int fused_sides(const Problem& problem) {
  const int input_side = problem.pass == Pass::data_gradient ? kOutputUnfused : kInputUnfused;
  return (input_fusion(problem) ? input_side : 0) | (output_fusion(problem) ? kOutputUnfused : 0);
}

}  // namespace

double Route::bytes_moved() const {
  const auto elements = [](const View& view) { return static_cast<double>(view.elements()); };
  const int finishing = activation || norm || sums ? 2 : moments ? 1 : 0;
  double total = (finishing + (residual ? 3 : 0)) * elements(output());
  total *= static_cast<double>(size_of(convolution.dtype));
  for (const auto* assembly : {&input, &y_copy, &gradient}) {
    if (!*assembly) continue;
    const double written = elements((*assembly)->assembled);
    double read = 0;
    for (const Part& part : (*assembly)->parts) read += elements(part.view);
    // A slab reads only its share.
    total += (written + std::min(read, written)) * static_cast<double>(size_of((*assembly)->dtype));
  }
  return total;
}

int Route::passes() const {
  std::size_t count = moments || sums ? 2 : activation || norm ? 1 : 0;
  for (const auto* assembly : {&input, &y_copy, &gradient, &residual})
    count += *assembly ? (*assembly)->parts.size() : 0;
  return static_cast<int>(count);
}

std::vector<int> routes_of(const Problem& problem, bool for_copy_engine) {
  const int possible = fused_sides(problem) | (for_copy_engine && gains_by_a_copy(problem) ? kInputUnfused : 0);
  const int required = can_lower(problem) ? 0 : problem.pass == Pass::data_gradient ? kOutputUnfused : kInputUnfused;
  std::vector<int> routes;
  for (int unfused = 0; unfused <= possible; ++unfused) {
    if ((unfused & ~possible) == 0 && (required & ~unfused) == 0) routes.push_back(unfused);
  }
  return routes;
}

Route route_of(const Problem& problem, int unfused, bool for_copy_engine) {
  Route route;
  Problem inner = problem;
  const bool copies_both = (unfused & kInputUnfused) != 0 && for_copy_engine && may_copy_both(problem);
  route.replaces_other = problem.transposed && problem.pass == Pass::weight_gradient;
  if (copies_both ? is_worth_copying(problem, Tensor::x) : (unfused & kInputUnfused) != 0) {
    Assembly& input =
        route.input.emplace(image_of(problem) == Tensor::y ? copy_of_y(problem) : assembly_of_input(problem));
    const bool widens = for_copy_engine && suits_copy_engine(problem, input.assembled);
    lay_out(input, widens || is_channels_last(input.parts[0].view), widens);
    substitute(inner, image_of(problem), input);
  }
  if (copies_both && is_worth_copying(problem, Tensor::y)) {
    lay_out(route.y_copy.emplace(copy_of_y(problem)), true, true);
    substitute(inner, Tensor::y, *route.y_copy);
  }
  if ((unfused & kOutputUnfused) != 0 && output_fusion(problem).sums) {
    route.sums = summing_norm(view_of(problem, Tensor::x), problem.dtype, problem.align, problem.on_input.activation);
    inner.on_output = {};
  } else if ((unfused & kOutputUnfused) != 0 && problem.pass == Pass::data_gradient) {
    Assembly& gradient = route.gradient.emplace(assembly_of_input(problem));
    lay_out(gradient, is_channels_last(gradient.parts[0].view),
            for_copy_engine && suits_copy_engine(problem, gradient.assembled));
    substitute(inner, Tensor::x, gradient);
  } else if ((unfused & kOutputUnfused) != 0) {
    if (problem.on_output.residual) route.residual = copy_of_y(problem);
    route.activation = problem.on_output.activation;
    route.moments = problem.on_output.moments;
    inner.on_output = {};
  }
  route.convolution = lower(inner);
  if (const OutputNorm norm = output_fusion(problem).norm; norm && !inner.on_output.norm)
    route.norm = norm_of(norm, route.output(), problem.dtype, problem.align, std::exchange(route.activation, {}));
  return route;
}

Convolution plain_convolution(const Problem& problem) {
  return route_of(problem, fused_sides(problem), false).convolution;
}

}  // namespace haloconv::core
