#include "cudnn.h"

#include <algorithm>
#include <vector>

#include "cudnn_shim/backend_names.hpp"

namespace {

using namespace haloconv::cudnn::backend;

constexpr int kBadParameter = 2000;

// Serves as a handle and as every kind of descriptor.
struct Object {
  void* stream = nullptr;
  int type = 0, mode = 0, option = 0, groups = 1;
  std::vector<int> sizes, strides, dilations;
};

int create(void** object) {
  *object = new Object;
  return 0;
}
int destroy(void* object) {
  delete static_cast<Object*>(object);
  return 0;
}
template <class Action>
int with(void* object, Action action) {
  if (object == nullptr) return kBadParameter;
  action(*static_cast<Object*>(object));
  return 0;
}
void give(const std::vector<int>& values, int* count, int* to) {
  *count = static_cast<int>(values.size());
  std::copy(values.begin(), values.end(), to);
}

}  // namespace

// clang-format off
extern "C" {

std::size_t cudnnGetVersion() { return 91900; }

int cudnnCreate(void** object) { return create(object); }
int cudnnCreateTensorDescriptor(void** object) { return create(object); }
int cudnnCreateFilterDescriptor(void** object) { return create(object); }
int cudnnCreateConvolutionDescriptor(void** object) { return create(object); }
int cudnnCreateActivationDescriptor(void** object) { return create(object); }
int cudnnDestroy(void* object) { return destroy(object); }
int cudnnDestroyTensorDescriptor(void* object) { return destroy(object); }
int cudnnDestroyFilterDescriptor(void* object) { return destroy(object); }
int cudnnDestroyConvolutionDescriptor(void* object) { return destroy(object); }
int cudnnDestroyActivationDescriptor(void* object) { return destroy(object); }

int cudnnSetStream(void* object, void* stream) { return with(object, [&](Object& o) { o.stream = stream; }); }
int cudnnGetStream(void* object, void** stream) { return with(object, [&](Object& o) { *stream = o.stream; }); }

int cudnnSetTensorNdDescriptor(void* object, int type, int axes, const int* sizes, const int* strides) {
  return with(object, [&](Object& o) { o = {.type = type, .sizes{sizes, sizes + axes}, .strides{strides, strides + axes}}; });
}
int cudnnGetTensorNdDescriptor(void* object, int, int* type, int* axes, int* sizes, int* strides) {
  return with(object, [&](Object& o) { *type = o.type; give(o.sizes, axes, sizes); give(o.strides, axes, strides); });
}

int cudnnSetFilterNdDescriptor(void* object, int type, int format, int axes, const int* sizes) {
  return with(object, [&](Object& o) { o = {.type = type, .mode = format, .sizes{sizes, sizes + axes}}; });
}
int cudnnGetFilterNdDescriptor(void* object, int, int* type, int* format, int* axes, int* sizes) {
  return with(object, [&](Object& o) { *type = o.type; *format = o.mode; give(o.sizes, axes, sizes); });
}

int cudnnSetConvolutionNdDescriptor(void* object, int rank, const int* pad, const int* stride, const int* dilation,
                                    int mode, int type) {
  return with(object, [&](Object& o) {
    o = {.type = type, .mode = mode, .sizes{pad, pad + rank}, .strides{stride, stride + rank},
         .dilations{dilation, dilation + rank}};
  });
}
int cudnnGetConvolutionNdDescriptor(void* object, int, int* rank, int* pad, int* stride, int* dilation, int* mode,
                                    int* type) {
  return with(object, [&](Object& o) {
    give(o.sizes, rank, pad); give(o.strides, rank, stride); give(o.dilations, rank, dilation);
    *mode = o.mode; *type = o.type;
  });
}
int cudnnSetConvolutionGroupCount(void* object, int count) { return with(object, [&](Object& o) { o.groups = count; }); }
int cudnnGetConvolutionGroupCount(void* object, int* count) { return with(object, [&](Object& o) { *count = o.groups; }); }
int cudnnSetConvolutionMathType(void* object, int math) { return with(object, [&](Object& o) { o.option = math; }); }
int cudnnGetConvolutionMathType(void* object, int* math) { return with(object, [&](Object& o) { *math = o.option; }); }

int cudnnSetActivationDescriptor(void* object, int mode, int nan, double) {
  return with(object, [&](Object& o) { o = {.mode = mode, .option = nan}; });
}
int cudnnGetActivationDescriptor(void* object, int* mode, int* nan, double*) {
  return with(object, [&](Object& o) { *mode = o.mode; *nan = o.option; });
}

// Of the graph interface, only the note of an engine is kept. A test sets it on a config, and it passes to the engine.
int cudnnBackendCreateDescriptor(int, void** object) { return create(object); }
int cudnnBackendDestroyDescriptor(void* object) { return destroy(object); }
int cudnnBackendSetAttribute(void* object, int attribute, int, std::int64_t, const void* values) {
  return with(object, [&](Object& o) { if (attribute == kEngineNotes) o.sizes = {*static_cast<const int*>(values)}; });
}
int cudnnBackendGetAttribute(void* object, int attribute, int, std::int64_t, std::int64_t* count, void* values) {
  return with(object, [&](Object& o) {
    *count = attribute == kEngineNotes ? std::ssize(o.sizes) : 1;
    if (attribute == kConfigEngine) **static_cast<Object**>(values) = o;
    if (attribute == kEngineNotes) std::copy(o.sizes.begin(), o.sizes.end(), static_cast<int*>(values));
    if (attribute == kPlanWorkspace) *static_cast<std::int64_t*>(values) = 0;
  });
}
int cudnnBackendExecute(void*, void*, void*) { return kRanInCudnn; }

#define HALOCONV_FIND(name) \
  int name HALOCONV_CUDNN_FIND_PARAMETERS { return 0; } \
  int name##Ex HALOCONV_CUDNN_FIND_EX_PARAMETERS { return 0; }
HALOCONV_FIND(cudnnFindConvolutionForwardAlgorithm)
HALOCONV_FIND(cudnnFindConvolutionBackwardDataAlgorithm)
HALOCONV_FIND(cudnnFindConvolutionBackwardFilterAlgorithm)

#define HALOCONV_PASS(name)                                                                                       \
  int name(void*, const void*, void*, const void*, void*, const void*, void*, int algorithm, void*, std::size_t, \
           const void*, void*, void*) { return kRanInCudnn + algorithm; }
HALOCONV_PASS(cudnnConvolutionForward)
HALOCONV_PASS(cudnnConvolutionBackwardData)
HALOCONV_PASS(cudnnConvolutionBackwardFilter)
int cudnnConvolutionBiasActivationForward(void*, const void*, void*, const void*, void*, const void*, void*,
                                          int algorithm, void*, std::size_t, const void*, void*, const void*, void*,
                                          const void*, void*, void*, void*) { return kRanInCudnn + algorithm; }

}  // extern "C"
// clang-format on
