#include "cuda/families/ordinary_cores.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

namespace haloconv::cuda {

using core::Index;

Kernel kernel_on(core::DType type, std::string header, std::string name) {
  Kernel kernel{std::move(header), std::move(name), {}};
  kernel.with_type("T", core::name(type == core::DType::tf32 ? core::DType::f32 : type));
  return kernel;
}

AxisOrder memory_order(const core::View& view) {
  AxisOrder order{4, 3, 2, 1, 0};
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return view.strides[a] < view.strides[b]; });
  return order;
}

kernels::general::Numbering numbering_of(const core::View& view, const AxisOrder& order) {
  kernels::general::Numbering numbering{};
  numbering.count = view.elements();
  for (int digit = 0; digit < 5; ++digit) {
    numbering.axes[digit] = order[digit];
    numbering.sizes[digit] = view.sizes[order[digit]];
    numbering.strides[digit] = view.strides[order[digit]];
  }
  return numbering;
}

kernels::Teams teams_of(int threads, Index size, bool interleaved) {
  const auto members =
      static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(std::clamp<Index>(size, 1, threads))));
  return {threads / members, members, interleaved ? 1 : 0};
}

void add_sum_of_partials(Recipe& recipe, core::DType type, const core::View& output, const AxisOrder& order,
                         Index partials) {
  constexpr int kThreads = kernels::general::kBlockThreads;
  // Teams of up to 32 leave 8 adjacent elements, one sector, to each load.
  const kernels::Teams teams = teams_of(kThreads, std::min<Index>(partials / 4, 32), true);
  Launch launch;
  launch.kernel = kernel_on(type, "general/sum_partials.cuh", "general::SumPartials");
  launch.grid = {core::ceil_div(output.elements(), teams.count), 1, 1};
  launch.threads = kThreads;
  launch.shared_bytes = kThreads * sum_bytes(type);
  launch.starts_early = true;
  launch.set_params(kernels::general::SumPartialsParams{numbering_of(output, order), partials, teams});
  recipe.launches.push_back(std::move(launch));
  recipe.scratch_bytes = partials * output.elements() * sum_bytes(type);
}

core::View bias_view(const core::Convolution& convolution) {
  return {{convolution.y.sizes[1], 1, 1, 1, 1}, {1, 0, 0, 0, 0}};
}

}  // namespace haloconv::cuda
