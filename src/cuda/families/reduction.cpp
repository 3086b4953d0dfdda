#include "cuda/families/reduction.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/error.hpp"
#include "reduction/params.h"

namespace haloconv::cuda {
namespace {

using core::Index;
using kernels::divisor_of;
using kernels::reduction::kLine;
using kernels::reduction::kLineTurns;
using kernels::reduction::kThreads;
using kernels::reduction::Params;

// Each digit costs a thread a division, so those that run on from the one before join it.
std::vector<PartialLayout::Digit> fewest_digits(const PartialLayout& layout) {
  std::vector<PartialLayout::Digit> digits;
  for (const PartialLayout::Digit& digit : layout.digits) {
    if (digit.radix == 1) continue;
    const auto continues = [&](const PartialLayout::Digit& last) {
      return digit.stride == last.radix * last.stride && digit.row_step == last.radix * last.row_step &&
             digit.column_step == last.radix * last.column_step && digit.tap_step == last.radix * last.tap_step;
    };
    if (!digits.empty() && continues(digits.back())) {
      digits.back().radix *= digit.radix;
    } else {
      digits.push_back(digit);
    }
  }
  if (digits.empty()) digits.push_back({1});
  return digits;
}

bool can_store_vectors(const Params& p, Index align_elements) {
  Index misfit = p.origin | align_elements | (p.digits[0].column_step != 0 ? p.columns : 0);
  for (int d = 1; d < p.digit_count; ++d) misfit |= p.digits[d].stride | p.digits[d].column_step;
  return p.vector == 4 && p.element_stride == 1 && align_elements > 0 && misfit % 4 == 0;
}

bool has_whole_lines(const Params& p, Index align_elements) {
  constexpr int kEnoughToFillACard = 1 << 19;
  const int taps = p.taps.value;
  if (taps == 1 || taps * kLine / 4 > kLineTurns * kThreads || p.count < kEnoughToFillACard) return false;
  Index misfit = p.origin | align_elements | Index{p.columns} * taps;
  for (int d = 2; d < p.digit_count; ++d) misfit |= p.digits[d].stride | Index{p.digits[d].column_step} * taps;
  const auto& of_taps = p.digits[1];
  return p.digits[0].radix.value == kLine && p.element_stride == taps && of_taps.radix.value == taps &&
         of_taps.stride == 1 && of_taps.tap_step == 0 && align_elements > 0 && misfit % 4 == 0;
}

// Few elements with many partial sums need teams to keep enough loads in flight.
void share_out(Params& p) {
  constexpr Index kEnoughThreads = 1 << 17, kLeastLoads = 4, kMostTeams = 32;
  const Index vectors = p.count / p.vector, unit = p.taps.value > 1 ? p.taps.value * kLine / 4 : 8;
  const Index turns = p.whole_lines != 0 ? kLineTurns : 1;
  const Index most = std::clamp<Index>(std::min(p.partials / kLeastLoads, kThreads / unit), 1, kMostTeams);
  p.teams = static_cast<int>(std::clamp<Index>(kEnoughThreads / vectors, 1, most));
  p.block_vectors = divisor_of(std::max<Index>(turns * kThreads / p.teams / unit, 1) * unit);
}

}  // namespace

Kernel with_epilogue(Kernel kernel, const core::OutputFusion& fusion) {
  return kernel.with("kResidual", fusion.residual).with("kActivation", static_cast<int>(fusion.activation.kind));
}

Kernel reduction_kernel(core::DType output, const core::OutputFusion& fusion) {
  Kernel kernel{"reduction/sum_partials.cuh", "reduction::SumPartials", {}};
  kernel.with_type("T", core::name(output == core::DType::tf32 ? core::DType::f32 : output));
  return with_epilogue(std::move(kernel), fusion);
}

Launch sum_partials(core::DType type, const PartialLayout& layout, Index partials, const core::OutputFusion& fusion) {
  constexpr Index kFewScatteredStores = 1 << 16;
  if (layout.first + layout.count > PartialLayout::kMostElements)
    core::fail(core::Failure::internal, "{} partial sums are too many to number", layout.first + layout.count);
  Params p{.count = static_cast<int>(layout.count),
           .partials = static_cast<int>(partials),
           .first = static_cast<int>(layout.first),
           .origin = layout.origin,
           .rows = static_cast<int>(layout.rows),
           .columns = static_cast<int>(layout.columns),
           .row_taps = static_cast<int>(layout.row_taps),
           .wrap = divisor_of(layout.wrap),
           .column_stride = layout.column_stride,
           .wrap_stride = layout.wrap_stride,
           .slope = static_cast<float>(fusion.activation.slope)};
  for (const auto& [radix, stride, row_step, column_step, tap_step] : fewest_digits(layout))
    p.digits[p.digit_count++] = {divisor_of(radix), static_cast<int>(row_step), static_cast<int>(column_step),
                                 static_cast<int>(tap_step), stride};
  p.vector = type != core::DType::f64 && p.digits[0].radix.value % 4 == 0 && layout.wrap >= layout.columns ? 4 : 1;
  p.element_stride = p.digits[0].stride + p.digits[0].column_step * p.column_stride;
  p.stores_vectors = can_store_vectors(p, layout.align / core::size_of(type));
  p.taps = divisor_of(p.vector == 4 && p.element_stride != 1 && p.count > kFewScatteredStores ? layout.taps : 1);
  p.whole_lines = has_whole_lines(p, layout.align / core::size_of(type));
  if (p.whole_lines != 0) p.element_stride = 1;
  share_out(p);

  const Index vector_bytes = Index{sizeof(kernels::reduction::Target)} + p.teams * p.vector * sum_bytes(type);
  Launch launch{.kernel = reduction_kernel(type, fusion),
                .grid = {core::ceil_div(p.count / p.vector, p.block_vectors.value), 1, 1},
                .threads = kThreads,
                .shared_bytes = p.block_vectors.value * vector_bytes,
                .starts_early = true};
  launch.set_params(p);
  return launch;
}

PartialLayout dense_layout(const core::View& output, const AxisOrder& order, int align) {
  PartialLayout layout{.count = output.elements(), .align = align};
  for (const int axis : order) layout.digits.push_back({output.sizes[axis], output.strides[axis], axis == 1 ? 1 : 0});
  return layout;
}

void add_sum_of_partials(Recipe& recipe, core::DType type, const core::View& output, const AxisOrder& order,
                         Index partials, int align, const core::OutputFusion& fusion) {
  recipe.launches.push_back(sum_partials(type, dense_layout(output, order, align), partials, fusion));
  recipe.scratch_bytes = partials * output.elements() * sum_bytes(type);
}

}  // namespace haloconv::cuda
