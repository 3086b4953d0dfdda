#pragma once

#include <stdexcept>

#include "cudnn_shim/layer.hpp"

namespace haloconv::cudnn {

// A failure after the output may have changed. With beta, cuDNN could no longer give the right answer.
struct Spoiled : std::runtime_error {
  using runtime_error::runtime_error;
};

// Queues a call on our kernels. After any exception but Spoiled, cuDNN can still run it.
void run(const Call& call);

}  // namespace haloconv::cudnn
