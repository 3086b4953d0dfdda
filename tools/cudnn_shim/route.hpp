#pragma once

#include <functional>
#include <stdexcept>

#include "cudnn_shim/layer.hpp"

namespace haloconv::cudnn {

// A failure after the output may have changed. With beta, cuDNN could no longer give the right answer.
struct Spoiled : std::runtime_error {
  using runtime_error::runtime_error;
};

// Queues a call on our kernels. After any exception but Spoiled, cuDNN can still run it.
// `by_cudnn` makes the same call there, and returns its status.
void run(const Call& call, const std::function<int()>& by_cudnn);

// The program has had cuDNN time its algorithms, so from now on a layer's first call may be timed on both sides.
void allow_races();

}  // namespace haloconv::cudnn
