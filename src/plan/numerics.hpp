#pragma once

#include <functional>
#include <string>

#include "plan/operands.hpp"

namespace haloconv::plan {

// HALOCONV_CHECK_NUMERICS: tells stderr of the first call in the process whose output is not finite, and why it is not.
// It waits for the stream and copies tensors to the host, so it stands aside while a graph is captured.
class NumericsCheck {
 public:
  // `problem` and `operands` must outlive it.
  NumericsCheck(const core::Problem& problem, const Operands& operands, int device, std::string command);

  void around_run(const core::Arguments& arguments, const std::function<void()>& run) const;
  // Later calls do not show this filter, so it is examined here.
  void before_packing(const void* w, void* stream) const;

 private:
  class HostCopy;
  bool is_active(void* stream) const;
  std::string cause(const core::Arguments& arguments, const std::array<core::Index, 5>& position,
                    const HostCopy& old_output) const;

  const core::Problem& problem_;
  const Operands& operands_;
  int device_;
  std::string command_;
};

}  // namespace haloconv::plan
