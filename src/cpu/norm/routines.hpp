#pragma once

#include "cpu/norm/tiling.hpp"

// Both are immutable: several threads may run one at once, each with its own 16-byte aligned workspace.
namespace haloconv::cpu {

class NormRoutine {
 public:
  NormRoutine(const core::Norm& norm, const core::Cpu& cpu) : norm_(norm), tiling_(norm, cpu) {}

  core::Index workspace_bytes() const;
  void run(core::NormBuffers buffers) const;

 private:
  core::Norm norm_;
  norm::Tiling tiling_;
};

// Applies an activation to a tensor in place, and with `moments` writes those of the stored result.
class OutputFinisher {
 public:
  OutputFinisher(const core::View& output, core::DType dtype, core::Activation activation, bool moments,
                 const core::Cpu& cpu);

  core::Index workspace_bytes() const;
  void run(void* output, void* moments, void* workspace) const;

 private:
  core::Norm activating_, measuring_;
  norm::Tiling activating_tiles_, measuring_tiles_;
  bool moments_;
};

}  // namespace haloconv::cpu
