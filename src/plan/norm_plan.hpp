#pragma once

#include <optional>

#include "cpu/norm/routines.hpp"
#include "cuda/program.hpp"
#include "plan/norm_operands.hpp"
#include "plan/plan.hpp"

namespace haloconv::plan {

// One pass of a norm, loaded. Immutable and thread-safe; running it never allocates, compiles or synchronises.
class NormPlan {
 public:
  NormPlan(const core::Norm& norm, const Options& options);

  int device() const { return device_; }
  core::Index workspace_bytes() const { return workspace_bytes_; }
  // Checks its pointers before anything is written.
  void run(const core::NormBuffers& buffers, std::uint64_t workspace_bytes, void* stream) const;

 private:
  core::Norm norm_;
  int device_ = kCpuDevice;
  core::Index workspace_bytes_ = 0;
  NormOperands operands_;
  std::optional<cpu::NormRoutine> routine_;
  std::optional<cuda::Program> program_;
};

}  // namespace haloconv::plan
