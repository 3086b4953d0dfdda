#include "trust/card.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <list>

#include "cuda/driver_api.hpp"
#include "cuda/standin/state.hpp"
#include "emulator/emulator.hpp"
#include "emulator/machine/host_compiler.hpp"
#include "platform/libraries.hpp"
#include "trust/disk.hpp"
#include "trust/items.hpp"

namespace haloconv::trust {
namespace {

constexpr int kArch = 90;

Card chosen = Card::real;

std::string between(const std::string& text, const std::string& before, const std::string& after) {
  const std::size_t begin = text.find(before) + before.size();
  return text.substr(begin, text.find(after, begin) - begin);
}

// The stand-in NVRTC's binary ends with Kernel::source().
cuda::Kernel kernel_in(const std::string& binary) {
  const std::string entered = between(binary, "using Entered = haloconv::kernels::", ";");
  const bool is_guarded = entered.starts_with("Guarded<");
  cuda::Kernel kernel{between(binary, "#include \"", "\""),
                      between(entered, is_guarded ? "<haloconv::kernels::" : "", "<haloconv::kernels::Spec>"),
                      between(binary, "struct Spec {\n", "};\n}\nusing Entered")};
  if (is_guarded) kernel.guard = entered.ends_with("1>") ? cuda::Guard::fallback : cuda::Guard::usual;
  require(binary.ends_with(kernel.source()), "the card was given a damaged binary: {}", binary);
  return kernel;
}

cuda::TensorMap decoded(const standin::EncodedMap& encoded, const kernels::Operands& operands) {
  namespace api = cuda::api;
  const int type = encoded.type;
  cuda::TensorMap map{
      .buffer = cuda::Buffer::image,
      .offset_bytes = reinterpret_cast<std::intptr_t>(encoded.base) - reinterpret_cast<std::intptr_t>(operands.image),
      .element_bytes = type == api::kMapTf32 ? 4 : std::max(1, 2 * type),
      .swizzle_bytes = encoded.swizzle == api::kSwizzleNone ? 0 : 16 << encoded.swizzle,
      .rounds_to_tf32 = type == api::kMapTf32};
  std::ranges::copy(encoded.sizes, map.sizes.begin());
  std::ranges::copy(encoded.stride_bytes, map.stride_bytes.begin());
  std::ranges::copy(encoded.box, map.box.begin());
  std::ranges::copy(encoded.steps, map.steps.begin());
  return map;
}

// The allocations that a launch is pointed to.
std::vector<emulator::Region> regions_of(const kernels::Operands& operands, const standin::DriverState& driver) {
  std::vector<const void*> pointers{operands.image,  operands.other,   operands.bias,
                                    operands.output, operands.scratch, operands.packed_filter};
  pointers.insert(pointers.end(), std::begin(operands.extra), std::end(operands.extra));
  std::vector<emulator::Region> regions;
  for (const auto& allocation : driver.memory) {
    const auto* begin = static_cast<const char*>(allocation.first);
    const auto lies_inside = [&](const void* pointer) {
      return pointer >= begin && pointer < begin + allocation.second;
    };
    if (std::ranges::any_of(pointers, lies_inside))
      regions.push_back({"an allocation", begin, allocation.second, true});
  }
  return regions;
}

void emulate(const standin::Launch& seen, const std::string& binary, const void* params,
             const standin::DriverState& driver, std::uint64_t seed) {
  cuda::Launch launch{
      kernel_in(binary), {seen.grid[0], seen.grid[1], seen.grid[2]}, static_cast<int>(seen.threads), seen.shared_bytes};
  launch.params.resize(emulator::load_kernel(launch.kernel, kArch, "").params_bytes);
  std::memcpy(launch.params.data(), params, launch.params.size());
  for (const kernels::TensorMap& bytes : seen.operands.maps) {
    standin::EncodedMap encoded{};
    std::memcpy(&encoded, &bytes, sizeof encoded);
    if (encoded.base != nullptr) launch.maps.push_back(decoded(encoded, seen.operands));
  }
  emulator::run({core::typical_gpu("sm_90"), seed}, {launch}, seen.operands, regions_of(seen.operands, driver));
}

void commit(Plant plant, const standin::Launch& launch) {
  static std::list<char> leaked;
  // For each thread, or one that only loads the card could take every wrong bit.
  thread_local std::uint64_t launches = 0;
  ++launches;
  if (plant == Plant::leak) leaked.emplace_back();
  if (plant == Plant::wrong_bit && launches % 7 == 0 && launch.operands.output != nullptr) {
    *static_cast<unsigned char*>(launch.operands.output) ^= 1;
  }
}

}  // namespace

void simulate(Card card, bool real_nvrtc, Plant plant) {
  chosen = card;
  // What the stand-in NVRTC makes must never reach a real cache.
  static const ScratchCache cache;
  if (!real_nvrtc) {
    const std::string nvrtc = cache.folder() + "/libnvrtc.so.13";
    std::filesystem::copy_file(STANDIN_NVRTC, nvrtc);
    setenv("HALOCONV_NVRTC", nvrtc.c_str(), 1);
  }
  unsetenv("CUDA_VISIBLE_DEVICES");
  platform::SharedLibrary library(STANDIN_DRIVER);
  standin::DriverState* (*state)() = nullptr;
  library.bind(state, "standin_driver_state");
  require(state != nullptr, "cannot load the stand-in driver: {}", library.error());

  // The driver's lock is held during a launch.
  state()->on_launch = [driver = state(), plant, launches = std::uint64_t{0}](
                           const standin::Launch& launch, const std::string& binary, const void* params) mutable {
    if (chosen == Card::emulated) emulate(launch, binary, params, *driver, launches++);
    commit(plant, launch);
    driver->launches.clear();
    driver->timeline.clear();
  };
}

Card card() { return chosen; }

}  // namespace haloconv::trust
