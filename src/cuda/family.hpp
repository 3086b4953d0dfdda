#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "core/config.hpp"
#include "core/convolution.hpp"
#include "core/device.hpp"
#include "cuda/recipe.hpp"

namespace haloconv::cuda {

// One algorithm. Its functions are pure and cheap. `recipe` is only given configs that the others offered.
// Families never see an empty output; they may see an empty batch in a weight or bias gradient.
struct Family {
  std::string_view name;
  core::Candidates (*candidates)(const core::Convolution&, const core::Gpu&);
  Recipe (*recipe)(const core::Convolution&, const core::Gpu&, const core::Config&);
  // Whether it is offered convolutions with fusions, of which it rejects those that it cannot do. What a family does
  // not fuse runs in launches of its own.
  bool fuses = false;
  // Configs, with estimates, that may run this convolution on the kernel of one that was chosen for another size of the
  // layer. That config has all the family's knobs, but a user may have typed their values. Without this function, only
  // `candidates` can share a kernel.
  core::Candidates (*adapt)(const core::Convolution&, const core::Gpu&, const core::Config&) = nullptr;
  // Without `fuses`, it is still offered the residual and the activation, which the shared epilogue does.
  bool fuses_epilogue = false;
  // With that, it is also offered a channels-last copy of an image, as those that fuse are.
  bool gains_by_a_copy = false;
  bool takes_fp8 = false;
  // Its estimates follow each card's rates, where other families model an H100. On Hopper it reaches half of those.
  bool uses_mma_sync = false;
  // Estimates err more between families than within one, so it must be so many times as fast as those before it.
  double lead = 1.2;
};

// The inner family with other functions, which are given it as their first argument.
template <const Family& kInner, auto kCandidates, auto kAdapt, auto kRecipe>
constexpr Family around() {
  Family family = kInner;
  family.candidates = [](const core::Convolution& c, const core::Gpu& gpu) { return kCandidates(kInner, c, gpu); };
  family.adapt = [](const core::Convolution& c, const core::Gpu& gpu, const core::Config& config) {
    return kAdapt(kInner, c, gpu, config);
  };
  family.recipe = [](const core::Convolution& c, const core::Gpu& gpu, const core::Config& config) {
    return kRecipe(kInner, c, gpu, config);
  };
  return family;
}

// In order of preference. The last serves every problem on every GPU, and always offers a config with no workspace.
std::span<const Family* const> families();
// That of a config which one of them offered.
const Family& family_of(const core::Config& config);
// All, in the order that suits this problem.
std::vector<const Family*> families_for(const core::Convolution& convolution, const core::Gpu& gpu);

}  // namespace haloconv::cuda
