#include <algorithm>
#include <array>
#include <optional>

#include "core/error.hpp"
#include "cuda/driver.hpp"
#include "cuda/gpu.hpp"
#include "cuda/nvrtc.hpp"
#include "cuda/stopwatch.hpp"
#include "sweep/run/device.hpp"

namespace haloconv::sweep {
namespace {

using cuda::check;
namespace api = cuda::api;

constexpr int kL2BytesAttribute = 38;
constexpr api::Result kInvalidValue = 1, kOutOfResources = 701;
constexpr std::int64_t kSmallestZone = 256 << 20;
constexpr std::size_t kMostComparisons = 4096;

int exponent_bits_of(Scalar scalar) {
  return !is_real(scalar) ? 0 : scalar == Scalar::f16 ? 5 : scalar == Scalar::f64 ? 11 : 8;
}

// Everything goes on the default stream.
class Gpu final : public Device {
 public:
  explicit Gpu(int ordinal)
      : ordinal_(ordinal),
        scope_(ordinal),
        flags_(ordinal, (kMostComparisons + 1) * sizeof(int)),
        flush_(ordinal, std::size_t{2} * std::max(cuda::device_attribute(ordinal, kL2BytesAttribute), 1 << 20)),
        utilities_(
            load_module(cuda::compile(kUtilityKernels, {}, {}, {cuda::gpu_at(ordinal).arch, cu_.version}).cubin)),
        fill_(function(utilities_, "fill")),
        compare_bytes_(function(utilities_, "compare_bytes")),
        compare_reals_(function(utilities_, "compare_reals")) {
    flush_.fill(0);
    for (auto& zone : zones_) zone.emplace(ordinal, kSmallestZone);
  }

  DeviceFacts facts() const override { return {cuda::gpu_at(ordinal_).name, cuda::gpu_at(ordinal_).arch, cu_.version}; }

  char* reserve(Zone zone, std::int64_t bytes) override {
    std::optional<cuda::DeviceMemory>& memory = zones_[zone];
    if (!memory || memory->size() < static_cast<std::size_t>(bytes)) {
      memory.reset();
      memory.emplace(ordinal_, bytes + std::min(bytes / 2, kSmallestZone));
    }
    return static_cast<char*>(memory->data());
  }

  void fill(Region region, Scalar scalar, Fill fill, std::int64_t largest, std::int64_t offset) override {
    const std::int64_t count = region.bytes / size_of(scalar);
    run(fill_, count, region.start, count, size_of(scalar), exponent_bits_of(scalar), int{fill != Fill::index},
        int{fill == Fill::centred}, largest, offset);
  }

  void upload(char* to, std::string_view bytes) override {
    check(cu_.cuMemcpyHtoD(to, bytes.data(), bytes.size()), "copy to the GPU");
  }

  void copy(char* to, Region from) override {
    check(cu_.cuMemcpyDtoDAsync(to, from.start, from.bytes, nullptr), "copy on the GPU");
  }

  std::vector<int> differ(std::span<const Comparison> comparisons) override {
    if (comparisons.size() > kMostComparisons) core::refuse("there are too many buffers to compare");
    std::vector<int> differs(comparisons.size());
    if (differs.empty()) return differs;
    int* flag = static_cast<int*>(flags_.data());
    check(cu_.cuMemsetD8Async(flag, 0, differs.size() * sizeof(int), nullptr), "run the kernel");
    for (const auto& [region, other, scalar, tolerance] : comparisons) {
      if (is_real(scalar) && tolerance.relative + tolerance.absolute > 0) {
        const std::int64_t count = region.bytes / size_of(scalar);
        run(compare_reals_, count, region.start, other, count, size_of(scalar), exponent_bits_of(scalar),
            tolerance.relative, tolerance.absolute, flag++);
      } else {
        run(compare_bytes_, region.bytes / 16, region.start, other, region.bytes, flag++);
      }
    }
    check(cu_.cuMemcpyDtoHAsync(differs.data(), flags_.data(), differs.size() * sizeof(int), nullptr),
          "run the kernel");
    check(cu_.cuStreamSynchronize(nullptr), "run the kernel");
    return differs;
  }

  void load(const std::string& binary, const std::string& entry) override {
    module_ = load_module(binary);
    kernel_ = function(module_, entry.c_str());
    allowed_shared_bytes_ = 0;
  }

  Region symbol(const std::string& name) override {
    void* start = nullptr;
    std::size_t bytes = 0;
    check(cu_.cuModuleGetGlobal(&start, &bytes, module_.get(), name.c_str()), "find a symbol");
    return {static_cast<char*>(start), static_cast<std::int64_t>(bytes)};
  }

  void launch(const Launch& launch) override {
    if (launch.shared_bytes > allowed_shared_bytes_) {
      if (launch.shared_bytes > INT32_MAX ||
          cu_.cuFuncSetAttribute(kernel_, api::kMaxDynamicShared, static_cast<int>(launch.shared_bytes)) ==
              kInvalidValue) {
        core::refuse("the GPU cannot give it {} bytes of dynamic shared memory", launch.shared_bytes);
      }
      allowed_shared_bytes_ = launch.shared_bytes;
    }
    api::LaunchConfig config{.shared_bytes = static_cast<unsigned>(launch.shared_bytes)};
    std::ranges::copy(launch.grid, config.grid);
    std::ranges::copy(launch.block, config.block);
    std::vector<void*> arguments;
    arguments.reserve(launch.arguments.size());
    for (const Bytes& argument : launch.arguments) arguments.push_back(const_cast<char*>(argument.data.data()));
    const api::Result result = cu_.cuLaunchKernelEx(&config, kernel_, arguments.data(), nullptr);
    if (result == kOutOfResources || result == kInvalidValue) {
      core::refuse("the block needs more registers or threads than the GPU allows this kernel");
    }
    check(result, "launch the kernel");
  }

  double time(const Launch& launch) override {
    // Reading leaves no dirty lines for the kernel to write back, and keeps the GPU busy while the launch is queued.
    const auto half = static_cast<std::int64_t>(flush_.size() / 32 * 16);
    const char* const lines = static_cast<char*>(flush_.data());
    run(compare_bytes_, half / 16, lines, lines + half, half, static_cast<int*>(flags_.data()) + kMostComparisons);
    return stopwatch_.microseconds(nullptr, [&] { this->launch(launch); });
  }

 private:
  cuda::Owned load_module(const std::string& binary) const {
    api::Handle module = nullptr;
    check(cu_.cuModuleLoadData(&module, binary.data()), "load the kernel");
    return {module, cu_.cuModuleUnload};
  }

  api::Handle function(const cuda::Owned& module, const char* name) const {
    api::Handle found = nullptr;
    check(cu_.cuModuleGetFunction(&found, module.get(), name), "find the kernel");
    return found;
  }

  template <class... Arguments>
  void run(api::Handle utility, std::int64_t items, Arguments... arguments) const {
    constexpr unsigned block = 256;
    api::LaunchConfig config{{static_cast<unsigned>(std::min<std::int64_t>(items / block + 1, 4096)), 1, 1},
                             {block, 1, 1}};
    void* pointers[] = {&arguments...};
    check(cu_.cuLaunchKernelEx(&config, utility, pointers, nullptr), "run the kernel");
  }

  const cuda::Driver& cu_ = cuda::driver();
  int ordinal_;
  cuda::DeviceScope scope_;
  cuda::Stopwatch stopwatch_;
  cuda::DeviceMemory flags_, flush_;
  std::array<std::optional<cuda::DeviceMemory>, 2> zones_;
  cuda::Owned utilities_, module_{nullptr, nullptr};
  api::Handle fill_, compare_bytes_, compare_reals_, kernel_ = nullptr;
  std::int64_t allowed_shared_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Device> open_gpu(int ordinal) {
  cuda::gpu_at(ordinal);
  return std::make_unique<Gpu>(ordinal);
}

}  // namespace haloconv::sweep
