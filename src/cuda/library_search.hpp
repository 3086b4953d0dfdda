#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace haloconv::cuda {

// Names to try with dlopen for one of NVIDIA's libraries, such as "nvrtc" in major versions 13 and 12. In order:
// copies already in the process, Python's packages, the toolkit that the environment names, the loader's own
// search, and toolkits in their usual places.
std::vector<std::string> library_candidates(std::string_view name, const std::vector<int>& majors);

}  // namespace haloconv::cuda
