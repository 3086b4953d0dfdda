#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "plan/choice.hpp"

// How one size of a layer can run on the kernels of another. All of it is pure.
namespace haloconv::plan {

// A problem less its batch and image sizes.
std::string layer_of(core::Problem problem, const core::Gpu& gpu);

class KernelSet {
 public:
  KernelSet() = default;
  explicit KernelSet(const Choice& choice);

  std::size_t size() const { return kernels_.size(); }
  bool runs(const Choice& choice) const;
  KernelSet with(const Choice& choice) const;

 private:
  void add(const Choice& choice);
  std::vector<cuda::Kernel> kernels_;
};

struct Offer {
  Choice choice;
  double cycles = 0;
};

// The problem on these kernels, with a config like this one, if that is estimated to take under `cycles`.
// To fit a kernel that was made for less aligned rows, it promises less alignment than the problem has.
std::optional<Offer> offer_on(const KernelSet& kernels, const core::Config& config, const core::Problem& problem,
                              const core::Gpu& gpu, const Constraints& constraints, double cycles = INFINITY);

// A large size of a layer with no aligned rows, and its choice. A kernel that serves it serves every size whose width
// is, or is not, a multiple of the stride as its own is.
struct HardestSize {
  core::Problem problem;
  Choice choice;
};
std::vector<HardestSize> hardest_sizes(const core::Problem& problem, const core::Gpu& gpu);

// The best choice for the problem whose main kernel serves the hardest size too, or else that size's own.
Choice choice_for_all(const core::Problem& problem, const HardestSize& hardest, const core::Gpu& gpu);

}  // namespace haloconv::plan
