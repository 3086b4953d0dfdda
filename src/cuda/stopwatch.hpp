#pragma once

#include "cuda/driver.hpp"

namespace haloconv::cuda {

// Times work on the GPU's own clock. A context must be current.
class Stopwatch {
 public:
  // Waits for what `enqueue` puts on the stream.
  template <class Enqueue>
  double microseconds(void* stream, const Enqueue& enqueue) const {
    float milliseconds = 0;
    check(cu_.cuEventRecord(start_.get(), stream), "record an event");
    enqueue();
    check(cu_.cuEventRecord(stop_.get(), stream), "record an event");
    check(cu_.cuEventSynchronize(stop_.get()), "finish the timed work");
    check(cu_.cuEventElapsedTime(&milliseconds, start_.get(), stop_.get()), "read a timer");
    return 1e3 * milliseconds;
  }

 private:
  Owned make_event() const {
    api::Handle event = nullptr;
    check(cu_.cuEventCreate(&event, 0), "create an event");
    return {event, cu_.cuEventDestroy};
  }

  const Driver& cu_ = driver();
  Owned start_ = make_event(), stop_ = make_event();
};

}  // namespace haloconv::cuda
