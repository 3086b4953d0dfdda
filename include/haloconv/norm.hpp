// norm.h for C++11 and later, in the manner of haloconv.hpp.
#ifndef HALOCONV_NORM_HPP
#define HALOCONV_NORM_HPP

#include "haloconv/haloconv.hpp"
#include "haloconv/norm.h"

namespace haloconv {

struct NormProblem : haloconv_norm_problem {
  NormProblem() : haloconv_norm_problem(HALOCONV_NORM_PROBLEM_INIT) {}
};

struct NormArguments : haloconv_norm_arguments {
  NormArguments() : haloconv_norm_arguments(HALOCONV_NORM_ARGUMENTS_INIT) {}
};

// Movable, and safe to run from several threads at once if each brings its own workspace.
class NormPlan {
 public:
  explicit NormPlan(const haloconv_norm_problem& problem, const haloconv_options& options = Options()) {
    haloconv_norm_plan* plan = nullptr;
    detail::check(haloconv_norm_plan_create(&problem, &options, &plan));
    handle_.reset(plan);
  }

  int device() const { return haloconv_norm_plan_device(get()); }
  std::uint64_t workspace_bytes() const { return haloconv_norm_plan_workspace_bytes(get()); }
  void run(const haloconv_norm_arguments& arguments) const { detail::check(haloconv_norm_plan_run(get(), &arguments)); }

  const haloconv_norm_plan* get() const noexcept { return handle_.get(); }

 private:
  struct Destroy {
    void operator()(haloconv_norm_plan* plan) const noexcept { haloconv_norm_plan_destroy(plan); }
  };
  std::unique_ptr<haloconv_norm_plan, Destroy> handle_;
};

}  // namespace haloconv

#endif
