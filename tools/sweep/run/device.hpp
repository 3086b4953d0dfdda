#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "sweep/run/launch.hpp"

namespace haloconv::sweep {

struct DeviceFacts {
  std::string name;
  int arch = 0;
  int driver_version = 0;
  void fields(auto& visit) { visit(name, arch, driver_version); }
};

// Memory of a device.
struct Region {
  char* start = nullptr;
  std::int64_t bytes = 0;
};

struct Comparison {
  Region region;
  const char* other = nullptr;      // Aligned as the region is, to 16 bytes.
  Scalar scalar = Scalar::unknown;  // Anything but a real with a tolerance is compared byte for byte.
  Tolerance tolerance;
};

// What a worker needs from a GPU. Calls are queued in order, and those that give a result wait. A fault is a
// core::Error of the kind `device`, after which the process is of no more use.
class Device {
 public:
  // Kernels run in the first. The other is a separate allocation, out of the way of stray writes.
  enum Zone { kLive, kCopies };

  virtual ~Device() = default;
  virtual DeviceFacts facts() const = 0;
  // It replaces the zone's earlier memory.
  virtual char* reserve(Zone zone, std::int64_t bytes) = 0;
  // Element i gets random bits or i + offset. For a random fill, `offset` is the seed.
  virtual void fill(Region region, Scalar scalar, Fill fill, std::int64_t largest, std::int64_t offset) = 0;
  virtual void upload(char* to, std::string_view bytes) = 0;
  virtual void copy(char* to, Region from) = 0;
  virtual std::vector<int> differ(std::span<const Comparison> comparisons) = 0;

  virtual void load(const std::string& binary, const std::string& entry) = 0;
  virtual Region symbol(const std::string& name) = 0;
  // The pointers of the arguments are already filled in. Refuses a launch that the device cannot make.
  virtual void launch(const Launch& launch) = 0;
  // In microseconds, from a cold cache.
  virtual double time(const Launch& launch) = 0;
};

std::unique_ptr<Device> open_gpu(int ordinal);

// The source of the kernels that fill and compare.
extern const char* const kUtilityKernels;

}  // namespace haloconv::sweep
