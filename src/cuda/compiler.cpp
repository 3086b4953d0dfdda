#include "cuda/compiler.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <tuple>

#include "core/device.hpp"
#include "cuda/cache.hpp"
#include "cuda/digest.hpp"
#include "cuda/miscompiles.hpp"
#include "cuda/per_process.hpp"
#include "cuda/sources.hpp"
#include "cuda/unavailable.hpp"

namespace haloconv::cuda {
namespace {

// With the options that compile() derives from the architecture and NVRTC's version, both of which are in the key.
constexpr std::array kOptions{"--std=c++20", "-default-device"};

std::atomic<std::uint64_t> compiles{0};

// One kernel for one target. Whoever holds the mutex is making its binary.
struct Slot {
  std::mutex making;
  std::atomic<bool> ready{false};
  std::shared_ptr<const Binary> binary;
};

struct Slots {
  std::mutex mutex;
  std::map<std::tuple<std::string, int, int>, Slot> by_source;
};

Slot& slot_for(const Kernel& kernel, const Target& target) {
  Slots& slots = per_process<Slots>();
  const std::lock_guard lock(slots.mutex);
  return slots.by_source[{kernel.source(), target.arch, target.driver_version}];
}

Binary compile_kernel(const Kernel& kernel, const Target& target) {
  const std::string source = kernel.source();
  try {
    Binary binary =
        compile(source, kernel_sources().closure(source).headers, {kOptions.begin(), kOptions.end()}, target);
    ++compiles;
    if (is_miscompiled(binary.cubin, target.arch)) {
      core::fail(core::Failure::internal,
                 "this NVRTC miscompiled the kernel {}, so it was not run: try another version. Its source is:\n{}",
                 kernel.entry(), source);
    }
    return binary;
  } catch (const core::Error& error) {
    // The source is ours, so the fault is not the caller's.
    if (error.failure() != core::Failure::invalid_argument) throw;
    core::fail(core::Failure::internal, "{}\nfor {}, from:\n{}", error.what(), arch_name(target.arch), source);
  }
}

Binary load_or_compile(const Kernel& kernel, const Target& target) {
  std::string identity = kernel_sources().closure(kernel.source()).digest + arch_name(target.arch);
  for (const char* option : kOptions) identity.append(" ").append(option);
  const KernelCache::Key key{target.arch, digest(identity)};
  const KernelCache cache;
  int version = 0;
  try {
    version = nvrtc(target).version;
  } catch (const Unavailable& lack) {
    if (auto cubin = cache.load_any(key, target.driver_version)) return {std::move(*cubin)};
    throw Unavailable(fmt::format("the kernel {} is not in the cache, and {}", kernel.entry(), lack.cause()),
                      lack.remedy());
  }
  if (auto cubin = cache.load(key, version)) return {std::move(*cubin)};
  Binary binary = compile_kernel(kernel, target);
  cache.store(key, version, binary.cubin);
  return binary;
}

void fill(Slot& slot, const Kernel& kernel, const Target& target) {
  const std::lock_guard lock(slot.making);
  if (slot.ready) return;
  slot.binary = std::make_shared<const Binary>(load_or_compile(kernel, target));
  slot.ready = true;
}

}  // namespace

std::vector<std::shared_ptr<const Binary>> binaries_for(const std::vector<Kernel>& kernels, int arch,
                                                        int driver_version) {
  const Target target{arch, driver_version};
  std::vector<Slot*> slots;
  std::vector<std::size_t> missing;
  for (const Kernel& kernel : kernels) {
    Slot* slot = &slot_for(kernel, target);
    if (!slot->ready && std::find(slots.begin(), slots.end(), slot) == slots.end()) missing.push_back(slots.size());
    slots.push_back(slot);
  }

  std::atomic<std::size_t> next{0};
  const auto work = [&] {
    for (std::size_t job = next++; job < missing.size(); job = next++) {
      fill(*slots[missing[job]], kernels[missing[job]], target);
    }
  };
  // A future from async waits in its destructor, so no helper outlives a failure here.
  std::vector<std::future<void>> helpers;
  const std::size_t workers = missing.size() < 2 ? 1 : std::min<std::size_t>(missing.size(), core::this_cpu().threads);
  while (helpers.size() + 1 < workers) helpers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();

  std::vector<std::shared_ptr<const Binary>> binaries;
  binaries.reserve(slots.size());
  for (const Slot* slot : slots) binaries.push_back(slot->binary);
  return binaries;
}

Binary compile_afresh(const Kernel& kernel, int arch) { return compile_kernel(kernel, {arch}); }

std::uint64_t compile_count() { return compiles; }

}  // namespace haloconv::cuda
