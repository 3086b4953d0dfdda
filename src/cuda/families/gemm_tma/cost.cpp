// Estimates a design's time on an H100, in cycles, from its products, its traffic and its waves.

#include <algorithm>
#include <numeric>

#include "cuda/families/dense/numbers.hpp"
#include "cuda/families/gemm_tma/design.hpp"
#include "cuda/families/implicit/products.hpp"

namespace haloconv::cuda::gemm_tma {

using core::Index;

core::Estimate estimate(const Design& design, const core::Gpu& gpu) {
  const Form& form = *design.form;
  const core::Convolution& c = *form.convolution;
  const auto& shape = design.shape;
  const Index of_a_phase = design.items() / form.phases(), blocks = std::min<Index>(design.items(), gpu.multiprocessors);
  // Each block has whole waves of every phase, and may have one more tile of some.
  double stages = 0, all_stages = 0;
  const std::vector<Index> phases = stages_of_phases(form);
  for (std::size_t start = 0; start < phases.size(); ++start) {
    const Index block = static_cast<Index>(start) * of_a_phase % blocks;
    double own = 0;
    for (Index i = 0; i < std::ssize(phases); ++i) {
      const Index tiles = core::floor_div((i + 1) * of_a_phase - 1 - block, blocks) - core::floor_div(i * of_a_phase - 1 - block, blocks);
      own += 1.0 * tiles * core::ceil_div(phases[i], design.knobs.splits);
    }
    stages = std::max(stages, own);
    all_stages += 1.0 * phases[start] * design.tiles(0) * design.tiles(1);
  }
  const double waves = core::ceil_div(design.items(), blocks), size = core::size_of(c.dtype);
  const double tensor = 2.0 * shape.boxes(0) * shape.columns;
  const double stage = dense::overlapped({tensor, shape.stage_bytes() / 70.0});
  const double outputs = implicit::output_of(c).elements();
  const double ends = 400 + design.knobs.rows * shape.columns / (shape.stores == 2 ? 40.0 : shape.stores == 1 ? 12.0 : 8.0);
  const double main = shape.alternates ? dense::overlapped({stages * stage, waves * ends}) + ends : stages * stage + waves * ends;
  const double memory = (c.x.elements() + c.y.elements() + c.w.elements()) * size / 1650;
  const double packing = form.packing ? 4000 + 2.0 * form.packed_bytes() / 1650 : 0;
  const double summing = design.is_partial() ? 3500 + design.scratch_bytes() / 1500.0 : 0;
  return {8000 + dense::overlapped({main, memory}) + packing + summing,
          {stages, all_stages, waves, 1.0 * blocks, 1.0 * shape.stages, 1.0 * shape.stores, memory, outputs,
           1.0 * form.packed_bytes(), 1.0 * design.scratch_bytes(), 1.0 * form.partial_layout.taps, 1.0 * form.phases(),
           1.0 * form.params.image_side + 1, 1.0 * form.transposed[0], 1.0 * form.transposed[1], size}};
}

}  // namespace haloconv::cuda::gemm_tma
