#include "core/slabs.hpp"

#include <algorithm>
#include <numeric>

namespace haloconv::core {
namespace {

constexpr int kSamples = 0, kPlanes = 1, kRows = 2;
constexpr std::array kAxisOf{0, 2, 3};
constexpr Index kVectorBytes = 16, kRowsOfATile = 16, kMostSlabs = 4096, kMostPlanes = 64;

}  // namespace

Slabs::Slabs(const Route& whole)
    : around_(whole),
      input_(whole.input.value()),
      whole_(whole.convolution),
      image_(input_.assembled),
      output_(whole.output()),
      pixel_pitch_(image_.strides[0] / product(image_.spatial())) {
  around_.input.reset();
}

Index Slabs::stride(int side) const { return side == kSamples ? 1 : whole_.stride[side - 1]; }

// How far past the first position an output reads.
Index Slabs::reach(int side) const {
  return side == kSamples ? 0 : (whole_.filter()[side - 1] - 1) * whole_.dilation[side - 1];
}

// How far before its first output a slab starts to read.
Index Slabs::lead(int side) const {
  if (side == kSamples) return 0;
  return whole_.pass == Pass::forward ? whole_.pad[side - 1] : reach(side) - whole_.pad[side - 1];
}

// Steps keep each slab's output aligned, and Winograd's pairs of planes and the tiles' rows whole.
Index Slabs::granule(int side) const {
  const Index aligned = kVectorBytes / std::gcd(kVectorBytes, output_.strides[kAxisOf[side]] * size_of(whole_.dtype));
  return std::max(aligned, std::array<Index, 3>{1, 2, kRowsOfATile}[side]);
}

Index Slabs::image_extent(int side, Index step) const {
  const Index size = image_.sizes[kAxisOf[side]];
  return step >= output_.sizes[kAxisOf[side]] ? size : std::min(size, (step - 1) * stride(side) + reach(side) + 1);
}

// The step that cuts a side into the fewest parts, and those as equal as can be. 0 if there is none.
Index Slabs::even_step(int side, Index most_extent) const {
  const Index size = output_.sizes[kAxisOf[side]];
  if (image_.sizes[kAxisOf[side]] <= most_extent) return size;
  const Index largest =
      ceil_div(std::max<Index>(most_extent - reach(side), 0), stride(side)) / granule(side) * granule(side);
  // The phases of a strided data gradient would differ from slab to slab, and so would its packed filter.
  if (largest <= 0 || size <= largest || (stride(side) > 1 && whole_.pass != Pass::forward)) return 0;
  return round_up(ceil_div(size, ceil_div(size, largest)), granule(side));
}

bool Slabs::every_slab_reads(int side) const {
  const Index size = output_.sizes[kAxisOf[side]], step = step_[side], last = (size - 1) / step * step;
  return step >= size || ((step - 1) * stride(side) + reach(side) >= lead(side) &&
                          last * stride(side) - lead(side) < image_.sizes[kAxisOf[side]]);
}

std::optional<Slabs> Slabs::cut(const Route& whole, Index most_bytes) {
  Slabs trial(whole);
  const auto& sizes = trial.image_.sizes;
  const Index most_rows = most_bytes / size_of(trial.input_.dtype) / trial.pixel_pitch_ / sizes[4];
  const Index least_samples = std::min(sizes[0], trial.granule(kSamples));
  std::optional<Slabs> best;
  const auto consider = [&](Index most_planes) {
    const Index planes = trial.even_step(kPlanes, most_planes);
    if (planes == 0) return;
    const Index depth = trial.image_extent(kPlanes, planes),
                rows = trial.even_step(kRows, most_rows / depth / least_samples);
    if (rows == 0) return;
    trial.step_ = {trial.even_step(kSamples, most_rows / depth / trial.image_extent(kRows, rows)), planes, rows};
    if (trial.step_[kSamples] == 0 || !trial.every_slab_reads(kPlanes) || !trial.every_slab_reads(kRows)) return;
    if (trial.count() <= (best ? best->count() - 1 : kMostSlabs)) best = trial;
  };
  consider(sizes[2]);
  for (Index planes = std::min(sizes[2] - 1, kMostPlanes); planes > 0; --planes) consider(planes);
  return best;
}

Index Slabs::count() const {
  Index slabs = 1;
  for (const int side : {kSamples, kPlanes, kRows}) slabs *= ceil_div(output_.sizes[kAxisOf[side]], step_[side]);
  return slabs;
}

double Slabs::work_over_first() const {
  double ratio = 1;
  for (const int side : {kSamples, kPlanes, kRows}) ratio *= 1.0 * output_.sizes[kAxisOf[side]] / step_[side];
  return ratio;
}

Slab Slabs::operator[](Index number) const {
  const bool forward = whole_.pass == Pass::forward;
  Slab slab{{whole_, input_}};
  Convolution& part = slab.route.convolution;
  Assembly& box = *slab.route.input;
  // All slabs keep the strides of the largest, so that one kernel and one packed filter serve them.
  View largest = image_, &output = forward ? part.y : part.x;
  for (const int side : {kRows, kPlanes, kSamples}) {
    const int axis = kAxisOf[side];
    const Index size = output_.sizes[axis], parts = ceil_div(size, step_[side]), first = number % parts * step_[side];
    number /= parts;
    if (parts == 1) continue;
    output.sizes[axis] = std::min(step_[side], size - first);
    const Index wanted = first * stride(side) - lead(side), start = box.origin[axis] = std::max<Index>(wanted, 0);
    const Index end = wanted + (output.sizes[axis] - 1) * stride(side) + reach(side) + 1;
    box.assembled.sizes[axis] = std::min(image_.sizes[axis], end) - start;
    largest.sizes[axis] = image_extent(side, step_[side]);
    if (side != kSamples) part.pad[side - 1] = forward ? start - wanted : reach(side) - (start - wanted);
    slab.output_offset += first * output_.strides[axis] * size_of(whole_.dtype);
  }
  largest.sizes[1] = pixel_pitch_;
  box.assembled.strides =
      dense_strides(largest.sizes, image_.strides[4] == pixel_pitch_ ? Layout::last : Layout::first);
  View& image = forward ? part.x : part.y;
  image = box.assembled;
  for (int axis = 0; axis < 5; ++axis) {
    if (image_.sizes[axis] == 1) image.strides[axis] = 0;
  }
  return slab;
}

}  // namespace haloconv::core
