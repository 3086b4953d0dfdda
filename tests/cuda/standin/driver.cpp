// A libcuda.so.1 that keeps the real one's rules on contexts, capture, shared memory and fork.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <mutex>
#include <sstream>

#include "cuda/driver_api.hpp"
#include "cuda/standin/state.hpp"

namespace {

namespace api = haloconv::cuda::api;
namespace standin = haloconv::standin;

constexpr int kInvalidValue = 1, kInvalidHandle = 400, kContextDestroyed = 709, kNotSupported = 801,
              kCaptureUnsupported = 900;
constexpr std::size_t kMemoryBytes = std::size_t{1} << 30;

struct Context {
  int arch, device;
  int retained_at_reset = -1;
  int number = 0;  // From 1, of a context that the program made; 0 for a primary one.
};
struct Function {
  std::string entry, binary;
  unsigned long long context_id;
  unsigned shared_limit = 48 << 10;
};

standin::DriverState state;
std::mutex mutex;
pid_t starter = 0;
std::vector<Context> contexts;
std::deque<Context> made_contexts;
std::map<void*, Context*> streams;
std::deque<Function> functions;
void* captured_stream = nullptr;
std::size_t timer_reads = 0;
thread_local std::vector<Context*> stack;
thread_local int capture_mode = api::kCaptureGlobal;

int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::atoi(text) : otherwise;
}

std::vector<int> numbers(const char* text) {
  std::vector<int> values;
  std::istringstream words(text);
  for (int value = 0; words >> value; words.ignore()) values.push_back(value);
  return values;
}

unsigned long long id_of(const Context& context) {
  return context.number > 0 ? 10'000 + context.number : 1 + context.device + 100 * state.resets;
}

int needs_context() { return stack.empty() ? api::kInvalidContext : 0; }
int unsafe_in_capture() {
  return captured_stream != nullptr && capture_mode != api::kCaptureRelaxed ? kCaptureUnsupported : needs_context();
}

template <class T, class Value>
int give(T* result, Value value, int status = 0) {
  if (status == 0) *result = value;
  return status;
}
int new_handle(void** handle) { return give(handle, new char); }
int delete_handle(void* handle) {
  delete static_cast<char*>(handle);
  return 0;
}
int note(char event) {
  const std::lock_guard lock(mutex);
  state.timeline += event;
  return needs_context();
}

}  // namespace

extern "C" {

// Declared from the library's own table, so that a definition with other parameters does not compile.
#define HALOCONV_DECLARE(name, suffix, parameters) int name##suffix parameters;
HALOCONV_DRIVER_FUNCTIONS(HALOCONV_DECLARE)

standin::DriverState* standin_driver_state() { return &state; }

int cuInit(unsigned) {
  ++state.starts;
  if (starter != 0) return starter == getpid() ? 0 : api::kNotInitialized;
  if (const int result = setting("STANDIN_INIT_RESULT", 0)) return result;
  const char* listed = std::getenv("STANDIN_GPUS");
  std::vector<int> archs = numbers(listed != nullptr ? listed : "90");
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
    std::vector<int> kept;
    for (const int index : numbers(visible)) {
      if (index < 0 || index >= std::ssize(archs)) break;
      kept.push_back(archs[index]);
    }
    archs = kept;
  }
  if (archs.empty()) return api::kNoDevice;
  for (const int arch : archs) contexts.push_back({arch, static_cast<int>(contexts.size())});
  starter = getpid();
  return 0;
}
int cuDriverGetVersion(int* version) { return give(version, setting("STANDIN_DRIVER_VERSION", 13000)); }
int cuGetErrorName(int, const char** name) { return give(name, "CUDA_ERROR_STANDIN"); }
int cuGetErrorString(int, const char** text) { return give(text, "the stand-in refused"); }

int cuDeviceGetCount(int* count) { return give(count, contexts.size()); }
int cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }
int cuDeviceGetName(char* name, int size, int device) {
  const char* given = std::getenv("STANDIN_NAME");
  std::snprintf(name, size, "%s %d", given != nullptr ? given : "Stand-in", contexts.at(device).arch);
  return 0;
}
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  const int arch = contexts.at(device).arch;
  switch (attribute) {
    case api::kMultiprocessors: return give(value, setting("STANDIN_MULTIPROCESSORS", 4));
    case api::kComputeMode: return give(value, setting("STANDIN_COMPUTE_MODE", 0));
    case api::kArchMajor: return give(value, arch / 10);
    case api::kArchMinor: return give(value, arch % 10);
    case api::kSharedOptIn: return give(value, (arch == 90 ? 227 : arch >= 80 ? 99 : arch >= 70 ? 64 : 48) << 10);
    default: return kInvalidValue;
  }
}
int cuDeviceTotalMem_v2(std::size_t* bytes, int) { return give(bytes, kMemoryBytes); }

int cuDevicePrimaryCtxRetain(void** context, int device) {
  const std::lock_guard lock(mutex);
  contexts.at(device).retained_at_reset = state.resets;
  return give(context, &contexts[device], setting("STANDIN_CONTEXT_RESULT", 0));
}
int cuCtxCreate_v2(void** context, unsigned, int device) {
  const std::lock_guard lock(mutex);
  const int number = static_cast<int>(made_contexts.size()) + 1;
  stack.push_back(&made_contexts.emplace_back(Context{contexts.at(device).arch, device, state.resets, number}));
  return give(context, stack.back());
}
int cuCtxGetCurrent(void** context) { return give(context, stack.empty() ? nullptr : stack.back()); }
int cuCtxGetDevice(int* device) { return stack.empty() ? api::kInvalidContext : give(device, stack.back()->device); }
int cuCtxGetId(void* handle, unsigned long long* id) {
  const std::lock_guard lock(mutex);
  const Context& context = *static_cast<Context*>(handle);
  return give(id, id_of(context), context.retained_at_reset == state.resets ? 0 : kContextDestroyed);
}
int cuCtxPushCurrent_v2(void* context) {
  const std::lock_guard lock(mutex);
  ++state.context_pushes;
  stack.push_back(static_cast<Context*>(context));
  return 0;
}
int cuCtxPopCurrent_v2(void** context) {
  if (stack.empty()) return api::kInvalidContext;
  *context = stack.back();
  stack.pop_back();
  return 0;
}
int cuCtxSynchronize() { return captured_stream != nullptr ? kCaptureUnsupported : needs_context(); }

int cuMemGetInfo_v2(std::size_t* free, std::size_t* total) {
  const std::lock_guard lock(mutex);
  *free = state.free_bytes;
  return give(total, kMemoryBytes, needs_context());
}
int cuMemAlloc_v2(void** data, std::size_t bytes) {
  if (const int error = unsafe_in_capture()) return error;
  const std::lock_guard lock(mutex);
  if (bytes > state.free_bytes) return api::kOutOfMemory;
  *data = std::aligned_alloc(256, (bytes + 255) / 256 * 256);
  state.free_bytes -= state.memory[*data] = bytes;
  ++state.allocations;
  return 0;
}
int cuMemFree_v2(void* data) {
  if (const int error = unsafe_in_capture()) return error;
  const std::lock_guard lock(mutex);
  state.free_bytes += state.memory.extract(data).mapped();
  std::free(data);
  return 0;
}
int cuMemPoolCreate(void** pool, const api::PoolProperties*) { return give(pool, &state, unsafe_in_capture()); }
int cuMemPoolSetAttribute(void*, int, void*) { return 0; }
int cuMemAllocFromPoolAsync(void** data, std::size_t bytes, void*, void*) { return cuMemAlloc_v2(data, bytes); }
int cuMemFreeAsync(void* data, void*) { return cuMemFree_v2(data); }
int cuMemcpyHtoD_v2(void* to, const void* from, std::size_t bytes) {
  std::memcpy(to, from, bytes);
  return needs_context();
}
int cuMemcpyHtoDAsync_v2(void* to, const void* from, std::size_t bytes, void*) {
  return cuMemcpyHtoD_v2(to, from, bytes);
}
int cuMemcpyDtoHAsync_v2(void* to, const void* from, std::size_t bytes, void*) {
  return cuMemcpyHtoD_v2(to, from, bytes);
}
int cuMemcpyDtoDAsync_v2(void* to, const void* from, std::size_t bytes, void*) {
  return cuMemcpyHtoD_v2(to, from, bytes);
}
int cuMemsetD8Async(void* to, unsigned char byte, std::size_t bytes, void*) {
  std::memset(to, byte, bytes);
  return note('F');
}

int cuModuleLoadData(void** module, const void* image) {
  const std::lock_guard lock(mutex);
  ++state.module_loads;
  return give(module, const_cast<void*>(image), unsafe_in_capture());
}
int cuModuleUnload(void*) {
  const std::lock_guard lock(mutex);
  ++state.module_unloads;
  return unsafe_in_capture();
}
int cuModuleGetFunction(void** function, void* module, const char* entry) {
  const std::lock_guard lock(mutex);
  if (state.free_bytes == 0) return api::kOutOfMemory;
  if (const int error = unsafe_in_capture()) return error;
  return give(function,
              &functions.emplace_back(Function{entry, static_cast<const char*>(module), id_of(*stack.back())}));
}
int cuFuncGetAttribute(int* value, int, void*) { return give(value, 0); }
int cuModuleGetGlobal_v2(void**, std::size_t*, void*, const char*) { return kInvalidValue; }
int cuFuncSetAttribute(void* function, int attribute, int value) {
  const std::lock_guard lock(mutex);
  return give(&static_cast<Function*>(function)->shared_limit, value,
              attribute == api::kMaxDynamicShared ? 0 : kInvalidValue);
}

int cuLaunchKernelEx(const api::LaunchConfig* config, void* handle, void** arguments, void**) {
  if (const int error = needs_context()) return error;
  const std::lock_guard lock(mutex);
  const Function& function = *static_cast<Function*>(handle);
  const Context& context = *(streams.contains(config->stream) ? streams[config->stream] : stack.back());
  if (function.context_id != id_of(context)) return kInvalidHandle;
  if (config->shared_bytes > function.shared_limit) return kInvalidValue;
  if (config->grid[0] == 0 || config->grid[1] == 0 || config->grid[2] == 0) return kInvalidValue;
  if (!state.recording) return 0;
  const bool early = config->attribute_count == 1 && config->attributes->id == api::kProgrammaticSerialization &&
                     config->attributes->value[0] == 1;
  state.launches.push_back({.operands = *static_cast<haloconv::kernels::Operands*>(arguments[0]),
                            .entry = function.entry,
                            .device = context.device,
                            .context = context.number,
                            .grid = {config->grid[0], config->grid[1], config->grid[2]},
                            .threads = config->block[0] * config->block[1] * config->block[2],
                            .shared_bytes = config->shared_bytes,
                            .stream = config->stream,
                            .starts_early = early,
                            .first_param_byte = *static_cast<unsigned char*>(arguments[1])});
  if (state.on_launch) state.on_launch(state.launches.back(), function.binary, arguments[1]);
  return 0;
}

int cuTensorMapEncodeTiled(void* result, int type, std::uint32_t rank, const void* base, const std::uint64_t* sizes,
                           const std::uint64_t* strides, const std::uint32_t* box, const std::uint32_t* steps,
                           int interleave, int swizzle, int promotion, int fill) {
  if (rank != 5 || interleave != 0) return kInvalidValue;
  if (reinterpret_cast<std::uintptr_t>(base) % 16 != 0 || reinterpret_cast<std::uintptr_t>(result) % 64 != 0) {
    return kInvalidValue;
  }
  standin::EncodedMap map{.base = base, .type = type, .swizzle = swizzle, .promotion = promotion, .fill = fill};
  std::copy_n(sizes, rank, map.sizes.begin());
  std::copy_n(strides, rank - 1, map.stride_bytes.begin());
  std::copy_n(box, rank, map.box.begin());
  std::copy_n(steps, rank, map.steps.begin());
  std::memcpy(result, &map, sizeof map);
  return 0;
}

int cuTensorMapEncodeIm2col(void* result, int type, std::uint32_t rank, const void* base, const std::uint64_t* sizes,
                            const std::uint64_t* strides, const int*, const int*, std::uint32_t channels,
                            std::uint32_t pixels, const std::uint32_t* steps, int interleave, int swizzle,
                            int promotion, int fill) {
  if (rank < 3 || rank > 5) return kInvalidValue;
  const std::uint32_t box[] = {channels, pixels, 1, 1, 1};
  return cuTensorMapEncodeTiled(result, type, 5, base, sizes, strides, box, steps, interleave, swizzle, promotion,
                                fill);
}

int cuStreamCreate(void** stream, unsigned) {
  if (const int error = needs_context()) return error;
  const std::lock_guard lock(mutex);
  new_handle(stream);
  streams[*stream] = stack.back();
  return 0;
}
int cuStreamDestroy_v2(void* stream) {
  const std::lock_guard lock(mutex);
  streams.erase(stream);
  return delete_handle(stream);
}
// A stream that a test made up is answered as CUDA 12 answers a green context's.
int cuStreamGetCtx(void* stream, void** context) {
  const std::lock_guard lock(mutex);
  return streams.contains(stream) ? give(context, streams[stream]) : kNotSupported;
}
int cuStreamSynchronize(void* stream) {
  return stream != nullptr && stream == captured_stream ? kCaptureUnsupported : 0;
}
int cuStreamIsCapturing(void* stream, int* status) {
  return stream == nullptr ? give(status, 0, needs_context()) : give(status, stream == captured_stream);
}
int cuStreamBeginCapture_v2(void* stream, int) { return give(&captured_stream, stream); }
int cuStreamEndCapture(void*, void** graph) {
  captured_stream = nullptr;
  return new_handle(graph);
}
int cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return 0;
}

int cuGraphInstantiateWithFlags(void** executable, void*, unsigned long long) { return new_handle(executable); }
int cuGraphLaunch(void*, void*) { return note('G'); }
int cuGraphDestroy(void* graph) { return delete_handle(graph); }
int cuGraphExecDestroy(void* executable) { return delete_handle(executable); }

int cuEventCreate(void** event, unsigned) { return new_handle(event); }
int cuEventDestroy_v2(void* event) { return delete_handle(event); }
int cuEventRecord(void*, void*) { return note('E'); }
int cuEventSynchronize(void*) { return 0; }
int cuEventElapsedTime(float* milliseconds, void*, void*) {
  return give(milliseconds, state.replay_milliseconds[timer_reads++ % state.replay_milliseconds.size()]);
}

}  // extern "C"
