#include "cuda/program.hpp"

#include <algorithm>
#include <atomic>
#include <forward_list>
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

// A tensor map as the driver takes it, but for the address.
class MapEncoder {
 public:
  explicit MapEncoder(const TensorMap& map)
      : map_(map),
        type_(map.element_bytes == 1   ? api::kMapUint8
              : map.element_bytes == 2 ? api::kMapUint16
              : map.element_bytes == 4 ? (map.rounds_to_tf32 ? api::kMapTf32 : api::kMapUint32)
                                       : api::kMapUint64),
        swizzle_(map.swizzle_bytes == 0    ? api::kSwizzleNone
                 : map.swizzle_bytes == 32 ? api::kSwizzle32
                 : map.swizzle_bytes == 64 ? api::kSwizzle64
                                           : api::kSwizzle128),
        sizes_(converted<std::uint64_t>(map.sizes)),
        strides_(converted<std::uint64_t>(map.stride_bytes)),
        box_(converted<std::uint32_t>(map.box)),
        steps_(converted<std::uint32_t>(map.steps)) {}

  void encode(const Driver& cu, const kernels::Operands& operands, kernels::TensorMap& encoded) const {
    const void* const base = base_of(map_, operands);
    const auto& walk = map_.im2col;
    const api::Result result =
        walk ? cu.cuTensorMapEncodeIm2col(&encoded, type_, walk->axes + 2, base, sizes_.data(), strides_.data(),
                                          walk->lower.data(), walk->upper.data(), box_[0], box_[1], steps_.data(),
                                          api::kInterleaveNone, swizzle_, api::kPromote128, api::kFillZeros)
             : cu.cuTensorMapEncodeTiled(&encoded, type_, sizes_.size(), base, sizes_.data(), strides_.data(),
                                         box_.data(), steps_.data(), api::kInterleaveNone, swizzle_, api::kPromote128,
                                         api::kFillZeros);
    if (result == api::kSuccess) return;
    std::string axes;
    for (std::size_t axis = 0; axis < sizes_.size(); ++axis) {
      axes += fmt::format(" (size {}, stride {}, box {}, step {})", sizes_[axis],
                          axis == 0 ? map_.element_bytes : strides_[axis - 1], box_[axis], steps_[axis]);
    }
    fail_in_driver(result,
                   fmt::format("encode a tensor map at {} with swizzle {} and axes{}", base, map_.swizzle_bytes, axes));
  }

 private:
  const TensorMap& map_;
  int type_, swizzle_;
  std::array<std::uint64_t, 5> sizes_;
  std::array<std::uint64_t, 4> strides_;
  std::array<std::uint32_t, 5> box_, steps_;
};

// A launch, with all that does not depend on the call worked out.
struct Step {
  Step(const Launch& given, const core::Gpu& gpu) : launch(given), maps(given.maps.begin(), given.maps.end()) {
    static constexpr api::LaunchAttribute kStartEarly{api::kProgrammaticSerialization, {1}};
    check_limits(launch, gpu);
    std::ranges::copy(launch.grid, config.grid);
    config.block[0] = launch.threads;
    config.shared_bytes = launch.shared_bytes;
    config.attributes = &kStartEarly;
    config.attribute_count = launch.starts_early && gpu.arch >= 90 ? 1 : 0;
  }

  const Launch& launch;
  std::vector<MapEncoder> maps;
  api::LaunchConfig config;
};

// The function of each step, in one context.
struct Loaded {
  unsigned long long context_id;
  std::vector<api::Handle> functions;
};

}  // namespace

class Program::State {
 public:
  State(int ordinal, const Recipe& recipe) : ordinal_(ordinal), recipe_(recipe) {
    std::vector<Kernel> kernels;
    for (const std::vector<Launch>* list : {&recipe_.packing, &recipe_.launches}) {
      for (const Launch& launch : *list) {
        steps_.emplace_back(launch, gpu_at(ordinal));
        kernels.push_back(launch.kernel);
      }
    }
    binaries_ = binaries_for(kernels, target_of(ordinal));
    loaded_in(DeviceScope(ordinal));
  }

  const Recipe& recipe() const { return recipe_; }
  std::size_t step_count() const { return steps_.size(); }

  void launch(std::size_t first, std::size_t end, const kernels::Operands& given, void* stream) {
    const Driver& cu = driver();
    const DeviceScope scope(ordinal_, stream);
    const Loaded* loaded = latest_.load(std::memory_order_acquire);
    if (loaded->context_id != scope.context_id()) loaded = &loaded_in(scope);
    // Our kernels wait only for what our own earlier launch writes, so none may overtake the caller's work.
    bool follows_our_launch = false;
    for (std::size_t index = first; index < end; ++index) {
      const Step& step = steps_[index];
      if (core::product(step.launch.grid) == 0) continue;
      kernels::Operands operands = rebound(given, step.launch.rebinding);
      for (std::size_t map = 0; map < step.maps.size(); ++map) step.maps[map].encode(cu, operands, operands.maps[map]);
      api::LaunchConfig config = step.config;
      config.stream = stream;
      if (!follows_our_launch) config.attribute_count = 0;
      void* arguments[] = {&operands, const_cast<std::byte*>(step.launch.params.data())};
      if (const api::Result result = cu.cuLaunchKernelEx(&config, loaded->functions[index], arguments, nullptr)) {
        fail_in_driver(result, "launch " + step.launch.kernel.entry());
      }
      follows_our_launch = true;
    }
  }

 private:
  const Loaded& loaded_in(const DeviceScope& scope) {
    const std::lock_guard lock(loading_);
    auto found = std::ranges::find(loaded_, scope.context_id(), &Loaded::context_id);
    if (found == loaded_.end()) {
      const RelaxedCapture relaxed;
      std::vector<api::Handle> functions;
      functions.reserve(steps_.size());
      for (const Step& step : steps_) {
        functions.push_back(load(scope, *binaries_[functions.size()], step.launch.kernel));
        if (step.launch.shared_bytes >= kSharedWithoutAsking) allow_large_shared(functions.back(), gpu_at(ordinal_));
      }
      loaded_.push_front({scope.context_id(), std::move(functions)});
      found = loaded_.begin();
    }
    latest_.store(&*found, std::memory_order_release);
    return *found;
  }

  const int ordinal_;
  const Recipe recipe_;
  std::vector<Step> steps_;  // The packing, then the launches.
  std::vector<std::shared_ptr<const Binary>> binaries_;
  std::mutex loading_;
  std::forward_list<Loaded> loaded_;
  std::atomic<const Loaded*> latest_{nullptr};  // Spares a call in the same context the lock.
};

Program::Program(int ordinal, const Recipe& recipe) : state_(std::make_unique<State>(ordinal, recipe)) {}
Program::~Program() = default;
Program::Program(Program&&) noexcept = default;
Program& Program::operator=(Program&&) noexcept = default;

void Program::pack_filter(const void* filter, void* packed, void* stream) const {
  const Recipe& recipe = state_->recipe();
  state_->launch(0, recipe.packing.size(), operands_for(recipe, {.other = filter, .packed_filter = packed}), stream);
}

void Program::run(const core::Buffers& buffers, void* stream) const {
  const std::size_t first = buffers.packed_filter != nullptr ? state_->recipe().packing.size() : 0;
  state_->launch(first, state_->step_count(), operands_for(state_->recipe(), buffers), stream);
}

void Program::launch_all(const kernels::Operands& operands, void* stream) const {
  state_->launch(0, state_->step_count(), operands, stream);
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
  const DeviceScope scope(ordinal, stream);
  const RelaxedCapture relaxed;
  check(driver().cuMemcpyDtoHAsync(to, from, bytes, stream), "copy from the GPU");
  check(driver().cuStreamSynchronize(stream), "copy from the GPU");
}

}  // namespace haloconv::cuda
