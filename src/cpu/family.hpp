#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "core/config.hpp"
#include "core/convolution.hpp"
#include "core/device.hpp"

namespace haloconv::cpu {

// A problem made ready to run. Immutable: several threads may run it at once, each with its own workspace.
class Routine {
 public:
  virtual ~Routine() = default;
  virtual core::Index workspace_bytes() const = 0;
  virtual core::Index packed_filter_bytes() const = 0;  // 0 if the filter is read as it is.
  virtual void pack_filter(const void* filter, void* packed) const = 0;
  virtual void run(const core::Buffers& buffers) const = 0;
};

// One algorithm. Its functions are pure and cheap. Families never see an empty output.
struct Family {
  std::string_view name;
  core::Candidates (*candidates)(const core::Convolution&, const core::Cpu&);
  std::unique_ptr<Routine> (*routine)(const core::Convolution&, const core::Cpu&, const core::Config&);
  // Of the first candidate, on one core: infinite if there is none. The last resort has no estimate.
  double (*cycles)(const core::Convolution&, const core::Cpu&) = nullptr;
};

// The last serves every problem with no workspace.
std::span<const Family* const> families();
// The same in order of preference, whatever the number of threads.
std::span<const Family* const> families_for(const core::Convolution& convolution, const core::Cpu& cpu);

}  // namespace haloconv::cpu
