#include "cuda/program.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <mutex>

#include "core/error.hpp"
#include "cuda/compiler.hpp"
#include "cuda/driver.hpp"
#include "cuda/per_process.hpp"

namespace haloconv::cuda {
namespace {

constexpr core::Index kSharedWithoutAsking = 48 << 10;

// Never unloaded, since a captured graph may outlive its plan.
struct Functions {
  std::mutex mutex;
  std::map<std::pair<unsigned long long, const Binary*>, api::Handle> by_context;
};

api::Handle load(const DeviceScope& scope, const Binary& binary, const Kernel& kernel) {
  Functions& functions = per_process<Functions>();
  const std::lock_guard lock(functions.mutex);
  api::Handle& function = functions.by_context[{scope.context_id(), &binary}];
  if (function != nullptr) return function;
  const Driver& cu = driver();
  const std::string entry = kernel.entry();
  api::Handle module = nullptr, found = nullptr;
  check(cu.cuModuleLoadData(&module, binary.cubin.data()), "load " + entry);
  // Under lazy loading this is the call that puts the code on the GPU.
  const api::Result result = cu.cuModuleGetFunction(&found, module, entry.c_str());
  if (result != api::kSuccess) cu.cuModuleUnload(module);
  check(result, "load " + entry);
  return function = found;
}

// Always to the device's limit, so that plans which share the function cannot lower it for one another.
void allow_large_shared(api::Handle function, const core::Gpu& gpu) {
  int fixed = 0;
  check(driver().cuFuncGetAttribute(&fixed, api::kStaticShared, function), "query a kernel");
  check(driver().cuFuncSetAttribute(function, api::kMaxDynamicShared, static_cast<int>(gpu.shared_bytes) - fixed),
        "reserve shared memory");
}

// Found here, a family's mistake cannot leave an output half written or a grid cut to 32 bits.
void check_limits(const Launch& launch, const core::Gpu& gpu) {
  const auto require = [&](const char* what, core::Index value, core::Index least, core::Index most) {
    if (value >= least && value <= most) return;
    core::fail(core::Failure::internal, "{} has {} {}; it must be {} to {}", launch.kernel.entry(), what, value, least,
               most);
  };
  require("a grid of width", launch.grid[0], 0, std::numeric_limits<int>::max());
  require("a grid of height", launch.grid[1], 0, 65535);
  require("a grid of depth", launch.grid[2], 0, 65535);
  require("a thread count of", launch.threads, 1, 1024);
  require("shared bytes", launch.shared_bytes, 0, gpu.shared_bytes);
  require("parameter bytes", std::ssize(launch.params), 1, 4096 - sizeof(kernels::Operands));
  require("a tensor map count of", std::ssize(launch.maps), 0, kernels::Operands::kMaps);
}

template <class To, class From, std::size_t Size>
std::array<To, Size> converted(const std::array<From, Size>& values) {
  std::array<To, Size> result{};
  std::copy(values.begin(), values.end(), result.begin());
  return result;
}

void encode(const Driver& cu, const TensorMap& map, const void* base, kernels::TensorMap& encoded) {
  const int bytes = map.element_bytes, swizzle = map.swizzle_bytes;
  const int type = bytes == 1   ? api::kMapUint8
                   : bytes == 2 ? api::kMapUint16
                   : bytes == 4 ? (map.rounds_to_tf32 ? api::kMapTf32 : api::kMapUint32)
                                : api::kMapUint64;
  const int pattern = swizzle == 0    ? api::kSwizzleNone
                      : swizzle == 32 ? api::kSwizzle32
                      : swizzle == 64 ? api::kSwizzle64
                                      : api::kSwizzle128;
  const api::Result result = cu.cuTensorMapEncodeTiled(
      &encoded, type, map.sizes.size(), base, converted<std::uint64_t>(map.sizes).data(),
      converted<std::uint64_t>(map.stride_bytes).data(), converted<std::uint32_t>(map.box).data(),
      converted<std::uint32_t>(map.steps).data(), api::kInterleaveNone, pattern, api::kPromote128, api::kFillZeros);
  if (result == api::kSuccess) return;
  std::string axes;
  for (std::size_t axis = 0; axis < map.sizes.size(); ++axis) {
    axes += fmt::format(" (size {}, stride {}, box {}, step {})", map.sizes[axis],
                        axis == 0 ? bytes : map.stride_bytes[axis - 1], map.box[axis], map.steps[axis]);
  }
  fail_in_driver(result, fmt::format("encode a tensor map at {} with swizzle {} and axes{}", base, swizzle, axes));
}

}  // namespace

struct Program::Step {
  const Launch* launch;  // In recipe_, whose vectors keep their elements when it moves.
  api::Handle function;
  bool starts_early;
};

Program::Program(int ordinal, const Recipe& recipe) : ordinal_(ordinal), recipe_(recipe) {
  const core::Gpu& gpu = gpu_at(ordinal);
  std::vector<Kernel> kernels;
  for (const std::vector<Launch>* list : {&recipe_.packing, &recipe_.launches}) {
    for (const Launch& launch : *list) {
      check_limits(launch, gpu);
      kernels.push_back(launch.kernel);
      steps_.push_back({&launch, nullptr, launch.starts_early && gpu.arch >= 90});
    }
  }
  const auto binaries = binaries_for(kernels, gpu.arch, driver().version);

  const DeviceScope scope(ordinal);
  const RelaxedCapture relaxed;
  context_id_ = scope.context_id();
  for (std::size_t index = 0; index < steps_.size(); ++index) {
    Step& step = steps_[index];
    step.function = load(scope, *binaries[index], kernels[index]);
    if (step.launch->shared_bytes >= kSharedWithoutAsking) allow_large_shared(step.function, gpu);
  }
}

Program::~Program() = default;
Program::Program(Program&&) noexcept = default;
Program& Program::operator=(Program&&) noexcept = default;

void Program::pack_filter(const void* filter, void* packed, void* stream) const {
  launch(0, recipe_.packing.size(), operands_for(recipe_, {.other = filter, .packed_filter = packed}), stream);
}

void Program::run(const core::Buffers& buffers, void* stream) const {
  const std::size_t first = buffers.packed_filter != nullptr ? recipe_.packing.size() : 0;
  launch(first, steps_.size(), operands_for(recipe_, buffers), stream);
}

void Program::launch_all(const kernels::Operands& operands, void* stream) const {
  launch(0, steps_.size(), operands, stream);
}

void Program::launch(std::size_t first, std::size_t end, const kernels::Operands& given, void* stream) const {
  static constexpr api::LaunchAttribute kStartEarly{api::kProgrammaticSerialization, {1}};
  const Driver& cu = driver();
  const DeviceScope scope(ordinal_);
  if (scope.context_id() != context_id_) {
    core::refuse("the plan was made before cuda:{} was reset, which unloaded its kernels; make it again", ordinal_);
  }
  // Our kernels wait only for what our own earlier launch writes, so none may overtake the caller's work.
  bool follows_our_launch = false;
  for (std::size_t index = first; index < end; ++index) {
    const Step& step = steps_[index];
    const Launch& launch = *step.launch;
    if (core::product(launch.grid) == 0) continue;
    kernels::Operands operands = rebound(given, launch.rebinding);
    for (std::size_t map = 0; map < launch.maps.size(); ++map) {
      encode(cu, launch.maps[map], base_of(launch.maps[map], operands), operands.maps[map]);
    }
    api::LaunchConfig config{.shared_bytes = static_cast<unsigned>(launch.shared_bytes), .stream = stream};
    std::copy(launch.grid.begin(), launch.grid.end(), config.grid);
    config.block[0] = launch.threads;
    if (step.starts_early && follows_our_launch) {
      config.attributes = &kStartEarly;
      config.attribute_count = 1;
    }
    void* arguments[] = {&operands, const_cast<std::byte*>(launch.params.data())};
    if (const api::Result result = cu.cuLaunchKernelEx(&config, step.function, arguments, nullptr)) {
      fail_in_driver(result, "launch " + launch.kernel.entry());
    }
    follows_our_launch = true;
  }
}

bool is_capturing(void* stream) {
  int status = 0;
  const api::Result result = driver().cuStreamIsCapturing(stream, &status);
  // The default stream is out of bounds while a stream that it waits for is captured, and it does not exist
  // until the thread has a context.
  if (result == api::kCaptureImplicit) return true;
  if (result == api::kInvalidContext) return false;
  check(result, "query the stream");
  return status != 0;
}

void copy_to_host(int ordinal, void* to, const void* from, std::size_t bytes, void* stream) {
  if (bytes == 0) return;
  const DeviceScope scope(ordinal);
  const RelaxedCapture relaxed;
  check(driver().cuMemcpyDtoHAsync(to, from, bytes, stream), "copy from the GPU");
  check(driver().cuStreamSynchronize(stream), "copy from the GPU");
}

}  // namespace haloconv::cuda
