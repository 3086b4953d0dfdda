#pragma once

#include <compare>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace haloconv::cuda {

struct Binary {
  std::string cubin;
  std::string log;                   // With ptxas's report of registers and spills. Empty if it came from the cache.
  std::vector<std::string> symbols;  // For the `expressions` given to compile().
  std::string ptx;                   // If compile() is asked for it.
};

// A file that a source may include, by exactly this name.
struct Header {
  std::string_view name, text;
};

// Where a binary is to run. A zero means anywhere.
struct Target {
  int arch = 0;            // 90 for sm_90.
  int driver_version = 0;  // 13000 for CUDA 13.0.
  int acts_as = 0;         // The architecture whose paths our kernels take, if not the card's own.
  auto operator<=>(const Target&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

struct Nvrtc {
  std::string path;
  int version = 0;
  std::vector<int> archs;  // Ascending.
};

// The first NVRTC that serves the target: the one that HALOCONV_NVRTC names and no other, or else one in the
// process, in Python's packages or in a toolkit. Throws Unavailable if there is none. Does not start the driver.
const Nvrtc& nvrtc(const Target& target = {});

// "sm_90a" for 90: what we ask NVRTC for.
std::string arch_name(int arch);

// Compiles any CUDA source to a CUBIN, with no cache. It adds the architecture, ptxas's report and, unless
// `options` names a dialect, C++20. `expressions` name kernels whose symbols are mangled, such as "add<4>".
// A source or option that NVRTC rejects is an invalid argument, and the message holds the log.
Binary compile(const std::string& source, std::span<const Header> headers, const std::vector<std::string>& options,
               const Target& target, const std::vector<std::string>& expressions = {}, bool keeps_ptx = false);

}  // namespace haloconv::cuda
