#include "cuda/compiler.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <map>
#include <mutex>

#include "core/device.hpp"
#include "cuda/cache.hpp"
#include "cuda/digest.hpp"
#include "cuda/miscompiles.hpp"
#include "cuda/per_process.hpp"
#include "cuda/progress.hpp"
#include "cuda/sources.hpp"
#include "cuda/unavailable.hpp"

namespace haloconv::cuda {
namespace {

// With those that compile() derives from the architecture and NVRTC's version, both of which are in the cache's key.
std::vector<std::string> options_for(const Target& target) {
  std::vector<std::string> options{"--std=c++20", "-default-device"};
  if (target.acts_as != 0) options.push_back(fmt::format("-DHALOCONV_ARCH={}", target.acts_as));
  return options;
}

std::atomic<std::uint64_t> compiles{0};

// One kernel for one target. Whoever holds the mutex is making its binary.
struct Slot {
  std::mutex making;
  std::atomic<bool> ready{false};
  std::shared_ptr<const Binary> binary;

  void set(Binary made) {
    binary = std::make_shared<const Binary>(std::move(made));
    ready = true;
  }
};

struct Slots {
  std::mutex mutex;
  std::map<std::pair<std::string, Target>, Slot> by_source;
};

Slot& slot_for(const Kernel& kernel, const Target& target) {
  Slots& slots = per_process<Slots>();
  const std::lock_guard lock(slots.mutex);
  return slots.by_source[{kernel.source(), target}];
}

Binary compile_kernel(const Kernel& kernel, const Target& target) {
  const std::string source = kernel.source();
  try {
    Binary binary = compile(source, kernel_sources().closure(source).headers, options_for(target), target);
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

KernelCache::Key key_of(const Kernel& kernel, const Target& target) {
  std::string identity = kernel_sources().closure(kernel.source()).digest + arch_name(target.arch);
  for (const std::string& option : options_for(target)) identity.append(" ").append(option);
  return {target.arch, digest(identity)};
}

// Nothing if it has to be compiled. Throws if it has to be and cannot.
std::optional<std::string> from_cache(const Kernel& kernel, const KernelCache::Key& key, const Target& target) {
  try {
    return KernelCache().load(key, nvrtc(target).version);
  } catch (const Unavailable& lack) {
    if (auto cubin = KernelCache().load_any(key, target.driver_version)) return cubin;
    throw Unavailable(fmt::format("the kernel {} is not in the cache, and {}", kernel.entry(), lack.cause()),
                      lack.remedy());
  }
}

CompileProgress& progress() { return per_process<CompileProgress>(); }

std::optional<std::string> from_package_or_cache(const Kernel& kernel, const KernelCache::Key& key,
                                                 const Target& target) {
  std::optional<std::string> cubin = KernelCache::load_packaged(key, target.driver_version);
  return cubin ? cubin : from_cache(kernel, key, target);
}

Binary load_or_compile(const Kernel& kernel, const Target& target) {
  const KernelCache::Key key = key_of(kernel, target);
  if (auto cubin = from_package_or_cache(kernel, key, target)) return {std::move(*cubin)};
  struct Shown {
    explicit Shown(const std::string& name) { progress().begin(name); }
    ~Shown() { progress().end(); }
  } const shown(kernel.name);
  Binary binary = compile_kernel(kernel, target);
  KernelCache().store(key, nvrtc(target).version, binary.cubin);
  return binary;
}

void fill(Slot& slot, const Kernel& kernel, const Target& target) {
  const std::lock_guard lock(slot.making);
  if (!slot.ready) slot.set(load_or_compile(kernel, target));
}

// The caller only waits, so that it can show progress while one kernel takes long.
void fill_all(const std::vector<std::pair<Slot*, const Kernel*>>& jobs, const Target& target) {
  constexpr std::chrono::milliseconds kTick(100);
  std::vector<std::exception_ptr> failures(jobs.size());
  std::atomic<std::size_t> next{0};
  const auto work = [&] {
    for (std::size_t job = next++; job < jobs.size(); job = next++) {
      try {
        fill(*jobs[job].first, *jobs[job].second, target);
      } catch (...) {
        failures[job] = std::current_exception();
      }
      progress().add_pending(-1);
    }
  };
  progress().add_pending(static_cast<int>(jobs.size()));
  std::vector<std::future<void>> helpers(std::min<std::size_t>(jobs.size(), core::this_cpu().threads));
  for (std::future<void>& helper : helpers) helper = std::async(std::launch::async | std::launch::deferred, work);
  for (std::future<void>& helper : helpers) {
    while (helper.wait_for(kTick) == std::future_status::timeout) progress().show();
    helper.get();
  }
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace

std::vector<std::shared_ptr<const Binary>> binaries_for(const std::vector<Kernel>& kernels, const Target& target) {
  std::vector<Slot*> slots;
  std::vector<std::pair<Slot*, const Kernel*>> missing;
  for (const Kernel& kernel : kernels) {
    Slot* slot = &slot_for(kernel, target);
    if (!slot->ready && std::ranges::count(slots, slot) == 0) missing.emplace_back(slot, &kernel);
    slots.push_back(slot);
  }
  if (!missing.empty()) fill_all(missing, target);

  std::vector<std::shared_ptr<const Binary>> binaries;
  binaries.reserve(slots.size());
  for (const Slot* slot : slots) binaries.push_back(slot->binary);
  return binaries;
}

bool is_cached(const Kernel& kernel, const Target& target) {
  try {
    return from_cache(kernel, key_of(kernel, target), target).has_value();
  } catch (const Unavailable&) {
    return false;
  }
}

bool needs_compiling(const Kernel& kernel, const Target& target) {
  Slot& slot = slot_for(kernel, target);
  const std::unique_lock lock(slot.making, std::try_to_lock);
  if (slot.ready || !lock) return !slot.ready;
  try {
    std::optional<std::string> cubin = from_package_or_cache(kernel, key_of(kernel, target), target);
    if (cubin) slot.set({std::move(*cubin)});
    return !cubin;
  } catch (const Unavailable&) {
    return true;
  }
}

Binary compile_afresh(const Kernel& kernel, int arch) { return compile_kernel(kernel, {arch}); }

std::uint64_t compile_count() { return compiles; }

}  // namespace haloconv::cuda
