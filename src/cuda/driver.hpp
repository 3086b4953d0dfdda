#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "core/device.hpp"
#include "cuda/driver_api.hpp"
#include "cuda/nvrtc.hpp"

namespace haloconv::cuda {

struct Driver {
#define HALOCONV_MEMBER(name, suffix, parameters) api::Result(*name) parameters = nullptr;  // NOLINT(*-parentheses)
  HALOCONV_DRIVER_FUNCTIONS(HALOCONV_MEMBER)
#undef HALOCONV_MEMBER

  int version = 0;              // The newest CUDA that it runs: 13000 for 13.0.
  std::vector<core::Gpu> gpus;  // Those that CUDA_VISIBLE_DEVICES leaves, by ordinal. Never empty.
  std::vector<Target> targets;  // Of each.
};

// Opens and starts the driver on the first call. Throws Unavailable if there is no driver or no GPU, and in a
// child that was forked after the start.
const Driver& driver();
// Whether driver() has succeeded in this very process. Destructors ask this first.
bool driver_is_running();

// These throw Unavailable if the ordinal names no GPU. Under HALOCONV_ACT_AS, planning sees the card that is acted,
// and kernels are built for the real one.
const core::Gpu& gpu_at(int ordinal);
const Target& target_of(int ordinal);
int device_attribute(int ordinal, int attribute);

// `action` completes "could not ...".
[[noreturn]] void fail_in_driver(api::Result result, std::string_view action);
inline void check(api::Result result, std::string_view action) {
  if (result != api::kSuccess) fail_in_driver(result, action);
}

// Makes current the context in which the caller's work on a device belongs: the stream's own, else the current one if
// it is on that device, else the device's primary context. Restores the caller's afterwards.
class DeviceScope {
 public:
  explicit DeviceScope(int ordinal, void* stream = nullptr);
  ~DeviceScope() { leave(); }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

  // No later context has it, not even the primary one after a reset of the device.
  unsigned long long context_id() const { return context_id_; }

 private:
  bool is_usable(api::Handle context, int ordinal);
  api::Handle primary_context(int ordinal);
  void enter(api::Handle context, api::Handle current);
  void leave();

  const Driver& driver_;
  unsigned long long context_id_ = 0;
  bool pushed_ = false;
};

// While it lives, this thread may allocate and load without breaking a graph capture that is under way.
class RelaxedCapture {
 public:
  RelaxedCapture() { driver_.cuThreadExchangeStreamCaptureMode(&mode_); }
  ~RelaxedCapture() { driver_.cuThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  const Driver& driver_ = driver();
  int mode_ = api::kCaptureRelaxed;
};

// A handle and the driver's function that destroys it.
using Owned = std::unique_ptr<void, api::Result (*)(void*)>;

}  // namespace haloconv::cuda
