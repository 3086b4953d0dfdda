// The functions of cuDNN that LD_PRELOAD replaces.

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <string>

#include "cuda/per_process.hpp"
#include "cudnn_shim/backend_names.hpp"
#include "cudnn_shim/cudnn.hpp"
#include "cudnn_shim/graph.hpp"
#include "cudnn_shim/legacy.hpp"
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

Descriptors& descriptors() { return cuda::per_process<Descriptors>(); }

// The arguments of cudnnBackendExecute.
struct Execution {
  void *handle, *plan, *pack;
};

Call call_of(const Execution& given) {
  Call call = cudnn::call_of(descriptors().copy_of(given.plan), descriptors().copy_of(given.pack));
  call.handle = given.handle;
  std::int64_t count = 0, bytes = 0;
  real()->cudnnBackendGetAttribute(given.plan, backend::kPlanWorkspace, backend::kInt64Type, 1, &count, &bytes);
  call.workspace_bytes = bytes;
  return call;
}

bool uses_tensor_cores(void* config) {
  using namespace backend;
  void* engine = nullptr;
  if (real()->cudnnBackendCreateDescriptor(kEngine, &engine) != 0) return false;
  std::array<int, 32> notes{};
  notes.fill(-1);
  std::int64_t count = 0;
  const bool is_known =
      real()->cudnnBackendGetAttribute(config, kConfigEngine, kDescriptorType, 1, &count, &engine) == 0 &&
      real()->cudnnBackendGetAttribute(engine, kEngineNotes, kNoteType, notes.size(), &count, notes.data()) == 0;
  real()->cudnnBackendDestroyDescriptor(engine);
  return is_known && std::ranges::count(notes, kUsesTensorCores) > 0;
}

template <class Function, class... Arguments>
int forward(Function Library::*original, Arguments... arguments) {
  return real() != nullptr ? (real()->*original)(arguments...) : kNotInitialized9;
}

template <class Given, class Function, class... Arguments>
int dispatch(const char* name, const Given& given, Function Library::*original, Arguments... arguments) {
  const Library* library = real();
  if (library == nullptr) return kNotInitialized9;
  try {
    run(call_of(given), [&] { return (library->*original)(arguments...); });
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

template <class Function, class... Arguments>
int find_algorithm(Function Library::*original, Arguments... arguments) {
  const int status = forward(original, arguments...);
  if (status == 0) allow_races();
  return status;
}

}  // namespace

extern "C" {

HALOCONV_API int cudnnConvolutionForward(void* handle, const void* alpha, void* x_desc, const void* x, void* w_desc,
                                         const void* w, void* convolution, int algorithm, void* workspace,
                                         std::size_t bytes, const void* beta, void* y_desc, void* y) {
  const LegacyCall call{HALOCONV_FORWARD, handle, convolution, {x_desc, x}, {w_desc, w},
                        {y_desc, y},      alpha,  beta,        workspace,   bytes};
  return dispatch(__func__, call, &Library::cudnnConvolutionForward, handle, alpha, x_desc, x, w_desc, w, convolution,
                  algorithm, workspace, bytes, beta, y_desc, y);
}

HALOCONV_API int cudnnConvolutionBackwardData(void* handle, const void* alpha, void* w_desc, const void* w,
                                              void* y_desc, const void* y, void* convolution, int algorithm,
                                              void* workspace, std::size_t bytes, const void* beta, void* x_desc,
                                              void* x) {
  const LegacyCall call{HALOCONV_DATA_GRADIENT,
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
  const LegacyCall call{HALOCONV_WEIGHT_GRADIENT,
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
  const LegacyCall call{HALOCONV_FORWARD, handle, convolution, {x_desc, x}, {w_desc, w},       {y_desc, y}, alpha, beta,
                        workspace,        bytes,  true,        {z_desc, z}, {bias_desc, bias}, activation};
  return dispatch(__func__, call, &Library::cudnnConvolutionBiasActivationForward, handle, alpha, x_desc, x, w_desc, w,
                  convolution, algorithm, workspace, bytes, beta, z_desc, z, bias_desc, bias, activation, y_desc, y);
}

HALOCONV_API int cudnnBackendExecute(void* handle, void* plan, void* pack) {
  return dispatch(__func__, Execution{handle, plan, pack}, &Library::cudnnBackendExecute, handle, plan, pack);
}

// The rest stay cuDNN's. We only take note of what they did.

#define HALOCONV_FIND(name)                                                                                           \
  HALOCONV_API int name(void* handle, void* first, void* second, void* convolution, void* output, int most,           \
                        int* count, void* results) {                                                                  \
    return find_algorithm(&Library::name, handle, first, second, convolution, output, most, count, results);          \
  }                                                                                                                   \
  HALOCONV_API int name##Ex(void* handle, void* first_desc, const void* first, void* second_desc, const void* second, \
                            void* convolution, void* output_desc, void* output, int most, int* count, void* results,  \
                            void* workspace, std::size_t bytes) {                                                     \
    return find_algorithm(&Library::name##Ex, handle, first_desc, first, second_desc, second, convolution,            \
                          output_desc, output, most, count, results, workspace, bytes);                               \
  }
HALOCONV_FIND(cudnnFindConvolutionForwardAlgorithm)
HALOCONV_FIND(cudnnFindConvolutionBackwardDataAlgorithm)
HALOCONV_FIND(cudnnFindConvolutionBackwardFilterAlgorithm)
#undef HALOCONV_FIND

HALOCONV_API int cudnnBackendCreateDescriptor(int kind, void** descriptor) {
  const int status = forward(&Library::cudnnBackendCreateDescriptor, kind, descriptor);
  if (status == 0) descriptors().create(*descriptor, kind);
  return status;
}

HALOCONV_API int cudnnBackendDestroyDescriptor(void* descriptor) {
  descriptors().destroy(descriptor);  // First, since another thread may be given its address next.
  return forward(&Library::cudnnBackendDestroyDescriptor, descriptor);
}

HALOCONV_API int cudnnBackendSetAttribute(void* descriptor, int attribute, int type, std::int64_t count,
                                          const void* values) {
  const int status = forward(&Library::cudnnBackendSetAttribute, descriptor, attribute, type, count, values);
  if (status != 0) return status;
  descriptors().set(descriptor, attribute, type, count, values);
  if (attribute == backend::kPlanConfig) {
    descriptors().note_tensor_cores(descriptor, uses_tensor_cores(*static_cast<void* const*>(values)));
  }
  return status;
}

HALOCONV_API int cudnnBackendGetAttribute(void* descriptor, int attribute, int type, std::int64_t most,
                                          std::int64_t* count, void* values) {
  const int status = forward(&Library::cudnnBackendGetAttribute, descriptor, attribute, type, most, count, values);
  if (status == 0 && type == backend::kDescriptorType && values != nullptr) {
    const auto filled =
        static_cast<std::size_t>(std::max<std::int64_t>(count != nullptr ? std::min(*count, most) : most, 0));
    descriptors().derive(descriptor, {static_cast<void* const*>(values), filled});
  }
  return status;
}

}  // extern "C"
}  // namespace haloconv::cudnn
