#include "cuda/families/transform/fallback.hpp"

#include <algorithm>

#include "cuda/families/implicit/products.hpp"
#include "cuda/family.hpp"

namespace haloconv::cuda {

extern const Family kGemm;

std::optional<Recipe> transform::fallback(const core::Convolution& c, const core::Gpu& gpu, core::Index scratch_bytes) {
  constexpr core::Index kSplitTerms = 1 << 14;
  const auto products = implicit::products_of(c);
  if (products.empty()) return std::nullopt;
  core::Index splits = 1;
  if (c.pass == core::Pass::weight_gradient) {
    const core::Index most = scratch_bytes / (4 * c.w.elements());
    splits = std::max<core::Index>(std::min(core::ceil_div(products[0].terms.count, kSplitTerms), most), 2);
  }
  // The largest tile, since its blocks start on every call, if only to leave.
  const core::Config config{
      "gemm", {{"row_warps", 4}, {"column_warps", 2}, {"lane_rows", 8}, {"lane_columns", 8}, {"splits", splits}}};
  return kGemm.recipe(c, gpu, config);
}

}  // namespace haloconv::cuda
