#pragma once

#include <memory>

#include "core/operation.hpp"
#include "plan/choice.hpp"

namespace haloconv::plan {

inline constexpr int kAutoDevice = -2;
inline constexpr int kCpuDevice = -1;

struct Options {
  int device = kAutoDevice;  // Or a CUDA ordinal.
  int threads = 0;
  Constraints constraints;
  bool vetted = true;   // See vetting.hpp. Whoever is there to test or time a kernel must be able to run a wrong one.
  bool watched = true;  // By HALOCONV_LOG and HALOCONV_CHECK_NUMERICS.
};

// Turns kAutoDevice into the ordinal of a usable GPU, or kCpuDevice.
int resolve_device(int device);

// What a plan of the operation would run, found without compiling anything. Refuses an invalid operation.
Choice choice_for(const core::Operation& operation, const Options& options);
Choice choice_for(const core::Operation& operation, const Device& device, const Constraints& constraints);

// A choice, loaded. Immutable and thread-safe; running it never allocates, compiles, tunes or synchronises.
class Plan {
 public:
  Plan(const core::Operation& operation, const Options& options);
  // From a choice already made for this operation and device.
  Plan(const core::Operation& operation, const Options& options, const Choice& choice);
  ~Plan();
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  const core::Problem& problem() const;  // Of a convolution's plan.
  const Choice& choice() const;
  int device() const;
  core::Index packed_filter_bytes() const;

  // These check their pointers before anything is written.
  void pack_filter(const void* w, void* packed, std::uint64_t packed_bytes, void* stream) const;
  void run(const core::Call& call) const;
  void run(const core::Arguments& arguments) const { run(core::Call(arguments)); }

 private:
  struct State;
  std::unique_ptr<const State> state_;
};

}  // namespace haloconv::plan
