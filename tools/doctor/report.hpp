#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/device.hpp"
#include "core/error.hpp"
#include "core/problem.hpp"
#include "cuda/nvrtc.hpp"

namespace haloconv::doctor {

struct Trouble {
  std::string cause, remedy;
};

// One type and pass, run and compared with the float64 reference.
struct Trial {
  enum class Outcome { passed, failed, not_run };
  core::DType dtype = core::DType::f32;
  core::Pass pass = core::Pass::forward;
  Outcome outcome = Outcome::not_run;
  std::string family;
  bool tensor_cores = false;
  std::string problem;
  std::string detail;  // Why it failed or did not run.
};

// One pass of a layer of realistic size, checked and timed.
struct Timing {
  std::string problem, config;
  Trial::Outcome outcome = Trial::Outcome::not_run;
  std::string failure;
  std::optional<double> microseconds, cudnn_microseconds;
};

struct GpuReport {
  int ordinal = 0;
  core::Gpu gpu;
  std::optional<cuda::Nvrtc> nvrtc;  // The one that compiles for it.
  bool usable = false;
  std::optional<Trouble> trouble;  // A GPU that runs only what the cache holds is usable, and has one.
  std::vector<core::DType> tensor_core_types;
  std::vector<Trial> trials;
};

struct Report {
  int driver_version = 0;
  std::optional<Trouble> driver_trouble;
  std::optional<std::string> visible_devices;  // CUDA_VISIBLE_DEVICES.

  std::optional<cuda::Nvrtc> nvrtc;
  std::optional<Trouble> nvrtc_trouble;

  std::string cache_folder;
  int cached_kernels = 0;
  std::optional<Trouble> cache_trouble;

  std::vector<GpuReport> gpus;
  core::Cpu cpu;
  std::vector<Trial> cpu_trials;

  int default_device = -1;  // What `--device auto` takes.

  // As when another process has that GPU to itself.
  bool default_is_closed() const { return default_device >= 0 && !gpus[default_device].usable; }
};

// Looks at everything, and tests the given device, or each usable one for plan::kAutoDevice.
Report examine(int device);

// Each type and pass of one small layer.
std::vector<Trial> self_test(int device);
// The types for which planning puts that layer on tensor cores.
std::vector<core::DType> tensor_core_types(const core::Gpu& gpu);

// Starts no pass after so many seconds.
std::vector<Timing> benchmark(int device, double seconds);

Trial::Outcome outcome_of(const core::Error& error);
int count(const Report& report, Trial::Outcome outcome);

std::string to_text(const Report& report);
std::string to_json(const Report& report);
// The same with a benchmark of that device, and with nothing that names a user, a host or a path.
std::string to_bug_report(const Report& report, int device, const std::vector<Timing>& timings);

const char* name(Trial::Outcome outcome);
const char* name(core::VectorSet vectors);

}  // namespace haloconv::doctor
