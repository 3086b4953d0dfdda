#include <algorithm>
#include <array>

#include "cuda/family.hpp"

namespace haloconv::cuda {

// Each is defined in the file of its name under families/.
extern const Family kBias;
extern const Family kDirect;
extern const Family kFft;
extern const Family kGemm;
extern const Family kGemmTma;
extern const Family kGemmWgmma;
extern const Family kGeneral;
extern const Family kGrouped;
extern const Family kHalo;
extern const Family kHaloWgrad;
extern const Family kMma;
extern const Family kMmaWgrad;

std::span<const Family* const> families() {
  static constexpr std::array kInOrder{
      &kBias,     &kGrouped, &kHalo, &kHaloWgrad, &kGemmTma,   &kMma,
      &kMmaWgrad, &kDirect,  &kFft,  &kGemm,      &kGemmWgmma, &kGeneral,
  };
  return kInOrder;
}

const Family& family_of(const core::Config& config) {
  return **std::ranges::find(families(), config.family, &Family::name);
}

std::vector<const Family*> families_for(const core::Convolution& convolution, const core::Gpu& gpu) {
  std::vector<const Family*> order(families().begin(), families().end());
  // From this width, a group fills enough of a dense tile. A 16-bit weight gradient's tile has more channels.
  const bool needs_more = convolution.pass == core::Pass::weight_gradient && convolution.dtype != core::DType::tf32;
  const core::Index wide = needs_more ? 32 : 16;
  const bool has_wide_groups = gpu.arch == 90 && std::min(convolution.c_per_group(), convolution.k_per_group()) >= wide;
  if (convolution.groups == 1 || has_wide_groups) {
    const auto grouped = std::ranges::find(order, &kGrouped);
    std::rotate(grouped, grouped + 1, std::ranges::find(order, &kDirect));
  }
  // In tf32, halo_wgrad runs only on terms, whose further passes make its estimate the less certain.
  if (convolution.dtype == core::DType::tf32) {
    const auto on_terms = std::ranges::find(order, &kHaloWgrad);
    std::rotate(on_terms, on_terms + 1, order.end() - 1);
  }
  // Near ties with gemm_wgmma go to it when measured. Small layers keep to kernels that serve any shape.
  constexpr double kFewProducts = 1 << 24;
  const double products =
      1.0 * convolution.y.elements() * convolution.c_per_group() * core::product(convolution.filter());
  if (gpu.arch == 90 && products > kFewProducts) {
    std::stable_partition(order.begin(), order.end() - 1, [](const Family* family) {
      return family != &kMma && family != &kMmaWgrad && family != &kGemm;
    });
  }
  return order;
}

}  // namespace haloconv::cuda
