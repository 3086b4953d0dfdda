#pragma once

#include <vector>

#include "core/copy.hpp"
#include "core/device.hpp"

namespace haloconv::cpu {

// A copy by its definition, an element at a time. It is the reference for the GPU's kernels.
class CopyRoutine {
 public:
  CopyRoutine(core::Copy copy, const core::Cpu& cpu);
  void run(const void* x, const void* x2, void* y) const;

 private:
  struct Tap {
    core::Index source;
    double weight;
  };
  using Taps = std::vector<std::vector<Tap>>;  // For each position of y.

  static Taps taps_of(const core::Copy& copy, const core::CopyAxis& axis, const core::AxisMap& map);
  // Over this axis and the later ones. Nothing if the position is padding.
  std::optional<double> sum(const void* x, core::Index offset, const core::Position& position, std::size_t axis) const;

  core::Copy copy_;
  int threads_;
  std::vector<Taps> taps_;  // For each axis; empty if it has no map.
};

}  // namespace haloconv::cpu
