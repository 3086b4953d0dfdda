#include "cuda/filter_slices.hpp"

#include <algorithm>
#include <numeric>
#include <optional>

namespace haloconv::cuda::filter_slices {
namespace {

using core::Convolution;
using core::Index;

constexpr std::string_view kKnob = "filter_slices";

// With its inputs in whole products, and its outputs in whole squares.
Index filter_bytes(const Convolution& c) {
  const bool is_forward = c.pass == core::Pass::forward;
  const Index inputs = is_forward ? c.c_per_group() : c.k_per_group(),
              outputs = is_forward ? c.k_per_group() : c.c_per_group();
  return c.groups * core::product(c.filter()) * core::round_up(inputs * core::size_of(c.operand_type()), 32) *
         core::round_up(outputs, 16);
}

// Winograd and tiles make a packed filter larger than the filter, and partial sums need room too.
Index room_of_a_slice(const Convolution& whole) { return whole.spare_bytes / 3; }

bool is_large(const Convolution& c) {
  return core::reads(c.pass, core::Tensor::w) && room_of_a_slice(c) > 0 && filter_bytes(c) > room_of_a_slice(c);
}

// Whether its fusions treat each output channel by itself.
bool can_slice(const Convolution& c) {
  return !c.on_output.moments && !c.on_output.norm && !c.on_output.sums && (c.groups == 1 || !c.on_input);
}

// So many output channels of each of so many groups. Only a single group is cut.
struct Extent {
  Index groups, channels;

  bool operator==(const Extent&) const = default;
};

class Slicer {
 public:
  explicit Slicer(const Convolution& whole)
      : whole_(whole),
        is_forward_(whole.pass == core::Pass::forward),
        all_{whole.groups, is_forward_ ? whole.k_per_group() : whole.c_per_group()},
        step_(largest_slice()) {}

  Extent all() const { return all_; }
  Extent step() const { return step_; }
  Extent last() const { return {(all_.groups - 1) % step_.groups + 1, (all_.channels - 1) % step_.channels + 1}; }
  Index count() const {
    return core::ceil_div(all_.groups, step_.groups) * core::ceil_div(all_.channels, step_.channels);
  }
  double work_over_first() const { return 1.0 * all_.groups * all_.channels / (step_.groups * step_.channels); }

  Convolution part(Extent extent) const {
    Convolution part = whole_;
    const auto resize = [](core::View& view, int axis, Index size) {
      view.sizes[axis] = size;
      if (size == 1) view.strides[axis] = 0;
    };
    const Index k = is_forward_ ? extent.channels : whole_.k_per_group();
    const Index c = is_forward_ ? whole_.c_per_group() : extent.channels;
    part.groups = extent.groups;
    resize(part.w, 0, extent.groups * k), resize(part.w, 1, c), resize(part.y, 1, extent.groups * k);
    if (!whole_.on_input) resize(part.x, 1, extent.groups * c);
    for (const Extent hop : {Extent{step_.groups % all_.groups, 0}, Extent{0, step_.channels % all_.channels}}) {
      const Rebinding box = box_at(hop);
      for (const auto& place : {box.image, box.other, box.output, box.bias})
        part.align = static_cast<int>(std::gcd<Index>(part.align, place.value_or(Place{}).offset_bytes));
    }
    return part;
  }

  // `first` holds the slice's first group, and its first channel in that.
  Rebinding box_at(Extent first) const {
    const Index written = core::size_of(whole_.dtype);
    const Index read = whole_.fp8 != core::Fp8::no ? 1 : written;
    const Index channel = first.groups * all_.channels + first.channels;
    const Index input = first.groups * (is_forward_ ? whole_.c_per_group() : whole_.k_per_group());
    const Index weight = first.groups * whole_.k_per_group() * whole_.w.strides[0] +
                         first.channels * whole_.w.strides[is_forward_ ? 0 : 1];
    const Index output = channel * (is_forward_ ? whole_.y : whole_.x).strides[1] * written;
    Rebinding box{.image = Place{Buffer::image, input * (is_forward_ ? whole_.x : whole_.y).strides[1] * read},
                  .other = Place{Buffer::other, weight * read},
                  .output = Place{Buffer::output, output}};
    if (whole_.bias) box.bias = {Buffer::bias, channel * written};
    if (whole_.on_output.residual) box.residual = {Buffer::residual, output};
    if (whole_.fp8 == core::Fp8::channel) box.w_scale = {Buffer::shift, channel * 4};
    return box;
  }

 private:
  Extent largest_slice() const {
    constexpr Index kLeastChannels = 16, kChannelsOfATile = 128;
    const Index room = room_of_a_slice(whole_), of_a_group = filter_bytes(whole_) / all_.groups;
    if (of_a_group <= room) return {std::min(room / of_a_group, all_.groups), all_.channels};
    const Index most = all_.channels * room / of_a_group;
    const Index unit = most >= kChannelsOfATile ? kChannelsOfATile : kLeastChannels;
    const Index slices = core::ceil_div(all_.channels, std::max(most / unit * unit, unit));
    return {1, std::min(core::round_up(core::ceil_div(all_.channels, slices), unit), all_.channels)};
  }

  const Convolution& whole_;
  bool is_forward_;
  Extent all_, step_;
};

core::Candidates that_fit(core::Candidates all, const Family& family, const Convolution& c, const core::Gpu& gpu) {
  core::Candidates kept =
      core::reject(all.configs.empty() ? all.rejection : "its packed filter would not fit the workspace");
  for (std::size_t i = 0; i < all.configs.size(); ++i) {
    if (family.recipe(c, gpu, all.configs[i]).workspace_bytes() > c.spare_bytes) continue;
    add_in_order(kept, {.configs = {std::move(all.configs[i])}, .estimates = {std::move(all.estimates[i])}});
  }
  return kept;
}

// A smaller last slice runs the family's best for it.
std::optional<Recipe> recipe_of_last(const Slicer& slicer, const Family& family, const core::Gpu& gpu) {
  const Convolution part = slicer.part(slicer.last());
  const core::Candidates offered = that_fit(family.candidates(part, gpu), family, part, gpu);
  return offered.configs.empty() ? std::nullopt : std::optional(family.recipe(part, gpu, offered.configs[0]));
}

// `ask` gives the inner family's candidates for the first slice.
template <class Ask>
core::Candidates in_slices(const Family& inner, const Convolution& whole, const core::Gpu& gpu, const Ask& ask) {
  const Slicer slicer(whole);
  const Convolution first = slicer.part(slicer.step());
  // In fp8 a slice may start at an odd byte.
  if (first.align < core::size_of(first.dtype) || !recipe_of_last(slicer, inner, gpu)) return {};
  core::Candidates all = that_fit(ask(first), inner, first, gpu);
  for (core::Config& config : all.configs) config.knobs.add(kKnob, slicer.count());
  for (core::Estimate& estimate : all.estimates) estimate.cycles *= slicer.work_over_first();
  return all;
}

void append(Recipe& all, Recipe slice, const Rebinding& box) {
  all.scratch_bytes = std::max(all.scratch_bytes, slice.scratch_bytes);
  all.packed_filter_bytes = std::max(all.packed_filter_bytes, slice.packed_filter_bytes);
  all.tensor_cores = slice.tensor_cores;
  slice.launches.insert(slice.launches.begin(), slice.packing.begin(), slice.packing.end());
  // The slice before it still reads the packed filter.
  slice.launches.front().starts_early = slice.launches.front().waits_first = false;
  for (Launch& launch : slice.launches) {
    launch.rebinding = within(box, launch.rebinding);
    all.launches.push_back(std::move(launch));
  }
}

}  // namespace

core::Candidates candidates(const Family& inner, const Convolution& c, const core::Gpu& gpu) {
  core::Candidates wholes = inner.candidates(c, gpu);
  if (!is_large(c)) return wholes;
  core::Candidates all = that_fit(wholes, inner, c, gpu);
  if (all.configs.size() == wholes.configs.size() || !can_slice(c)) return all;
  add_in_order(all, in_slices(inner, c, gpu, [&](const Convolution& part) { return inner.candidates(part, gpu); }));
  return all;
}

core::Candidates adapt(const Family& inner, const Convolution& c, const core::Gpu& gpu, const core::Config& config) {
  if (!config.knobs.contains(kKnob)) {
    core::Candidates wholes = inner.adapt(c, gpu, config);
    return is_large(c) ? that_fit(std::move(wholes), inner, c, gpu) : wholes;
  }
  if (!is_large(c) || !can_slice(c)) return core::reject("it has no slices of the filter");
  core::Config rest = config;
  rest.knobs.take(kKnob);
  return in_slices(inner, c, gpu, [&](const Convolution& part) { return inner.adapt(part, gpu, rest); });
}

Recipe recipe(const Family& inner, const Convolution& c, const core::Gpu& gpu, const core::Config& config) {
  if (!config.knobs.contains(kKnob)) return inner.recipe(c, gpu, config);
  core::Config rest = config;
  rest.knobs.take(kKnob);
  const Slicer slicer(c);
  const Extent all = slicer.all(), step = slicer.step();
  const Recipe full = inner.recipe(slicer.part(step), gpu, rest);
  const Recipe last = slicer.last() == step ? full : recipe_of_last(slicer, inner, gpu).value();
  Recipe joined;
  for (Index group = 0; group < all.groups; group += step.groups) {
    for (Index channel = 0; channel < all.channels; channel += step.channels) {
      const bool is_full = group + step.groups <= all.groups && channel + step.channels <= all.channels;
      append(joined, is_full ? full : last, slicer.box_at({group, channel}));
    }
  }
  return joined;
}

}  // namespace haloconv::cuda::filter_slices
