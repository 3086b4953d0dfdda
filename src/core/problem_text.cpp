#include "core/problem_text.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "core/fusion_text.hpp"
#include "core/rank.hpp"
#include "core/text.hpp"

namespace haloconv::core {
namespace {

constexpr std::string_view kPassLetters = "fdwb";
constexpr std::string_view kKeys =
    "n c k input filter stride pad pad_end output_pad dilation groups transposed bias dtype math layout "
    "x_strides w_strides y_strides align passes name class scaling input_activation input_slope upsample "
    "join_channels join_depth x2_strides pad_mode pad_mode_end residual norm eps factor activation slope moments sums "
    "fp8";
constexpr std::array<std::string_view, 3> kFp8Names{"no", "tensor", "channel"};

constexpr std::array<std::pair<std::string_view, Axes Problem::*>, 7> kAxisKeys{{{"input", &Problem::input},
                                                                                 {"filter", &Problem::filter},
                                                                                 {"stride", &Problem::stride},
                                                                                 {"dilation", &Problem::dilation},
                                                                                 {"pad", &Problem::pad},
                                                                                 {"pad_end", &Problem::pad_end},
                                                                                 {"output_pad", &Problem::output_pad}}};

std::string strides_key(Tensor tensor) { return fmt::format("{}_strides", name(tensor)); }

bool pads_same(const Values& values) { return lower_case(values.text("pad")) == "same"; }

std::vector<Index> axis_values(const Values& values, std::string_view key) {
  return key == "pad" && pads_same(values) ? std::vector<Index>{} : values.list(key);
}

// One number serves every axis, so the rank is that of any longer list.
int read_rank(const Values& values) {
  std::string witness;
  int rank = 1;
  const auto observe = [&](std::string_view key, std::size_t axes) {
    if (axes > 3) refuse("{} is {}: there must be 1, 2 or 3 spatial axes", key, quote(values.text(key)));
    if (!witness.empty() && static_cast<int>(axes) != rank) {
      refuse("{} is {}, of rank {}, but {} is {}, of rank {}: the ranks must agree", key, quote(values.text(key)), axes,
             witness, quote(values.text(witness)), rank);
    }
    if (witness.empty()) witness = key;
    rank = static_cast<int>(axes);
  };
  for (const auto& [key, member] : kAxisKeys) {
    if (const auto axes = axis_values(values, key).size(); axes > 1) observe(key, axes);
  }
  if (const auto axes = values.list("upsample").size(); axes > 1) observe("upsample", axes);
  for (const std::string_view key : {"pad_mode", "pad_mode_end"}) {
    if (const auto axes = split(values.text(key), '/').size(); axes > 1) observe(key, axes);
  }
  for (const Tensor tensor : {Tensor::x, Tensor::w, Tensor::y, Tensor::x2}) {
    const std::string key = strides_key(tensor);
    if (!values.has(key)) continue;
    const auto count = values.list(key).size();
    if (count < 3)
      refuse("{} is {}: it needs two strides, then one for each spatial axis", key, quote(values.text(key)));
    observe(key, count - 2);
  }
  return rank;
}

// The output has ceil(input / stride) positions, and an odd total puts the extra at the end.
void pad_to_same_size(const Values& values, Problem& problem) {
  if (values.has("pad_end") || problem.transposed) refuse("pad is 'same': it cannot go with pad_end or transposed=1");
  for (int axis = 0; axis < 3; ++axis) {
    Index extent = 0, input = 0;
    // validate() reports each of these.
    if (__builtin_mul_overflow(problem.input[axis], problem.on_input.upsample[axis], &input)) return;
    if (__builtin_add_overflow(input, problem.on_input.join_front[axis], &input)) return;
    if (std::min({input, problem.filter[axis], problem.stride[axis], problem.dilation[axis]}) < 1) return;
    if (__builtin_mul_overflow(problem.filter[axis] - 1, problem.dilation[axis], &extent)) return;
    const Index total = std::max<Index>(extent - (input - 1) % problem.stride[axis], 0);
    problem.pad[axis] = total / 2;
    problem.pad_end[axis] = total - total / 2;
  }
}

void read_geometry(const Values& values, Problem& problem) {
  problem.rank = read_rank(values);
  for (const auto& [key, member] : kAxisKeys) {
    auto numbers = axis_values(values, key);
    if (numbers.size() == 1) numbers.assign(problem.rank, Index{numbers[0]});
    set_axes(problem.*member, numbers);
  }
  if (!values.has("pad_end")) problem.pad_end = problem.pad;
  read_fusions(values, problem);
  if (pads_same(values)) pad_to_same_size(values, problem);
}

// A tensor whose strides are not given keeps those of the layout.
void read_strides(const Values& values, Problem& problem) {
  if (values.has("x2_strides") && !problem.on_input.joins()) {
    refuse("x2_strides is {}: there is no x2 without join_channels or join_depth", quote(values.text("x2_strides")));
  }
  const auto tensors = tensors_of(problem);
  if (std::ranges::none_of(tensors, [&](Tensor tensor) { return values.has(strides_key(tensor)); })) return;
  validate(problem);
  for (const Tensor tensor : tensors) {
    auto strides = values.list(strides_key(tensor));
    if (strides.empty()) strides = in_rank(view_of(problem, tensor).strides, problem.rank);
    problem.*strides_member(tensor) = to_strides(strides);
  }
  problem.layout = Layout::strided;
}

Problem read_problem(const Values& values) {
  for (const std::string_view key : {"c", "k", "input", "filter"}) {
    if (!values.has(key)) refuse("{} is missing: a problem needs at least c, k, input and filter", key);
  }
  Problem problem;
  problem.n = values.integer("n", 1);
  problem.c = values.integer("c", 1);
  problem.k = values.integer("k", 1);
  problem.groups = values.integer("groups", 1);
  problem.transposed = values.flag("transposed");
  problem.bias = values.flag("bias");
  problem.dtype = parse_dtype(values.text("dtype", "f32"));
  problem.layout = values.picks("layout", "first", "last") ? Layout::last : Layout::first;
  problem.math = values.picks("math", "strict", "fast") ? Math::fast : Math::strict;
  problem.fp8 = static_cast<Fp8>(parse_word("fp8", values.text("fp8", "no"), kFp8Names));
  const Index align = values.integer("align", problem.align);
  if (!std::in_range<int>(align)) refuse("align is {}: it must be a power of two below 2^31", align);
  problem.align = static_cast<int>(align);
  read_geometry(values, problem);
  read_strides(values, problem);
  return problem;
}

std::vector<Pass> parse_passes(std::string_view text) {
  const std::string letters = lower_case(text);
  const auto is_valid = [&](char each) {
    return kPassLetters.find(each) != std::string_view::npos && letters.find(each) == letters.rfind(each);
  };
  if (letters.empty() || !std::ranges::all_of(letters, is_valid)) {
    refuse(
        "passes is {}: it must be some of f (forward), d (data gradient), w (weight gradient) and b (bias gradient), "
        "each once",
        quote(text));
  }
  std::vector<Pass> passes;
  for (const char each : letters) passes.push_back(static_cast<Pass>(kPassLetters.find(each)));
  return passes;
}

}  // namespace

std::string to_text(const Problem& problem) {
  const auto each_axis = [&](const Axes& axes) { return join_sizes(in_rank(axes, problem.rank)); };
  std::string text = fmt::format("n={} c={} k={} input={} filter={}", problem.n, problem.c, problem.k,
                                 each_axis(problem.input), each_axis(problem.filter));
  const auto add = [&](std::string_view key, const auto& value) { text += fmt::format(" {}={}", key, value); };
  const auto add_axes = [&](std::string_view key, const Axes& axes) {
    const bool uniform = std::ranges::count(in_rank(axes, problem.rank), axes[2]) == problem.rank;
    add(key, uniform ? std::to_string(axes[2]) : each_axis(axes));
  };
  const Problem usual;
  add_axes("stride", problem.stride);
  add_axes("pad", problem.pad);
  if (problem.pad_end != problem.pad) add_axes("pad_end", problem.pad_end);
  if (problem.dilation != usual.dilation) add_axes("dilation", problem.dilation);
  if (problem.groups != usual.groups) add("groups", problem.groups);
  if (problem.transposed) add("transposed", 1);
  if (problem.output_pad != usual.output_pad) add_axes("output_pad", problem.output_pad);
  if (problem.bias) add("bias", 1);
  text += fusion_words(problem);
  add("dtype", name(problem.dtype));
  if (problem.fp8 != Fp8::no) add("fp8", kFp8Names.at(static_cast<std::size_t>(problem.fp8)));
  if (problem.math == Math::fast) add("math", "fast");
  if (problem.layout == Layout::strided) {
    for (const Tensor tensor : tensors_of(problem)) {
      add(strides_key(tensor), join_sizes(in_rank(problem.*strides_member(tensor), problem.rank)));
    }
  } else {
    add("layout", problem.layout == Layout::last ? "last" : "first");
  }
  if (problem.align != usual.align) add("align", problem.align);
  add("passes", letter(problem.pass));
  return text;
}

Layer parse_layer(const std::vector<Setting>& settings, std::string_view default_passes) {
  const Values values(settings, kKeys);
  Layer layer{std::string(values.text("name")), std::string(values.text("class")), {}};
  Problem problem = read_problem(values);
  for (const Pass pass : parse_passes(values.text("passes", problem.fp8 == Fp8::no ? default_passes : "f"))) {
    problem.pass = pass;
    validate(problem);
    layer.passes.push_back(problem);
  }
  return layer;
}

Layer parse_layer(std::string_view text, std::string_view default_passes) {
  return parse_layer(settings_of(text), default_passes);
}

Problem parse_problem(std::string_view text) {
  const Layer layer = parse_layer(text, "f");
  if (layer.passes.size() == 1) return layer.passes[0];
  std::string letters;
  for (const Problem& problem : layer.passes) letters += letter(problem.pass);
  refuse("passes is '{}': it must name one pass here", letters);
}

char letter(Pass pass) { return kPassLetters.at(static_cast<std::size_t>(pass)); }

}  // namespace haloconv::core
