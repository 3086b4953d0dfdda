#include "plan/norm_plan.hpp"

#include <cmath>

#include "core/error.hpp"
#include "core/text.hpp"
#include "cuda/norm/recipes.hpp"
#include "plan/devices.hpp"

namespace haloconv::plan {

NormPlan::NormPlan(const core::Norm& norm, const Options& options) : norm_(norm) {
  validate(norm);
  const Constraints& constraints = options.constraints;
  if (!constraints.config.empty()) {
    core::refuse("config is {}: a norm has no kernels to choose from, so it must be null",
                 core::quote(constraints.config));
  }
  device_ = resolve_device(options.device);
  const Device description = describe_device(device_, options.threads);
  cuda::Recipe recipe;
  if (const auto* gpu = std::get_if<core::Gpu>(&description)) {
    recipe = cuda::norm_recipe(norm, *gpu);
    workspace_bytes_ = recipe.scratch_bytes;
  } else {
    workspace_bytes_ = routine_.emplace(norm, std::get<core::Cpu>(description)).workspace_bytes();
  }
  if (static_cast<std::uint64_t>(workspace_bytes_) > constraints.workspace_limit) {
    core::refuse("workspace_limit is {}: this norm needs {} bytes", constraints.workspace_limit, workspace_bytes_);
  }
  operands_ = NormOperands(norm, !routine_, workspace_bytes_);
  if (!routine_) program_.emplace(device_, recipe);
}

void NormPlan::run(const core::NormBuffers& buffers, std::uint64_t workspace_bytes, void* stream) const {
  if (workspace_bytes < static_cast<std::uint64_t>(workspace_bytes_)) {
    core::refuse("workspace_bytes is {}: this plan needs at least {}", workspace_bytes, workspace_bytes_);
  }
  if (norm_.updates_running && !norm_.backward() && !std::isfinite(buffers.momentum)) {
    core::refuse("momentum is {}: it must be finite", buffers.momentum);
  }
  operands_.check(buffers);
  if (routine_) routine_->run(buffers);
  if (program_) program_->launch_all(cuda::norm_operands(norm_, buffers), stream);
}

}  // namespace haloconv::plan
