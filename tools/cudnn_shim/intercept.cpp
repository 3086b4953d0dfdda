// The four functions of cuDNN that LD_PRELOAD replaces.

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <string>

#include "cudnn_shim/cudnn.hpp"
#include "cudnn_shim/route.hpp"
#include "plan/log.hpp"

namespace haloconv::cudnn {
namespace {

// As a shell comment, since the log is a script.
void log_passing_on(const char* function, std::string reason) {
  if (plan::level_in_environment("HALOCONV_LOG") == 0) return;
  std::ranges::replace(reason, '\n', ' ');
  std::fprintf(stderr, "# %s is left to cuDNN: %s\n", function, reason.c_str());
}

template <class Function, class... Arguments>
int dispatch(const char* name, const Call& call, Function Library::*original, Arguments... arguments) {
  const Library* library = real();
  if (library == nullptr) return kNotInitialized9;
  try {
    run(call);
    return 0;
  } catch (const Spoiled& failure) {
    std::fprintf(stderr, "haloconv: %s failed: %s\n", name, failure.what());
    return library->cudnnGetVersion() >= 90000 ? kExecutionFailed9 : kExecutionFailed8;
  } catch (const PassOn& reason) {
    log_passing_on(name, reason.what());
  } catch (const std::exception& trouble) {
    // Whoever preloads us expects our kernels, so trouble with the machine is told even with no log.
    static std::atomic_flag told;
    if (!told.test_and_set()) std::fprintf(stderr, "# haloconv: cuDNN will run what we cannot: %s\n", trouble.what());
    log_passing_on(name, trouble.what());
  }
  return (library->*original)(arguments...);
}

}  // namespace

extern "C" {

HALOCONV_API int cudnnConvolutionForward(void* handle, const void* alpha, void* x_desc, const void* x, void* w_desc,
                                         const void* w, void* convolution, int algorithm, void* workspace,
                                         std::size_t bytes, const void* beta, void* y_desc, void* y) {
  const Call call{HALOCONV_FORWARD, handle, convolution, {x_desc, x}, {w_desc, w},
                  {y_desc, y},      alpha,  beta,        workspace,   bytes};
  return dispatch(__func__, call, &Library::cudnnConvolutionForward, handle, alpha, x_desc, x, w_desc, w, convolution,
                  algorithm, workspace, bytes, beta, y_desc, y);
}

HALOCONV_API int cudnnConvolutionBackwardData(void* handle, const void* alpha, void* w_desc, const void* w,
                                              void* y_desc, const void* y, void* convolution, int algorithm,
                                              void* workspace, std::size_t bytes, const void* beta, void* x_desc,
                                              void* x) {
  const Call call{HALOCONV_DATA_GRADIENT,
                  handle,
                  convolution,
                  {x_desc, x},
                  {w_desc, w},
                  {y_desc, y},
                  alpha,
                  beta,
                  workspace,
                  bytes};
  return dispatch(__func__, call, &Library::cudnnConvolutionBackwardData, handle, alpha, w_desc, w, y_desc, y,
                  convolution, algorithm, workspace, bytes, beta, x_desc, x);
}

HALOCONV_API int cudnnConvolutionBackwardFilter(void* handle, const void* alpha, void* x_desc, const void* x,
                                                void* y_desc, const void* y, void* convolution, int algorithm,
                                                void* workspace, std::size_t bytes, const void* beta, void* w_desc,
                                                void* w) {
  const Call call{HALOCONV_WEIGHT_GRADIENT,
                  handle,
                  convolution,
                  {x_desc, x},
                  {w_desc, w},
                  {y_desc, y},
                  alpha,
                  beta,
                  workspace,
                  bytes};
  return dispatch(__func__, call, &Library::cudnnConvolutionBackwardFilter, handle, alpha, x_desc, x, y_desc, y,
                  convolution, algorithm, workspace, bytes, beta, w_desc, w);
}

HALOCONV_API int cudnnConvolutionBiasActivationForward(void* handle, const void* alpha, void* x_desc, const void* x,
                                                       void* w_desc, const void* w, void* convolution, int algorithm,
                                                       void* workspace, std::size_t bytes, const void* beta,
                                                       void* z_desc, const void* z, void* bias_desc, const void* bias,
                                                       void* activation, void* y_desc, void* y) {
  const Call call{HALOCONV_FORWARD, handle, convolution, {x_desc, x}, {w_desc, w},       {y_desc, y}, alpha, beta,
                  workspace,        bytes,  true,        {z_desc, z}, {bias_desc, bias}, activation};
  return dispatch(__func__, call, &Library::cudnnConvolutionBiasActivationForward, handle, alpha, x_desc, x, w_desc, w,
                  convolution, algorithm, workspace, bytes, beta, z_desc, z, bias_desc, bias, activation, y_desc, y);
}

}  // extern "C"
}  // namespace haloconv::cudnn
