#pragma once

// What `sweep capture` tells the recorder, through the program's environment.
namespace haloconv::sweep {

inline constexpr const char* kFolderVariable = "HALOCONV_CAPTURE_FOLDER";
inline constexpr const char* kCuptiVariable = "HALOCONV_CAPTURE_CUPTI";      // Libraries to try, a line each.
inline constexpr const char* kKernelsVariable = "HALOCONV_CAPTURE_KERNELS";  // Names, a line each. Empty for all.
inline constexpr const char* kSkipVariable = "HALOCONV_CAPTURE_SKIP";

}  // namespace haloconv::sweep
