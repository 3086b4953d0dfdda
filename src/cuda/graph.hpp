#pragma once

#include <functional>

#include "cuda/driver.hpp"

// Streams and graphs, for timing and for tests. A context must be current.
namespace haloconv::cuda {

// It does not wait for the default stream.
Owned make_stream();

// What `enqueue` puts on the stream, as a graph that is ready for cuGraphLaunch. The capture ends even if it throws.
Owned capture(void* stream, const std::function<void(void* stream)>& enqueue, int mode = api::kCaptureThreadLocal);

}  // namespace haloconv::cuda
