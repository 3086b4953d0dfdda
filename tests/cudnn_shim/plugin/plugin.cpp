#include "cudnn.h"

// The call is invalid, so the shim must find the cuDNN that only this plug-in has loaded.
extern "C" [[gnu::visibility("default")]] bool reaches_cudnn() {
  return cudnnConvolutionForward({}, {}, {}, {}, {}, {}, {}, 2, {}, 0, {}, {}, {}) == kRanInCudnn + 2;
}
