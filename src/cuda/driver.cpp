#include "cuda/driver.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <optional>

#include "cuda/per_process.hpp"
#include "cuda/unavailable.hpp"
#include "platform/libraries.hpp"
#include "platform/system.hpp"

namespace haloconv::cuda {
namespace {

constexpr int kOldestDriver = 12000;
constexpr const char* kInstallDriver = "install NVIDIA's driver, release 525 or newer";

struct State {
  std::atomic<bool> running{false};
  std::mutex starting;
  std::optional<Unavailable> refusal;  // The driver gives the same answer for as long as the process lives.
  Driver driver;
  std::vector<std::atomic<api::Handle>> contexts;
};

// Unlike State, a forked child inherits this.
std::atomic<bool> cuda_was_started{false};

std::string describe(const Driver& cu, api::Result result) {
  const char* name = nullptr;
  const char* text = nullptr;
  cu.cuGetErrorName(result, &name);
  cu.cuGetErrorString(result, &text);
  return name != nullptr && text != nullptr ? fmt::format("{}, {}", name, text) : fmt::format("CUDA error {}", result);
}

Unavailable forked() {
  return {"this process was forked after its parent had started CUDA, and CUDA cannot be used in such a child",
          "start workers with the 'spawn' or 'forkserver' method, fork before the first use of a GPU, or use the CPU"};
}

Unavailable stub_driver() {
  return {"libcuda.so.1 is the toolkit's stub, which is only for linking",
          "take the 'stubs' folder out of LD_LIBRARY_PATH"};
}

Unavailable why_not_started(const Driver& cu, api::Result result) {
  const std::optional<std::string> visible = platform::environment("CUDA_VISIBLE_DEVICES");
  if (visible && (result == api::kNoDevice || result == api::kInvalidDevice)) {
    return {fmt::format("CUDA_VISIBLE_DEVICES is '{}', which leaves no GPU visible", *visible),
            "unset it, or list GPUs that nvidia-smi shows, each once"};
  }
  switch (result) {
    case api::kNoDevice:
      return {"the NVIDIA driver is installed but finds no GPU",
              "check that nvidia-smi lists one, and start a container with --gpus all"};
    case api::kNotInitialized: return forked();  // Another library started CUDA in the parent.
    case api::kStubLibrary: return stub_driver();
    case api::kDriverMismatch:
      return {platform::driver_file() + " and the NVIDIA kernel module come from different driver releases",
              "reboot to finish the driver's update"};
    case api::kCompatibilityUnsupported:
      return {"libcuda.so.1 comes from CUDA's forward-compatibility package, which does not serve this GPU",
              "take the 'compat' folder out of LD_LIBRARY_PATH, or remove the cuda-compat package"};
    case api::kSystemNotReady:
      return {"the system is not ready for CUDA", "on a machine with NVSwitch, start nvidia-fabricmanager"};
    default:
      return {fmt::format("the NVIDIA driver did not start ({})", describe(cu, result)),
              "check that nvidia-smi works and that the nvidia_uvm module is loaded, or reboot"};
  }
}

void open_library(Driver& cu) {
  platform::SharedLibrary library(platform::driver_file());
  if (!library.is_open()) {
    throw Unavailable(
        fmt::format("there is no NVIDIA driver ({})", library.error()),
        fmt::format("if this machine has an NVIDIA GPU, {}, and start a container with --gpus all", kInstallDriver));
  }
#define HALOCONV_BIND(name, suffix, parameters) library.bind(cu.name, #name #suffix);
  HALOCONV_DRIVER_FUNCTIONS(HALOCONV_BIND)
#undef HALOCONV_BIND
  // An old driver lacks functions too, but its version is the more useful thing to report.
  if (cu.cuDriverGetVersion != nullptr) {
    if (cu.cuDriverGetVersion(&cu.version) == api::kStubLibrary) throw stub_driver();
    if (cu.version < kOldestDriver) {
      throw Unavailable(fmt::format("the NVIDIA driver runs CUDA {} at most, and haloconv needs CUDA {}",
                                    version_text(cu.version), version_text(kOldestDriver)),
                        kInstallDriver);
    }
  }
  if (!library.error().empty()) {
    throw Unavailable(platform::driver_file() + " is not a complete driver: " + library.error(), kInstallDriver);
  }
}

std::vector<core::Gpu> list_gpus(const Driver& cu) {
  const auto require = [&](api::Result result) {
    if (result != api::kSuccess) throw why_not_started(cu, result);
  };
  int count = 0;
  require(cu.cuDeviceGetCount(&count));
  if (count == 0) require(api::kNoDevice);
  std::vector<core::Gpu> gpus;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    int device = 0;
    std::array<char, 256> name{};
    std::size_t memory = 0;
    require(cu.cuDeviceGet(&device, ordinal));
    require(cu.cuDeviceGetName(name.data(), name.size() - 1, device));
    require(cu.cuDeviceTotalMem(&memory, device));
    const auto attribute = [&](int which) {
      int value = 0;
      require(cu.cuDeviceGetAttribute(&value, which, device));
      return value;
    };
    gpus.push_back({.name = name.data(),
                    .arch = 10 * attribute(api::kArchMajor) + attribute(api::kArchMinor),
                    .multiprocessors = attribute(api::kMultiprocessors),
                    .shared_bytes = attribute(api::kSharedOptIn),
                    .memory_bytes = static_cast<core::Index>(memory)});
  }
  return gpus;
}

// The card keeps its own multiprocessors and memory. Its name changes, so what `find` stores stays apart.
void act_as(std::string_view arch, core::Gpu& gpu, Target& target) {
  core::Gpu acted;
  try {
    acted = core::typical_gpu(arch);
  } catch (const core::Error& error) {
    throw Unavailable(fmt::format("HALOCONV_ACT_AS names no card ({})", error.what()), "correct it, or unset it");
  }
  // Only sm_90 has wgmma. Our kernels for later cards use nothing else that it lacks.
  if (acted.arch == 90 ? gpu.arch != 90 : gpu.arch < std::min(acted.arch, 90)) {
    throw Unavailable(fmt::format("HALOCONV_ACT_AS is {}, whose instructions an sm_{} card lacks", arch, gpu.arch),
                      "unset it");
  }
  gpu.name += fmt::format(" acting as sm_{}", acted.arch);
  gpu.shared_bytes = std::min(gpu.shared_bytes, acted.shared_bytes);
  gpu.arch = target.acts_as = acted.arch;
}

void start(State& state) {
  if (cuda_was_started) throw forked();
  Driver& cu = state.driver;
  open_library(cu);
  if (const api::Result result = cu.cuInit(0); result != api::kSuccess) throw why_not_started(cu, result);
  cuda_was_started = true;
  cu.gpus = list_gpus(cu);
  const std::string acted = platform::environment("HALOCONV_ACT_AS").value_or("");
  for (core::Gpu& gpu : cu.gpus) {
    Target& target = cu.targets.emplace_back(Target{gpu.arch, cu.version});
    if (!acted.empty()) act_as(acted, gpu, target);
  }
  state.contexts = std::vector<std::atomic<api::Handle>>(cu.gpus.size());
  state.running = true;
}

int device_at(int ordinal) {
  gpu_at(ordinal);
  int device = 0;
  check(driver().cuDeviceGet(&device, ordinal), "find the GPU");
  return device;
}

}  // namespace

const Driver& driver() {
  State& state = per_process<State>();
  if (state.running) return state.driver;
  const std::lock_guard lock(state.starting);
  if (!state.running && !state.refusal) {
    try {
      start(state);
    } catch (const Unavailable& refusal) {
      state.refusal = refusal;
    }
  }
  if (state.refusal) throw Unavailable(*state.refusal);
  return state.driver;
}

bool driver_is_running() { return per_process<State>().running; }

const core::Gpu& gpu_at(int ordinal) {
  const std::vector<core::Gpu>& gpus = driver().gpus;
  if (ordinal < 0 || ordinal >= std::ssize(gpus)) {
    throw Unavailable(
        fmt::format("device cuda:{} does not exist: the last visible GPU is cuda:{}", ordinal, gpus.size() - 1),
        "choose one that `haloconv doctor` lists, or check CUDA_VISIBLE_DEVICES");
  }
  return gpus[ordinal];
}

const Target& target_of(int ordinal) {
  gpu_at(ordinal);
  return driver().targets[ordinal];
}

int device_attribute(int ordinal, int attribute) {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, attribute, device_at(ordinal)), "query the GPU");
  return value;
}

void fail_in_driver(api::Result result, std::string_view action) {
  const std::string message = fmt::format("could not {}: {}", action, describe(driver(), result));
  if (result == api::kDeviceUnavailable) {
    throw Unavailable(message, "the GPU may be in exclusive use by another process, which nvidia-smi will show");
  }
  throw core::Error(result == api::kOutOfMemory ? core::Failure::out_of_memory : core::Failure::device, message);
}

DeviceScope::DeviceScope(int ordinal, void* stream) : driver_(driver()) {
  api::Handle current = nullptr, streams = nullptr;
  check(driver_.cuCtxGetCurrent(&current), "read the current context");
  // Before CUDA 13 this fails for a green context's stream, which takes the kernels of the primary context as well.
  if (reinterpret_cast<std::uintptr_t>(stream) > api::kPerThreadStream &&
      driver_.cuStreamGetCtx(stream, &streams) == api::kSuccess) {
    enter(streams, current);
    if (is_usable(streams, ordinal)) return;
    leave();
    core::refuse("stream is {}, which is not on cuda:{}: it must be on the plan's device", stream, ordinal);
  }
  if (current == nullptr || !is_usable(current, ordinal)) enter(primary_context(ordinal), current);
}

// The context is current. It may have been destroyed since it became so.
bool DeviceScope::is_usable(api::Handle context, int ordinal) {
  int device = -1;
  return driver_.cuCtxGetDevice(&device) == api::kSuccess && device == ordinal &&
         driver_.cuCtxGetId(context, &context_id_) == api::kSuccess;
}

api::Handle DeviceScope::primary_context(int ordinal) {
  gpu_at(ordinal);
  std::atomic<api::Handle>& retained = per_process<State>().contexts[ordinal];
  api::Handle context = retained;
  if (context != nullptr && driver_.cuCtxGetId(context, &context_id_) == api::kSuccess) return context;
  // Never released: plans and captured graphs may outlive any owner that we could name.
  const RelaxedCapture relaxed;
  check(driver_.cuDevicePrimaryCtxRetain(&context, device_at(ordinal)), "open the GPU");
  check(driver_.cuCtxGetId(context, &context_id_), "open the GPU");
  return retained = context;
}

void DeviceScope::enter(api::Handle context, api::Handle current) {
  if (context == current) return;
  check(driver_.cuCtxPushCurrent(context), "select the GPU");
  pushed_ = true;
}

void DeviceScope::leave() {
  api::Handle popped = nullptr;
  if (pushed_) driver_.cuCtxPopCurrent(&popped);
}

}  // namespace haloconv::cuda
