#pragma once

#include <string>
#include <vector>

#include "sweep/source/clang.hpp"

// Neither compiler sees the system's headers. NVRTC cannot compile them, and libclang would spend a second on those of
// each file, if the machine had them. These stand in for them.
namespace haloconv::sweep {

// What kernels take from the C library. It is read before each file, and cut out with the kernels that use it.
extern const char* const kStandardNames;

// What NVRTC has built in or takes from the toolkit, as far as libclang needs it to know names and sizes. The first is
// read before each file.
std::vector<clang::FileText> headers_for_clang();
inline constexpr const char* kFolderOfStandIns = "/haloconv-stand-ins";

// The toolkit's headers are slow to compile, so a kernel gets only those that its words call for. `words` is sorted.
std::string headers_for(const std::vector<std::string>& words, const std::vector<std::string>& included);

}  // namespace haloconv::sweep
