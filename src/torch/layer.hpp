#pragma once

#include "torch/route.hpp"

// A convolution's route, whether PyTorch's operator or the fused one asks for it.
namespace haloconv::torch {

// By core::Pass.
using Passes = std::array<bool, 4>;
inline constexpr Passes kForwardOnly{true, false, false, false};

// Where a tensor's elements lie.
struct Placement {
  core::Strides strides{};
  int align = kFullAlignment;
};
// By core::Tensor. Nothing stands for a tensor that is dense, or absent.
using Placements = std::array<std::optional<Placement>, 4>;

// A valid call.
struct Layer {
  core::Problem problem;  // The forward pass, on dense and aligned tensors in the layout of the results.
  int device = plan::kCpuDevice;
  bool is_fused_operator = false;  // Then PyTorch cannot run the forward pass, nor a gradient that has a fusion.

  // With only the fusions that the pass heeds, so that layers share kernels and measurements.
  core::Problem dense_pass(core::Pass pass) const;
  // With no fusion, on the joined input.
  core::Problem plain_pass(core::Pass pass) const;
  // Whether the gradients of x and x2 are slices of the joined input's.
  bool only_joins() const;

  Blank blank(core::Tensor tensor) const;
  Blank bias_blank() const;
  // The forward pass gives y and the moments; a backward call, the gradients of x, w, the bias and x2, and any sums.
  std::vector<Slot> results(core::Pass pass) const;
  std::optional<Placement> placement_of(core::Tensor which, const Tensor& tensor) const;
  // In the words that the program takes.
  std::string text() const;
};

Passes gradient_passes(bool data, bool weight, bool bias);
// As convolution_backward takes it.
Mask<3> mask_of(core::Pass pass);
std::string pass_name(core::Pass pass);

// The tensors to make dense first, by core::Tensor, and the problem of each pass after that.
struct Arrangement {
  std::array<bool, 4> copied{};
  std::vector<core::Problem> problems;
};
using Chooser = std::function<core::Config(const core::Problem&)>;
Arrangement arrange(const Layer& layer, const Placements& placements, const std::vector<core::Pass>& passes,
                    const Chooser& choose);

// Empty if the library should take a pass that has no fusion. `saved_microseconds` is other work that this would save.
std::string reason_to_leave(const core::Problem& problem, const plan::Options& options, double saved_microseconds = 0);

// `gradients` are the passes that a backward call is expected to ask for.
Route route_of(const Layer& layer, const Placements& placements, Passes passes, const Flags& flags,
               Passes gradients = {});

}  // namespace haloconv::torch
